"""Keeps compiled programs from one process to the next.

JAX's own size limit is not used. It stops all caching for good if a file lacks its time stamp, or
belongs to a user with no name.
"""

import contextlib
import functools
import os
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


@functools.cache
def load_quietly() -> None:
    """Turns off XLA's log while jax 0.10 loads or compiles a program, unless JAX's log is on.

    On a CPU with AVX-512, that version mistakes two tuning options for instructions that the CPU
    lacks. It then logs a screenful of false errors for each cached program. A real failure to
    compile still raises its exception.
    """
    import jax  # The command imports this module before it has set JAX up.
    from jaxlib import utils

    if jax.__version_info__ >= (0, 11) or jax.config.values["jax_logging_level"] != "NOTSET":
        return
    usual, fatal_only = int(os.environ.get("TF_CPP_MIN_LOG_LEVEL") or 0), 3

    def before(event: str, **_: object) -> None:
        if event == "/jax/compilation_cache/compile_requests_use_cache":
            utils.absl_set_min_log_level(fatal_only)

    def after(event: str, duration_secs: float, **_: object) -> None:
        if event == "/jax/core/compile/backend_compile_duration":
            utils.absl_set_min_log_level(usual)

    jax.monitoring.register_event_listener(before)
    jax.monitoring.register_event_duration_secs_listener(after)


@contextlib.contextmanager
def keeping_programs() -> Iterator[None]:
    """Uses the command's compilation cache meanwhile, unless JAX has been given one."""
    import jax
    from jax.experimental.compilation_cache import compilation_cache

    if jax.config.values["jax_compilation_cache_dir"]:
        yield
        return

    def use(folder: str | None, xla_caches: str | None) -> None:
        jax.config.update("jax_persistent_cache_enable_xla_caches", xla_caches)
        jax.config.update("jax_compilation_cache_dir", folder)
        compilation_cache.reset_cache()

    load_quietly()
    _trim_once(folder := cache_folder())
    before = jax.config.values["jax_persistent_cache_enable_xla_caches"]
    use(folder, XLA_CACHES)
    try:
        yield
    finally:
        use(None, before)


_trim_once = functools.cache(trim)
