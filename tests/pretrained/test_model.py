"""The shipped weights, as a bare model."""

import hashlib
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import autoformer_jax as af
from autoformer_jax.models.zero_shot.network import WEIGHTS
from tests.samples import noise

BATCH, CONTEXT, HORIZON = 16, 400, 48
NOISE_MAE = 0.3 * np.sqrt(2 / np.pi)
call = jax.jit(lambda model, inputs: model(inputs))


def inputs_of(histories, *, context=CONTEXT, horizon=HORIZON, batch=BATCH, past=(), future=()):
    """Pads the histories in front, and fills the batch with gaps."""
    history = np.full((batch, context, 1 + len(past)), np.nan, np.float32)
    for i, own in enumerate(histories):
        history[i, context - len(own) :, 0] = own
    marks = np.zeros((batch, context + horizon, len(future)), np.float32)
    for i, covariate in enumerate(past, 1):
        history[:, :, i] = covariate[..., :context]
    for i, covariate in enumerate(future):
        marks[:, :, i] = covariate
    return af.Inputs(
        history=history, history_marks=marks[:, :context], future_marks=marks[:, context:]
    )


def run(histories, **options):
    model = af.models.pretrained(past=len(options.get("past", ())))
    outputs = call(model, inputs_of(histories, **options))
    return jax.tree.map(lambda x: np.asarray(x)[: len(histories)], outputs)


def stacked(outputs):
    return np.stack([outputs.quantiles[level][..., 0] for level in sorted(outputs.quantiles)], -1)


def repeating(period, seed, rows=CONTEXT + HORIZON):
    shape = noise(period, seed=seed)
    return np.resize(shape / shape.std(), rows) + 0.3 * noise(rows, seed=seed + 1000)


def test_the_weights_are_small_and_say_what_made_them():
    record = json.loads(Path(str(WEIGHTS)).with_suffix(".json").read_text())
    assert len(WEIGHTS.read_bytes()) <= 2_000_000
    assert hashlib.sha256(WEIGHTS.read_bytes()).hexdigest() == record["sha256"]
    assert {tuple(x["config"]["data"]["corpus"]) for x in record["stages"]} == {("synthetic",)}


def test_a_random_shape_of_any_period_is_forecast_nearly_as_well_as_its_noise_allows():
    for period in range(13, 61):
        series = np.array([repeating(period, 100 * period + i) for i in range(BATCH)])
        outputs = run(series[:, :CONTEXT])
        assert abs(outputs.forecast[..., 0] - series[:, CONTEXT:]).mean() < 1.4 * NOISE_MAE
        assert (outputs.lags[0][:, 0] == period).any(axis=1).all()


def test_a_period_may_have_a_fraction_and_a_second_may_be_unrelated():
    time = np.arange(CONTEXT + HORIZON)
    month = np.sin(2 * np.pi * time / 29.53) + np.sin(6 * np.pi * time / 29.53)
    both = np.resize(noise(7), len(time)) + np.resize(noise(19, seed=1), len(time))
    series = np.array([month, both]) + 0.05 * noise(2, len(time))
    outputs = run(series[:, :CONTEXT])
    assert abs(outputs.forecast[..., 0] - series[:, CONTEXT:]).mean(axis=1).max() < 0.2
    cycles = outputs.extras["periods"][0, 0, 0] / 29.53
    assert cycles == pytest.approx(cycles.round(), abs=0.005)
    assert sorted(outputs.lags[0][1, 0]) == [7, 19]


def test_the_parts_are_the_line_and_the_wave():
    time = np.arange(CONTEXT + HORIZON)
    line, wave = 50 + 0.05 * time, 3 * np.sin(2 * np.pi * time / 12)
    outputs = run([(line + wave + 0.1 * noise(len(time)))[:CONTEXT]])
    np.testing.assert_allclose(outputs.trend[0, :, 0], line[CONTEXT:], atol=0.5)
    np.testing.assert_allclose(outputs.seasonal[0, :, 0], wave[CONTEXT:], atol=0.5)


def test_the_band_holds_its_share_of_noise_and_of_a_random_walk():
    for make in (np.asarray, np.cumsum):
        inside = []
        for seed in range(0, 8 * BATCH, BATCH):
            series = np.array([make(noise(CONTEXT + HORIZON, seed=seed + i)) for i in range(BATCH)])
            bands, truth = run(series[:, :CONTEXT]).quantiles, series[:, CONTEXT:, None]
            inside.append((bands[0.1] <= truth) & (truth <= bands[0.9]))
        assert 0.72 < np.mean(inside) < 0.9


