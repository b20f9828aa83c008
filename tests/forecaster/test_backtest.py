import numpy as np
import pandas as pd
import pytest

import autoformer_jax as af
from tests.samples import noise
from tests.tables import hourly, untrained


def test_scores_are_those_of_forecasts_made_one_by_one():
    table = hourly()
    table.loc[[100, 340, 341], "load"] = np.nan
    forecaster = untrained(table, calendar=())
    result = forecaster.backtest(table, stride=20)

    origins, load = range(319, 393, 20), table["load"]  # After 318 rows with values.
    rows = pd.concat(forecaster.predict(table[:origin], levels=80) for origin in origins)
    steps = np.array([origin + step for origin in origins for step in range(8)])
    truth = load.to_numpy()[steps]
    error = np.abs(rows["forecast"].to_numpy() - truth)
    within = (rows["lo_80"] <= truth) & (truth <= rows["hi_80"])
    scores = result.scores.set_index("method")
    assert result.windows == 4
    assert scores.loc["model", ["mae", "rmse", "mase", "coverage_80"]].to_dict() == pytest.approx(
        {
            "mae": np.nanmean(error),
            "rmse": np.nanmean(error**2) ** 0.5,
            "mase": np.nanmean(error) / load[:319].diff(24).abs().mean(),
            "coverage_80": within.sum() / np.isfinite(truth).sum(),
        }
    )
    for method, lag in [("seasonal_naive", 24), ("weekly_naive", 168)]:
        naive = load.ffill().to_numpy()[steps - lag]
        assert scores.loc[method, "mae"] == pytest.approx(np.nanmean(np.abs(naive - truth)))
    by_step = result.by_step.query("method == 'model'")["mae"]
    np.testing.assert_allclose(by_step, np.nanmean(error.reshape(4, 8), axis=0))
    assert "load: the model does not beat the best naive forecast" in repr(result)


def test_rows_that_were_trained_or_calibrated_on_are_never_scored():
    table = hourly()
    forecaster = untrained(table, calendar=())
    assert forecaster.backtest(table).windows == forecaster.backtest(table[200:]).windows == 73
    with pytest.raises(af.UserError, match="rows that the model was not trained on"):
        forecaster.backtest(table[:327])


def test_intervals_cover_what_they_promise_at_each_step():
    walk = hourly(20_000).assign(load=np.float64(noise(20_000)).cumsum())
    forecaster = untrained(walk, calendar=(), transforms="difference")
    steps = forecaster.backtest(walk, levels=[50, 90]).by_step.query("method == 'model'")
    np.testing.assert_allclose(steps["coverage_50"], 0.5, atol=0.05)
    np.testing.assert_allclose(steps["coverage_90"], 0.9, atol=0.03)
    rows = forecaster.predict(walk, levels=90)
    assert (np.diff(rows["hi_90"] - rows["lo_90"]) > 0).all()


def test_a_level_given_as_a_share_is_refused():
    with pytest.raises(af.UserError, match="Give percentages"):
        untrained(hourly(), calendar=()).backtest(hourly(), levels=0.8)
