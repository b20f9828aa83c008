"""Sets up JAX in the command's own process. The library leaves these settings to its caller."""

import importlib.metadata
import os
import sys

from autoformer_jax.storage.compiled import cache_folder, trim

# With more devices, each one's share of a typical batch is too small to repay the communication.
_MOST_CPU_DEVICES = 8


def prepare_jax() -> str | None:
    """Sets up a CPU device per core and the compilation cache, unless the environment does.

    With a single device, all cores but one are idle outside the largest matrix products.

    Returns:
        The cache's folder, or None if JAX was set up already.
    """
    if "jax" in sys.modules:  # Another program called the command, and has its own settings.
        return None
    defaults = {
        "JAX_COMPILATION_CACHE_DIR": cache_folder(),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": 0,
    }
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        trim(cache_folder())
    if "xla_force_host_platform_device_count" not in os.environ.get("XLA_FLAGS", ""):
        defaults["JAX_NUM_CPU_DEVICES"] = min(usable_cores(), _MOST_CPU_DEVICES)
    for name, value in defaults.items():
        os.environ.setdefault(name, str(value))
    if importlib.metadata.version("jaxlib").startswith("0.10."):
        # This version's fusion emitters need 300 MiB more to compile a step that is no faster.
        flags = os.environ.get("XLA_FLAGS", "")
        if "fusion_emitters" not in flags and flags[:2] in ("", "--"):  # It may name a file.
            os.environ["XLA_FLAGS"] = f"--xla_cpu_use_fusion_emitters=false {flags}"
    return os.environ["JAX_COMPILATION_CACHE_DIR"]


def usable_cores() -> int:
    """Returns the number of CPU cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
