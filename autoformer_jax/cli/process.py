"""What the command sets in its own process. The library leaves all this to its user."""

import importlib.metadata
import os
import sys

import platformdirs

# Beyond this, a device's share of a usual batch is too small to pay for the exchange.
_MOST_CPU_DEVICES = 8
_MOST_CACHE_BYTES = 2 * 10**9


def prepare_jax() -> None:
    """A CPU device for each core, and the compilation cache, unless the environment sets them.

    One device leaves all but one core idle, outside its largest matrix products.
    """
    if "jax" in sys.modules:  # Another program called the command, and has its own settings.
        return
    defaults = {
        "JAX_COMPILATION_CACHE_DIR": platformdirs.user_cache_path("autoformer_jax") / "compiled",
        "JAX_COMPILATION_CACHE_MAX_SIZE": _MOST_CACHE_BYTES,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": 0,
    }
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:  # Others may write there without a size limit.
        del defaults["JAX_COMPILATION_CACHE_MAX_SIZE"]
    if "xla_force_host_platform_device_count" not in os.environ.get("XLA_FLAGS", ""):
        defaults["JAX_NUM_CPU_DEVICES"] = min(usable_cores(), _MOST_CPU_DEVICES)
    for name, value in defaults.items():
        os.environ.setdefault(name, str(value))
    if importlib.metadata.version("jaxlib").startswith("0.10."):
        # Its new emitters make no faster a step, and take 300 MiB more to compile one.
        flags = os.environ.get("XLA_FLAGS", "")
        if "fusion_emitters" not in flags and flags[:2] in ("", "--"):  # It may name a file.
            os.environ["XLA_FLAGS"] = f"--xla_cpu_use_fusion_emitters=false {flags}"


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
