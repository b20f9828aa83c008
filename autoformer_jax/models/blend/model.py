"""The blend: its list of candidates, the windows that it shows each, and how it mixes them."""

import dataclasses
import functools
import re
from collections.abc import Mapping
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax

from autoformer_jax.batch import Inputs, Needs, Outputs, Shapes, last_rows
from autoformer_jax.config_fields import document_inherited_fields, models
from autoformer_jax.errors import UserError, require_choice, require_integer
from autoformer_jax.layers import ForwardOptions
from autoformer_jax.layers.initial import filled
from autoformer_jax.models.base import Model, ModelConfig, built
from autoformer_jax.models.blend.linear import LinearConfig
from autoformer_jax.models.blend.tuned import TunedConfig
from autoformer_jax.models.recipe import AutoformerConfig
from autoformer_jax.models.registry import CONFIGS
from autoformer_jax.models.weights import buffers_of, params_of, with_params
from autoformer_jax.models.zero_shot.model import ANY_HISTORY, PretrainedConfig, known_values
from autoformer_jax.ops.normalization import limited
from autoformer_jax.ops.observed import forward_filled, is_nearly_whole
from autoformer_jax.ops.quantiles import MEDIAN, QUANTILES, at_levels, spans_median

BUILT_IN = ("pretrained", "tuned", "recipe", "linear")


@dataclasses.dataclass(frozen=True, kw_only=True)
class RecipeCandidateConfig(AutoformerConfig):
    """The recipe, with quantiles."""

    name: str = "recipe"
    quantiles: tuple[float, ...] = QUANTILES


@document_inherited_fields
@dataclasses.dataclass(frozen=True, kw_only=True)
class BlendConfig(ModelConfig):
    """The blend: an ensemble of models, whose weights are chosen on the validation set.

    It is the default model for a table. Usually you set only ``candidates``, because fitting takes
    the other settings from the table.

    Attributes:
        candidates: The models to try, as configs or as names such as pretrained, tuned, recipe,
            linear and dlinear. The pretrained model is always included, because it can forecast
            every window. Empty means pretrained, tuned, recipe and linear, as far as the table has
            enough rows for them.
        whole_context: The context of the candidates that need a complete history. It is limited to
            the blend's context.
        step: The time between two rows in days, or 0 for a table without dates.
        season: The number of steps in the table's main period.
        future: The number of future covariates.

    Example:
        >>> import autoformer_jax as af
        >>> list(af.models.BlendConfig(candidates=("linear", af.models.DLinearConfig())).members)
        ['pretrained', 'linear', 'dlinear']
    """

    name: str = "blend"
    candidates: tuple[str | ModelConfig, ...] = models()
    whole_context: int | None = None
    step: float = 0.0
    season: int = 1
    future: int = 0
    needs = ANY_HISTORY
    works_by_series = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.whole_context is not None:
            require_integer("model.whole_context", self.whole_context, 1)
        given = self.candidates if isinstance(self.candidates, tuple) else (self.candidates,)
        others = [x for x in map(_checked, given) if x not in ("pretrained", PretrainedConfig())]
        object.__setattr__(self, "candidates", ("pretrained", *others) if given else ())

    @property
    def members(self) -> dict[str, ModelConfig]:
        """The config of each candidate, by name. A repeated name gets a number appended."""
        built_in = {
            "pretrained": PretrainedConfig(),
            "tuned": TunedConfig(step=self.step, future=self.future),
            "recipe": RecipeCandidateConfig(),
            "linear": LinearConfig(season=self.season, step=self.step),
        }
        members: dict[str, ModelConfig] = {}
        for number, given in enumerate(self.candidates or ("pretrained",)):
            config = built_in[given] if isinstance(given, str) else given
            name = re.sub(r"[^\w-]", "_", config.name) or "model"  # It names a folder too.
            members[f"{name}_{number}" if name in members else name] = config
        return members

    def build(self, shapes: Shapes, *, rngs: nnx.Rngs) -> "Blend":
        """Returns an ensemble of newly built candidates, with equal weights."""
        return Blend(self, shapes, rngs=rngs)

    def shapes_for(self, needs: Needs, shapes: Shapes) -> Shapes:
        """Returns the sizes of a candidate's windows, given those of the blend's."""
        most = needs.most_history if needs.least_history else self.whole_context or shapes.context
        marks = 1 + self.future if needs.marks == "step" else shapes.marks
        return dataclasses.replace(shapes, context=min(shapes.context, most), marks=marks)

    def for_other_contexts(self, shapes: Shapes) -> ModelConfig:
        """Raises `UserError`, because the blend already accepts any shorter history."""
        raise UserError(
            f"The blend reads the last {shapes.context:,} steps, or as many as there are. Leave"
            " context out. To use fewer, give since."
        )


