import numpy as np
import pandas as pd
import pytest
import scipy.stats

import autoformer_jax as af
from autoformer_jax.evaluation.significance import Trials, paired_test
from tests.samples import LINEAR_RUN, changed


def trials(errors, horizon=1, has_seed=True):
    """Takes ``[seeds, series, windows]`` errors."""
    keys = [range(errors.shape[1]), range(errors.shape[2])]
    index = pd.MultiIndex.from_product(keys, names=["series", "start"])
    ends = index.get_level_values("start") + horizon - 1
    windows = pd.DataFrame({"end": ends, "values": 1, "error": errors.mean(axis=0).ravel()}, index)
    return Trials(pd.Series(errors.mean(axis=(1, 2))), has_seed, windows)


def overlapping(random, windows, horizon):
    return np.convolve(random.normal(size=windows + horizon - 1), np.ones(horizon), "valid")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seeds", "series", "windows", "horizon", "of_seeds", "of_model"),
    [(2, 1, 300, 24, 5, 0), (3, 1, 300, 24, 0, 1), (3, 1, 90, 24, 0, 1), (5, 8, 60, 1, 0.1, 1)],
    ids=["seeds differ", "windows overlap", "few windows", "series err together"],
)
def test_equal_models_differ_no_more_often_than_the_level(
    seeds, series, windows, horizon, of_seeds, of_model
):
    random = np.random.default_rng(0)

    def model():
        errors = of_model * overlapping(random, windows, horizon)
        errors = errors + of_seeds * random.normal(size=(seeds, 1, 1))
        return trials(errors + 0.1 * random.normal(size=(seeds, series, windows)), horizon)

    claims = sum(paired_test(model(), model()) <= 0.05 for _ in range(400))
    assert claims <= scipy.stats.binom.ppf(0.99, 400, 0.05)


def test_against_a_model_with_no_seed_and_steady_windows_it_is_students_test():
    means = np.array([1.0, 1.3, 1.1, 1.25])
    seeded, fixed = trials(means[:, None, None].repeat(50, 2)), np.full((1, 1, 50), 1.5)
    found = paired_test(seeded, trials(fixed, has_seed=False))
    assert found == pytest.approx(scipy.stats.ttest_1samp(means, 1.5).pvalue)


def test_pairing_finds_a_small_steady_lead_beside_large_shared_errors():
    random = np.random.default_rng(0)
    shared = 10 * overlapping(random, 500, 24)
    a, b = (trials(shared + x + 0.1 * random.normal(size=(3, 1, 500)), 24) for x in (0, 0.1))
    assert paired_test(a, b) == paired_test(b, a) < 0.01
    assert paired_test(a, a) == 1


def test_windows_that_start_within_three_horizons_say_nothing():
    a, b = (trials(np.full((2, 30, 70), x), horizon=24) for x in (1.0, 2.0))
    assert np.isnan(paired_test(a, b))


@pytest.mark.slow
def test_real_runs_that_differ_in_the_seed_alone_are_rarely_told_apart(tmp_path, no_run_plots):
    config = changed(LINEAR_RUN, data={"rows": 2000}, train={"steps_per_epoch": 30})
    af.sweeps.run(changed(config, sweep={"repeats": 24}), tmp_path)
    runs = [pd.read_parquet(path) for path in sorted(tmp_path.glob("members/*/errors.parquet"))]
    errors = np.array([[run.query("method == 'model'")["mse"]] for run in runs])
    random = np.random.default_rng(0)
    for seeds in (2, 3, 5):
        picks = (random.permutation(errors)[: 2 * seeds] for _ in range(200))
        found = [paired_test(trials(x[:seeds], 8), trials(x[seeds:], 8)) for x in picks]
        assert np.mean(np.array(found) <= 0.05) <= 0.05
