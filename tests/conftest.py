import os
from pathlib import Path

import hypothesis
import jax
import pytest

jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")
# Accelerators multiply float32 matrices at a lower precision unless told otherwise.
jax.config.update("jax_default_matmul_precision", "highest")
# The arrays are tiny, so optimising the machine code costs far more than it saves.
jax.config.update("jax_disable_most_optimizations", True)

# Few examples, since each new shape compiles.
hypothesis.settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=15
)
hypothesis.settings.load_profile("seeded")

_BENCHMARKS = os.environ.get("AUTOFORMER_DATA")


@pytest.fixture(autouse=True, scope="session")
def _compile_once(tmp_path_factory):
    """Many tests train the same tiny model, and compiling is most of their time."""
    jax.config.update("jax_compilation_cache_dir", str(tmp_path_factory.mktemp("compiled")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """No test meets the user's data, the user's cache or a real download site."""
    monkeypatch.delenv("AUTOFORMER_DATA", raising=False)
    monkeypatch.setenv("AUTOFORMER_MIRROR", (tmp_path / "no mirror").as_uri())
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "cache" / name)


@pytest.fixture
def data_folder(tmp_path, monkeypatch):
    """An empty folder that AUTOFORMER_DATA names."""
    folder = tmp_path / "data"
    folder.mkdir()
    monkeypatch.setenv("AUTOFORMER_DATA", str(folder))
    return folder


@pytest.fixture
def published(monkeypatch):
    """Returns a function that opens the user's copy of a benchmark to the test, or skips it."""

    def require(name):
        if not (_BENCHMARKS and Path(_BENCHMARKS, f"{name}.csv").is_file()):
            pytest.skip(f"AUTOFORMER_DATA names no folder with {name}.csv")
        monkeypatch.setenv("AUTOFORMER_DATA", _BENCHMARKS)

    return require
