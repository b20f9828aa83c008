"""Keeps compiled programs from one process to the next.

JAX's own size limit is not used. It stops all caching for good if a file lacks its time stamp, or
belongs to a user with no name.
"""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path

import platformdirs

MOST_CACHE_BYTES = 2 * 10**9
# On a GPU, JAX would keep XLA's autotuning in the folder too. An error in writing that ends the
# run, as it would under a read-only home or beside another job.
XLA_CACHES = "none"


def cache_folder() -> str:
    """Returns the folder of the compilation cache."""
    return str(platformdirs.user_cache_path("autoformer_jax") / "compiled")


def trim(folder: str) -> None:
    """Deletes the files that were used longest ago, until the rest are within the limit."""
    with contextlib.suppress(OSError):  # Another process may be doing the same.
        files = [(x.stat(), x) for x in Path(folder).rglob("*") if x.is_file()]
        total = sum(status.st_size for status, _ in files)
        for status, file in sorted(files, key=lambda each: each[0].st_atime):
            if total <= MOST_CACHE_BYTES:
                break
            file.unlink()
            total -= status.st_size


@contextlib.contextmanager
def keeping_programs() -> Iterator[None]:
    """Uses the command's compilation cache meanwhile, unless JAX has been given one."""
    import jax  # The command imports this module before it has set JAX up.
    from jax.experimental.compilation_cache import compilation_cache

    if jax.config.values["jax_compilation_cache_dir"]:
        yield
        return

    def use(folder: str | None, xla_caches: str | None) -> None:
        jax.config.update("jax_persistent_cache_enable_xla_caches", xla_caches)
        jax.config.update("jax_compilation_cache_dir", folder)
        compilation_cache.reset_cache()

    _trim_once(folder := cache_folder())
    before = jax.config.values["jax_persistent_cache_enable_xla_caches"]
    use(folder, XLA_CACHES)
    try:
        yield
    finally:
        use(None, before)


_trim_once = functools.cache(trim)
