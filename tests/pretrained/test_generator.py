import dataclasses
import functools
import types

import jax
import numpy as np
import pytest
from scipy.signal import lfilter

import autoformer_jax as af
from autoformer_jax.data.generator.draws import Draws, faded
from autoformer_jax.data.generator.series import synthetic_window
from autoformer_jax.data.streams.synthetic import SyntheticSeries
from autoformer_jax.training.feeds import SyntheticFeed, feed_for
from autoformer_jax.training.sharding import DeviceMesh
from tests.samples import noise
from tests.streams.samples import corpus_of, table

ROLES = {"past": ("past",), "future": ("a", "b")}


@pytest.fixture(autouse=True)
def _few_held_out(monkeypatch):
    monkeypatch.setattr("autoformer_jax.data.streams.dataset.MOST_SCORED", 256)


@pytest.mark.slow
def test_the_series_depend_on_their_seeds_alone_and_hold_what_real_tables_hold():
    draw = jax.jit(jax.vmap(functools.partial(synthetic_window, context=512, horizon=8, future=1)))
    seeds = np.append(np.arange(999), 0).astype(np.uint32)
    inputs = jax.device_get(draw(seeds).inputs)
    np.testing.assert_array_equal(inputs.history[0], inputs.history[-1])
    assert np.isfinite(inputs.history).all()
    observed, steps = inputs.observed[..., 0], inputs.history_marks[:, 0, 0]
    targets = [y[seen] for y, seen in zip(inputs.history[..., 0], observed, strict=True)]
    kinds = {
        "gaps": (np.diff(observed.astype(int)) < 0).any(axis=1),
        "short": [len(y) < 30 for y in targets],
        "intermittent": [(y == 0).mean() > 0.5 and (y == y.round()).all() for y in targets],
        "negative": [(y < 0).any() for y in targets],
        "growing": [y[-len(y) // 4 :].sum() > 3 * y[: len(y) // 4].sum() for y in targets],
        "totals": [len(y) > 30 and np.diff(y).min() >= 0 < np.ptp(y) for y in targets],
        "constant": [len(y) > 30 and not np.ptp(y) for y in targets],
        "undated": steps == 0,
        "holidays": inputs.calendar[..., 3].any(axis=1),
    }
    assert [kind for kind, found in kinds.items() if not 0.005 < np.mean(found) < 0.3] == []
    seconds = {10, 60, 300, 3600, 86_400, 7 * 86_400}
    assert set((86_400 * steps.astype(float)).round()) >= seconds
    hourly = inputs.calendar[np.isclose(steps, 1 / 24)].astype(int)
    assert (np.diff(86_400 * hourly[..., 0] + hourly[..., 1]) == 3600).all()
    both = np.stack([inputs.history[..., 0], inputs.history_marks[..., 1]], axis=1)
    full = both[observed.all(axis=1) & both.std(axis=2).all(axis=1)]
    links = np.abs([np.corrcoef(np.diff(x))[0, 1] for x in full])
    assert min((links > 0.4).mean(), (links < 0.05).mean()) > 0.1


def test_fading_is_a_recursive_filter():
    x, memories = noise(3, 96), np.array([0.3, 7, 5000], np.float32)
    expected = [lfilter([1], [1, -np.exp(-1 / m)], y) for y, m in zip(x, memories, strict=True)]
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        np.testing.assert_allclose(jax.jit(faded)(x, memories), expected, atol=1e-4)


def test_a_wandering_path_has_its_deviation_and_its_memory():
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        paths = jax.jit(lambda seed: Draws(seed, 200_000).wander((10, 0), (10, 3)))(1)
    for path in np.asarray(paths):
        assert path.std() == pytest.approx(1, abs=0.2)
        far = [np.corrcoef(path[lag:], path[:-lag])[0, 1] for lag in (15, 25)]
        assert far[1] / far[0] == pytest.approx(np.exp(-1), abs=0.06)


@pytest.mark.slow
def test_the_stream_gives_windows_of_the_generators_series():
    config = af.DataConfig(corpus="synthetic", context=32, horizon=8, **ROLES)
    dataset = af.data.load_dataset(config, marks=af.models.PretrainedConfig().marks)
    source = SyntheticSeries(config)
    for origin in np.asarray(dataset.splits.test)[::15]:
        name = dataset.panel.ids[dataset.panel.series_of([origin])[0]]
        values = source.series(0, int(name.split()[1])).values
        batch = dataset.host_windows(np.array([origin]))
        centre, unit = dataset.scales([origin])
        seen = (batch.target * unit + centre)[batch.observed]
        assert abs(seen[:, None] - np.nan_to_num(values[:, 0])).min(axis=1).max() < 1e-3 * unit


@pytest.mark.slow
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


@pytest.mark.slow
def test_the_windows_on_the_devices_depend_on_the_seed_and_the_step_alone():
    data = af.DataConfig(corpus="synthetic", context=32, horizon=8, **ROLES)
    dataset = af.data.load_dataset(data, marks=af.models.PretrainedConfig().marks)
    config = af.TrainConfig(batch_size=4, steps_per_dispatch=2)
    feed = feed_for(dataset, config, DeviceMesh.local(), None)
    assert isinstance(feed, SyntheticFeed)

    def targets(seed, step):
        schedule = types.SimpleNamespace(config=dataclasses.replace(config, seed=seed))
        return np.asarray(feed.windows([(schedule, step, None)]).target)

    first, second, other = targets(0, 0), targets(0, 1), targets(1, 0)
    np.testing.assert_array_equal(first[:, 1], second[:, 0])
    windows = np.concatenate([first, second[:, 1:], other], axis=1).reshape(20, -1)
    assert len(np.unique(windows, axis=0)) >= 18  # A few may be 0 throughout.
