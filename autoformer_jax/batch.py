"""The contract between data and models, which depends on neither."""

import dataclasses
from typing import Any, Literal, get_args

import jax
import numpy as np

from autoformer_jax.config_fields import use_plain_values
from autoformer_jax.errors import UserError, require_choice, require_integer

Marks = Literal["cycles", "features", "indices", "step"]
HOLIDAY_NAMES = 48
# Before its logarithm is taken, a series gains this share of its mean, so that 0 is not far off.
LIFT = 0.15
# The rows that a model of any history reads closely. Longer contexts cost little more: the second
# holds two years of hours, and the last five weeks of minutes.
RECENT_ROWS = 2048
LONG_CONTEXTS = (3 * RECENT_ROWS, 9 * RECENT_ROWS, 27 * RECENT_ROWS)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Needs:
    """What a model declares of its windows. The data is prepared by this, and by nothing else.

    Attributes:
        marks: What comes before the future covariates among the marks: harmonics of the calendar's
            ``cycles``; the paper's ``features``, for the ``timeF`` embedding; ``indices``, for its
            two tables; or the days in a ``step``.
        least_history: The fewest rows that it can forecast from. It then reads ``observed``, and
            gets long windows that may begin before their series. None: it needs its whole context.
        most_history: The limit on the default context of such a model, and on what it is shown as a
            candidate of a blend.
        scales_itself: Whether it takes targets of any size and level. They are then not centred, so
            that it sees where 0 lies, and its covariates are not limited.
        any_size: Whether its weights suit any context and any horizon.
        calendar: Whether it takes `Inputs.calendar`.
        peers: Whether it takes `Inputs.peers` and `Inputs.peer_slopes`.

    Example:
        >>> import dataclasses
        >>> import autoformer_jax as af
        >>> @dataclasses.dataclass(frozen=True, kw_only=True)
        ... class MaskedConfig(af.models.ModelConfig):
        ...     name: str = "masked"
        ...     needs = af.models.Needs(least_history=1)
        >>> MaskedConfig().needs.marks
        'cycles'
    """

    marks: Marks = "cycles"
    least_history: int | None = None
    most_history: int = RECENT_ROWS
    scales_itself: bool = False
    any_size: bool = False
    calendar: bool = False
    peers: bool = False

    def __post_init__(self) -> None:
        require_choice("marks", self.marks, get_args(Marks))
        if self.least_history is not None:
            require_integer("least_history", self.least_history, 1)
        require_integer("most_history", self.most_history, 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Shapes:
    """The sizes that the data sets for a model.

    Attributes:
        context: Steps of history in a window.
        horizon: Steps to forecast.
        channels: Series in the history.
        marks: What is known in advance for each step: calendar marks and future covariates.
        targets: Positions of the channels to forecast, in the forecast's order. Left empty,
            it becomes all of them.
        static: Numbers that describe a window's series and do not change with time.
        categories: For each categorical input, how many categories it has.

    Example:
        >>> import autoformer_jax as af
        >>> af.Shapes(context=96, horizon=24, channels=3, marks=4).targets
        (0, 1, 2)
    """

    context: int
    horizon: int
    channels: int
    marks: int
    targets: tuple[int, ...] = ()
    static: int = 0
    categories: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        use_plain_values(self)
        for name in ("context", "horizon", "channels", "marks", "static"):
            require_integer(name, getattr(self, name), 0 if name in ("marks", "static") else 1)
        for count in self.categories:
            require_integer("A count in categories", count, 1)
        object.__setattr__(self, "targets", tuple(self.targets or range(self.channels)))
        for target in self.targets:
            require_integer("A position in targets", target, 0, self.channels - 1)
        if len(set(self.targets)) < len(self.targets):
            raise UserError(f"targets is {self.targets}. Give each channel once.")

    def select_targets(self, x: jax.Array) -> jax.Array:
        """Takes ``[..., channels]`` values, and returns those of the targets."""
        return x if self.targets == tuple(range(self.channels)) else x[..., np.array(self.targets)]

    def centred(self, history: Any) -> tuple[Any, Any]:
        """Takes each target's mean from ``[batch, context, channels]`` values, in NumPy or JAX.

        Returns:
            Those values, and the ``[batch, 1, targets]`` means.
        """
        is_target = np.isin(np.arange(self.channels), self.targets).astype(history.dtype)
        level = history.mean(axis=1, keepdims=True) * is_target[None, None]
        return history - level, self.select_targets(level)

    def of_inputs(self) -> dict[str, tuple[tuple[int, ...], type]]:
        """Returns the shape, for one window, and the dtype of each field that `Inputs` may have."""
        forms: dict[str, tuple[tuple[int, ...], type]] = {
            "history": ((self.context, self.channels), np.float32),
            "history_marks": ((self.context, self.marks), np.float32),
            "future_marks": ((self.horizon, self.marks), np.float32),
            "observed": ((self.context, self.channels), np.bool_),
        }
        if self.static:
            forms["static"] = (self.static,), np.float32
        if self.categories:
            forms["categories"] = (len(self.categories),), np.int32
        return forms

    def of_extra_inputs(self, needs: Needs) -> dict[str, tuple[tuple[int, ...], type]]:
        """Does the same for the fields that a model gets if it asks, and can do without."""
        forms: dict[str, tuple[tuple[int, ...], type]] = {}
        if needs.calendar:
            forms["calendar"] = (self.context + self.horizon, 4), np.int32
        if needs.peers:
            forms["peers"] = (self.context, len(self.targets)), np.float32
            forms["peer_slopes"] = (len(self.targets), self.marks), np.float32
        return forms


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Inputs:
    """What a model sees. For one window, as under `jax.vmap`, leave the batch axis out.

    Attributes:
        history: ``[batch, context, channels]``.
        history_marks: ``[batch, context, marks]``.
        future_marks: ``[batch, horizon, marks]``.
        observed: Booleans shaped like the history, false for a value that only fills a gap.
            None: every value was observed.
        static: ``[batch, static]`` numbers, if the model's `Shapes` has any.
        categories: ``[batch, len(categories)]`` integers from 0, if its `Shapes` has any. One
            that is missing, or was not in training, is -1.
        calendar: ``[batch, context + horizon, 4]`` integers on the local clock: the days since
            1970; the seconds since midnight; the seconds that it is ahead of UTC; and a number from
            1 to `HOLIDAY_NAMES` for the name of the row's holiday, or 0. Rows with no dates have 0.
        peers: ``[batch, context, targets]``, the mean of a panel's series at each time, each as a
            multiple of its own mean so far. NaN: there are too few.
        peer_slopes: ``[batch, targets, marks]``, what a unit of each mark has added to the
            logarithm of those series.
    """

    history: jax.Array
    history_marks: jax.Array
    future_marks: jax.Array
    observed: jax.Array | None = None
    static: jax.Array | None = None
    categories: jax.Array | None = None
    calendar: jax.Array | None = None
    peers: jax.Array | None = None
    peer_slopes: jax.Array | None = None

    def __post_init__(self) -> None:
        # `vars(inputs)` then holds just the arguments of an exported model, in their order.
        for name in ("observed", "static", "categories", "calendar", "peers", "peer_slopes"):
            if getattr(self, name) is None:
                object.__delattr__(self, name)


def last_rows(inputs: Inputs, context: int) -> Inputs:
    """Returns the windows with no more than so many rows of their context."""
    first = max(inputs.history.shape[-2] - context, 0)
    by_row = vars(inputs).keys() & {"history", "history_marks", "observed", "calendar", "peers"}
    # A set's order differs between processes. So would the program, which no cache then serves.
    cut = {name: getattr(inputs, name)[..., first:, :] for name in sorted(by_row)}
    return dataclasses.replace(inputs, **cut)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Outputs:
    """What a model returns. Only the forecast is required, and every array starts with the batch.

    Attributes:
        forecast: ``[batch, horizon, targets]``. Calling a model completes the next two, so that
            they add up to it. If it gives neither, the whole forecast is the trend.
        trend: The forecast's trend part.
        seasonal: Its seasonal part.
        quantiles: Arrays shaped like the forecast, by their level, such as 0.1 and 0.9.
        extras: Any other arrays, by name, for a loss or a metric of your own.
        lags: For each auto-correlation block, its lags in steps, by falling score: ``[batch, K]``,
            or ``[batch, targets, K]`` if targets are separate. Blocks come in the order that they
            run: each encoder layer, then each decoder layer's own block and its block over the
            encoder's output. Heads or channels with lags of their own add an axis before ``K``.
        weights: The weight of each of those lags.
        scores: The score of every lag, of which there is one for each token.
    """

    forecast: jax.Array
    trend: jax.Array = None  # type: ignore[assignment]
    seasonal: jax.Array = None  # type: ignore[assignment]
    quantiles: dict[float, jax.Array] = dataclasses.field(default_factory=dict)
    extras: dict[str, jax.Array] = dataclasses.field(default_factory=dict)
    lags: tuple[jax.Array, ...] = ()
    weights: tuple[jax.Array, ...] = ()
    scores: tuple[jax.Array, ...] = ()


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Batch:
    """Windows to train on.

    Attributes:
        inputs: What the model sees.
        target: ``[batch, horizon, targets]``, the values that followed.
        mask: ``[batch]``, false for a window that is only padding. None: there is none.
        observed: Shaped like the target, false for a value that the loss skips. None: none is.
    """

    inputs: Inputs
    target: jax.Array
    mask: jax.Array | None = None
    observed: jax.Array | None = None
