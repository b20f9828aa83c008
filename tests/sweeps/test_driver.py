import dataclasses
import functools
import json
import shutil
import signal

import jax
import numpy as np
import pandas as pd
import pytest

import autoformer_jax as af
from autoformer_jax.runs.config import with_settings
from autoformer_jax.sweeps import group
from autoformer_jax.training import Hyperparams, initial_state, make_update, with_params
from tests.devices.ten_steps import LIMIT
from tests.samples import (
    DEFAULT_RUN,
    LINEAR_RUN,
    TINY_RUN,
    TINY_SWEEP,
    changed,
    compilations,
    files,
    metrics,
    newest,
    tiny_model,
)

pytestmark = pytest.mark.usefixtures("float64", "no_run_plots")

# Small batches, since sixteen members' steps take longer than compiling them.
SWEEP = changed(TINY_SWEEP, train={"batch_size": 8, "steps_per_epoch": 12})
DRAWN = af.SweepConfig(
    over={
        "model.window": [9, 25],
        "model.factor": [1.0, 1.5],
        "model.dropout": [0.1, 0.3],
        "train.learning_rate": [0.003, 0.01],
        "train.seed": [0, 1],
    },
    draws=3,
    seed=3,
)
DEFAULT_SWEEP = dataclasses.replace(DEFAULT_RUN, sweep=DRAWN)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    """The folder, the table, and the names of the functions that were compiled."""
    folder = tmp_path_factory.mktemp("sweep")
    with compilations() as compiled:
        table = af.sweeps.run(SWEEP, folder)
    return folder, table, compiled


