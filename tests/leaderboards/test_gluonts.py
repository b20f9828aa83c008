import numpy as np
import pandas as pd
import pytest

import autoformer_jax as af
from autoformer_jax.leaderboards import gluonts_predictor
from tests.leaderboards.samples import DECILES, WEEK, last_value, recording, shops
from tests.samples import noise

pytest.importorskip("gluonts")

from gluonts.dataset.split import split
from gluonts.ev.metrics import MAE, MSE, MSIS, MeanWeightedSumQuantileLoss
from gluonts.model import evaluate_model

MONDAY = pd.Period("2024-01-01", "D")


def entries_of(table):
    return [
        {
            "item_id": name,
            "start": MONDAY,
            "target": rows["y"].to_numpy(),
            "feat_dynamic_real": rows[["price"]].to_numpy().T,
        }
        for name, rows in table.groupby("id")
    ]


def windows_of(entries, windows=2, **options):
    training, template = split(entries, offset=-7 * windows)
    return training, template.generate_instances(7, windows=windows, **options)


def arrays(predictor, entries):
    return np.array([forecast.forecast_array for forecast in predictor.predict(entries)])


def test_gluonts_scores_the_forecasters_own_predictions():
    table = shops()
    table["visits"] = table["y"].round()
    table.loc[[3, 55, 60, 139], "y"] = np.nan
    entries = entries_of(table)
    for entry, visits in zip(entries, table["visits"].to_numpy().reshape(4, 1, -1), strict=True):
        entry["past_feat_dynamic_real"] = visits
    metrics = [MSE("mean"), MAE(), MSIS(), MeanWeightedSumQuantileLoss(DECILES)]
    test = windows_of(entries)[1]
    scores = evaluate_model(gluonts_predictor(7), test_data=test, metrics=metrics).iloc[0]

    own = af.Forecaster.pretrained(7, series_id="id", past="visits", future="price", verbose=False)
    options = {"future": table[["id", "timestamp", "price"]], "quantiles": DECILES, "mean": True}
    origins = table["timestamp"].unique()[[-14, -7]]
    rows = pd.concat(own.predict(table[table["timestamp"] < x], **options) for x in origins)
    rows = rows.merge(table).dropna()
    errors = rows[["y"]].to_numpy() - rows.filter(like="q_").to_numpy()
    pinball = 2 * np.maximum(errors * DECILES, errors * (np.array(DECILES) - 1))
    expected = {
        "MSE[mean]": ((rows["y"] - rows["mean"]) ** 2).mean(),
        "MAE[0.5]": abs(rows["y"] - rows["forecast"]).mean(),
        "mean_weighted_sum_quantile_loss": pinball.mean() / rows["y"].abs().mean(),
    }
    assert scores[list(expected)].to_dict() == pytest.approx(expected, rel=1e-5)
    assert 0 < scores["MSIS"] < np.inf


@pytest.mark.parametrize("kind", ["named", "unnamed", "undated"])
def test_a_later_window_never_informs_an_earlier_one(kind):
    def forecasts(entries):
        windows = list(windows_of(entries, windows=5, max_history=28)[1].input)
        for window in windows:
            window |= {"unnamed": {"item_id": None}, "undated": {"start": MONDAY}}.get(kind, {})
        return arrays(gluonts_predictor(7), windows).reshape(4, 5, -1)

    table = shops()
    usual = forecasts(entries_of(table))
    # The third window's forecast starts on this day.
    is_later = table["timestamp"] >= table["timestamp"].unique()[-21]
    table.loc[is_later, "y"] *= 1 + abs(noise(is_later.sum()))
    changed = forecasts(entries_of(table))
    np.testing.assert_array_equal(changed[:, :3], usual[:, :3])
    assert (changed[:, 3:] != usual[:, 3:]).any(axis=2).all()


def test_series_borrow_from_others_at_the_same_origin_and_not_from_their_own_windows():
    together, alone = gluonts_predictor(7), gluonts_predictor(7, cross_series=False)
    panel = list(windows_of(entries_of(shops()), windows=1)[1].input)
    assert not np.allclose(arrays(together, panel), arrays(alone, panel), rtol=1e-4)
    own = list(windows_of(entries_of(shops(["a"])), windows=5)[1].input)
    np.testing.assert_array_equal(arrays(together, own), arrays(alone, own))


