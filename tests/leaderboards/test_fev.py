import json
from statistics import NormalDist

import numpy as np
import pandas as pd
import pytest

import autoformer_jax as af
from autoformer_jax.leaderboards import fev_summary
from tests.leaderboards.samples import DECILES, WEEK, last_value, recording, shops
from tests.samples import noise

fev = pytest.importorskip("fev")

LINE = af.models.LineConfig()


@pytest.fixture
def task_on(tmp_path):
    def made(table, **settings):
        table.to_parquet(path := tmp_path / f"{len(list(tmp_path.glob('*.parquet')))}.parquet")
        usual = {"horizon": 7, "num_windows": 2, "target": "y", "eval_metric": "MAE"}
        return fev.Task(dataset_path=str(path), **usual | settings)

    return made


def pinball(errors, levels):
    return 2 * np.maximum(errors * levels, errors * (np.array(levels) - 1)).mean()


def test_the_score_is_that_of_the_forecasters_own_predictions(task_on):
    table, levels = shops(), [0.05, 1 / 3, 0.9]
    table["z"] = 100 - table["y"][::-1].to_numpy()
    table["visits"] = table["y"].round()
    table["event"] = np.where(table["timestamp"].dt.day % 9 == 0, "fair", "0")
    table["region"] = table["id"].map({"a": "1", "b": "north", "c": "1", "d": "2"})
    table.loc[[3, 55, 60, 139], "y"] = np.nan
    task = task_on(
        table,
        target=["z", "y"],
        known_dynamic_columns=["price", "event"],
        past_dynamic_columns=["visits"],
        static_columns=["region"],
        eval_metric="MQL",
        extra_metrics=["MAE"],
        quantile_levels=levels,
    )
    summary = fev_summary(task)

    roles = {"past": "visits", "future": ["event", "price"], "categorical": "event"}
    own = af.Forecaster.pretrained(7, series_id="id", targets=["y", "z"], verbose=False, **roles)
    truth, losses = table.melt(["id", "timestamp"], ["y", "z"], "target"), []
    for origin in table["timestamp"].unique()[[-14, -7]]:
        future = table[["id", "timestamp", "event", "price"]]
        forecast = own.predict(table[table["timestamp"] < origin], future=future, quantiles=levels)
        for _, rows in forecast.merge(truth).dropna().groupby("target"):
            errors = rows[["value"]].to_numpy() - rows.filter(like="q_").to_numpy()
            losses.append([pinball(errors, levels), abs(rows["value"] - rows["forecast"]).mean()])
    assert [summary["MQL"], summary["MAE"]] == pytest.approx(np.mean(losses, axis=0), rel=1e-5)
    assert (summary["num_forecasts"], summary["filled_share"]) == (4 * 2 * 2, 0)
    assert summary["model_name"] == "autoformer_jax-pretrained"
    assert (summary["trained_on_this_dataset"], summary["training_time_s"]) == (False, 0)
    assert summary["inference_time_s"] > 0


def test_a_named_model_is_fitted_once_to_the_rows_before_the_first_window(task_on):
    table, seen = shops(days=210), []
    table["y"] = np.resize(WEEK, len(table)) * table["id"].map({"a": 1, "b": 9, "c": 3, "d": 5})
    task = task_on(table, num_windows=3, quantile_levels=[0.1, 0.9])
    summary = fev_summary(task, recording(seen), model=LINE, context=14, name="mine")
    ends = [(step, len(rows) / 4) for step, rows in seen]
    assert ends == [("fit", 189), ("predict", 189), ("predict", 196), ("predict", 203)]
    assert summary["MAE"] < 0.2
    assert (summary["model_name"], summary["trained_on_this_dataset"]) == ("mine", True)
    assert summary["training_time_s"] > 0


def test_a_table_too_short_to_fit_is_not_said_to_be_trained_on(task_on):
    task = task_on(shops(days=21), num_windows=1)
    assert not fev_summary(task, af.Forecaster)["trained_on_this_dataset"]
    said = fev_summary(task, model=last_value(7), trained_on_this_dataset=True)
    assert said["trained_on_this_dataset"]


@pytest.mark.parametrize(
    ("frequency", "zone"),
    [
        *((step, None) for step in ("10s", "15min", "B", "W-FRI", "2W", "MS", "ME", "QE", "YS")),
        ("h", "Europe/Berlin"),
    ],
)
def test_any_step_and_any_ids_line_up_with_the_truth(task_on, frequency, zone):
    times, ids = pd.date_range("2024-03-30", periods=40, freq=frequency, tz=zone), ["a", "A", "NA"]
    values = 1e3 * np.arange(3)[:, None] + noise(3, 40).astype(float)
    table = pd.concat(
        pd.DataFrame({"id": name, "timestamp": times, "y": values[i]})[5 * i :]
        for i, name in enumerate(ids)
    )
    task = task_on(table, eval_metric="MQL", quantile_levels=[0.1, 0.9])
    summary = fev_summary(task, model=last_value(7))
    errors = values[:, 26:] - values[:, [25, 32]].repeat(7, axis=1)
    assert (summary["MQL"], summary["filled_share"]) == (pytest.approx(abs(errors).mean(), 1e-4), 0)