@pytest.fixture(scope="module")
def unbroken_default(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    return folder, af.sweeps.run(DEFAULT_SWEEP, folder)


def test_sixteen_members_compile_one_step(unbroken):
    assert sum("dispatch" in name for name in unbroken[2]) == 1


def test_each_member_matches_its_own_run(unbroken):
    folder, table, _ = unbroken
    dataset = af.data.load_dataset(TINY_RUN.data, marks="features")
    validation = dataset.windows(dataset.splits.validation)
    batches = functools.partial(
        af.data.shuffled_origins, dataset.splits.train, batch_size=8, steps_per_epoch=12
    )
    lines = pd.DataFrame(metrics(folder)).set_index("member")
    assert len(table) == 16
    for (window, lags), rows in table.groupby(["model.window", "model.lags"]):
        model = tiny_model(dataset.shapes, window=int(window), lags=int(lags))
        update = jax.jit(make_update(model, SWEEP.train, steps_per_epoch=12))
        forecast = jax.jit(
            lambda params, m=model: with_params(m, params)(validation.inputs).forecast
        )
        for row in rows.to_dict("records"):
            seed, rate = row["train.seed"], row["train.learning_rate"]
            hyperparams = Hyperparams(learning_rate=rate, weight_decay=0.0, dropout=0.05)
            state, losses, errors = (
                initial_state(tiny_model(dataset.shapes, seed), seed=seed),
                [],
                [],
            )
            for origins in batches(epochs=2, seed=seed):
                state, loss = update(state, dataset.host_windows(origins), hyperparams)
                losses.append(loss)
                if len(losses) % 12 == 0:
                    errors.append(np.mean((forecast(state.params) - validation.target) ** 2))
            own = lines.loc[row["member"]]
            dispatches = [part.mean() for part in np.split(np.array(losses), [12, 16])]
            np.testing.assert_allclose(own["train_loss"], dispatches, rtol=LIMIT)
            np.testing.assert_allclose(own["validation_mse"].dropna(), errors, rtol=LIMIT)
            assert row["validation_mse"] == pytest.approx(float(min(errors)), rel=LIMIT)


@pytest.mark.slow
def test_each_member_of_the_default_matches_its_own_run(unbroken_default, tmp_path):
    folder, table = unbroken_default
    assert (table[list(DRAWN.over)].nunique() == 2).all()
    lines = pd.DataFrame(metrics(folder)).set_index("member")
    for row in table.to_dict("records"):
        config = with_settings(DEFAULT_RUN, {name: row[name] for name in DRAWN.over})
        results = af.runs.train(config, own := tmp_path / str(row["member"]))
        found = lines.loc[row["member"]].reset_index(drop=True)
        pd.testing.assert_frame_equal(found, pd.DataFrame(metrics(own)), rtol=LIMIT, atol=0)
        assert row["validation_mse"] == pytest.approx(results["validation"]["mse"], rel=LIMIT)
        if row["rank"] == 1:
            best = json.loads((folder / "best" / "results.json").read_text())
            assert best["test"]["mse"] == pytest.approx(results["test"]["mse"], rel=LIMIT)


def test_the_table_is_ranked_and_the_winner_is_a_run_like_any_other(unbroken):
    folder, table, _ = unbroken
    assert table["rank"].tolist() == list(range(1, 17))
    assert table["validation_mse"].is_monotonic_increasing
    stored = pd.read_csv(folder / "results.csv", keep_default_na=False)
    pd.testing.assert_frame_equal(stored, table, check_dtype=False)
    assert (folder / "sweep.png").read_bytes().startswith(b"\x89PNG")

    [top] = table.head(1).to_dict("records")
    config = with_settings(SWEEP, {name: top[name] for name in SWEEP.sweep.over})
    results = af.runs.train(config, folder / "best", on_metrics=pytest.fail)
    assert results["validation"]["mse"] == pytest.approx(top["validation_mse"], rel=LIMIT)
    assert af.runs.evaluate(folder / "best")["test"] == results["test"]
    assert [row["step"] for row in metrics(folder / "best")] == [12, 16, 24]
    with pytest.raises(af.UserError, match=r"such as .*best"):
        af.runs.load_model(folder)


def test_a_finished_sweep_is_left_as_it_is_and_another_is_refused(unbroken, tmp_path):
    folder = shutil.copytree(unbroken[0], tmp_path / "moved")
    before = files(folder)
    table = af.sweeps.run(SWEEP, folder, on_metrics=pytest.fail)
    pd.testing.assert_frame_equal(table, unbroken[1], check_exact=True)
    with pytest.raises(af.UserError, match=r"sweep.over is '.*' there and 'train.seed=0' here"):
        af.sweeps.run(changed(SWEEP, sweep={"over": {"train.seed": [0]}}), folder)
    with pytest.raises(af.UserError, match=r"is the folder of a sweep"):
        af.runs.train(TINY_RUN, folder)
    assert files(folder) == before


class KilledError(BaseException):
    """Nothing is saved on the way out."""


@pytest.mark.parametrize(
    ("config", "name"),
    [(SWEEP, "unbroken"), (DEFAULT_SWEEP, "unbroken_default")],
    ids=["paper", "default"],
)
@pytest.mark.slow
def test_a_sweep_that_is_killed_and_resumed_gives_the_same_table(request, config, name, tmp_path):
    def kill(row):
        if row["step"] == 24:
            raise KilledError

    unbroken = request.getfixturevalue(name)
    with pytest.raises(KilledError):
        af.sweeps.run(config, tmp_path, on_metrics=kill)
    steps = []
    table = af.sweeps.run(config, tmp_path, on_metrics=lambda row: steps.append(row["step"]))
    assert set(steps) == {16, 24}
    pd.testing.assert_frame_equal(table, unbroken[1], check_exact=True)
    assert metrics(tmp_path) == metrics(unbroken[0])
    assert newest(tmp_path / "best").checksum() == newest(unbroken[0] / "best").checksum()


@pytest.mark.slow
def test_a_stopped_sweep_goes_on_in_chunks_on_other_devices_to_the_same_table(unbroken, tmp_path):
    with pytest.raises(af.Stopped, match="The sweep is saved"):
        af.sweeps.run(SWEEP, tmp_path, on_metrics=lambda _: signal.raise_signal(signal.SIGTERM))
    chunked, order = changed(SWEEP, sweep={"chunk_size": 6}), []
    table = af.sweeps.run(
        chunked,
        tmp_path,
        devices=jax.devices("cpu")[:3],
        on_metrics=lambda row: order.append((row["member"], row["step"])),
    )
    chunks = [range(6), range(6, 12), range(12, 16)]
    assert order == [(member, step) for chunk in chunks for step in (16, 24) for member in chunk]
    pd.testing.assert_frame_equal(table, unbroken[1], rtol=LIMIT)


@pytest.mark.slow
def test_members_stop_and_diverge_on_their_own_and_free_their_slots(tmp_path):
    # At the least rate no weight moves, so only the first epoch counts as better.
    over = {"train.learning_rate": [1e-30, 1e30, 0.01], "train.patience": [1, 2]}
    config = changed(SWEEP, train={"epochs": 4}, sweep={"over": over, "chunk_size": 3})
    table = af.sweeps.run(config, tmp_path).set_index("member")
    reasons = ["patience"] * 2 + ["divergence"] * 2 + ["epochs"] * 2
    assert table["stopped_by"].sort_index().tolist() == reasons
    assert table.loc[[0, 1, 4, 5], "steps"].tolist() == [24, 36, 48, 48]
    assert table.loc[[0, 1], "best_step"].tolist() == [12, 12]
    assert table.index[-2:].tolist() == [2, 3]
    assert table.loc[2, "note"] == "The loss turned inf at step 2."
    assert "\n,2,1e+30,1,,,,divergence," in (tmp_path / "results.csv").read_text()

    # Members 4 and 5 are one run, which took its slots at different times beside different others.
    assert table.loc[4, "validation_mse"] == pytest.approx(
        table.loc[5, "validation_mse"], rel=LIMIT
    )
    order = [(row["member"], row["step"]) for row in metrics(tmp_path)]
    assert order.index((4, 12)) < order.index((5, 12)) < order.index((4, 48))


def test_groups_take_turns_and_the_best_of_all_wins(tmp_path):
    over = {"train.batch_size": [32, 385]}  # The second takes one step an epoch.
    table = af.sweeps.run(changed(LINEAR_RUN, sweep={"over": over}), tmp_path)
    assert table[["train.batch_size", "steps"]].to_numpy().tolist() == [[32, 24], [385, 2]]
    best = json.loads((tmp_path / "best" / "results.json").read_text())
    assert best["validation"]["mse"] == pytest.approx(table["validation_mse"][0], rel=LIMIT)


def test_a_mistake_in_the_last_group_is_found_before_the_first_trains(tmp_path):
    config = changed(TINY_RUN, sweep={"over": {"model.overlap": [4, 99]}})
    with pytest.raises(af.UserError, match=r"model\.overlap is 99"):
        af.sweeps.run(config, tmp_path / "sweep")
    assert not (tmp_path / "sweep").exists()


def test_the_chunk_follows_the_memory_and_running_out_names_the_remedy(tmp_path, monkeypatch):
    def no_room(*_, **__):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")

    dataset = af.data.load_dataset(TINY_RUN.data, marks="features")
    each = group.bytes_per_member(tiny_model(dataset.shapes, lags=6), dataset, 8)
    monkeypatch.setattr(group.DeviceMesh, "bytes_per_device", lambda mesh: 9 * each)
    monkeypatch.setattr(group.Trainer, "__init__", no_room)
    with pytest.raises(af.UserError, match=r"4 members do not fit.*--sweep\.chunk_size"):
        af.sweeps.run(SWEEP, tmp_path)
