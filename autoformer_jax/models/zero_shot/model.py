"""The pretrained model's config, and its forward pass over a batch."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax

from autoformer_jax.batch import (
    LONG_CONTEXTS,
    RECENT_ROWS,
    Inputs,
    Needs,
    Outputs,
    Shapes,
    last_rows,
)
from autoformer_jax.config_fields import document_inherited_fields
from autoformer_jax.errors import UserError, require_choice, require_integer
from autoformer_jax.layers import ForwardOptions
from autoformer_jax.layers.initial import Undrawn
from autoformer_jax.models.base import Model, ModelConfig
from autoformer_jax.models.registry import register
from autoformer_jax.models.zero_shot.forecast import Forecast, Measured, forecast_of, measured
from autoformer_jax.models.zero_shot.network import (
    DEPTH,
    ENCODER_WIDTH,
    WIDTH,
    Network,
    with_shipped_weights,
)
from autoformer_jax.models.zero_shot.regression import Covariates
from autoformer_jax.models.zero_shot.window import Window
from autoformer_jax.ops.dates import DAYS_IN_YEAR, SECONDS_IN_DAY
from autoformer_jax.ops.quantiles import MEDIAN, QUANTILES

# Sampled steps reach so many times as far as the history, and so many steps more. They thin out
# beyond the last number.
_SAMPLED_HISTORIES, _SAMPLED_BEYOND, _SAMPLED_EVENLY = 2, 8, 4
# They also stop after so many days or, if that is further, so many steps.
_SAMPLED_DAYS, _SAMPLED_STEPS = 3 * DAYS_IN_YEAR, 12
# The most that the peers' slopes may add to a series' logarithm.
_MOST_EFFECT = 3
# The sizes that tables are padded to. Up to so many series skip the short ones, since padding them
# costs less than compiling. Covariates that are only padding are skipped, so all tables have some.
_FEW_SERIES, _SHORT_CONTEXTS, _SHORT_HORIZONS = 32, (256, 1024, RECENT_ROWS), (48,)
_HORIZONS, _PAST_COVARIATES, _MARKS = (192, 768), (4,), (1 + 8,)
# What it needs if it is dated, as does any model that holds it.
ANY_HISTORY = Needs(
    least_history=1, most_history=LONG_CONTEXTS[-1], scales_itself=True, calendar=True, peers=True
)


@register
@document_inherited_fields
@dataclasses.dataclass(frozen=True, kw_only=True)
class PretrainedConfig(ModelConfig):
    """The pretrained model's settings, for fine-tuning it or for pretraining it from scratch.

    Attributes:
        weights: The weights to start from: those that ship with the package, or random ones.
        width: The width of the network's hidden layers.
        encoder_width: The width of the encoder that reads the recent rows.
        depth: The number of layers in that encoder.
        precision: The precision of matrix products. With bfloat16, the inputs of the encoder's
            products are rounded to bfloat16.
        recent: The number of recent rows in which the model looks for periods and trends. The
            calendar's patterns are learned from the whole context.
        training_context: The number of recent rows that the model reads in training.
        fixed_lags: The only periods that the model may choose, for an ablation. By default, it
            may choose any.
        dated: Whether the first mark holds the days from each row to the next, which is 0 for
            rows without dates. All other marks are future covariates.
        sampled_steps: To make training cheaper, compute the loss on only this many random steps
            of each horizon, most of them early. By default, all steps count.
    """

    name: str = "pretrained"
    weights: Literal["shipped", "random"] = "shipped"
    width: int = WIDTH
    encoder_width: int = ENCODER_WIDTH
    depth: int = DEPTH
    precision: Literal["float32", "tensorfloat32", "bfloat16"] = "float32"
    recent: int = RECENT_ROWS
    training_context: int = RECENT_ROWS
    fixed_lags: tuple[int, ...] = ()
    dated: bool = True
    sampled_steps: int | None = None
    ignores: ClassVar[tuple[str, ...]] = ("static",)
    works_by_series = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_integer("model.width", self.width, 2, 4096)
        require_choice("model.weights", self.weights, ("shipped", "random"))
        require_integer("model.encoder_width", self.encoder_width, 1, 4096)
        require_integer("model.depth", self.depth, 0, 64)
        require_integer("model.recent", self.recent, 2)
        require_integer("model.training_context", self.training_context, 2)
        require_choice("model.precision", self.precision, ("float32", "tensorfloat32", "bfloat16"))
        if self.weights == "shipped":
            for name, shipped in {
                "width": WIDTH,
                "encoder_width": ENCODER_WIDTH,
                "depth": DEPTH,
            }.items():
                if getattr(self, name) != shipped:
                    raise UserError(
                        f"model.{name} is {getattr(self, name)}, and the shipped weights have"
                        f" {shipped}. To pretrain one of that size, set model.weights to random."
                    )
        for lag in self.fixed_lags:
            require_integer("A lag in model.fixed_lags", lag, 2)
        if self.sampled_steps is not None:
            require_integer("model.sampled_steps", self.sampled_steps, 1)

    @property
    def needs(self) -> Needs:
        """Any history as it is and, if it is dated, the calendar and the peers."""
        needs = ANY_HISTORY if self.dated else Needs(least_history=1, scales_itself=True)
        return dataclasses.replace(needs, marks="step", any_size=True)

    @property
    def usual_training(self) -> dict[str, Any]:
        """A few small steps, which fine-tune it."""
        steps = {"learning_rate": 2e-4, "epochs": 4, "steps_per_epoch": 100}
        return {"loss": "pinball", "select_by": "pinball", **steps}

    @property
    def is_trained(self) -> bool:
        """Whether it has the shipped weights."""
        return self.weights == "shipped"

    @property
    def quantiles(self) -> tuple[float, ...]:
        """The levels of the quantiles that it gives."""
        return QUANTILES

    def for_tables(self) -> "PretrainedConfig":
        """Returns the config that takes the length of a step, and forecasts every step."""
        return dataclasses.replace(self, dated=True, sampled_steps=None)

    def build(self, shapes: Shapes, *, rngs: nnx.Rngs) -> "Pretrained":
        """Returns the model. Random weights are drawn from ``rngs``."""
        return Pretrained(self, shapes, rngs=rngs)


@register
@document_inherited_fields
@dataclasses.dataclass(frozen=True, kw_only=True)
class ZeroShotConfig(PretrainedConfig):
    """The pretrained model without training. A run only scores it, for a comparison of models."""

    name: str = "zero_shot"
    takes_steps = False


class BySeries(NamedTuple):
    """A batch as one series for each target of each window.

    Attributes:
        values: ``[series, context]``.
        observed: ``[series, context]``, true for the values that count.
        covariates: Those of each series, along a first axis.
    """

    values: jax.Array
    observed: jax.Array
    covariates: Covariates

    @classmethod
    def of(cls, inputs: Inputs, shapes: Shapes, future: int) -> "BySeries":
        """Takes a batch whose last so many marks are ``future`` covariates."""
        history, observed = inputs.history.swapaxes(1, 2), known_values(inputs).swapaxes(1, 2)
        marks = jnp.concatenate([inputs.history_marks, inputs.future_marks], axis=1).swapaxes(1, 2)
        targets = np.array(shapes.targets)
        others = np.setdiff1d(np.arange(shapes.channels), targets)
        shared = Covariates(
            history[:, others], observed[:, others], marks[:, shapes.marks - future :]
        )
        values, observed = (lax.collapse(x[:, targets], 0, 2) for x in (history, observed))
        return cls(values, observed, jax.tree.map(lambda x: x.repeat(len(targets), axis=0), shared))


def known_values(inputs: Inputs) -> jax.Array:
    """Returns ``[batch, context, channels]``, true where the history is observed and not NaN."""
    is_finite = jnp.isfinite(inputs.history)
    return is_finite if inputs.observed is None else is_finite & inputs.observed


class Pretrained(Model):
    """Forecasts each target from its own history, and from the other channels as covariates.

    No weight depends on its `Shapes`, so a call may have any context, horizon and covariates.
    """

    config: PretrainedConfig

    def __init__(self, config: PretrainedConfig, shapes: Shapes, *, rngs: nnx.Rngs) -> None:
        self.config, self.shapes = config, shapes
        is_shipped = config.weights == "shipped"
        sizes = config.width, config.encoder_width, config.depth
        bfloat16 = config.precision == "bfloat16"
        network = Network(*sizes, bfloat16=bfloat16, rngs=Undrawn() if is_shipped else rngs)
        self.network = with_shipped_weights(network) if is_shipped else network

    def __call__(self, inputs: Inputs, **options: Any) -> Outputs:
        """Does what `Model.__call__` does, for windows of any sizes."""
        if not isinstance(inputs, Inputs) or np.ndim(inputs.history) not in (2, 3):
            raise UserError("Give af.Inputs, whose history is [batch, context, channels].")
        if options.get("training"):
            inputs = last_rows(inputs, self.config.training_context)
        (context, channels), own = np.shape(inputs.history)[-2:], self.shapes
        horizon, marks = np.shape(inputs.future_marks)[-2:]
        # If it was built with no past covariates, every channel is a target.
        targets = () if len(own.targets) == own.channels != channels else own.targets
        shapes = dataclasses.replace(
            own, context=context, horizon=horizon, channels=channels, marks=marks, targets=targets
        )
        model = self
        if shapes != own:
            model = nnx.clone(self)
            model.shapes = shapes
        return Model.__call__(model, inputs, **options)

    def standard_sizes(self, shapes: Shapes, series: int) -> Shapes:
        is_many = series > _FEW_SERIES
        return Shapes(
            context=_padded(shapes.context, _SHORT_CONTEXTS * is_many + LONG_CONTEXTS),
            horizon=_padded(shapes.horizon, _SHORT_HORIZONS * is_many + _HORIZONS),
            channels=1 + _padded(shapes.channels - len(shapes.targets), _PAST_COVARIATES),
            marks=_padded(shapes.marks, _MARKS),
            targets=(0,),
        )

    def forward(self, inputs: Inputs, options: ForwardOptions) -> Outputs:
        batch, targets = len(inputs.history), len(self.shapes.targets)
        windows = self._windows(inputs)
        steps, luck = self._steps(windows, options)
        added = self._added(inputs, steps)
        found: Forecast = _forecasts(
            self.network,
            (windows, steps, luck if added is None else None, added),
            has_clock=inputs.calendar is not None,
            rows=self.config.recent,
            lags=self.config.fixed_lags,
            training=options.training,
        )

        def by_window(x: jax.Array) -> jax.Array:
            return x.reshape(batch, targets, *x.shape[1:])

        def by_step(x: jax.Array) -> jax.Array:
            return by_window(x).swapaxes(1, 2)

        if options.training and self.config.sampled_steps:
            sampled = {"steps": found.steps, "quantiles": found.quantiles, "unit": found.unit}
            nothing = jnp.zeros((batch, self.shapes.horizon, targets), found.unit.dtype)
            extras = {f"sampled_{name}": by_step(x) for name, x in sampled.items()}
            return Outputs(forecast=nothing, extras=extras)
        periods, quantiles = found.periods, by_step(found.quantiles)
        return Outputs(
            forecast=quantiles[..., MEDIAN],
            trend=quantiles[..., MEDIAN] - by_step(found.seasonal),
            quantiles={level: quantiles[..., i] for i, level in enumerate(QUANTILES)},
            extras={
                "periods": by_window(jnp.where(periods.is_usable, periods.steps, jnp.nan)),
                "scores": by_window(periods.score),
                "shares": by_window(found.shares),
                "special_days": by_window(found.special),
                "has_floor": by_window(found.has_floor),
            },
            lags=(by_window(periods.steps.round().astype(jnp.int32)),),
            weights=(by_window(found.shares),),
        )

    def _windows(self, inputs: Inputs) -> Window:
        """Returns one for each target of each window."""
        (step, future), shapes = self._step_and_future(inputs), self.shapes
        values, observed, covariates = BySeries.of(inputs, shapes, future)
        rows, calendar = shapes.context + shapes.horizon, inputs.calendar
        if calendar is None:  # The forecast is taken to start at some midnight.
            time = (
                np.arange(-shapes.context, shapes.horizon, dtype=step.dtype)[None] * step[:, None]
            )
            days, share = jnp.divmod(time + step[:, None].clip(max=1) / 2, 1)
            parts = [days, share * SECONDS_IN_DAY, 0 * days, 0 * days]
            calendar = jnp.stack(parts, axis=2).astype(jnp.int32)
        targets, shape = len(shapes.targets), (len(values), rows)
        peers, effects = jnp.full(shape, jnp.nan, step.dtype), jnp.zeros((*shape, 2), step.dtype)
        if inputs.peers is not None:
            peers = peers.at[:, : shapes.context].set(
                lax.collapse(inputs.peers.swapaxes(1, 2), 0, 2)
            )
        if inputs.peer_slopes is not None and future:
            slopes = lax.collapse(inputs.peer_slopes, 0, 2)[:, -future:, None]
            vary = jax.vmap(Covariates.future_vary)(covariates, observed)
            slopes = jnp.where(jnp.stack([vary, ~vary], axis=2), slopes, 0)
            changes = covariates.future - covariates.future[..., shapes.context - 1, None]
            effects = (jnp.nan_to_num(changes).mT @ slopes).clip(-_MOST_EFFECT, _MOST_EFFECT)
        days, seconds, offsets, holidays = jnp.unstack(calendar.repeat(targets, axis=0), axis=2)
        step = step.repeat(targets)
        ahead = (offsets - offsets[:, shapes.context - 1, None]).astype(step.dtype) / SECONDS_IN_DAY
        return Window(
            values=jnp.where(observed, values, 0),
            observed=observed,
            covariates=covariates,
            step=step,
            days=days,
            seconds=seconds,
            holidays=holidays,
            peers=jnp.concatenate([peers[..., None], effects], axis=2),
            shifts=jnp.round(ahead / step[:, None].clip(1e-9)).astype(jnp.int32),
        )

    def _step_and_future(self, inputs: Inputs) -> tuple[jax.Array, int]:
        """Returns the ``[batch]`` days in a step, and how many marks are future covariates."""
        marks = inputs.history_marks
        if not self.config.dated:
            return jnp.zeros(len(marks), marks.dtype), self.shapes.marks
        if not self.shapes.marks:
            raise UserError("The model is dated, and needs the length of a step as a mark.")
        # Months differ in length, so it is the mean from the first observed row on.
        first = known_values(inputs).any(axis=2).argmax(axis=1)
        has_begun = np.arange(self.shapes.context)[None] >= first[:, None]
        return lax.stop_gradient(marks[..., 0].mean(axis=1, where=has_begun)), self.shapes.marks - 1

    def _added(self, inputs: Inputs, steps: jax.Array) -> jax.Array | None:
        """Returns what to add to the network's state at each step. A subclass has something."""
        return None

    def _steps(
        self, windows: Window, options: ForwardOptions
    ) -> tuple[jax.Array, jax.Array | None]:
        """Returns the ``[series, steps]`` to forecast, and the ``luck`` to draw others with."""
        horizon, count, observed = self.shapes.horizon, self.config.sampled_steps, windows.observed
        if not (options.training and count and count < horizon):
            return jnp.arange(horizon, dtype=jnp.int32)[None].repeat(len(observed), axis=0), None
        if options.key is None:
            raise UserError("Training with sampled_steps needs a key: pass key=jax.random.key(0).")
        reach = observed.sum(axis=1, keepdims=True) * _SAMPLED_HISTORIES + _SAMPLED_BEYOND
        usual = (_SAMPLED_DAYS / windows.step[:, None]).clip(_SAMPLED_STEPS, horizon)
        reach = jnp.minimum(reach.astype(float), usual.astype(float))
        shares = (np.arange(float(count)) + jax.random.uniform(options.key, (count,))) / count
        steps = _SAMPLED_EVENLY * ((reach / _SAMPLED_EVENLY + 1) ** shares[None] - 1)
        every = np.arange(horizon, dtype=reach.dtype)[None]
        luck = jax.random.gumbel(options.key, every.shape) - np.log(every + _SAMPLED_EVENLY)
        luck = jnp.where(every < reach, luck, -jnp.inf).astype(windows.step.dtype)
        return jnp.clip(steps.astype(jnp.int32), 0, horizon - 1), luck


