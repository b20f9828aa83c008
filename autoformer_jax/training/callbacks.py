"""What a user's callback is given after each dispatch."""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable

from autoformer_jax.errors import UserError
from autoformer_jax.messages import Metrics
from autoformer_jax.models import Model
from autoformer_jax.training.state import TrainState


@dataclasses.dataclass(kw_only=True, eq=False)
class Report:
    """A run after one dispatch of up to ``train.steps_per_dispatch`` steps.

    A callback is a function that takes one. With several processes, each of them calls it.

    Attributes:
        step: The count of steps taken.
        metrics: The dispatch's line of metrics.jsonl. In a sweep it names its ``member``.
        state: The weights, the buffers and the optimiser's state, in NumPy arrays.
        stop_requested: Whether `stop` has been called.
    """

    step: int
    metrics: Metrics
    state: TrainState = dataclasses.field(repr=False)
    stop_requested: bool = False
    _make_model: Callable[[], Model] = dataclasses.field(repr=False)

    @functools.cached_property
    def model(self) -> Model:
        """The model at this step, with its averaged weights if it has any."""
        return self._make_model()

    def stop(self) -> None:
        """Ends the run, or this member of a sweep, here. It is validated, saved and scored."""
        self.stop_requested = True


Callback = Callable[[Report], object]
Callbacks = tuple[Callback, ...]


def checked_callbacks(callbacks: Iterable[Callback]) -> Callbacks:
    """Returns the callbacks as a tuple, and refuses anything but functions."""
    try:
        for callback in (given := tuple(callbacks)):
            with contextlib.suppress(ValueError):  # Some built-in functions have no signature.
                inspect.signature(callback).bind(Report)
    except TypeError as error:
        raise UserError(
            f"callbacks is {callbacks!r}. Give a list of functions that take one Report."
        ) from error
    return given
