import os
import tempfile

# Both are read when fev is imported. Tests reach no hub, and leave the user's cache alone.
_CACHE = tempfile.TemporaryDirectory()
os.environ |= {"HF_HUB_OFFLINE": "1", "HF_DATASETS_CACHE": _CACHE.name}