def _checked(candidate: object) -> str | ModelConfig:
    """Returns one of `BUILT_IN` or a config, and refuses what cannot be a candidate."""
    if isinstance(candidate, str):
        names, remedy = dict.fromkeys([*BUILT_IN, *CONFIGS]), "Or give a model's config."
        require_choice("A name in model.candidates", candidate, names, remedy)
        return candidate if candidate in BUILT_IN else _checked(CONFIGS[candidate]())
    if not isinstance(candidate, ModelConfig) or isinstance(candidate, BlendConfig):
        raise UserError(
            f"model.candidates has a {type(candidate).__name__}. In its place, give names or the"
            " configs of single models, such as af.models.DLinearConfig()."
        )
    if candidate.needs.marks not in ("cycles", "step"):
        raise UserError(
            f"The candidate {candidate.name!r} takes marks of the kind {candidate.needs.marks!r},"
            " and a blend has the calendar's cycles. Set its embedding or marks to cycles."
        )
    return candidate


class Blend(Model):
    """A weighted mean of its candidates' quantiles. NaN marks a gap, as ``observed`` does.

    A candidate drops out of a window that it cannot read, as `_can_read` says, and the others
    share its weight. One that gives no band borrows the pretrained model's.

    Attributes:
        candidates: The models, by name.
        shares: ``[candidates]``, in the config's order. One of 0 is not computed.
        deviations: ``[candidates, 2]``, the least and the greatest deviation of a window that each
            can read. Training sets them for one that does not scale itself.
    """

    config: BlendConfig
    reads_nan = True

    def __init__(self, config: BlendConfig, shapes: Shapes, *, rngs: nnx.Rngs) -> None:
        self.config, self.shapes, members = config, shapes, config.members
        self.candidates = nnx.Dict(
            {
                name: built(x, config.shapes_for(x.needs, shapes), rngs)
                for name, x in members.items()
            }
        )
        self.shares = nnx.Variable(filled((len(members),), 1 / len(members)))
        self.deviations = nnx.Variable(jnp.array([(0, np.inf)] * len(members), jnp.float32))

    @property
    def parts(self) -> Mapping[str, Model]:
        return {name: self.candidates[name] for name in self.config.members}

    @property
    def chosen(self) -> dict[str, float]:
        """The share of each candidate."""
        shares = [round(share, 4) for share in self.shares[...].tolist()]
        return dict(zip(self.parts, shares, strict=True))

    @property
    def summary(self) -> str:
        ranked = sorted(self.chosen.items(), key=lambda item: -item[1])
        return f"blend ({', '.join(f'{share:.0%} {name}' for name, share in ranked if share)})"

    def forward(self, inputs: Inputs, options: ForwardOptions) -> Outputs:
        if options.training:
            raise UserError(
                "The blend's candidates are trained one by one, by af.Forecaster.fit or"
                " af.runs.train. For a sweep or your own loop, use af.AutoformerConfig."
            )
        observed = known_values(inputs)
        history = forward_filled(inputs.history, observed)
        window = dataclasses.replace(inputs, history=history, observed=observed)
        shares, (first, *others) = self.shares[...].astype(history.dtype), self.parts.values()
        base = self._outputs_of(first, window)
        fallback = _at_our_levels(base)

        def answer(number: int, candidate: Model) -> jax.Array:
            outputs = self._outputs_of(candidate, window)
            own = _at_our_levels(outputs, borrowed=fallback)
            can_read = self._can_read(number, candidate, window)
            return jnp.where(can_read[:, None, :, None], own, jnp.nan)

        each = [fallback]
        for number, candidate in enumerate(others, start=1):
            compute = functools.partial(answer, number, candidate)
            each.append(lax.cond(shares[number] > 0, compute, lambda: fallback))
        extras = base.extras | {"candidates": jnp.stack(each, axis=-1)}
        return mixed(dataclasses.replace(base, extras=extras), shares)

    def _outputs_of(self, candidate: Model, window: Inputs) -> Outputs:
        """Shows a candidate the window in the form that `runs.blending` trained it on."""
        needs, shapes = candidate.config.needs, candidate.shapes
        fields = dict(vars(last_rows(window, shapes.context)))
        for name in ("history_marks", "future_marks"):
            calendar, covariates = jnp.split(
                fields[name], [self.shapes.marks - self.config.future], 2
            )
            if needs.marks == "step":
                calendar = jnp.full_like(calendar, self.config.step, shape=(*calendar.shape[:2], 1))
            covariates = covariates if needs.scales_itself else limited(covariates)
            fields[name] = jnp.concatenate([calendar, covariates], axis=2)
        if window.peer_slopes is not None:
            slopes = jnp.pad(window.peer_slopes, [(0, 0), (0, 0), (1, 0)])
            fields["peer_slopes"] = slopes[..., slopes.shape[2] - shapes.marks :]
        if needs.scales_itself:
            return candidate(Inputs(**fields))
        is_target = np.isin(np.arange(shapes.channels), shapes.targets)[None, None]
        history, level = shapes.centred(fields["history"])
        fields["history"] = jnp.where(is_target, history, limited(history))
        outputs = candidate(Inputs(**fields))
        quantiles = {name: x + level for name, x in outputs.quantiles.items()}
        return Outputs(forecast=outputs.forecast + level, quantiles=quantiles)

    def _can_read(self, number: int, candidate: Model, window: Inputs) -> jax.Array:
        """Marks the ``[batch, targets]`` that are like the windows that a candidate was made for.

        They have the history that it declares, and a deviation within those of its training. It may
        also decline a window itself, with NaN.
        """
        least, context = candidate.config.needs.least_history, candidate.shapes.context
        history, observed = map(self.shapes.select_targets, (window.history, known_values(window)))
        has_rows = observed.sum(axis=1) >= least if least else is_nearly_whole(observed, context)
        deviation = history[:, -context:].std(axis=1)
        low, high = self.deviations[...].astype(deviation.dtype)[number]
        return jnp.logical_and(has_rows, (low <= deviation) & (deviation <= high))


