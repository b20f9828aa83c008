"""What differs on GPUs and on several hosts, with stand-ins for the devices and for Slurm."""

import os
import re
import subprocess
import tomllib
import types

import jax
import pytest

from autoformer_jax.runs.folder import WorkFolder
from autoformer_jax.runs.writer import Writer
from autoformer_jax.training import hosts
from autoformer_jax.training.sharding import DeviceMesh
from tests.samples import ROOT


@pytest.mark.parametrize(
    ("platform", "processes", "cached"), [("gpu", 2, False), ("gpu", 1, True), ("tpu", 2, True)]
)
def test_gpus_of_several_processes_use_no_compilation_cache(
    platform, processes, cached, monkeypatch
):
    settings = {"jax_enable_compilation_cache": True}
    monkeypatch.setattr(jax.config, "update", settings.__setitem__)
    monkeypatch.setattr(hosts.compilation_cache, "reset_cache", lambda: None)
    devices = (types.SimpleNamespace(platform=platform, process_index=i) for i in range(processes))
    hosts.Hosts(DeviceMesh(tuple(devices)))
    assert settings == {"jax_enable_compilation_cache": cached}


@pytest.mark.parametrize(
    ("environment", "gpus"),
    [
        ({"SLURM_NTASKS": "2"}, [0, 1, 2]),
        ({"SLURM_NTASKS": "6"}, None),
        ({"SLURM_NTASKS": "2", "JAX_LOCAL_DEVICE_IDS": "1"}, None),
        ({"SLURM_NTASKS": "2", "CUDA_VISIBLE_DEVICES": ""}, None),
    ],
)
def test_slurms_only_task_on_a_node_takes_all_its_gpus(environment, gpus, monkeypatch):
    calls, job = [], {"SLURM_STEP_NUM_NODES": "2", "CUDA_VISIBLE_DEVICES": "4,5,7"}
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **options: calls.append(options))
    for name, value in (job | environment).items():
        monkeypatch.setenv(name, value)
    hosts.connect(None, None, None)
    assert [options.get("local_device_ids") for options in calls] == [gpus]


@pytest.mark.parametrize(("status", "asked"), [(143, "requeue 7\n"), (0, ""), (2, "")])
def test_the_slurm_recipe_requeues_only_a_run_that_was_stopped(status, asked):
    page = (ROOT / "docs" / "scale.md").read_text(encoding="utf-8")
    script = re.search(r"#!/bin/bash\n(.*?)```", page, re.DOTALL)[1]
    stand_ins = f'srun() {{ return {status}; }}; scontrol() {{ echo "$@"; }}\n'
    environment = os.environ | {"SLURM_JOB_ID": "7"}
    done = subprocess.run(
        ["bash", "-c", stand_ins + script], env=environment, capture_output=True, text=True
    )
    assert (done.stdout, done.returncode) == (asked, status)


@pytest.mark.parametrize(
    ("workdir", "names", "warns"),
    [("run", ["w-3", "w-0"], True), ("run", ["w-3", "w-3"], False), ("gs://b/run", "ab", False)],
)
def test_a_local_folder_on_several_hosts_gets_a_warning(
    workdir, names, warns, bucket, tmp_path, monkeypatch, caplog
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(hosts.Hosts, "names", lambda _: names)
    with Writer(WorkFolder(workdir), hosts.Hosts(DeviceMesh.of())) as writer:
        writer.claim(lambda: None)
    assert ("process 0, on the host" in caplog.text) == ("on the host w-3" in caplog.text) == warns


def test_each_cuda_has_an_extra_and_the_buckets_client_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    for name in ("cuda12", "cuda13"):
        assert project["optional-dependencies"][name] == [f"jax[{name}]"]
    assert any(need.startswith("gcsfs") for need in project["dependencies"])
