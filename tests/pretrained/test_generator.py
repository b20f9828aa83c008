import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import autoformer_jax as af
from autoformer_jax.data.generator.parts import Draws
from autoformer_jax.data.generator.series import synthetic_series
from tests.streams.samples import corpus_of, table

ROLES = {"past": ("past",), "future": ("a", "b")}


@pytest.fixture(autouse=True)
def _few_held_out(monkeypatch):
    monkeypatch.setattr("autoformer_jax.data.streams.dataset.MOST_SCORED", 256)


def drawn(seed, **covariates):
    return synthetic_series(np.random.default_rng(seed), **covariates)


@given(st.integers(0, 2**32), st.integers(0, 3), st.integers(0, 5))
def test_a_series_depends_on_its_seed_alone(seed, past, future):
    values, step = drawn(seed, past=past, future=future)
    assert values.shape[1] == 1 + past + future
    assert step >= 0
    assert not np.isinf(values).any()
    np.testing.assert_array_equal(values, drawn(seed, past=past, future=future).values)


def test_the_series_hold_what_real_tables_hold():
    series = [drawn(seed, future=1) for seed in range(600)]
    targets = [values[:, 0] for values, _ in series]
    kinds = {
        "gaps": [np.isnan(y).any() for y in targets],
        "short": [len(y) < 30 for y in targets],
        "intermittent": [(y == 0).mean() > 0.5 and (y == y.round()).all() for y in targets],
        "negative": [(y < 0).any() for y in targets],
        "growing": [
            np.nansum(y[-len(y) // 4 :]) > 3 * np.nansum(y[: len(y) // 4]) for y in targets
        ],
        "undated": [not step for _, step in series],
    }
    assert [kind for kind, found in kinds.items() if not 0.01 < np.mean(found) < 0.3] == []
    assert {round(step * 96) for _, step in series} >= {1, 2, 4, 96, 7 * 96, 2922, 3 * 2922}
    full = [x for x, _ in series if len(x) > 200 and not np.isnan(x).any() and x.std(axis=0).all()]
    links = np.abs([np.corrcoef(np.diff(x, axis=0).T)[0, 1] for x in full])
    assert min((links > 0.4).mean(), (links < 0.05).mean()) > 0.1


@pytest.mark.parametrize("smooth", [0, 3])
def test_a_wandering_path_has_its_deviation_and_its_memory(smooth):
    path = Draws(np.random.default_rng(1), 200_000).wander(10, smooth=smooth)
    assert path.std() == pytest.approx(1, abs=0.1)
    far = [np.corrcoef(path[lag:], path[:-lag])[0, 1] for lag in (15, 25)]
    assert far[1] / far[0] == pytest.approx(np.exp(-1), abs=0.06)


def test_the_stream_gives_windows_of_the_generators_series():
    config = af.DataConfig(corpus="synthetic", context=32, horizon=8, **ROLES)
    dataset = af.data.load_dataset(config, marks=af.models.PretrainedConfig().marks)
    for origin in np.asarray(dataset.splits.test)[::15]:
        name = dataset.panel.ids[dataset.panel.series_of([origin])[0]]
        values, step = drawn(int(name.split()[1]), past=1, future=2)
        batch = dataset.host_windows(np.array([origin]))
        centre, unit = dataset.scales([origin])
        seen = (batch.target * unit + centre)[batch.observed]
        assert abs(seen[:, None] - np.nan_to_num(values[:, 0])).min(axis=1).max() < 1e-3 * unit
        np.testing.assert_allclose(batch.inputs.history_marks[0, :, 0], step, rtol=1e-6)


def test_a_corpus_without_covariates_mixes_with_the_generator(tmp_path):
    corpus = corpus_of(tmp_path, {"own": table([200] * 8, "2h")})
    config = af.DataConfig(
        corpus=("synthetic", corpus), corpus_weights=(3, 1), context=28, horizon=8, **ROLES
    )
    inputs = (
        af.data.load_dataset(config, marks=af.models.PretrainedConfig().marks).batches(32)[0].inputs
    )
    own = np.isclose(inputs.history_marks[:, 0, 0], 1 / 12)
    assert own.sum() == 8
    assert not inputs.history_marks[own, :, 1:].any()
    assert not inputs.observed[own, :, 1].any()
    # Its waves swing by a fifth about their level, which is not centred.
    assert (inputs.history[own, :, 0] > 4).all()
    with pytest.raises(af.UserError, match="need the same"):
        af.data.load_dataset(config)
    with pytest.raises(af.UserError, match="one target"):
        af.data.load_dataset(af.DataConfig(corpus="synthetic", horizon=8, targets=("a", "b")))
