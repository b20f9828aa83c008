"""The pretrained model's config, and its forward pass over a batch."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax

from autoformer_jax.batch import Inputs, Marks, Outputs, Shapes
from autoformer_jax.config_fields import document_inherited_fields
from autoformer_jax.errors import UserError, require_choice, require_integer
from autoformer_jax.layers import ForwardOptions
from autoformer_jax.layers.initial import Undrawn
from autoformer_jax.models.base import Model, ModelConfig
from autoformer_jax.models.registry import register
from autoformer_jax.models.zero_shot.evidence import USUAL_ERROR
from autoformer_jax.models.zero_shot.network import MEDIAN, QUANTILES, Network
from autoformer_jax.models.zero_shot.reading import (
    PERIOD_OF_CANDIDATE,
    Reading,
    read,
    with_covariates,
)
from autoformer_jax.models.zero_shot.regression import Covariates
from autoformer_jax.models.zero_shot.scale import Scale
from autoformer_jax.models.zero_shot.shipped import WIDTH, shipped_network

# Series are read in groups whose arrays fit a CPU's cache.
_ROWS_IN_CACHE = 16_384


@register
@document_inherited_fields
@dataclasses.dataclass(frozen=True, kw_only=True)
class PretrainedConfig(ModelConfig):
    """The model that `pretrained` returns, to fine-tune or to pretrain anew.

    Attributes:
        weights: Those to start from: the shipped ones, or random ones from the seed.
        width: Of the network's hidden layers.
        fixed_lags: The only periods that it may choose, for an ablation. Empty: it finds any.
        dated: Whether the first mark is the days from each row to the next, or 0 without dates. All
            other marks are future covariates.
        sampled_steps: In training, forecast only so many random steps of each horizon, most of
            them early, for the pinball loss. None: all.
    """

    name: str = "pretrained"
    weights: Literal["shipped", "random"] = "shipped"
    width: int = WIDTH
    fixed_lags: tuple[int, ...] = ()
    dated: bool = True
    sampled_steps: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_integer("model.width", self.width, 2, 4096)
        require_choice("model.weights", self.weights, ("shipped", "random"))
        if self.weights == "shipped" and self.width != WIDTH:
            raise UserError(
                f"model.width is {self.width}, and the shipped weights have {WIDTH}. To pretrain"
                " one of that width, set model.weights to random."
            )
        for lag in self.fixed_lags:
            require_integer("A lag in model.fixed_lags", lag, 2)
        if self.sampled_steps is not None:
            require_integer("model.sampled_steps", self.sampled_steps, 1)

    @property
    def marks(self) -> Marks:
        """It takes the length of a step in place of the calendar."""
        return "step"

    @property
    def quantiles(self) -> tuple[float, ...]:
        """The levels of the quantiles that it gives."""
        return QUANTILES

    def build(self, shapes: Shapes, *, rngs: nnx.Rngs) -> "Pretrained":
        """Returns the model. Random weights are drawn from ``rngs``."""
        return Pretrained(self, shapes, rngs=rngs)

    def for_other_contexts(self, shapes: Shapes) -> "PretrainedConfig":
        """Returns itself, since no weight depends on the context."""
        return self


class Prepared(NamedTuple):
    """All that the model makes of a batch without its weights, for each target of each window.

    Attributes:
        values: ``[series, context]``.
        observed: Marks those that count.
        covariates: The covariates.
        steps: ``[series, steps]`` to forecast.
        is_sampled: Whether the outputs are for the loss at those steps alone.
        reading: What the network takes.
    """

    values: jax.Array
    observed: jax.Array
    covariates: Covariates
    steps: jax.Array
    is_sampled: bool
    reading: Reading


class Pretrained(Model):
    """Forecasts each target from its own history, and from the other channels as covariates.

    No weight depends on its `Shapes`, so a call may have any context, horizon and covariates.
    """

    config: PretrainedConfig

    def __init__(self, config: PretrainedConfig, shapes: Shapes, *, rngs: nnx.Rngs) -> None:
        self.config, self.shapes = config, shapes
        is_shipped = config.weights == "shipped"
        self.network = shipped_network() if is_shipped else Network(config.width, rngs=rngs)

    def __call__(self, inputs: Inputs, **options: Any) -> Outputs:
        """Does what `Model.__call__` does, for windows of any sizes."""
        if not isinstance(inputs, Inputs) or np.ndim(inputs.history) not in (2, 3):
            raise UserError("Give af.Inputs, whose history is [batch, context, channels].")
        (context, channels), own = np.shape(inputs.history)[-2:], self.shapes
        horizon, marks = np.shape(inputs.future_marks)[-2:]
        # If it was built with no past covariates, every channel is a target.
        targets = () if len(own.targets) == own.channels != channels else own.targets
        shapes = dataclasses.replace(
            own, context=context, horizon=horizon, channels=channels, marks=marks, targets=targets
        )
        return Model.__call__(self if shapes == own else self.for_shapes(shapes), inputs, **options)

    def for_shapes(self, shapes: Shapes, *, dated: bool | None = None) -> "Pretrained":
        """Returns a model with the same weights, for these shapes and, if given, for ``dated``."""
        other = nnx.clone(self)
        other.shapes = shapes
        if dated is not None:
            other.config = dataclasses.replace(self.config, dated=dated, sampled_steps=None)
        return other

    def forward(self, inputs: Inputs, options: ForwardOptions) -> Outputs:
        return self.answer(inputs, self.prepare(inputs, options))

    def prepare(self, inputs: Inputs, options: ForwardOptions) -> Prepared:
        """Takes the first part of `forward`, which models with other weights can share."""
        x, observed, step, covariates = self._by_series(inputs)
        steps = self._steps(observed, options)
        reading = self._read(x, observed, step, steps, covariates)
        is_sampled = bool(options.training and self.config.sampled_steps)
        return Prepared(x, observed, covariates, steps, is_sampled, reading)

    def answer(self, inputs: Inputs, prepared: Prepared) -> Outputs:
        """Takes the second part."""
        batch, targets = len(inputs.history), len(self.shapes.targets)
        x, _, _, steps, is_sampled, reading = prepared
        mixture = jax.vmap(self.network)(reading, self._added(inputs, steps))
        scale = reading.series.scale
        quantiles = jax.vmap(Scale.undo)(scale, mixture.quantiles)
        # A history that was never negative stays so.
        quantiles = jnp.where(scale.low[:, None, None] >= 0, quantiles.clip(0), quantiles)

        def by_window(x: jax.Array) -> jax.Array:
            return x.reshape(batch, targets, *x.shape[1:])

        def by_step(x: jax.Array) -> jax.Array:
            return by_window(x).swapaxes(1, 2)

        if is_sampled:
            unit = _expected_error(reading, quantiles)
            sampled = {"sampled_steps": steps, "sampled_quantiles": quantiles, "sampled_unit": unit}
            nothing = jnp.zeros((batch, self.shapes.horizon, targets), x.dtype)
            return Outputs(forecast=nothing, extras=jax.tree.map(by_step, sampled))
        periods, shares = reading.periods, mixture.shares.mean(axis=1)
        uses = PERIOD_OF_CANDIDATE[: shares.shape[1]].astype(x.dtype)
        forecast = by_step(quantiles[..., MEDIAN])
        return Outputs(
            forecast=forecast,
            trend=forecast - by_step(mixture.seasonal * scale.spread[:, None]),
            quantiles={level: by_step(quantiles[..., i]) for i, level in enumerate(QUANTILES)},
            extras={
                "periods": by_window(jnp.where(periods.is_usable, periods.steps, jnp.nan)),
                "scores": by_window(periods.score),
                "shares": by_window(shares @ uses),
            },
            lags=(by_window(periods.steps.round().astype(jnp.int32)),),
            weights=(by_window(shares @ uses),),
        )

    def _by_series(self, inputs: Inputs) -> tuple[jax.Array, jax.Array, jax.Array, Covariates]:
        """Returns each target of each window, with its mask, its step and its covariates."""
        shapes, history = self.shapes, inputs.history.swapaxes(1, 2)
        observed = jnp.isfinite(history)
        if inputs.observed is not None:
            observed &= inputs.observed.swapaxes(1, 2)
        marks = jnp.concatenate([inputs.history_marks, inputs.future_marks], axis=1).swapaxes(1, 2)
        step, marks = self._step_and_covariates(marks, observed)
        targets = np.array(shapes.targets)
        others = np.setdiff1d(np.arange(shapes.channels), targets)
        shared = step, Covariates(history[:, others], observed[:, others], marks)
        step, covariates = jax.tree.map(lambda x: x.repeat(len(targets), axis=0), shared)
        x, observed = (lax.collapse(y[:, targets], 0, 2) for y in (history, observed))
        return x, observed, step, covariates

    def _step_and_covariates(
        self, marks: jax.Array, observed: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Returns each window's step in days, and those of ``[batch, marks, time]`` that remain."""
        if not self.config.dated:
            return jnp.zeros(len(marks), marks.dtype), marks
        if not self.shapes.marks:
            raise UserError("The model is dated, and needs the length of a step as a mark.")
        return _mean_step(marks[:, 0, : self.shapes.context], observed), marks[:, 1:]

    def _added(self, inputs: Inputs, steps: jax.Array) -> jax.Array | None:
        """Returns what to add to the network's state at each step. A subclass has something."""
        return None

    def _steps(self, observed: jax.Array, options: ForwardOptions) -> jax.Array:
        """Returns the ``[series, steps]`` to forecast."""
        horizon, count = self.shapes.horizon, self.config.sampled_steps
        if not (options.training and count and count < horizon):
            return jnp.arange(horizon, dtype=jnp.int32)[None].repeat(len(observed), axis=0)
        if options.key is None:
            raise UserError("Training with sampled_steps needs a key: pass key=jax.random.key(0).")
        # They thin out with distance, and reach twice as far ahead as the history reaches back.
        reach = jnp.minimum(observed.sum(axis=1, keepdims=True) * 2 + 8, horizon).astype(float)
        shares = (np.arange(float(count)) + jax.random.uniform(options.key, (count,))) / count
        steps = 4 * (reach / 4 + 1) ** shares[None] - 4
        return jnp.clip(steps.astype(jnp.int32), 0, horizon - 1)

    def _read(
        self,
        x: jax.Array,
        observed: jax.Array,
        step: jax.Array,
        steps: jax.Array,
        given: Covariates,
    ) -> Reading:
        has_covariates = given.past.shape[1] + given.future.shape[1] > 0
        vary = jax.vmap(Covariates.vary)(given, observed)

        def of_group(x: Any, observed: Any, step: Any, steps: Any, given: Any, vary: Any) -> Any:
            of_one = functools.partial(read, lags=self.config.fixed_lags)
            reading = jax.vmap(of_one)(x, observed, step, steps)
            return with_covariates(reading, given, vary) if has_covariates else reading

        size = int(np.clip(_ROWS_IN_CACHE // x.shape[1], 1, 64))
        # Series whose covariates say nothing come together, so that their groups skip that work.
        arguments = x, observed, step, steps, given, vary
        reading: Reading = _in_groups(of_group, arguments, size, jnp.argsort(vary))
        return reading


def _expected_error(reading: Reading, quantiles: jax.Array) -> jax.Array:
    """Returns a ``[series, steps]`` unit for the loss, mostly from the width of the 80% band.

    The rest is the best candidate's error, so that a band cannot shed its weight by widening.
    """
    half_width = (quantiles[..., QUANTILES.index(0.9)] - quantiles[..., QUANTILES.index(0.1)]) / 2
    candidates = reading.candidates
    errors = jnp.where(candidates.is_usable, candidates.evidence.errors[..., USUAL_ERROR], jnp.inf)
    usual = ((jnp.exp(errors.min(axis=1)) + 2e-3) * reading.series.scale.spread)[:, None]
    return (half_width + usual / 2) ** (2 / 3) * usual ** (1 / 3)


def _mean_step(steps: jax.Array, observed: jax.Array) -> jax.Array:
    """Returns the mean of ``[batch, context]`` steps, from the first observed row on."""
    begun = np.arange(steps.shape[1])[None] >= observed.any(axis=1).argmax(axis=1)[:, None]
    return lax.stop_gradient(steps.mean(axis=1, where=begun))


def _in_groups(function: Callable[..., Any], arguments: Any, size: int, order: jax.Array) -> Any:
    """Applies a function of batches to ``size`` rows at a time, which are taken in this order."""
    if len(order) <= size:
        return function(*arguments)
    groups = jnp.pad(order, (0, -len(order) % size), mode="edge").reshape(-1, size)
    results = lax.map(lambda rows: function(*jax.tree.map(lambda x: x[rows], arguments)), groups)
    return jax.tree.map(lambda x: lax.collapse(x, 0, 2)[jnp.argsort(order)], results)


def pretrained(
    horizon: int = 24, *, context: int = 512, past: int = 0, future: int = 0, dated: bool = False
) -> Pretrained:
    """Returns the model that learned from synthetic series, for ``jit``, ``vmap`` and ``grad``.

    It takes values in their own units, with NaN for a gap, and answers in those units, or with 0
    if it has no value. The sizes below set its ``shapes``, which an export keeps. A call may have
    any others.

    Args:
        horizon: Steps to forecast. It was trained for up to 720.
        context: Steps of history.
        past: How many channels after the first are past covariates. 0: every channel is a target.
        future: How many marks are future covariates.
        dated: Whether a mark before those holds the days from each row to the next, such as 1 / 24.
            The model then favours the calendar's periods.

    Returns:
        A model whose `Outputs` have the median as the forecast, 15 quantiles from 0.01 to 0.99,
        and the two lags that it found.

    Example:
        >>> import jax
        >>> import numpy as np
        >>> import autoformer_jax as af
        >>> history = np.resize([10.0, 30.0, 20.0, 50.0, 40.0], (60, 1))
        >>> marks = {"history_marks": np.zeros((60, 0)), "future_marks": np.zeros((5, 0))}
        >>> outputs = jax.jit(af.models.pretrained())(af.Inputs(history=history, **marks))
        >>> np.ravel(outputs.forecast).round().tolist(), int(outputs.lags[0][0, 0])
        ([10.0, 30.0, 20.0, 50.0, 40.0], 5)
    """
    require_integer("past", past, 0)
    require_integer("future", future, 0)
    shapes = Shapes(
        context=context, horizon=horizon, channels=1 + past, marks=dated + future, targets=(0,)
    )
    return PretrainedConfig(dated=dated).build(shapes, rngs=Undrawn())