@given(
    st.integers(0, 2**16),
    st.integers(1, CONTEXT),
    st.sampled_from([0, 0.3, 0.95]),
    st.sampled_from([1e-20, 1e-3, 1, 1e6, 1e25]),
)
def test_quantiles_are_finite_ordered_and_of_a_sane_size(seed, rows, gaps, size):
    random = np.random.default_rng(seed)
    kinds = [
        random.normal(size=rows),
        random.normal(size=rows).cumsum(),
        random.poisson(0.1, rows),
        random.standard_cauchy(rows),
        np.exp(np.linspace(0, 5, rows)),
        np.full(rows, 3.0),
        np.zeros(rows),
        np.arange(rows) >= rows - 2,
    ]
    missing = (random.random(rows) < gaps) & (np.arange(rows) != random.integers(rows))
    histories = np.where(missing, np.nan, size * np.array(kinds))
    quantiles = stacked(run(histories))
    assert np.isfinite(quantiles).all()
    assert (np.diff(quantiles) >= 0).all()
    assert (quantiles[np.nanmin(histories, axis=1) >= 0] >= 0).all()
    largest = np.nanmax(abs(histories), axis=1)
    assert (abs(quantiles[..., 7]).max(axis=1) <= 100 * largest).all()


def test_a_forecast_follows_the_unit_and_not_the_batch():
    series = 20 + repeating(17, 0)[:CONTEXT] + noise(CONTEXT).cumsum() / 10
    quantiles = stacked(run([series, noise(90), 1e-12 * series, 1e15 * series]))
    np.testing.assert_allclose(quantiles[2] * 1e12, quantiles[0], rtol=1e-4)
    np.testing.assert_allclose(quantiles[3] / 1e15, quantiles[0], rtol=1e-4)
    np.testing.assert_allclose(stacked(run([series]))[0], quantiles[0], rtol=1e-5)


def test_a_gap_at_the_end_keeps_its_phase():
    series = 100 + 3 * repeating(20, 0) + noise(CONTEXT + HORIZON).cumsum() / 2
    stale = series[:CONTEXT].copy()
    stale[-7:] = np.nan
    quantiles = stacked(run([series[:CONTEXT], stale, series[: CONTEXT - 7]]))
    widths = quantiles[..., 11] - quantiles[..., 3]
    assert widths[1, 0] > widths[0, 0]
    np.testing.assert_allclose(quantiles[1, :-7, 7], quantiles[2, 7:, 7], atol=0.5)


@pytest.mark.slow
def test_padding_changes_nothing_and_the_longest_sizes_work():
    series = [50 + repeating(12, 0, 64), noise(30).cumsum(), [5.0]]
    short = stacked(run(series, context=64, horizon=12, batch=4))
    long = [*series, repeating(168, 0, 2048 + 720)[:2048]]
    outputs = run(long, context=2048, horizon=720, batch=4)
    np.testing.assert_allclose(stacked(outputs)[:3, :12], short, rtol=1e-3, atol=1e-3)
    error = outputs.forecast[3, :, 0] - repeating(168, 0, 2048 + 720)[2048:]
    assert abs(error).mean() < 1.4 * NOISE_MAE


@pytest.mark.slow
def test_covariates_of_any_number_help_if_they_drive_the_target_and_else_do_no_harm():
    rows = CONTEXT + HORIZON
    random = np.random.default_rng(0)
    walks = random.normal(size=(8, BATCH, rows + 60)).cumsum(axis=2)
    x = (walks[..., 20:] - walks[..., :-20]) / 20**0.5
    past, future, errors = x[:2, :, 40:], x[2:, :, 40:], 0.2 * random.normal(size=(BATCH, rows))

    def error_ratio(effect, steps=HORIZON):
        series = 10 + effect + errors
        both = run(series[:, :CONTEXT], past=past, future=future), run(series[:, :CONTEXT])
        maes = [abs(x.forecast[..., 0] - series[:, CONTEXT:])[:, :steps].mean() for x in both]
        return maes[0] / maes[1]

    assert error_ratio(2 * future[4]) < 0.25
    assert error_ratio(2 * abs(future[5])) < 0.4
    assert error_ratio(2 * x[1, :, 10:-30], steps=30) < 0.4
    assert error_ratio(random.normal(size=(BATCH, rows)).cumsum(axis=1)) < 1.1


@pytest.mark.slow
def test_it_works_under_vmap_and_grad():
    model, covariate = af.models.pretrained(past=1), noise(72)
    series = [10 + repeating(6, 0, 64) + covariate[:64], [5.0], np.zeros(9), np.full(20, 2.0)]
    sizes = {"context": 64, "horizon": 8, "batch": 4}
    inputs = inputs_of(series, past=[noise(64, seed=1)], future=[covariate], **sizes)

    def total(model, window):
        forecast = model(window).forecast
        return jnp.sum(forecast), forecast

    each = jax.vmap(jax.grad(total, (0, 1), has_aux=True), (None, 0))
    gradients, forecasts = jax.jit(each)(model, inputs)
    np.testing.assert_allclose(forecasts, call(model, inputs).forecast, rtol=1e-3)
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(gradients))
    # A forecast is in proportion to its history, so Euler's theorem gives it from its gradient.
    by_history = np.nansum(np.asarray(gradients[1].history)[0] * inputs.history[0])
    assert by_history == pytest.approx(float(forecasts[0].sum()), rel=1e-2)
    assert np.asarray(gradients[1].future_marks)[0].mean() > 0.5
