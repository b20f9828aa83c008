"""Messages and progress, on standard error."""

import contextlib
import logging
import sys
from collections.abc import Callable, Iterator
from typing import Any

from rich import progress
from rich.console import Console

_log = logging.getLogger(__name__)


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time: the bar swaps the stream, so that messages appear above it.
        print(record.getMessage(), file=sys.stderr)


@contextlib.contextmanager
def messages_to_stderr() -> Iterator[None]:
    """Shows the package's log messages as plain lines."""
    logger, handler = logging.getLogger("autoformer_jax"), _StandardError()
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False  # Orbax puts a handler on the root, which would repeat each line.
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


def quiet_orbax() -> None:
    """Hides the many tracebacks that orbax prints for one bad file, which we report in a line.

    It is never undone, since they go on while the process exits.
    """
    hook = sys.unraisablehook

    def unless_cancelled(failure: Any) -> None:
        if str(failure.exc_value) != "Event loop is closed":
            hook(failure)

    sys.unraisablehook = unless_cancelled
    logging.getLogger("absl").addFilter(lambda record: record.levelno < logging.ERROR)


@contextlib.contextmanager
def progress_bar(*, shown: bool) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Yields a function to call with each line of metrics.

    A terminal gets a bar. Every stream gets a line for each validation of a single run.
    """
    console = Console(stderr=True)
    bar = progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,
        disable=not (shown and console.is_terminal),
    )
    task = bar.add_task("preparing", total=None)

    def advance(metrics: dict[str, Any]) -> None:
        step, last_step = metrics["step"], metrics["last_step"]
        text = (
            f"epoch {metrics['epoch']}  step {step}/{last_step}  loss {metrics['train_loss']:.4f}"
        )
        if "member" in metrics:
            text = f"member {metrics['member']}  {text}"
        elif "validation_mse" in metrics:
            _log.info("%s  validation MSE %.4f", text, metrics["validation_mse"])
        bar.update(task, description=text, completed=step, total=last_step)

    with bar:
        yield advance