def _at_our_levels(outputs: Outputs, borrowed: jax.Array | None = None) -> jax.Array:
    """Returns ``[batch, horizon, targets, QUANTILES]``, with its band or the ``borrowed`` one."""
    known = outputs.quantiles | {0.5: outputs.forecast}
    if borrowed is not None and not spans_median(list(known)):
        return jnp.add(outputs.forecast[..., None], borrowed - borrowed[..., MEDIAN, None])
    return jnp.asarray(at_levels(known))


def mixed(outputs: Outputs, shares: Any) -> Outputs:
    """Weighs the candidates in a blend's extras by these shares, in NumPy or in JAX."""
    quantiles = with_fallbacks(outputs.extras["candidates"], shares) @ shares
    has_floor = outputs.extras["has_floor"][:, None, :, None]
    quantiles = quantiles.__array_namespace__().where(has_floor, quantiles.clip(0), quantiles)
    return dataclasses.replace(
        outputs,
        forecast=quantiles[..., MEDIAN],
        seasonal=quantiles[..., MEDIAN] - outputs.trend,
        quantiles={level: quantiles[..., i] for i, level in enumerate(QUANTILES)},
    )


def with_fallbacks(candidates: Any, shares: Any) -> Any:
    """Gives one whose forecast is not finite the weighted mean of the others, or else the first's.

    ``candidates`` is ``[batch, horizon, targets, QUANTILES, candidates]``.
    """
    chex.assert_shape(candidates, (None, None, None, len(QUANTILES), len(shares)))
    xp = candidates.__array_namespace__()
    is_in = xp.isfinite(candidates).all(axis=(1, 3), keepdims=True)
    weights = xp.where(is_in, xp.broadcast_to(shares, is_in.shape), 0)
    total = weights.sum(axis=-1, keepdims=True)
    mean = (xp.where(is_in, candidates, 0) * weights).sum(axis=-1, keepdims=True)
    fallback = xp.where(total > 0, mean / xp.where(total > 0, total, 1), candidates[..., :1])
    return xp.where(is_in, candidates, fallback)


def with_buffers(model: Blend, **arrays: np.ndarray) -> Blend:
    """Returns a copy of the model with other values in these buffers."""
    given = {name: x.astype(model.shares[...].dtype) for name, x in arrays.items()}
    return with_params(model, params_of(model), buffers_of(model) | given)
