"""The model that trains, is swept and is opened again is the one that the user meant."""

import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from flax import nnx

import autoformer_jax as af
from autoformer_jax.cli.main import main
from autoformer_jax.models import base
from autoformer_jax.models.baselines.linear import DLinear
from autoformer_jax.sweeps.members import members_of, untraceable_settings
from tests.extending.own import Plain, PlainConfig, config_class, config_for, run_of
from tests.samples import TINY_RUN, changed, files, newest
from tests.tables import hourly, load

OFFSET = {"value": 0.0}


class Constant(DLinear):
    """DLinear's weights, and a forecast that can be scored by hand."""

    def forward(self, inputs, options):
        forecast = 0 * super().forward(inputs, options).forecast
        return af.Outputs(forecast=forecast + self.config.window / 10 + OFFSET["value"])


ConstantConfig = config_for(Constant, af.models.DLinearConfig)


def get_config():
    return run_of(ConstantConfig(window=5), max_steps=1)


def mse_of(constant, dataset, split):
    return float(np.mean((dataset.windows(getattr(dataset.splits, split)).target - constant) ** 2))


def test_a_subclass_in_a_config_file_is_what_trains_and_what_is_scored_again(
    dataset, tmp_path, monkeypatch, capsys
):
    assert main(["train", f"--config={__file__}", "--model.window=7", f"--workdir={tmp_path}"]) == 0
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["test"]["mse"] == pytest.approx(mse_of(0.7, dataset, "test"), rel=1e-5)
    assert af.runs.evaluate(tmp_path)["test"] == results["test"]

    with pytest.raises(af.UserError, match=r"model\.class is 'ConstantConfig' there and None"):
        af.runs.train(run_of(af.models.DLinearConfig(window=7)), tmp_path)
    with monkeypatch.context() as patch:
        patch.setitem(OFFSET, "value", 0.01)
        with pytest.raises(af.UserError, match="The model ConstantConfig does not compute"):
            af.runs.load_model(tmp_path, config=get_config())
    monkeypatch.setattr("autoformer_jax.models.registry.DEFINED", [])  # As in a new process.
    with pytest.raises(af.UserError, match=r"'dlinear' \(ConstantConfig\) is not built in"):
        af.runs.evaluate(tmp_path)
    assert type(af.runs.load_model(tmp_path, config=get_config())) is Constant


def test_a_swept_model_that_reads_its_config_gives_each_member_its_own_value(dataset, tmp_path):
    config = changed(get_config(), sweep={"over": {"model.window": [3, 9]}})
    table = af.sweeps.run(config, tmp_path).set_index("model.window")["validation_mse"]
    expected = {window: mse_of(window / 10, dataset, "validation") for window in (3, 9)}
    assert table.to_dict() == pytest.approx(expected, rel=1e-5)


class Captured(Plain):
    def __init__(self, config, shapes, *, rngs):
        super().__init__(config, shapes, rngs=rngs)
        self.gain = config.gain

    def forward(self, inputs, options):
        return super().forward(inputs, options.with_settings(gain=self.gain))


class Branching(Plain):
    def forward(self, inputs, options):
        gain = 1.0 if options.settings["gain"] > 1 else 0.0
        return super().forward(inputs, options.with_settings(gain=gain))


@pytest.mark.parametrize(
    ("model", "untraceable"),
    [(Plain, set()), (Captured, {"model.gain"}), (Branching, {"model.gain"})],
)
def test_a_traced_setting_shares_a_step_only_if_it_is_used_as_one(model, untraceable, dataset):
    config = changed(run_of(config_for(model)()), sweep={"over": {"model.gain": [1, 0.5, 2]}})
    assert untraceable_settings(members_of(config), dataset.shapes) == untraceable


@config_class
class NamedConfig(PlainConfig):
    name: str = "named"
    sizes: tuple[int, ...] = (1, 2)
    activation: object = jnp.tanh


def test_an_unregistered_model_under_a_new_name_reopens_with_its_settings(tmp_path):
    model = NamedConfig(sizes=[3, 4], activation=jnp.sin)
    af.runs.train(run_of(model, max_steps=1), tmp_path)
    assert af.runs.load_model(tmp_path, config=run_of(model)).config == model
    with pytest.raises(af.UserError, match=r"activation='python:sin'.*--config"):
        af.runs.load_model(tmp_path)


def test_starting_weights_are_part_of_a_runs_identity(tmp_path):
    def fit(seed, **options):
        train = af.TrainConfig(max_steps=1, seed=seed)
        model = af.models.DLinearConfig(window=5)
        forecaster = af.Forecaster(8, context=28, model=model, train=train, verbose=False)
        return forecaster.fit(hourly(), **options)

    earlier = fit(1)
    for name, first, second in [("a", None, earlier), ("b", earlier, None)]:
        results = fit(0, start_from=first, workdir=tmp_path / name).results
        before = files(tmp_path)
        with pytest.raises(af.UserError, match="was started from other weights"):
            fit(0, start_from=second, workdir=tmp_path / name)
        assert fit(0, start_from=first, workdir=tmp_path / name).results == results
        assert files(tmp_path) == before


