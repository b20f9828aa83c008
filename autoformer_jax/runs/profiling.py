"""Records a JAX profile of the first dispatches."""

import itertools
import logging
import tempfile
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TypeVar

import jax
from etils import epath

T = TypeVar("T")

_log = logging.getLogger(__name__)
_DISPATCHES = 2  # Enough to show what the host does between two.


def profiled(dispatches: Iterator[T], folder: epath.Path) -> Generator[T, None, None]:
    """Passes the items on, and records what the first ones cost."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0  # Tracing each Python call slows what it measures.
    with tempfile.TemporaryDirectory() as scratch:  # The folder may be in a bucket.
        with jax.profiler.trace(scratch, profiler_options=options):
            yield from itertools.islice(dispatches, _DISPATCHES)
        for path in Path(scratch).rglob("*.*"):
            copy = folder / path.relative_to(scratch)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(path.read_bytes())
    _log.info("The profile is in %s.", folder)
    yield from dispatches
