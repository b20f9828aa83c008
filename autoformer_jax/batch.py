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
    """Declares how the data must be prepared for a model.

    Set it as the class attribute ``needs`` of the model's config. The data loader knows nothing
    else about the model.

    Attributes:
        marks: The calendar features that come before the future covariates in the marks of
            `Inputs`. ``cycles`` gives sines and cosines. ``features`` gives the paper's features,
            for the ``timeF`` embedding. ``indices`` gives integers, for the ``learned`` and
            ``fixed`` embeddings. ``step`` gives the length of a step in days.
        least_history: The smallest number of rows that the model can forecast from. Such a model
            must read ``inputs.observed``, because its windows may begin before their series does.
            None means that the model needs its whole context.
        most_history: The upper limit on the default context of a model with ``least_history``. It
            also limits the history that the model gets within an ensemble.
        scales_itself: Whether the model accepts targets of any magnitude and level. The targets are
            then not centred, so that the model sees where 0 lies. Extreme values of the covariates
            are also left as they are.
        any_size: Whether the same weights work for any context and any horizon.
        calendar: Whether the model gets `Inputs.calendar`.
        peers: Whether the model gets `Inputs.peers` and `Inputs.peer_slopes`.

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
    """The sizes of a model's inputs and outputs, which depend on the data.

    Attributes:
        context: The number of past steps in a window.
        horizon: The number of steps to forecast.
        channels: The number of variables in the history: the targets and the past covariates.
        marks: The number of features that are known in advance of each step: calendar features and
            future covariates.
        targets: The positions of the channels to forecast, in the forecast's order. An empty tuple
            means all channels.
        static: The number of numeric features that describe a series and never change.
        categories: The number of categories of each categorical feature of a series.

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
        """Selects the target channels from an array of shape ``[..., channels]``."""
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
        """Returns the shape and dtype of each optional field of `Inputs` that ``needs`` names."""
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
    """The inputs of a model: a batch of windows of history, and what is known of their future.

    Marks are the features that are known in advance of each step: calendar features, followed by
    future covariates. For a single window, as under `jax.vmap`, leave out the batch axis.

    Attributes:
        history: The past values, as ``[batch, context, channels]``.
        history_marks: The marks of the past steps, as ``[batch, context, marks]``.
        future_marks: The marks of the steps to forecast, as ``[batch, horizon, marks]``.
        observed: Booleans shaped like the history, false where a missing value was filled in. None
            means that every value was observed.
        static: The numbers that describe each window's series, as ``[batch, static]``. Give them
            only if the model's `Shapes` has ``static``.
        categories: The category codes of each window's series, as ``[batch, len(categories)]``
            integers from 0. A category that is missing, or was not seen in training, is -1. Give
            them only if the model's `Shapes` has ``categories``.
        calendar: The local date and time of each step, as ``[batch, context + horizon, 4]``
            integers. The four are the days since 1970, the seconds since midnight, the offset from
            UTC in seconds, and a code for the name of the holiday. The code is 0 on other days, and
            otherwise from 1 to `batch.HOLIDAY_NAMES`. Steps without a date have zeros.
        peers: The mean of a table's series at each time, as ``[batch, context, targets]``. Each
            series is first divided by its own mean so far. It is NaN where there are too few
            series.
        peer_slopes: The effect of one unit of each mark on the logarithm of those series, as
            ``[batch, targets, marks]``.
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
    """The outputs of a model. Only the forecast is required.

    The first axis of every array is the batch. If a model's `forward` leaves out the trend or the
    seasonal part, calling the model fills it in so that the two sum to the forecast. If it leaves
    out both, the trend is the whole forecast.

    Attributes:
        forecast: The point forecast, as ``[batch, horizon, targets]``.
        trend: The trend part of the forecast.
        seasonal: The seasonal part of the forecast.
        quantiles: A dict from a level, such as 0.1, to an array shaped like the forecast.
        extras: A dict of any other arrays, for a loss or a metric of your own.
        lags: The ``K`` lags that each auto-correlation block chose, in steps, with the highest
            score first. Each array is ``[batch, K]``, or ``[batch, targets, K]`` if the targets
            pass through the network separately. Lags for each head or channel add an axis before
            ``K``. The encoder's layers come first. Each decoder layer then has two blocks: one over
            its own input, and one over the encoder's output.
        weights: The weight of each of those lags.
        scores: The score of every candidate lag in each block. There is one lag for each token.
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
    """A batch of windows with the values that followed them, for training or scoring.

    Attributes:
        inputs: The model's inputs.
        target: The true values over the horizon, as ``[batch, horizon, targets]``.
        mask: Booleans of shape ``[batch]``, false for a window that is only padding. None means
            that there is no padding.
        observed: Booleans shaped like the target, false for a missing value, which the loss skips.
            None means that no value is missing.
    """

    inputs: Inputs
    target: jax.Array
    mask: jax.Array | None = None
    observed: jax.Array | None = None
