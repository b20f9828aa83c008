"""What the pretrained model and the blend do on an accelerator, as far as a CPU can show it."""

import re

import jax
import numpy as np
import pandas as pd
import pytest
from flax import nnx
from jax import lax

import autoformer_jax as af
from autoformer_jax.ops.ridge import ridge
from autoformer_jax.training import sharding
from autoformer_jax.training.prediction import windows_at_once
from autoformer_jax.training.sharding import DeviceMesh
from tests.samples import noise
from tests.tables import hourly

SHAPES = af.Shapes(context=256, horizon=8, channels=2, marks=2, targets=(0,))
GIB = 2**30


def inputs_of(batch):
    """Daily series with a weekly pattern, which a past and a future covariate drive."""
    rows = SHAPES.context + SHAPES.horizon
    past, future = noise(2, batch, rows, 1)
    values = 20 + noise(batch, 7, 1, seed=1)[:, np.arange(rows) % 7] + future + np.roll(past, 9, 1)
    marks = np.concatenate([np.ones_like(future), future], axis=2)
    calendar = np.zeros((batch, rows, 4), np.int32)
    calendar[..., 0] = 19_000 + np.arange(rows)[None]
    return af.Inputs(
        history=np.concatenate([values + noise(batch, rows, 1, seed=2) / 3, past], 2)[:, :256],
        history_marks=marks[:, :256],
        future_marks=marks[:, 256:],
        calendar=calendar,
    )


def loops(text):
    """The count of turns of each loop, which must be a constant."""
    conditions = re.findall(r"stablehlo\.while.*?cond \{(.*?)\} do", text, re.DOTALL)
    return [int(re.search(r"constant dense<(\d+)>", each)[1]) for each in conditions]


def branches(text):
    """The count of choices for the host. That of the platform is one between two constants."""
    others = re.findall(r"^ *\}, \{\n(.*\n.*)$", text, re.MULTILINE)
    constant = r".*constant dense<0> : tensor<i32>\n *stablehlo\.return"
    return text.count("stablehlo.if") + sum(not re.match(constant, x) for x in others)


@pytest.mark.slow
def test_a_batch_is_one_wide_computation_with_no_branch_and_on_a_cpu_a_loop():
    model = af.models.pretrained(past=1, dated=True)
    traced = jax.jit(lambda model, x: model(x).quantiles).trace(model, inputs_of(1024))
    texts = {x: traced.lower(lowering_platforms=(x,)).as_text() for x in ("cpu", "cuda", "tpu")}
    assert 1024 in loops(texts["cpu"])
    assert branches(texts["cpu"]) >= 4
    for text in (texts["cuda"], texts["tpu"]):
        assert max(loops(text)) <= 15  # The stages of the candidates, whatever the batch.
        assert not branches(text)
        assert "callback" not in text


@pytest.mark.slow
def test_a_blend_has_no_loop_over_its_windows_there():
    config = af.models.BlendConfig(candidates=("linear",), step=1.0, season=7, future=1)
    model = config.build(SHAPES, rngs=nnx.Rngs(0))
    traced = jax.jit(lambda model, x: model(x).forecast).trace(model, inputs_of(1024))
    assert max(loops(traced.lower(lowering_platforms=("cuda",)).as_text())) <= 15


@pytest.fixture
def as_on_an_accelerator(monkeypatch):
    def take_the_default():
        jax.clear_caches()
        monkeypatch.setattr(lax, "platform_dependent", lambda *x, cpu, default: default(*x))

    yield take_the_default
    jax.clear_caches()


@pytest.mark.slow
def test_the_wide_computation_gives_the_same_forecasts(as_on_an_accelerator):
    model, inputs = af.models.pretrained(past=1, dated=True), inputs_of(3)
    looped = jax.jit(lambda x: model(x).quantiles)(inputs)
    rows = noise(40, 90)
    solved = jax.jit(ridge)(rows @ rows.T, 1.0)
    as_on_an_accelerator()
    assert "cholesky" in str(jax.make_jaxpr(ridge)(rows @ rows.T, 1.0))
    np.testing.assert_allclose(jax.jit(ridge)(rows @ rows.T, 1.0), solved, atol=1e-5)
    for level, wide in jax.jit(lambda x: model(x).quantiles)(inputs).items():
        np.testing.assert_allclose(wide, looped[level], atol=5e-3)


@pytest.mark.parametrize(
    ("memory", "context", "count", "expected"),
    [
        (None, 1024, 10_000, 1),
        (80 * GIB, 1024, 1, 32),
        (80 * GIB, 1024, 2000, 1024),
        (80 * GIB, 1024, 10**6, 2048),
        (8 * GIB, 55_296, 10**6, 32),
        (GIB // 100, 55_296, 10**6, 1),
    ],
)
def test_a_devices_batch_follows_its_memory(monkeypatch, memory, context, count, expected):
    monkeypatch.setattr(DeviceMesh, "bytes_per_device", lambda _: memory)
    shapes = af.Shapes(context=context, horizon=48, channels=1, marks=1)
    assert windows_at_once(DeviceMesh.of(jax.devices()[:2]), shapes, count) == expected


@pytest.mark.slow
def test_wide_batches_on_several_devices_give_each_series_its_own_forecast(monkeypatch):
    table = pd.concat(hourly(80, seed=shop).assign(shop=shop) for shop in range(70))
    forecaster = af.Forecaster.pretrained(4, series_id="shop", verbose=False)
    expected = forecaster.predict(table, levels=80)
    monkeypatch.setattr(sharding, "all_devices", lambda: jax.devices()[:2])
    monkeypatch.setattr(DeviceMesh, "bytes_per_device", lambda _: GIB // 2)
    pd.testing.assert_frame_equal(forecaster.predict(table, levels=80), expected, rtol=1e-3)