def test_data_with_other_marks_than_the_models_is_refused_at_once(tmp_path):
    dataset = af.data.load_dataset(af.DataConfig())
    with pytest.raises(af.UserError, match="kind 'cycles', and the model takes 'features'"):
        af.runs.train(af.Config.paper("sines"), tmp_path / "run", dataset=dataset)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("frequency", "features"),
    [
        ("15min", lambda t: [t.minute / 59, t.hour / 23, t.day_of_week / 6]),
        ("h", lambda t: [t.hour / 23, t.day_of_week / 6, (t.day - 1) / 30]),
        ("B", lambda t: [t.day_of_week / 6, (t.day - 1) / 30, (t.day_of_year - 1) / 365]),
        ("W", lambda t: [(t.day - 1) / 30, (t.isocalendar().week - 1) / 52]),
        ("MS", lambda t: [(t.month - 1) / 11]),
    ],
)
def test_the_papers_model_gets_the_papers_features_on_a_table(frequency, features):
    table = hourly(freq=frequency, tz="Europe/Paris")
    marks = load(table, marks=af.AutoformerConfig.paper().marks).series.marks
    expected = np.column_stack(features(pd.DatetimeIndex(table["time"]))).astype(float) - 0.5
    np.testing.assert_allclose(marks[:, :3], expected, atol=1e-6)


def test_numpy_numbers_are_the_settings_that_pythons_are():
    config = af.Config(
        data=af.DataConfig(horizon=np.int32(8), test_fraction=np.float32(0.2)),
        model=af.AutoformerConfig(window=np.int64(25), bridge=np.True_),
        train=af.TrainConfig(learning_rate=np.float32(0.003), epochs=jnp.int32(2)),
    )
    plain = af.Config(
        data=af.DataConfig(horizon=8, test_fraction=0.2), train=af.TrainConfig(epochs=2)
    )
    assert json.dumps(dataclasses.asdict(config)) == json.dumps(dataclasses.asdict(plain))
    assert af.Shapes(context=np.int64(3), horizon=1, channels=2, marks=0, targets=np.arange(2))


def test_a_run_under_x64_has_float64_weights_and_opens_without_it(tmp_path):
    config = run_of(af.models.DLinearConfig(window=np.int64(5)), max_steps=3)
    with jax.enable_x64():
        results = af.runs.train(config, tmp_path)
        assert {x.dtype.name for x in jax.tree.leaves(af.runs.load_model(tmp_path))} == {"float64"}
    kernel = newest(tmp_path).arrays["params.trend.kernel"]
    assert (kernel != kernel.astype(np.float32)).any()
    assert af.runs.evaluate(tmp_path)["test"]["mse"] == pytest.approx(results["test"]["mse"], 1e-5)


def test_the_registry_refuses_what_would_hide_a_model():
    with pytest.raises(af.UserError, match="a built-in model's"):
        af.models.register(ConstantConfig)
    with pytest.raises(af.UserError, match=r"above @dataclasses\.dataclass"):
        af.models.register(type("Bare", (base.ModelConfig,), {"name": "bare"}))


@pytest.mark.parametrize(
    ("forward", "words"),
    [
        (lambda self, inputs, options: inputs.history, r"must return af\.Outputs"),
        (lambda self, x, options: af.Outputs(forecast=x.history), r"\(2, 28, 1\), where"),
        (
            lambda self, x, options: af.Outputs(forecast=x.history[:, :8], extras={"kl": 1.0}),
            r"extras\['kl'\], which does not start with the batch",
        ),
    ],
)
def test_a_forward_that_returns_the_wrong_thing_is_named(forward, words, dataset):
    model = type("Odd", (Plain,), {"forward": forward})(
        PlainConfig(), dataset.shapes, rngs=nnx.Rngs(0)
    )
    with pytest.raises(af.UserError, match=f"Odd.forward.*{words}"):
        model(dataset.windows(TINY_RUN.data.context + np.arange(2)).inputs)


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"forward": af.models.Model.forward}, "in place of __call__"),
        ({"forward": lambda self, x, options: options.settings["other"]}, r"other: float = af\.tr"),
    ],
)
def test_a_newcomers_slip_is_named_with_its_remedy(members, words, tmp_path):
    config = config_for(type("Slip", (Plain,), members), name="slip")()
    with pytest.raises(af.UserError, match=words):
        af.runs.train(run_of(config), tmp_path)


def test_a_mixer_must_return_an_array_like_its_input():
    layer = af.layers.EncoderLayer(
        mixer=lambda x, source, options: x[:, :1], feed_forward=None, decomposition=None
    )
    with pytest.raises(af.UserError, match=r"returned \(2, 1, 3\).*like x, \(2, 5, 3\)"):
        layer(np.ones((2, 5, 3)))
