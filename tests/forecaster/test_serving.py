"""What `predict` reads and compiles, as a service that calls it again and again would see."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import autoformer_jax as af
from autoformer_jax.data.preprocessor import Preprocessor
from autoformer_jax.forecaster import request
from tests.samples import compilations
from tests.tables import hourly

TABLE = pd.concat([hourly(200, seed=i).assign(meter=i, price=np.arange(200.0)) for i in range(40)])


@pytest.fixture(scope="module")
def forecaster():
    arguments = {"series_id": "meter", "transforms": "difference", "verbose": False}
    return af.Forecaster(8, context=28, model=af.models.LineConfig(), **arguments).fit(TABLE)


def test_other_lengths_gaps_and_counts_of_series_compile_nothing(forecaster):
    forecaster.predict(TABLE, levels=80)
    with compilations(stage="") as compiled:
        for rows in (29, 30, 150, 3000):
            forecaster.predict(TABLE[:rows], levels=80, parts=True)
        forecaster.predict(TABLE.assign(load=TABLE["load"].mask(TABLE.index == 195)))
        forecaster.backtest(TABLE[:1000])
        forecaster.inputs(TABLE[:77])
    assert compiled == []


def test_only_the_context_is_preprocessed_and_chunks_change_nothing(forecaster, monkeypatch):
    whole, transform, rows = forecaster.predict(TABLE, levels=80), Preprocessor.transform, []

    def spy(self, panel, *others):
        rows.append(len(panel.frame))
        return transform(self, panel, *others)

    monkeypatch.setattr(Preprocessor, "transform", spy)
    monkeypatch.setattr(request, "_ROWS_AT_ONCE", 500)
    monkeypatch.setattr("autoformer_jax.forecaster.anomalies._MOST_SUSPECTS", 0)
    pd.testing.assert_frame_equal(forecaster.predict(TABLE, levels=80), whole, rtol=1e-6)
    assert (len(rows), sum(rows)) == (3, 40 * (29 + 8))


@given(
    first=st.integers(1, 180), length=st.integers(1, 60), column=st.sampled_from(["load", "price"])
)
def test_a_gap_across_the_contexts_start_holds_the_value_before_it(
    forecaster, first, length, column
):
    table = TABLE[:200].copy()
    table.loc[first : min(first + length, 198), column] = np.nan
    pd.testing.assert_frame_equal(forecaster.predict(table), forecaster.predict(table.ffill()))


def test_weights_that_are_changed_in_place_change_the_next_forecast():
    forecaster = af.Forecaster(8, context=28, model=af.models.LineConfig()).fit(table := hourly())
    forecaster.predict(table)
    forecaster.model.kernel[...] *= 0
    np.testing.assert_allclose(forecaster.predict(table)["forecast"], table["load"][-28:].mean())


def test_a_wide_table_keeps_few_levels_and_its_bands_hold_between_them(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 300))).add_prefix("c")
    af.Forecaster(20, context=8, model=af.models.LineConfig()).fit(table).save(tmp_path)
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 1e6
    forecast = af.Forecaster.load(tmp_path).predict(table, levels=[30, 75, 92])
    widths = [(forecast[f"hi_{x}"] - forecast["forecast"]).mean() for x in (30, 75, 92)]
    np.testing.assert_allclose(widths, 1.06 * np.array([0.385, 1.15, 1.75]), rtol=0.08)
