"""How much memory this process may take, so that work past that is refused before it starts."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import psutil

from autoformer_jax.errors import UserError

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def host_bytes() -> int:
    """Returns the machine's memory, or less if a container, a job or its own limit says so."""
    limits = [psutil.virtual_memory().total]
    for path in _limit_files():
        with contextlib.suppress(OSError, ValueError):  # There is no such file, or it says "max".
            limits.append(int(path.read_text()))
    with contextlib.suppress(AttributeError):
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return int(min(limit for limit in limits if limit > 0))


def _limit_files() -> Iterator[Path]:
    """Yields where Linux keeps the limits of this process's control group, and of those above it.

    Slurm and systemd limit a group below the root. A container sees its own group as the root.
    """
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controllers, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        for each in (group, *group.parents):
            if not controllers:  # Version 2 has one tree for all controllers.
                yield _GROUPS / each / "memory.max"
            elif "memory" in controllers.split(","):
                yield _GROUPS / "memory" / each / "memory.limit_in_bytes"


def require_memory(what: str, needed: float, remedy: str, limit: int | None = None) -> None:
    """Refuses work that needs more bytes than ``limit``, or else than the host has."""
    if needed > (limit := limit or host_bytes()):
        raise UserError(
            f"{what} would take about {needed / 2**30:,.1f} GiB of memory, and there are"
            f" {limit / 2**30:,.1f}. {remedy}"
        )
