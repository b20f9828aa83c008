"""Where compiled programs are kept from one process to the next."""

import platformdirs

CACHE_FOLDER = platformdirs.user_cache_path("autoformer_jax") / "compiled"
MOST_CACHE_BYTES = 2 * 10**9
