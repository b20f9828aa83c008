"""A command gets the folder and the starting weights that it got from release 0.1.0."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from flax import nnx

import autoformer_jax as af
from tests.release.stored import RELEASE, assert_holds, flat, read, run

# Those of the recipe's stored run, whose weights are drawn by the same compiled programs.
SHAPES = af.Shapes(context=28, horizon=8, channels=1, marks=25)
TINY = {"d_model": 4, "d_ff": 8}
MODELS = {
    "recipe": af.AutoformerConfig(**TINY),
    "paper": af.AutoformerConfig.paper(**TINY),
    "transformer": af.models.TransformerConfig(**TINY, heads=2),
    "informer": af.models.InformerConfig(**TINY, heads=2),
    "dlinear": af.models.DLinearConfig(),
    "line": af.models.LineConfig(),
}


def starting_weights(config):
    """The first value, the last value and the norm of each array, by its name in a checkpoint."""
    params = af.training.params_of(config.build(SHAPES, rngs=nnx.Rngs(0)))
    arrays = {name: np.asarray(array, float).ravel() for name, array in flat(params).items()}
    return {name: [x[0], x[-1], np.linalg.norm(x)] for name, x in arrays.items()}


def lay_out_inputs():
    """A folder's name depends on no row, so any rows stand in for a benchmark's."""
    shutil.copytree(RELEASE.parents[2] / "experiments" / "configs", "configs")
    for name, rows in [("ETTh1", 14_400), ("national_illness", 966), ("exchange_rate", 2500)]:
        times = pd.date_range("2020-01-01", periods=rows, freq="h", name="date")
        pd.DataFrame({"OT": np.sin(np.arange(rows))}, index=times).to_csv(f"{name}.csv")
    table = pd.read_csv("meters.csv", parse_dates=["time"])
    table.to_csv("export.v2.csv", sep=";", decimal=",", date_format="%d.%m.%Y %H:%M", index=False)
    Path("runs").mkdir()


@pytest.mark.slow
@pytest.mark.usefixtures("beside_the_table")
def test_commands_without_a_workdir_keep_their_folders(tmp_path, monkeypatch, capsys):
    """A file in the folder's place makes the command name it, and refuse to train."""
    lay_out_inputs()
    monkeypatch.setenv("AUTOFORMER_DATA", str(tmp_path))
    moved = []
    for command, folder in read(RELEASE / "folder_names.json").items():
        Path(folder).touch()
        # It is no part of a run's name, and keeps a failure short.
        limit = " --train.max_steps=1" * command.startswith("train")
        status, messages = run(command + limit), capsys.readouterr().err
        if status != 2 or folder not in messages:
            moved.append(f"`{command}` had {folder}. It now says:\n{messages}")
    assert not moved, "\n".join(moved)


@pytest.mark.parametrize("name", MODELS)
def test_seed_0_draws_the_weights_that_it_drew(name):
    assert_holds(starting_weights(MODELS[name]), read(RELEASE / "starting_weights.json")[name])
