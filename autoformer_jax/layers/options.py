"""What the layers share during one forward pass, apart from their weights."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import jax
import numpy as np
from jax.typing import ArrayLike

from autoformer_jax import ops
from autoformer_jax.errors import UserError, require_number
from autoformer_jax.ops.dropout import seed_of, seeded_dropout
from autoformer_jax.ops.layout import channels_first, channels_last

_SITES_AT_ONCE = 32
Dropout = Callable[[jax.Array], jax.Array]


def _keep_all(x: jax.Array) -> jax.Array:
    """Returns ``x`` as it is, as dropout does in evaluation."""
    return x


class Settings(dict[str, Any]):
    """The traced settings by name. One that is missing is an error that says how to declare it."""

    def __missing__(self, name: str) -> NoReturn:
        raise UserError(
            f"options.settings has no {name!r}. Declare it in the model's config as"
            f" `{name}: float = af.traced(...)`, or read it from self.config."
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ForwardOptions:
    """The options of one forward pass, which a model hands on to its layers.

    The defaults are those of evaluation.

    Attributes:
        training: Whether the pass is part of a training step.
        key: The step's random key, which is the same on every device. It is None in evaluation.
        settings: The value of each setting that the model's config declares with `traced`.
        dropout: A function that applies dropout to a ``[batch, ..., channels]`` array, at the rate
            of the config's field ``dropout``. Each call draws a new mask, which does not depend on
            the number of devices. In evaluation the function returns its input.
        shard: Which samples are padding, and the named axis over which the batch is split.
        remat: Whether the layers that `checkpointed` wraps are recomputed in the backward pass.
    """

    training: bool = False
    key: jax.Array | None = None
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    dropout: Dropout = _keep_all
    shard: ops.Shard = dataclasses.field(default_factory=ops.Shard)
    remat: bool = False

    def checkpointed(self, layer: Callable[..., Any], **fixed: Any) -> Callable[..., Any]:
        """Binds these options and the keyword arguments ``fixed`` to a layer.

        If ``remat`` is set, the returned function runs under `jax.checkpoint`.
        """
        bound = functools.partial(layer, options=self, **fixed)
        return jax.checkpoint(bound) if self.remat else bound

    def with_settings(self, **settings: Any) -> "ForwardOptions":
        """Returns these options with some settings added or replaced."""
        return dataclasses.replace(self, settings=Settings(self.settings, **settings))


EVALUATION = ForwardOptions()


def dropout_stream(key: jax.Array | None, rate: ArrayLike, shard: ops.Shard) -> Dropout:
    """Returns a function that drops with a fresh mask each time that it is called."""
    if isinstance(rate, int | float):
        require_number("dropout", rate, allow_zero=True, below=1)
        if rate == 0:
            return _keep_all
    if key is None:
        raise UserError("Training with dropout needs a key: pass key=jax.random.key(0).")
    sites, part = itertools.count(), shard.index()

    def seed_at(site: ArrayLike) -> jax.Array:
        return seed_of(jax.random.fold_in(key, site))

    # Each use of the generator is a loop of its own, which is slow to compile.
    seeds = jax.vmap(seed_at)(np.arange(_SITES_AT_ONCE, dtype=np.uint32))

    def drop(x: jax.Array) -> jax.Array:
        seed = seeds[site] if (site := next(sites)) < _SITES_AT_ONCE else seed_at(site)
        return channels_last(seeded_dropout(channels_first(x), seed, rate, part, axis=1))

    return drop
