"""Sets up JAX in the command's own process. The library leaves these settings to its caller."""

import atexit
import gc
import os
import sys
import warnings

from autoformer_jax.storage.compiled import XLA_CACHES, cache_folder, load_quietly, trim

# With more devices, each one's share of a typical batch is too small to repay the communication.
_MOST_CPU_DEVICES = 8
# Unrolling short loops takes half the time of compiling, and gains little.
_NO_UNROLLING = "--xla_backend_extra_options=xla_cpu_disable_loop_unrolling"


def prepare_jax() -> None:
    """Sets up a CPU device per core and the compilation cache, unless the environment does.

    With a single device, all cores but one are idle outside the largest matrix products.
    """
    if "jax" in sys.modules:  # Another program called the command, and has its own settings.
        return
    # Imports and tracing make millions of objects that last, and each collection visits them all.
    gc.set_threshold(200_000, 20, 100)
    atexit.register(gc.freeze)
    defaults = {
        "JAX_COMPILATION_CACHE_DIR": cache_folder(),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": 0,
    }
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        defaults["JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES"] = XLA_CACHES
        trim(cache_folder())
    if "xla_force_host_platform_device_count" not in os.environ.get("XLA_FLAGS", ""):
        defaults["JAX_NUM_CPU_DEVICES"] = min(usable_cores(), _MOST_CPU_DEVICES)
    for name, value in defaults.items():
        os.environ.setdefault(name, str(value))
    flags = os.environ.get("XLA_FLAGS", "")
    if "extra_options" not in flags and flags[:2] in ("", "--"):  # It may name a file.
        os.environ["XLA_FLAGS"] = f"{_NO_UNROLLING} {flags}"
    # A cache that cannot be written, as under a read-only home, only costs time.
    warnings.filterwarnings("ignore", "Error writing persistent compilation cache")
    load_quietly()


def usable_cores() -> int:
    """Returns the number of CPU cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
