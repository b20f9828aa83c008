import pytest

from autoformer_jax.storage import memory


@pytest.mark.parametrize(
    ("own", "limits"),
    [
        ("0::/\n", {"memory.max": 1000}),
        ("0::/slurm/job_7/step_0\n", {"slurm/job_7/memory.max": 1000, "slurm/memory.max": "max"}),
        ("5:cpu:/\n4:memory:/slurm/job_7\n", {"memory/slurm/job_7/memory.limit_in_bytes": 1000}),
    ],
    ids=["container", "job", "version 1"],
)
def test_the_limit_of_the_processs_own_group_or_of_one_above_counts(
    own, limits, tmp_path, monkeypatch
):
    for name, text in (limits | {"own": own, "slurm/job_8/memory.max": 5}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(text))
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    assert memory.host_bytes() == 1000
