"""How much memory this process may take, so that work past that is refused before it starts."""

import contextlib
from pathlib import Path

import psutil

from autoformer_jax.errors import UserError

_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def host_bytes() -> int:
    """Returns the machine's memory, or less if its container or its own limit says so."""
    limits = [psutil.virtual_memory().total]
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    with contextlib.suppress(AttributeError):
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return int(min(limit for limit in limits if limit > 0))


def require_memory(what: str, needed: float, remedy: str, limit: int | None = None) -> None:
    """Refuses work that needs more bytes than ``limit``, or else than the host has."""
    if needed > (limit := limit or host_bytes()):
        raise UserError(
            f"{what} would take about {needed / 2**30:,.1f} GiB of memory, and there are"
            f" {limit / 2**30:,.1f}. {remedy}"
        )
