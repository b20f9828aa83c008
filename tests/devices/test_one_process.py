import dataclasses
import re

import chex
import jax
import numpy as np
import pytest
from jax.sharding import PartitionSpec

import autoformer_jax as af
from autoformer_jax.training import initial_state, split_batch
from autoformer_jax.training.sharding import DeviceMesh
from autoformer_jax.training.trainer import Slot, Trainer
from tests.devices.ten_steps import LIMIT
from tests.samples import changed, metrics, newest, shaken

pytestmark = pytest.mark.usefixtures("float64", "no_run_plots")


def cpus(count):
    return jax.devices("cpu")[:count]


def test_four_devices_train_as_one_does_and_one_resumes_from_them(reference, tmp_path):
    results = af.runs.train(reference.config, tmp_path / "four", devices=cpus(4))
    reference.assert_same_run(tmp_path / "four", results)

    longer = changed(reference.config, train={"max_steps": 12})
    resumed = af.runs.train(longer, tmp_path / "four", devices=cpus(1))
    unbroken = af.runs.train(longer, tmp_path / "one", devices=cpus(1))
    assert resumed["resumed_from"] == 10
    assert resumed["test"]["mse"] == pytest.approx(unbroken["test"]["mse"], abs=LIMIT)


def test_one_device_takes_the_plain_steps(reference, tmp_path):
    results = af.runs.train(reference.config, tmp_path, devices=cpus(1))
    reference.assert_same_run(tmp_path, results)


def test_batch_32_on_six_devices_has_the_loss_gradient_and_dropout_of_one(reference, tmp_path):
    config = changed(reference.config, model={"dropout": 0.2})
    results = af.runs.train(config, tmp_path, devices=cpus(6))
    reference.assert_same_run(tmp_path, results, dropout=0.2)
    assert len(metrics(tmp_path)) == 1
    # Adam's steps hide the scale of the gradient, and its first moment does not.
    moment = reference.steps(dropout=0.2)[1].optimizer_state["adam"].mu["projection"]["kernel"]
    stored = newest(tmp_path).arrays["optimizer_state.adam.mu.projection.kernel"]
    np.testing.assert_allclose(stored, moment, atol=LIMIT)


# The paper's three blocks share their lags over the batch. The default's windows keep their own.
@pytest.mark.parametrize(
    ("reference", "lags"),
    [("paper", [14 + 8, 14 + 8, 28]), pytest.param("default", [], marks=pytest.mark.slow)],
    indirect=["reference"],
)
def test_only_the_gradient_and_shared_lag_scores_cross_devices(reference, lags):
    slot = Slot.of(reference.model, reference.dataset, reference.config.train)
    program = Trainer(
        reference.model, reference.dataset, slot, DeviceMesh.of(cpus(4))
    ).compiled.as_text()
    assert not re.search("all-gather|all-to-all|collective-permute|collective-broadcast", program)
    sums = re.findall(r"= (.*) all-reduce(?:-start)?\(", program)
    sizes = [int(size) for size in re.findall(r"f64\[(\d+)\]", " ".join(sums))]
    weights = sum(leaf.size for leaf in jax.tree.leaves(slot.snapshot.best))
    # The gradient goes with the loss and the count of windows.
    assert sorted(sizes) == [*lags, weights + 2]
    assert "input_output_alias" in program  # The state's buffers are reused.


def assert_same_steps(reference, losses, state):
    expected_losses, expected = reference.steps()
    np.testing.assert_allclose(losses, expected_losses, rtol=0, atol=LIMIT)
    forecasts = reference.forecasts(state.params), reference.forecasts(expected.params)
    np.testing.assert_allclose(*forecasts, rtol=0, atol=LIMIT)
    moments = jax.device_get([s.optimizer_state["adam"].mu for s in (state, expected)])
    chex.assert_trees_all_close(*moments, atol=LIMIT)


@pytest.mark.parametrize("reference", ["paper"], indirect=True)  # For its shared lags.
def test_the_update_runs_under_pmap_with_a_padded_batch(reference):
    update = jax.pmap(
        reference.make_update(axis_name="i"), "i", in_axes=(None, 0, None), devices=cpus(5)
    )
    state, losses = jax.device_get(initial_state(reference.model)), []
    for batch in reference.batches:
        copies = jax.device_get(update(state, split_batch(batch, 5), reference.hyperparams))
        state, loss = jax.tree.map(lambda x: x[-1], copies)
        losses.append(loss)
    assert_same_steps(reference, losses, state)


def test_the_update_runs_under_a_shard_map_that_checks_what_varies(reference):
    whole, split = PartitionSpec(), PartitionSpec("i")
    mesh = jax.sharding.Mesh(np.array(cpus(4)), ("i",))
    update = reference.make_update(axis_name="i")
    update = jax.jit(
        jax.shard_map(update, mesh=mesh, in_specs=(whole, split, whole), out_specs=whole)
    )
    state, losses = jax.device_get(initial_state(reference.model)), []
    for batch in reference.batches:
        state, loss = jax.device_get(update(state, batch, reference.hyperparams))
        losses.append(loss)
    assert_same_steps(reference, losses, state)


def test_splitting_a_batch_keeps_its_own_mask(paper):
    batch = dataclasses.replace(paper.batches[0], mask=np.arange(32) != 3)
    assert np.flatnonzero(~split_batch(batch, 5).mask).tolist() == [3, 32, 33, 34]


def test_more_devices_than_windows_score_each_once(reference):
    model, dataset = shaken(reference.model), reference.dataset
    scores = af.training.score(model, dataset, dataset.splits.test[:2], devices=cpus(6))
    error = reference.forecasts(af.training.params_of(model))[:2]
    error -= dataset.windows(dataset.splits.test[:2]).target
    assert (scores["windows"], scores["mae"]) == (2, pytest.approx(np.abs(error).mean(), rel=LIMIT))
