"""The forecasters that release 0.1.0 saved give the forecasts that they gave."""

import pytest

import autoformer_jax as af
from tests.release.stored import RELEASE, assert_forecasts, assert_has_table, assert_holds, read

TABLE = RELEASE / "meters.csv"


@pytest.mark.parametrize("preset", ["recipe", "paper"])
def test_a_saved_forecaster_forecasts_and_scores_as_it_did(preset, tmp_path):
    forecaster = af.Forecaster.load(RELEASE / "forecasters" / preset)
    assert_forecasts(forecaster, f"{preset}_forecast.csv")
    assert_holds(forecaster.results, read(RELEASE / f"{preset}_run.json")["results"])
    assert_has_table(forecaster.backtest(TABLE).scores, RELEASE / f"{preset}_backtest.csv")

    forecaster.save(tmp_path / "again")
    assert_forecasts(af.Forecaster.load(tmp_path / "again"), f"{preset}_forecast.csv")


@pytest.mark.slow
def test_training_goes_on_from_the_papers_forecaster_under_its_marks():
    saved = RELEASE / "forecasters" / "paper"
    forecaster = af.Forecaster(
        8, series_id="meter", common_split=False, train=af.Forecaster.load(saved).config.train
    )
    assert_forecasts(
        forecaster.fit(TABLE, start_from=saved, refit=False),
        "paper_continued_forecast.csv",
        levels=(),
    )
