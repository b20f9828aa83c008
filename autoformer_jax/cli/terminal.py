"""Shows training progress on standard error."""

import contextlib
import logging
import sys
from collections.abc import Callable, Iterator
from typing import Any

from autoformer_jax.messages import describe_step, log_validation


def quiet_orbax() -> None:
    """Hides the many tracebacks that orbax prints for one bad file, which we report in one line.

    This is never undone, because orbax keeps printing them while the process exits.
    """
    hook = sys.unraisablehook

    def unless_cancelled(failure: Any) -> None:
        if str(failure.exc_value) != "Event loop is closed":
            hook(failure)

    sys.unraisablehook = unless_cancelled
    logging.getLogger("absl").addFilter(lambda record: record.levelno < logging.ERROR)


@contextlib.contextmanager
def progress_bar(*, shown: bool) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Yields a function to call with each record of metrics.

    If ``shown`` is true and standard error is a terminal, the function updates a progress bar. On
    any stream, it logs a line for each validation of a single run.
    """
    from rich import progress  # Commands that train nothing need not wait for it.
    from rich.console import Console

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
        log_validation(metrics)
        text = describe_step(metrics)
        bar.update(task, description=text, completed=metrics["step"], total=metrics["last_step"])

    with bar:
        yield advance
