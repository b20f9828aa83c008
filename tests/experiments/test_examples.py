import json
import subprocess
import sys

import jax
import pytest
from flax import nnx

import autoformer_jax as af
from autoformer_jax.data.benchmarks import SOURCES, Benchmark
from autoformer_jax.runs.config import load_config
from autoformer_jax.runs.stored_config import to_json
from autoformer_jax.sweeps.members import members_of
from tests.samples import ROOT, noise, write_benchmark

CONFIGS = ROOT / "experiments" / "configs"


def test_the_demo_is_what_runs_without_a_config():
    assert to_json(load_config(CONFIGS / "demo.py")) == to_json(af.Config())


def test_the_papers_config_has_the_papers_size():
    config = load_config(CONFIGS / "etth1_paper.py")
    data = config.data.with_standards()
    shapes = af.Shapes(context=data.context, horizon=data.horizon, channels=7, marks=4)
    model = nnx.eval_shape(lambda: af.Autoformer(config.model, shapes, rngs=nnx.Rngs(0)))
    d = 512
    correlation, feed_forward, norm = 4 * (d * d + d), 2 * d * 2048, 2 * d
    embedding, trend, projection = (3 * 7 + 4) * d, 3 * d * 7, d * 7 + 7
    by_hand = 4 * correlation + 3 * feed_forward + 2 * norm + 2 * embedding + trend + projection
    assert sum(leaf.size for leaf in jax.tree.leaves(model)) == by_hand


@pytest.mark.parametrize("name", ["etth1.py", "etth1_paper.py", "etth1_sweep.py"])
def test_the_etth1_configs_follow_the_standard_protocol(name, data_folder):
    write_benchmark(data_folder / "ETTh1.csv", noise(17420, 7))
    dataset = af.data.load_dataset(load_config(CONFIGS / name).data)
    assert (len(dataset.splits.train), len(dataset.splits.test)) == (8449, 2785)


def test_each_benchmark_file_has_a_paper_config_and_every_config_loads():
    configs = {path.stem: load_config(path) for path in CONFIGS.glob("[a-z]*.py")}
    papers = {config.data.name for name, config in configs.items() if name.endswith("_paper")}
    assert papers == {name for name, source in SOURCES.items() if isinstance(source, Benchmark)}


def test_the_sweep_example_compiles_one_step():
    members = members_of(load_config(CONFIGS / "etth1_sweep.py"))
    assert (len(members), {member.group for member in members}) == (8, {0})


def test_the_module_trains_a_config_with_flags_on_top(tmp_path):
    command = [sys.executable, "-m", "experiments.train", "--config=experiments/configs/demo.py"]
    flags = [f"--workdir={tmp_path / 'run'}", "--data.rows=1000", "--train.max_steps=2"]
    done = subprocess.run([*command, *flags], cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "seasonal naive" in done.stdout
    results = json.loads((tmp_path / "run" / "results.json").read_text())
    assert (results["steps"], results["test"]["windows"]) == (2, 200 - 48 + 1)