def test_series_without_a_forecast_get_their_historys_median_and_move_no_other(task_on, caplog):
    table = shops(("closed", "empty", "late", "unpriced"))
    is_past, shop = table["timestamp"] < table["timestamp"].unique()[-7], table["id"]
    table["y"] = shop.map({"closed": 10.0, "empty": 7, "late": 200, "unpriced": 3000})
    table.loc[is_past & (shop == "closed") & (table["timestamp"].dt.day_of_week == 6), "y"] = np.nan
    table.loc[is_past & (shop == "empty"), "y"] = np.nan
    table.loc[[200, 201, 202], "y"] = np.nan, np.inf, np.nan
    table.loc[~is_past & (shop == "unpriced"), "price"] = np.nan
    summary = fev_summary(task_on(table, num_windows=1, known_dynamic_columns=["price"]))
    # All are constant, so the only error is that of the 0 for the series with no history.
    assert summary["MAE"] == pytest.approx(7 / 4, abs=0.02)
    assert summary["filled_share"] == (1 + 7) / 28
    assert "no forecast for 8 of 28 values" in caplog.text


def test_a_series_that_joins_late_is_filled_in_until_the_model_has_its_context(task_on):
    table = shops(days=210).drop(index=range(195))  # The first has 1 row, and then 8.
    table["y"] = np.resize(WEEK, 840)[195:]
    summary = fev_summary(task_on(table, num_windows=3), af.Forecaster, model=LINE, context=7)
    assert (summary["num_forecasts"], summary["filled_share"]) == (3 + 4 + 4, 1 / 11)
    assert summary["MAE"] == pytest.approx(abs(WEEK - WEEK[-1]).mean() / 4 / 3, abs=0.05)


def test_a_large_table_is_forecast_in_parts(task_on, monkeypatch):
    task, seen = task_on(shops(), num_windows=1), []
    whole = fev_summary(task, model=last_value(7))
    monkeypatch.setattr("autoformer_jax.leaderboards.harness._ROWS_AT_ONCE", 150)
    parts = fev_summary(task, recording(seen).pretrained, model=last_value(7))
    assert [rows["id"].nunique() for _, rows in seen] == [2, 2]
    assert parts["MAE"] == pytest.approx(whole["MAE"])


def test_a_mistake_is_an_error_and_no_score(task_on):
    task = task_on(shops())
    with pytest.raises(af.UserError, match=r"Give af\.Forecaster or af\.Forecaster\.pretrained"):
        fev_summary(task, af.Forecaster(7))
    with pytest.raises(af.UserError, match="sales"):
        fev_summary(task, model=last_value(7), targets="sales")


@pytest.mark.parametrize("develop", [False, True])
def test_the_script_scores_seasonal_naive_by_the_scaled_quantile_loss(tmp_path, capsys, develop):
    from experiments import leaderboard

    table = shops().rename(columns={"id": "series", "timestamp": "time"})
    table.sample(frac=1, random_state=0).to_parquet(tmp_path / "shops.parquet")
    tasks = {"shops": {"horizon": 5, "windows": 2, "season": 7, "future": ["price"]}, "other": {}}
    (tmp_path / "tasks.json").write_text(json.dumps(tasks))
    leaderboard.main([str(tmp_path), "--model=naive", "--tasks", "shops", *["--develop"] * develop])

    figures, scores = [], [NormalDist().inv_cdf(level) for level in DECILES]
    for y in table["y"].to_numpy().reshape(4, 70):
        for origin in (50, 55) if develop else (60, 65):
            changes = y[7:origin] - y[: origin - 7]
            misses = y[origin : origin + 5] - y[origin - 7 : origin - 2]
            errors = misses[:, None] - np.sqrt(np.mean(changes**2)) * np.array(scores)
            inside = (errors[:, 0] >= 0) & (errors[:, -1] <= 0)
            figures.append([pinball(errors, DECILES) / abs(changes).mean(), inside.mean()])
    printed = json.loads(capsys.readouterr().out)
    expected = pytest.approx(np.mean(figures, axis=0), abs=1e-4)
    assert [printed["loss"], printed["coverage_80"]] == expected


def test_each_part_that_the_script_turns_off_changes_the_score(task_on):
    from experiments import leaderboard

    table = shops()
    table.loc[table["timestamp"].dt.day == 5, "y"] *= 3
    task = task_on(table, num_windows=1, known_dynamic_columns=["price"])
    parts = None, "calendar", "peers", "reader"
    scores = {leaderboard.summary(task, "pretrained", None, part)["MAE"] for part in parts}
    assert len(scores) == len(parts)
