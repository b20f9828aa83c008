import shutil

import pytest

from tests.release.stored import RELEASE


@pytest.fixture
def beside_the_table(tmp_path, monkeypatch):
    """Works where the stored commands find their files, by the paths that were typed."""
    for name in ("meters.csv", "paper.py"):
        shutil.copy(RELEASE / name, tmp_path)
    monkeypatch.chdir(tmp_path)
