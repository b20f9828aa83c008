"""Two processes of two devices on a corpus. Each runs this file with FOLDER, PORT and its ID."""

import json
import sys
from pathlib import Path

import chex
import jax
import pytest

import autoformer_jax as af
from autoformer_jax.data.streams.shards import ShardReader
from autoformer_jax.training.hosts import connect
from tests.devices.ten_steps import LIMIT
from tests.processes import run_pair
from tests.samples import DEFAULT_RUN, changed, forward
from tests.streams.samples import run_on

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("float64")]


def play(folder, process):
    config = run_on(folder / "copy", DEFAULT_RUN, max_steps=10)
    dataset, read, seen = af.data.load_dataset(config.data), ShardReader.read, []
    assert dataset.line.any()  # Like the held-out sample, it is read whole by each process.

    def spy(reader, path, count, digest, numbers):
        seen.extend(f"{path} {number}" for number in numbers)
        return read(reader, path, count, digest, numbers)

    def fail(*_):
        raise af.UserError("The shard of process 1 cannot be read.")

    ShardReader.read = spy
    af.runs.train(config, folder / "two", dataset=dataset)
    af.runs.train(config, folder / "begun by one", dataset=dataset)
    ShardReader.read = fail if process else read
    with pytest.raises(af.UserError, match="shard of process 1"):
        af.runs.train(config, folder / "failed", dataset=dataset)
    ShardReader.read = read
    af.sweeps.run(changed(config, sweep={"over": {"train.seed": [2, 1, 0]}}), folder / "sweep")
    return seen


def test_they_read_disjoint_records_and_end_as_one_process_does(copy, tmp_path):
    config = run_on(copy, DEFAULT_RUN, max_steps=10)
    alone = af.runs.train(config, tmp_path / "one")
    af.runs.train(changed(config, train={"max_steps": 5}), tmp_path / "begun by one")
    statuses, outputs = run_pair(
        lambda port, process: ["-m", "tests.streams.test_processes", tmp_path, port, process]
    )
    assert statuses == [0, 0]

    first, second = (set(json.loads(output.splitlines()[-1])) for output in outputs)
    assert min(len(first), len(second)) >= 16
    assert not first & second
    dataset = af.data.load_dataset(config.data)
    inputs = dataset.windows(dataset.splits.test).inputs
    # Weights may differ by more: the keys' bias changes no forecast, so its gradient is rounding.
    expected = forward(af.runs.load_model(tmp_path / "one"), inputs).forecast
    for name, resumed_from in ("two", None), ("begun by one", 5):
        found = forward(af.runs.load_model(tmp_path / name), inputs).forecast
        chex.assert_trees_all_close(found, expected, rtol=0, atol=LIMIT)
        results = json.loads((tmp_path / name / "results.json").read_text())
        assert results["test"]["mse"] == pytest.approx(alone["test"]["mse"], abs=LIMIT)
        assert results["resumed_from"] == resumed_from
    table = af.sweeps.run(
        changed(config, sweep={"over": {"train.seed": [2, 1, 0]}}), tmp_path / "sweep"
    )
    by_seed = table.set_index("train.seed")["validation_mse"]
    assert by_seed[0] == pytest.approx(alone["validation"]["mse"], abs=LIMIT)
    assert by_seed.nunique() == 3


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2)
    connect(f"127.0.0.1:{sys.argv[2]}", 2, int(sys.argv[3]))
    print(json.dumps(play(Path(sys.argv[1]), int(sys.argv[3]))))
