"""Records a JAX profile of the first dispatches."""

import itertools
import logging
import tempfile
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TypeVar

import jax
from etils import epath

from autoformer_jax.storage.files import BucketError, reaching

T = TypeVar("T")

_log = logging.getLogger(__name__)
_DISPATCHES = 2  # Two are enough to show what the host does between dispatches.


def profiled(dispatches: Iterator[T], folder: epath.Path) -> Generator[T, None, None]:
    """Yields the items of ``dispatches``, and writes a profile of the first two into ``folder``."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0  # Tracing each Python call slows what it measures.
    with tempfile.TemporaryDirectory() as scratch:  # The folder may be in a bucket.
        jax.profiler.start_trace(scratch, profiler_options=options)
        try:
            yield from itertools.islice(dispatches, _DISPATCHES)
        finally:
            _stop_and_copy(Path(scratch), folder)
    yield from dispatches


def _stop_and_copy(scratch: Path, folder: epath.Path) -> None:
    try:
        jax.profiler.stop_trace()
        for path in scratch.rglob("*.*"):
            copy = folder / path.relative_to(scratch)
            with reaching(copy):
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(path.read_bytes())
    except (OSError, BucketError, jax.errors.JaxRuntimeError) as error:
        _log.warning("The profile could not be written (%s). Training goes on.", error)
    else:
        _log.info("The profile is in %s.", folder)
