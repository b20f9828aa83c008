"""The package's log messages as plain lines on standard error, and those of progress."""

import contextlib
import logging
import sys
from collections.abc import Iterator, Mapping
from typing import Any

_log = logging.getLogger(__name__)

# A line of metrics.jsonl.
Metrics = dict[str, Any]


class _StandardError(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        # A sweep may read one table several times.
        if (text := record.getMessage()) not in self._said:
            self._said.add(text)
            # Looked up each time: a progress bar swaps the stream, to keep messages above it.
            print(text, file=sys.stderr)


@contextlib.contextmanager
def messages_to_stderr(*, shown: bool = True) -> Iterator[None]:
    """Prints the package's messages while it is entered, if ``shown`` and if nothing else does."""
    logger, handler = logging.getLogger("autoformer_jax"), _StandardError()
    if not shown or any(isinstance(other, _StandardError) for other in logger.handlers):
        yield
        return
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


@contextlib.contextmanager
def hushed(is_hushed: bool = True) -> Iterator[None]:
    """Drops the package's messages while it is entered, as for work that is done many times."""
    logger = logging.getLogger("autoformer_jax")
    level = logger.level
    logger.setLevel(logging.ERROR if is_hushed else level)
    try:
        yield
    finally:
        logger.setLevel(level)


def describe_step(metrics: Mapping[str, Any]) -> str:
    """Returns a line of metrics in words."""
    member = f"member {metrics['member']}  " if "member" in metrics else ""
    return (
        f"{member}epoch {metrics['epoch']}  step {metrics['step']}/{metrics['last_step']}"
        f"  loss {metrics['train_loss']:.4f}"
    )


def log_validation(metrics: Mapping[str, Any]) -> None:
    """Logs each validation of a single run."""
    if "validation_mse" in metrics and "member" not in metrics:
        score = (
            f"  score {metrics['validation_score']:.4f}" if "validation_score" in metrics else ""
        )
        _log.info(
            f"{describe_step(metrics)}  validation MSE {metrics['validation_mse']:.4f}{score}"
        )