def _padded(size: int, sizes: tuple[int, ...]) -> int:
    """Returns the first of the sizes that holds this one, or else a multiple of the last."""
    return next((x for x in sizes if x >= size), size + -size % sizes[-1])


@functools.partial(jax.jit, static_argnames=("has_clock", "rows", "lags", "training"), inline=True)
def _forecasts(
    network: Network, arguments: Any, *, has_clock: bool, training: bool, **settings: Any
) -> Any:
    """Takes each series' window, steps, luck and ``added``. Outside ``jit``, it compiles whole."""

    def measure(window: Window, *others: Any) -> Measured:
        if has_clock:
            window = lax.cond(window.shifts.any(), Window.on_local_clock, lambda x: x, window)
        return measured(network, window, *others, training=training, **settings)

    *given, added = arguments
    forecast = functools.partial(forecast_of, network, training=training)
    if training:  # A weight's gradient is then one product over the whole batch.
        return jax.vmap(forecast)(each_series(measure, *given), added)
    return each_series(lambda added, *own: forecast(measure(*own), added), added, *given)


def each_series(function: Callable[..., Any], *arguments: Any) -> Any:
    """Applies a function of one series along the first axis, in the way that suits the back end.

    A CPU takes one series after another, so that its arrays stay in the cache, and it skips the
    work that a series does not need. An accelerator takes all at once, with no branch to wait for.
    """
    if len(jax.tree.leaves(arguments)[0]) == 1:
        return jax.tree.map(lambda x: x[None], function(*jax.tree.map(lambda x: x[0], arguments)))
    once = jax.jit(lambda own: function(*own))  # Both ways share its trace.
    device = jax.sharding.get_abstract_mesh().abstract_device
    if device and device.device_kind == "cpu":  # On a mesh, the other way need not be traced.
        return lax.map(once, arguments)
    return lax.platform_dependent(arguments, cpu=lambda x: lax.map(once, x), default=jax.vmap(once))


def pretrained(
    horizon: int = 24, *, context: int = 512, past: int = 0, future: int = 0, dated: bool = False
) -> Pretrained:
    """Returns the pretrained model as a Flax module, for use under ``jit``, ``vmap`` and ``grad``.

    The model takes unscaled values, with NaN for a missing value, and forecasts in the same units.
    A history without any value gets a forecast of 0. The arguments below set the model's
    ``shapes``, which matter only for an export. A call may use any other sizes.

    Gradients with respect to the history, the covariates and the weights are exact. The length of
    a step gets no gradient. The model makes discrete choices of periods and bounds, so the forecast
    can jump where a choice changes. With ``training=True``, no gradient flows through the features
    that the network computes from its own forecast.

    Args:
        horizon: The number of steps to forecast. The model was trained for up to 720.
        context: The number of steps of history.
        past: The number of channels after the first that are past covariates. With 0, every
            channel is a target.
        future: The number of marks that are future covariates.
        dated: Whether an extra first mark holds the days from each row to the next, such as 1 / 24
            for hourly rows. The model then favours daily, weekly and yearly periods.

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
