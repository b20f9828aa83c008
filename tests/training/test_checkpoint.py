import contextlib
import resource
import shutil

import numpy as np
import pytest
from etils import epath

import autoformer_jax as af
from autoformer_jax.training.checkpoint import Checkpoint, Checkpoints
from tests.samples import files, noise


def checkpoint(number, size=300):
    arrays = {"a.weights": noise(size, seed=number), "step": np.asarray(number, np.int32)}
    return Checkpoint(number=number, arrays=arrays, metadata={"mse": number / 7, "best": None})


def opened(folder):
    return Checkpoints(epath.Path(folder))


def assert_is(found, number):
    assert (found.number, found.metadata) == (number, checkpoint(number).metadata)
    np.testing.assert_equal(found.arrays, checkpoint(number).arrays)


@pytest.fixture
def folder(tmp_path):
    """It holds checkpoints 1 and 2."""
    checkpoints = opened(tmp_path / "checkpoints")
    for number in (1, 2):
        checkpoints.save(checkpoint(number))
    return tmp_path / "checkpoints"


def test_the_latest_two_and_the_named_are_kept(folder):
    checkpoints = opened(folder)
    assert_is(checkpoints.newest(), 2)
    for number in (3, 4, 10):
        checkpoints.save(checkpoint(number), keep=[2])
    assert checkpoints.numbers() == [10, 4, 2]


def flip_a_bit(content, rng):
    changed = bytearray(content)
    changed[rng.integers(len(content))] ^= 1 << rng.integers(8)
    return changed


@pytest.mark.parametrize(
    "damage", [flip_a_bit, lambda content, rng: content[: len(content) // 2]], ids=["flip", "cut"]
)
def test_damage_to_any_file_loads_nothing_wrong(folder, damage, caplog):
    rng, fell_back = np.random.default_rng(0), set()
    for path, content in sorted(files(folder / "2").items()):
        caplog.clear()
        path.write_bytes(damage(content, rng))
        found = opened(folder).newest()
        path.write_bytes(content)
        assert_is(found, found.number)
        assert ("Falling back" in caplog.text) == (found.number == 1)
        if found.number == 1:
            fell_back.add(path.relative_to(folder / "2").parts[0])
    assert fell_back >= {"arrays", "facts"}


def test_a_flipped_bit_in_the_weights_is_caught_by_the_checksum(folder, caplog):
    opened(folder).save(checkpoint(3, size=10_000), keep=[2])
    path, content = max(files(folder / "3").items(), key=lambda item: len(item[1]))
    middle = len(content) // 2
    path.write_bytes(content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :])
    assert_is(opened(folder).newest(), 2)
    assert "3 is damaged" in caplog.text


def test_a_checkpoint_under_another_number_is_not_believed(folder):
    shutil.copytree(folder / "1", folder / "5")
    assert_is(opened(folder).newest(), 2)


def test_what_is_bad_is_set_aside_and_displaces_nothing_good(folder, caplog):
    (folder / "9").mkdir()
    (folder / "3.orbax-checkpoint-tmp").mkdir()
    (folder / "2" / "facts" / "metadata").write_text("{}")
    checkpoints = opened(folder)
    assert_is(checkpoints.newest(), 1)
    assert "9 is empty or unfinished" in caplog.text

    checkpoints.save(checkpoint(2))
    names = sorted(path.name.partition("-")[0] for path in folder.iterdir())
    assert names == ["1", "2", "2.damaged", "9.damaged"]
    assert_is(opened(folder).newest(), 2)


def test_an_empty_folder_alone_is_no_checkpoint(tmp_path):
    (tmp_path / "5").mkdir()
    assert opened(tmp_path).newest() is None
    assert opened(tmp_path / "mistyped").newest() is None
    assert not (tmp_path / "mistyped").exists()


@contextlib.contextmanager
def files_limited_to(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_failed_write_loses_nothing_and_can_be_tried_again(folder):
    checkpoints, before = opened(folder), files(folder)
    checkpoints.newest()
    with files_limited_to(2**20), pytest.raises(af.UserError, match="3 could not be written"):
        checkpoints.save(checkpoint(3, size=2**20))
    assert before.items() <= files(folder).items()
    assert_is(opened(folder).newest(), 2)
    checkpoints.save(checkpoint(3))
    assert sorted(path.name for path in folder.iterdir()) == ["2", "3"]


@pytest.mark.parametrize("looks_unfinished", [False, True])
def test_a_fault_of_orbaxs_own_client_rolls_nothing_back(folder, monkeypatch, looks_unfinished):
    import orbax.checkpoint as ocp

    is_finalized = ocp.step.is_path_finalized

    def faulty(path, **options):
        if not str(path).startswith(str(folder)):
            return is_finalized(path, **options)
        if looks_unfinished:
            return False
        raise ValueError("UNAVAILABLE: The connection was reset.")

    monkeypatch.setattr(ocp.step, "is_path_finalized", faulty)
    assert_is(opened(folder).newest(), 2)


@pytest.mark.parametrize("unreadable", ["2/facts/metadata", "2/arrays", "2", "."])
def test_a_file_that_cannot_be_read_stops_the_run_and_is_not_set_aside(folder, unreadable):
    path, aside = folder / unreadable, folder.parent / "aside"
    before = files(folder)
    path.rename(aside)
    path.symlink_to(path)  # Reading it fails with an OSError, even for root.
    with pytest.raises((af.UserError, OSError), match="symbolic links"):
        opened(folder).newest()
    path.unlink()
    aside.rename(path)
    assert files(folder) == before
    assert_is(opened(folder).newest(), 2)