@pytest.mark.filterwarnings("ignore::FutureWarning")  # GIFT-Eval has pandas' older aliases.
@pytest.mark.parametrize(
    "frequency",
    ["10S", "5T", "H", "D", "B", "W-SUN", "W-WED", "M", "3M", "Q-DEC", "Q-NOV", "A-DEC"],
)
def test_any_step_length_and_start_keeps_its_place(frequency, caplog):
    start, lengths, shifts = pd.Period("1999-12-31", frequency), [30, 1, 600, 27], [0, 29, -50, 3]
    entries = [
        {"item_id": "zyxw"[i], "start": start + shift, "target": 100 * i + noise(length, seed=i)}
        for i, (length, shift) in enumerate(zip(lengths, shifts, strict=True))
    ]
    forecasts = list(gluonts_predictor(7, model=last_value(7)).predict(entries))
    assert [(x.item_id, x.start_date) for x in forecasts] == [
        ("z", start + 30),
        ("y", start + 30),
        ("x", start + 550),
        ("w", start + 30),
    ]
    for forecast, entry in zip(forecasts, entries, strict=True):
        np.testing.assert_allclose(forecast.median, [entry["target"][-1]] * 7, rtol=1e-5)
    assert "gave no forecast" not in caplog.text


def test_a_target_of_several_dimensions_is_scored_in_each():
    values = (10 * np.arange(3)[:, None] + noise(2, 3, 40)).astype(float)
    test = windows_of([{"start": MONDAY, "target": target} for target in values])[1]
    predictor = gluonts_predictor(7, model=last_value(7))
    scores = evaluate_model(predictor, test_data=test, metrics=[MAE()], axis=(0, 2))
    errors = values[..., 26:] - values[..., [25, 32]].repeat(7, axis=2)
    np.testing.assert_allclose(scores["MAE[0.5]"], abs(errors).mean(axis=(0, 2)), rtol=1e-4)


def test_empty_series_and_closed_days_are_filled_in(caplog):
    weekdays = np.resize([1, 2, 3, 4, 5, np.nan, np.nan], 63)
    targets = [np.full(63, np.nan), weekdays, np.full(20, np.nan), np.full(63, 500.0), np.zeros(0)]
    entries = [{"start": MONDAY, "target": target} for target in targets]
    found = arrays(gluonts_predictor(7, model=last_value(7), quantiles=[0.1, 0.9]), entries)
    np.testing.assert_allclose(found[[0, 2, 3, 4]].mean(axis=(1, 2)), [0, 0, 500, 0])
    np.testing.assert_allclose(found[1, :, :5], 5, rtol=1e-5)
    np.testing.assert_allclose(found[1, :, 5:], [[3, 3], [1, 1], [5, 5]])
    assert "no forecast for 23 of 35 values" in caplog.text


def test_a_fitted_forecaster_knows_its_series_and_refuses_windows_that_it_has_seen():
    entries = [
        {"item_id": f"shop {scale}", "start": MONDAY, "target": scale * np.resize(WEEK, 210)}
        for scale in (1, 50, 7)
    ]
    (training, test), seen = windows_of(entries), []
    settings = {"model": af.models.LineConfig(), "context": 14}
    predictor = gluonts_predictor(7, recording(seen), training=training, **settings)
    medians = [forecast.median for forecast in predictor.predict(list(test.input)[::-1])]
    np.testing.assert_allclose(medians, np.outer([7, 7, 50, 50, 1, 1], WEEK), rtol=0.02)
    assert [step for step, _ in seen] == ["fit", "predict", "predict"]
    first = [rows.groupby("series")["target_0"].first().to_dict() for _, rows in seen]
    assert first == [{0: 10, 1: 500, 2: 70}] * 3
    with pytest.raises(af.UserError, match="'shop 1' starts at 2024-07-08, and training has its"):
        arrays(predictor, windows_of(entries, windows=3)[1].input)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"start": pd.Period("2024", "M")}, "the same frequency"),
        ({"target": np.ones((2, 9))}, "the same counts of channels"),
        ({"feat_dynamic_real": np.ones((1, 9))}, "feat_dynamic_real has 9 steps. Give it 16"),
    ],
)
def test_entries_that_do_not_fit_are_refused(other, message):
    entry = {"start": MONDAY, "target": np.ones(9), "feat_dynamic_real": np.ones((1, 16))}
    with pytest.raises(af.UserError, match=message):
        arrays(gluonts_predictor(7), [entry, entry | other])


def test_a_forecaster_with_no_weights_needs_training():
    with pytest.raises(af.UserError, match="Give training"):
        arrays(gluonts_predictor(7, af.Forecaster), [{"start": MONDAY, "target": np.ones(9)}])
