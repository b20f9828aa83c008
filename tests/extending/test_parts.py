"""A user's own loss, optimiser, schedule, metric and callbacks, and averaged weights."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from hypothesis import given
from hypothesis import strategies as st

import autoformer_jax as af
from autoformer_jax.cli.launch import Launch, parse_launch
from autoformer_jax.runs.probes import probe, require_unchanged
from autoformer_jax.training.objective import window_losses
from tests.extending.own import PlainConfig, as_numpy, batches, run_of
from tests.samples import changed, files, metrics, noise
from tests.tables import hourly

LINEAR = af.models.DLinearConfig(window=5)


def huber(outputs, batch, delta=0.5):
    return optax.huber_loss(outputs.forecast, batch.target, delta=delta)


def falling(step):
    return 0.2 / (1 + step)


def closeness(outputs, batch):
    """The worse the MSE, the better this is, so the two never agree."""
    return -np.square(outputs.forecast - batch.target)


def test_loss_optimiser_schedule_and_average_equal_a_loop_in_numpy(dataset, tmp_path):
    config = run_of(PlainConfig(), loss=huber, optimizer=optax.sgd, schedule=falling, average=0.8)
    config = changed(config, train={"spectrum_weight": 1.0, "epochs": 1})
    results = af.runs.train(config, tmp_path)

    first = as_numpy(PlainConfig().build(dataset.shapes, rngs=nnx.Rngs(0)))["map"]
    weights, history = np.vstack([first["kernel"], first["bias"]]), []
    for step, batch in enumerate(batches(dataset, epochs=1)):
        x = np.column_stack([batch.inputs.history[..., 0], np.ones(32)])
        error = x @ weights - np.asarray(batch.target[..., 0])
        weights = weights - falling(step) * x.T @ error.clip(-0.5, 0.5) / error.size
        history.append(weights)
    average = np.average(history, axis=0, weights=0.8 ** np.arange(12)[::-1])
    kept = as_numpy(af.runs.load_model(tmp_path))["map"]
    np.testing.assert_allclose(np.vstack([kept["kernel"], kept["bias"]]), average, atol=1e-6)
    [line] = metrics(tmp_path)
    assert line["learning_rate"] == pytest.approx(falling(11))
    assert line["validation_mse"] == results["validation"]["mse"]


@pytest.mark.slow
def test_a_metric_picks_the_best_epoch_and_ranks_a_sweep_over_optimisers(tmp_path):
    over = {"train.optimizer": [optax.sgd, "adam"], "train.learning_rate": [0.01, 1e-6]}
    config = changed(run_of(LINEAR, select_by=closeness), sweep={"over": over})
    table = af.sweeps.run(config, tmp_path)
    np.testing.assert_allclose(table["validation_score"], -table["validation_mse"], rtol=1e-5)
    assert table["validation_mse"].is_monotonic_decreasing
    assert table["train.learning_rate"].tolist() == [1e-6, 1e-6, 0.01, 0.01]
    assert table["train.optimizer"][2:].tolist() == ["python:sgd", "adam"]
    assert table["best_step"][2:].tolist() == [12, 12]
    assert af.sweeps.run(config, tmp_path, callbacks=[pytest.fail]).equals(table)


def test_a_callback_sees_each_dispatch_and_ends_one_member_for_good(dataset, tmp_path):
    reports = []

    def stop_the_second(report):
        if (report.metrics["member"], report.step) == (1, 16):
            report.stop()

    config = changed(run_of(LINEAR), sweep={"over": {"train.learning_rate": [0.01, 0.003]}})
    table = af.sweeps.run(config, tmp_path, callbacks=[reports.append, stop_the_second])
    assert table[["steps", "stopped_by"]].to_numpy().tolist() == [[24, "epochs"], [16, "callback"]]
    seen = [(report.metrics["member"], report.step, int(report.state.step)) for report in reports]
    assert seen == [(0, 12, 12), (1, 12, 12), (0, 16, 16), (1, 16, 16), (0, 24, 24)]
    scores = af.training.score(reports[3].model, dataset, dataset.splits.validation)
    assert scores["mse"] == pytest.approx(table["validation_mse"][1], rel=1e-5)


@pytest.mark.slow
def test_an_optimiser_with_a_random_key_resumes_and_a_changed_part_is_refused(tmp_path):
    def config(delta=0.5, rate=0.01, **others):
        optimizer = optax.chain(optax.add_noise(0.01, 0.5, key=0), optax.adam(rate))
        loss = functools.partial(huber, delta=delta)
        return run_of(LINEAR, **{"loss": loss, "optimizer": optimizer} | others)

    af.runs.train(config(max_steps=5), tmp_path)
    before = files(tmp_path)
    for other, words in [
        (config(delta=0.6), r"train\.loss \(python:huber\) does not compute what it did"),
        (config(rate=0.011), r"train\.optimizer .* does not compute what it did"),
        (config(loss="mse"), r"train\.loss is 'python:huber' there and 'mse' here"),
        (config(average=0.9), r"train\.average is None there and 0\.9 here"),
    ]:
        with pytest.raises(af.UserError, match=words):
            af.runs.train(other, tmp_path)
    assert files(tmp_path) == before
    results = af.runs.train(config(), tmp_path)
    assert (results["resumed_from"], results["steps"]) == (5, 24)
    assert af.runs.evaluate(tmp_path)["test"] == results["test"]  # It needs none of that code.


def test_a_saved_forecaster_forecasts_without_its_loss_and_trains_only_with_it(tmp_path):
    config, table = run_of(LINEAR, loss=huber, max_steps=2), hourly()
    forecaster = af.Forecaster(8, context=28, model=LINEAR, train=config.train, verbose=False)
    forecaster.fit(table).save(tmp_path)
    loaded = af.Forecaster.load(tmp_path, verbose=False)
    assert loaded.predict(table).equals(forecaster.predict(table))
    with pytest.raises(af.UserError, match="needs python:huber, a function in the stored train"):
        loaded.fit(table)
    assert af.Forecaster.load(tmp_path, config=config).config.train == config.train


def test_flags_keep_a_config_files_functions_or_replace_them(tmp_path):
    path = tmp_path / "config.py"
    (tmp_path / "beside_it.py").write_text("import optax\nOPTIMIZER = optax.sgd(0.1)\n")
    path.write_text(
        "import autoformer_jax as af, beside_it, math\ndef get_config(): return af.Config("
        "train=af.TrainConfig(loss=math.dist, select_by=math.dist, optimizer=beside_it.OPTIMIZER))"
    )
    train = parse_launch(Launch, [f"--config={path}", "--train.select_by=mae"], "train").train
    assert (train.loss.__name__, train.select_by) == ("dist", "mae")
    assert isinstance(train.optimizer, optax.GradientTransformation)


@pytest.mark.parametrize(
    ("train", "words"),
    [
        (
            {"loss": optax.huber_loss},
            r"train\.loss \(python:huber_loss\) failed.*\(outputs, batch\)",
        ),
        ({"optimizer": lambda: optax.sgd(1)}, "a function from the learning rate"),
        ({"select_by": lambda outputs: 0}, r"train\.select_by .* failed with TypeError"),
        ({"schedule": lambda step: 1.0 if step else 0.5}, "a function of JAX arrays"),
        ({"learning_rate": falling}, r"Give a schedule as train\.schedule"),
        ({"optimizer": optax.sgd, "weight_decay": 0.1}, "only AdamW takes it"),
        ({"average": 1}, "above 0 and below 1"),
    ],
)
def test_a_part_that_cannot_work_is_named_before_anything_is_written(train, words, tmp_path):
    with pytest.raises(af.UserError, match=words):
        af.runs.train(run_of(LINEAR, **train), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_sweep_over_a_rate_that_the_optimiser_ignores_is_refused(tmp_path):
    config = run_of(LINEAR, optimizer=optax.sgd(0.1))
    with pytest.raises(af.UserError, match="no effect, since the optimiser has a rate of its own"):
        af.sweeps.run(changed(config, sweep={"over": {"train.learning_rate": [1, 2]}}), tmp_path)


def test_injected_hyperparameters_follow_the_schedule(tmp_path):
    def trained(optimizer, name):
        config = run_of(LINEAR, optimizer=optimizer, schedule=optax.linear_schedule(0, 0.01, 8))
        return af.runs.train(config, tmp_path / name)["validation"]["mse"]

    injected = trained(optax.inject_hyperparams(optax.sgd), "injected")
    assert injected == pytest.approx(trained(optax.sgd, "plain"), rel=1e-5)


@pytest.mark.parametrize(
    ("name", "make", "before", "after"),
    [
        ("optimizer", lambda b1: lambda rate: optax.lion(rate, b1=b1), 0.9, 0.8),
        ("schedule", lambda at: optax.piecewise_constant_schedule(1e-3, {at: 0.1}), 2100, 2102),
    ],
)
def test_a_small_change_to_a_part_is_seen(name, make, before, after, dataset):
    model = LINEAR.build(dataset.shapes, rngs=nnx.Rngs(0))
    stored, changed = (probe(model, af.TrainConfig(**{name: make(x)})) for x in (before, after))
    with pytest.raises(af.UserError, match=f"train.{name} .* does not compute what it did"):
        require_unchanged(stored, changed, "the folder")


def test_a_callback_that_takes_no_report_is_refused(tmp_path):
    with pytest.raises(af.UserError, match="functions that take one Report"):
        af.runs.train(run_of(LINEAR), tmp_path, callbacks=[lambda step, metrics: None])


@jax.jit
def three_forms(outputs, batch):
    def scalar(outputs, batch):
        return jnp.abs(outputs.forecast - batch.target).mean(where=batch.observed)

    def by_value(outputs, batch):
        return jnp.abs(outputs.forecast - batch.target)

    return [window_losses(loss, outputs, batch) for loss in (scalar, by_value, "pinball")]


@given(seed=st.integers(0, 2**31))
def test_a_loss_is_each_windows_mean_over_what_was_observed(seed):
    forecast, low, target, gaps = noise(4, 3, 5, 2, seed=seed)
    observed = gaps > np.sort(gaps, axis=1)[:, 1:2]
    outputs = af.Outputs(forecast=forecast, quantiles={0.2: low})
    found = three_forms(outputs, af.data.Batch(inputs=None, target=target, observed=observed))
    absolute = np.abs(target - forecast)
    tilted = np.where(target > low, 0.2 * (target - low), 0.8 * (low - target))
    for losses, values in zip(found, (absolute, absolute, absolute / 4 + tilted / 2), strict=True):
        np.testing.assert_allclose(losses, values.mean(axis=(1, 2), where=observed), rtol=1e-5)
