import shutil

import pytest

from autoformer_jax.data.streams import building, dataset
from tests.streams.samples import corpus_of, mixed_tables


@pytest.fixture(autouse=True, scope="module")
def _short_line():
    """Each run reads the line's windows, which takes longer than its steps."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dataset, "_LINE_WINDOWS", 1024)
        patch.setattr(dataset, "_LINE_PARTS", 2)
        yield


@pytest.fixture
def shard_a_table(monkeypatch):
    monkeypatch.setattr(building, "LEAST_SHARD_ROWS", 1)


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """Hourly and daily series in two shards. Its tables are in the folder beside it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(building, "LEAST_SHARD_ROWS", 1)
        return corpus_of(tmp_path_factory.mktemp("mixed"), mixed_tables())


@pytest.fixture
def copy(corpus, tmp_path):
    return shutil.copytree(corpus, tmp_path / "copy")
