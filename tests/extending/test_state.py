"""A model with state that is not weights, wherever ours go."""

import chex
import jax
import numpy as np
import optax
import pandas as pd
import pytest
from flax import nnx

import autoformer_jax as af
from autoformer_jax.cli.main import main
from autoformer_jax.training import buffers_of, params_of, with_params
from tests.devices.ten_steps import LIMIT
from tests.extending.own import Normed, NormedConfig, Plain, batches, config_for, run_of
from tests.samples import changed, newest
from tests.tables import hourly

RUN = run_of(NormedConfig(), schedule="constant")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("normed")
    return folder, af.runs.train(RUN, folder)


def last_state(folder):
    return {k: x for k, x in newest(folder).arrays.items() if k.startswith(("params", "buffers"))}


def test_the_stored_statistics_are_a_moving_average_of_the_batches(trained, dataset):
    mean, variance = 0.0, 1.0
    for batch in batches(dataset):
        history = np.float64(batch.inputs.history)
        mean, variance = 0.9 * mean + 0.1 * history.mean(), 0.9 * variance + 0.1 * history.var()
    stored = last_state(trained[0])
    np.testing.assert_allclose(stored["buffers.norm.mean"], mean, atol=1e-6)
    np.testing.assert_allclose(stored["buffers.norm.var"], variance, atol=1e-5)
    assert stored["buffers.calls"] == 24


def test_a_loaded_model_forecasts_by_its_statistics_and_leaves_them_alone(trained, dataset):
    model, inputs = af.runs.load_model(trained[0]), dataset.windows([40, 90]).inputs
    p, b = jax.device_get([params_of(model), buffers_of(model)])
    normed = (inputs.history[..., 0] - b["norm"]["mean"][0]) / np.sqrt(b["norm"]["var"][0] + 1e-5)
    normed = np.asarray(normed * p["norm"]["scale"][0] + p["norm"]["bias"][0])
    expected = normed @ p["map"]["kernel"] + p["map"]["bias"]
    np.testing.assert_allclose(model(inputs).forecast[..., 0], expected, atol=1e-5)
    chex.assert_trees_all_equal(buffers_of(model), b)


def test_a_users_own_optax_loop_ends_where_the_trainer_does(trained, dataset):
    model, optimizer = RUN.model.build(dataset.shapes, rngs=nnx.Rngs(0)), optax.adam(0.01)

    @jax.jit
    def step(params, buffers, moments, batch):
        def loss(params):
            own = with_params(model, params, buffers)
            forecast = own(batch.inputs, training=True).forecast
            return ((forecast - batch.target) ** 2).mean(), buffers_of(own)

        gradients, buffers = jax.grad(loss, has_aux=True)(params)
        with jax.numpy_dtype_promotion("standard"):
            changes, moments = optimizer.update(gradients, moments)
        return optax.apply_updates(params, changes), buffers, moments

    state = params_of(model), buffers_of(model), optimizer.init(params_of(model))
    for batch in batches(dataset):
        state = step(*state, batch)
    stored = last_state(trained[0])
    np.testing.assert_allclose(state[0]["map"]["kernel"], stored["params.map.kernel"], atol=1e-5)
    np.testing.assert_allclose(state[1]["norm"]["var"], stored["buffers.norm.var"], atol=1e-5)
    assert (state[1]["calls"], buffers_of(model)["calls"]) == (24, 0)


def test_it_resumes_bit_for_bit(trained, tmp_path):
    af.runs.train(changed(RUN, train={"max_steps": 7}), tmp_path)
    assert af.runs.train(RUN, tmp_path) == trained[1] | {"resumed_from": 7}
    assert newest(tmp_path).checksum() == newest(trained[0]).checksum()


def test_devices_share_their_statistics_and_none_gets_padding(tmp_path, caplog):
    caplog.set_level("INFO", "autoformer_jax")
    with jax.enable_x64(), jax.numpy_dtype_promotion("standard"):
        for count in (1, 6):
            af.runs.train(RUN, tmp_path / str(count), devices=jax.devices("cpu")[:count])
    assert "Steps use 4 devices" in caplog.text
    chex.assert_trees_all_close(
        last_state(tmp_path / "6"), last_state(tmp_path / "1"), rtol=0, atol=LIMIT
    )


def test_microbatches_take_turns_at_the_buffers_and_must_divide_the_batch(dataset, tmp_path):
    model = RUN.model.build(dataset.shapes, rngs=nnx.Rngs(0))
    train = changed(RUN, train={"microbatches": 4}).train
    update = jax.jit(af.training.make_update(model, train, steps_per_epoch=1))
    hyperparams = af.training.Hyperparams.from_configs(model.config, train)
    state, _ = update(af.training.initial_state(model), batches(dataset)[0], hyperparams)
    assert state.buffers["calls"] == 4
    with pytest.raises(af.UserError, match=r"cannot take a padded batch\. Give a multiple of 3"):
        af.runs.train(changed(RUN, train={"microbatches": 3}), tmp_path)


class Dropping(Plain):
    def __init__(self, config, shapes, *, rngs):
        super().__init__(config, shapes, rngs=rngs)
        self.drop = nnx.Dropout(0.5, rngs=rngs)

    def forward(self, inputs, options):
        assert len(inputs.history)  # An export must not show it a symbolic size.
        return af.Outputs(forecast=self.drop(super().forward(inputs, options).forecast))


def test_flaxs_dropout_follows_the_key_and_the_mode_and_is_not_stored(dataset, tmp_path):
    results = af.runs.train(run_of(config_for(Dropping)()), tmp_path)
    model, batch = af.runs.load_model(tmp_path), dataset.windows(dataset.splits.test)
    dropped = jax.jit(lambda seed: model(batch.inputs, training=True, key=jax.random.key(seed)))
    first, again, other = (np.asarray(dropped(seed).forecast) == 0 for seed in (0, 0, 1))
    assert (first == again).all()
    assert [first.mean(), (first == other).mean()] == pytest.approx([0.5, 0.5], abs=0.06)
    forecast = af.interop.export(model).call(*vars(batch.inputs).values())["forecast"]
    assert (forecast != 0).all()
    assert np.mean((forecast - batch.target) ** 2) == pytest.approx(results["test"]["mse"], 1e-4)


def test_it_backs_a_forecaster_in_every_command_and_as_a_start(
    trained, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    table, arguments = hourly(), {"context": 28, "model": RUN.model, "verbose": False}
    table.to_csv("load.csv", index=False)
    forecaster = af.Forecaster(8, train=RUN.train, **arguments).fit(table)
    assert list(tmp_path.iterdir()) == [tmp_path / "load.csv"]
    assert buffers_of(forecaster.model)["calls"] == 2 * forecaster.results["best_step"]
    forecaster.save("saved")

    (tmp_path / "mine.py").write_text(f"from {__name__} import RUN\ndef get_config(): return RUN")
    assert main(["forecast", "saved", "load.csv", "--config=mine.py", "--output=out.csv"]) == 0
    np.testing.assert_allclose(
        pd.read_csv("out.csv")["forecast"], forecaster.predict(table)["forecast"]
    )
    for command in ("backtest saved load.csv", "export saved a", f"inspect {trained[0]}"):
        assert main([*command.split(), "--config=absent.py"]) == 2
        assert "--config is absent.py" in capsys.readouterr().err

    one_step = changed(RUN, train={"max_steps": 1}).train
    again = af.Forecaster(8, train=one_step, **arguments).fit(
        table, start_from="saved", refit=False
    )
    assert isinstance(again.model, Normed)
    assert buffers_of(again.model)["calls"] == forecaster.results["best_step"] + 1
