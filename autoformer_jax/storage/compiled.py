"""Where compiled programs are kept from one process to the next."""

import platformdirs

MOST_CACHE_BYTES = 2 * 10**9


def cache_folder() -> str:
    """Returns the folder of the compilation cache."""
    return str(platformdirs.user_cache_path("autoformer_jax") / "compiled")
