"""No cache serves the program of other code."""

import dataclasses
import gc
import os
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest

import autoformer_jax as af
from autoformer_jax.models.zero_shot.model import Pretrained
from autoformer_jax.storage import compiled
from autoformer_jax.training.prediction import forget_traced_models
from autoformer_jax.training.sharding import DeviceMesh
from tests.extending.own import Plain, config_for
from tests.samples import noise
from tests.tables import hourly

TABLE = hourly(100)


def shifted(outputs, by):
    quantiles = {level: x + by for level, x in outputs.quantiles.items()}
    return dataclasses.replace(outputs, forecast=outputs.forecast + by, quantiles=quantiles)


def forecast(model=None):
    forecaster = af.Forecaster.pretrained(4, model=model, verbose=False)
    return forecaster.predict(TABLE)["forecast"].mean()


@pytest.mark.slow
def test_a_subclass_that_is_defined_twice_has_its_own_program():
    def defined(by):
        class Mine(Pretrained):
            def forward(self, inputs, options):
                return shifted(super().forward(inputs, options), by)

        like = af.models.pretrained()
        return Mine(like.config, like.shapes, rngs=None)

    usual, first, second = forecast(), forecast(defined(1)), forecast(defined(2))
    assert second - usual == pytest.approx(2 * (first - usual), rel=1e-3)
    assert first - usual > 10


@pytest.mark.slow
def test_a_new_process_never_gets_the_program_of_code_that_has_changed(monkeypatch):
    """Forgetting what this process has traced leaves only what is kept on disk."""
    usual, forward = forecast(), Pretrained.forward
    with monkeypatch.context() as patch:
        patch.setattr(Pretrained, "forward", lambda *arguments: shifted(forward(*arguments), 1))
        forget_traced_models()
        assert forecast() > usual + 10
    forget_traced_models()
    assert forecast() == usual


def test_a_model_that_is_built_again_reads_its_variables_again(tmp_path):
    class Offset(Plain):
        def forward(self, inputs, options):
            return shifted(super().forward(inputs, options), offset)

    train, forecasts = af.TrainConfig(max_steps=1, learning_rate=1e-9), []
    for offset in (0.0, 1.0):
        model = config_for(Offset)()
        forecaster = af.Forecaster(4, context=8, model=model, train=train, verbose=False)
        forecaster.fit(TABLE).save(tmp_path / str(offset))
        forecasts.append(af.Forecaster.load(tmp_path / str(offset)).predict(TABLE)["forecast"])
    np.testing.assert_allclose(forecasts[1] - forecasts[0], np.std(TABLE["load"][:70]), rtol=1e-3)


def test_it_forecasts_on_the_default_device_that_the_user_names():
    with jax.default_device(jax.devices("cpu")[3]):
        there = forecast()
        assert DeviceMesh.local().devices == (jax.devices("cpu")[3],)
    assert there == pytest.approx(forecast(), rel=1e-6)


def test_our_folder_is_given_none_of_xlas_own_caches():
    names = "jax_compilation_cache_dir", "jax_persistent_cache_enable_xla_caches"
    before = [jax.config.values[name] for name in names]
    jax.config.update(names[0], None)
    try:
        with compiled.keeping_programs():
            assert [jax.config.values[name] for name in names] == [compiled.cache_folder(), "none"]
        assert jax.config.values[names[1]] == before[1]
    finally:
        jax.config.update(names[0], before[0])


_PRINT_PROGRAM = """
import jax, numpy as np, autoformer_jax as af
from flax import nnx
shapes = af.Shapes(context=32, horizon=2, channels=1, marks=2)
config = af.models.BlendConfig(candidates=("recipe",), whole_context=8)
marks = {"history_marks": np.zeros((32, 2)), "future_marks": np.zeros((2, 2))}
inputs = af.Inputs(history=np.ones((32, 1)), observed=np.ones((32, 1), bool), **marks)
print(jax.jit(config.build(shapes, rngs=nnx.Rngs(0)).__call__).lower(inputs).as_text())
"""


@pytest.mark.slow
def test_a_blend_has_the_same_program_in_every_process_so_that_the_cache_serves_it():
    programs = {
        subprocess.check_output(
            [sys.executable, "-c", _PRINT_PROGRAM], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "123"
    }
    assert len(programs) == 1


def with_covariates(rows, step, horizon, future, past):
    names = [f"x{number}" for number in range(future + past)]
    table = pd.DataFrame(noise(rows + horizon, len(names)), columns=names)
    table["y"] = 50 + 3 * table[names[:2]].sum(axis=1) + noise(len(table), seed=1)
    table["time"] = pd.date_range("2001", periods=len(table), freq=step)
    roles = {"future": names[:future] or None, "past": names[future:] or None}
    forecaster = af.Forecaster.pretrained(horizon, verbose=False, **roles)
    return forecaster, table[:rows], table[rows:][["time", *names[:future]]] if future else None


def test_tables_of_other_lengths_steps_horizons_and_covariates_share_a_program(monkeypatch):
    forecast()
    monkeypatch.setattr(Pretrained, "forward", lambda *_: pytest.fail("It was traced again."))
    for sizes in (5000, "h", 168, 2, 0), (30, "MS", 6, 0, 0), (700, "D", 14, 8, 4):
        forecaster, history, future = with_covariates(*sizes)
        assert len(forecaster.predict(history, future=future)) == sizes[2]


@pytest.mark.slow
@pytest.mark.parametrize(("future", "past"), [(3, 1), (6, 0)])
def test_the_covariates_that_pad_a_table_change_nothing(future, past):
    forecaster, history, ahead = with_covariates(300, "D", 7, future, past)
    bare = jax.jit(forecaster.model.__call__)(forecaster.inputs(history, future=ahead)).forecast
    found = forecaster.predict(history, future=ahead)["forecast"]
    np.testing.assert_allclose(found, np.ravel(bare), atol=0.02)


@pytest.mark.parametrize("is_on", [True, False])
def test_a_forecast_leaves_the_garbage_collector_as_it_was(is_on):
    (gc.enable if is_on else gc.disable)()
    try:
        forecast()
        assert gc.isenabled() == is_on
    finally:
        gc.enable()
