import gc
import os
from pathlib import Path

import hypothesis
import jax
import psutil
import pytest

from autoformer_jax.storage import lock
from autoformer_jax.training import sharding
from autoformer_jax.training.prediction import forget_traced_models
from tests.buckets import Bucket, use_client


def configure(name, value):
    """Sets an option of JAX here, and in the processes that tests start."""
    jax.config.update(name, value)
    os.environ[name.upper()] = str(value)


jax.config.update("jax_num_cpu_devices", 6)
os.environ["JAX_NUM_CPU_DEVICES"] = "1"  # A command that a test starts rounds as the test does.
configure("jax_numpy_rank_promotion", "raise")
configure("jax_numpy_dtype_promotion", "strict")
# The arrays are tiny, so optimising the machine code costs far more than it saves.
configure("jax_disable_most_optimizations", True)
if jax.__version_info__ < (0, 11):  # XLA aborts on a flag that its version lacks.
    os.environ.setdefault(
        "XLA_FLAGS",
        "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
        " --xla_cpu_opt_preset=FAST_COMPILE",
    )
configure("jax_traceback_in_locations_limit", 0)
# For the workers and the processes that tests start: idle BLAS threads spin, and glibc's allocator
# takes a tenth of the compiler's time.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
_ALLOCATOR = f"top_pad={2**26}", f"mmap_threshold={2**25}", "tcache_count=30000", "hugetlb=1"
os.environ.setdefault("GLIBC_TUNABLES", ":".join(f"glibc.malloc.{x}" for x in _ALLOCATOR))
# Tracing makes millions of objects that JAX's caches keep, and each collection visits them again.
gc.set_threshold(100_000, 20, 100)

# Few examples, since each new shape compiles.
hypothesis.settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=15
)
hypothesis.settings.load_profile("seeded")

_BENCHMARKS = os.environ.get("AUTOFORMER_DATA")


@pytest.fixture(autouse=True, scope="session")
def _compile_once(tmp_path_factory):
    """Many tests train the same tiny model, and compiling is most of their time."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    configure("jax_compilation_cache_dir", str(shared / "compiled"))
    configure("jax_persistent_cache_min_compile_time_secs", 0.0)


@pytest.fixture(autouse=True, scope="session")
def _one_device():
    """A test gets the other simulated devices only by naming them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sharding, "all_devices", lambda: jax.devices()[:1])
        yield


@pytest.fixture(autouse=True, scope="module")
def _bounded_memory():
    """A worker keeps each program that it has compiled, and those of the slow tests fill 10 GB."""
    yield
    if psutil.Process().memory_info().rss > 4e9:
        forget_traced_models()
        jax.clear_caches()
        gc.collect()


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """No test meets the user's data, the user's cache or a real download site."""
    monkeypatch.delenv("AUTOFORMER_DATA", raising=False)
    monkeypatch.setenv("AUTOFORMER_MIRROR", (tmp_path / "no mirror").as_uri())
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "cache" / name)


@pytest.fixture(scope="module")
def float64():
    """For a module that compares two ways to train, here and in the processes that it starts.

    Adam magnifies rounding, which in float32 differs from one CPU to the next.
    """
    configure("jax_enable_x64", True)
    yield
    configure("jax_enable_x64", False)


@pytest.fixture
def no_run_plots(monkeypatch):
    """Leaves forecast.png out of the test's runs: it takes half the time of a tiny one.

    Runs of wider fixtures, and of other processes, still draw it.
    """
    monkeypatch.setattr("autoformer_jax.runs.results.plot_forecasts", lambda *_, **__: None)


@pytest.fixture
def bucket(monkeypatch):
    """Sends every gs:// path of epath's to a file system in memory. Orbax would not follow."""
    monkeypatch.setattr(lock, "RENEWAL_SECONDS", 0.2)
    return use_client(Bucket(), monkeypatch)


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
