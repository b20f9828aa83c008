import io

import numpy as np
import pandas as pd
import pytest

import autoformer_jax as af
from tests.manual.examples import blocks, run_commands, run_python
from tests.samples import ROOT, noise


def shown_tables(page):
    return [pd.read_csv(io.StringIO(text)) for text in blocks(page, "csv")]


def assert_begins_with(path, shown):
    """A page shows a file's first rows, rounded."""
    first = pd.read_csv(path, nrows=len(shown))
    pd.testing.assert_frame_equal(first, shown, rtol=0.01, atol=0.1)


def assert_has_columns_of(path, shown):
    assert set(pd.read_csv(path).columns) == set(shown.columns)


@pytest.mark.parametrize("page", ["docs/pretrained.md", "docs/tables.md"])
def test_a_page_shows_the_example_table_as_it_is(page):
    shown = shown_tables(page)[0]
    assert shown.equals(pd.read_csv(ROOT / "examples" / "load.csv", nrows=len(shown)))


@pytest.mark.slow
def test_the_tables_pages_layout_of_several_series_forecasts_its_empty_rows():
    table = shown_tables("docs/tables.md")[2]
    forecast = af.Forecaster.pretrained(1, series_id="store", future="price").predict(table)
    empty = table[table["units"].isna()]
    assert forecast["store"].tolist() == empty["store"].tolist()
    assert forecast["day"].tolist() == pd.to_datetime(empty["day"]).tolist()
    assert set(forecast["target"]) == {"units"}
    assert forecast["forecast"].between(10, 60).all()


def test_the_daily_page_has_no_example_but_the_two_that_are_run_here():
    assert len(blocks("docs/daily.md", "python")) == 2
    assert not blocks("docs/daily.md", "sh")


@pytest.mark.slow
def test_the_tables_page_runs_as_one_program(capsys):
    names = run_python("docs/tables.md")
    assert "the model beats every naive forecast" in capsys.readouterr().out
    assert names["forecast"]["time"].tolist() == names["weather"]["time"].tolist()
    assert (
        np.corrcoef(names["out"]["forecast"].ravel(), names["forecast"]["forecast"])[0, 1] > 0.999
    )


@pytest.mark.slow
def test_the_day_ahead_example_gives_the_23_hours_of_the_day_when_the_clocks_change():
    times = pd.date_range(end="2024-04-02", periods=1100, freq="h", tz="Europe/Berlin")
    temperature = 8 + 6 * np.sin(np.arange(1100) / 17)
    true = 900 + 80 * np.sin(np.pi * times.hour / 12) - 9 * temperature
    table = pd.DataFrame(
        {"time": times, "load": true + 5 * noise(1100), "temperature": temperature}
    )
    is_past = times < "2024-03-30 10:00"  # The last three readings of those are late.
    table[is_past][:-3].to_csv("load.csv", index=False)
    table[~is_past].drop(columns="load").to_csv("weather.csv", index=False)
    assert_has_columns_of("load.csv", shown_tables("docs/daily.md")[0])
    assert_has_columns_of("weather.csv", shown_tables("docs/daily.md")[1])
    exec(blocks("docs/daily.md", "python")[0], names := {})
    is_tomorrow = times.strftime("%F") == "2024-03-31"
    assert names["tomorrow"]["time"].tolist() == times[is_tomorrow].tolist()
    assert np.mean(abs(names["tomorrow"]["forecast"] - true[is_tomorrow])) < 15
    assert set(names["trial"].forecasts["origin"].dt.hour) == {10}
    assert "beats every" in names["trial"].verdict
    assert names["energy"]["steps"] == 23
    assert names["energy"]["mean"] == pytest.approx(true[is_tomorrow].to_numpy().sum(), rel=0.02)
    due_to_heat = names["reasons"].query("part == 'temperature'")["value"][:23]
    assert np.corrcoef(due_to_heat, temperature[is_tomorrow])[0, 1] < -0.9
    assert len(names["alarms"]) <= 1
    assert af.Forecaster.load("day_ahead").config.data.lead == 14


@pytest.mark.slow
def test_the_sales_example_adds_up_slow_items_and_new_ones():
    random, days = np.random.default_rng(0), pd.date_range("2024-01-01", periods=254)
    keys = [["north", "south"], ["tea", "jam", "new"], days]
    table = pd.MultiIndex.from_product(keys, names=["store", "item", "day"]).to_frame(index=False)
    table["price"] = np.where(table["day"].dt.isocalendar()["week"] % 4 == 0, 2.0, 3.0)
    rates = table["item"].map({"tea": 20, "jam": 0.4, "new": 6}) * (4 - table["price"])
    table["units"] = random.poisson(rates) * ((table["item"] != "new") | (table["day"] > days[190]))
    is_past = table["day"] < days[240]
    table[is_past & (table["units"] > 0)].to_csv("sales.csv", index=False)
    table[~is_past].drop(columns="units").to_csv("prices.csv", index=False)
    assert_has_columns_of("sales.csv", shown_tables("docs/daily.md")[2])
    assert_has_columns_of("prices.csv", shown_tables("docs/daily.md")[3])
    exec(blocks("docs/daily.md", "python")[1], names := {})
    assert len(names["forecast"].groupby(["store", "item"])) == 6
    np.testing.assert_allclose(names["by_store"]["mean"], rates[~is_past].sum() / 2, rtol=0.15)
    needed = rates[~is_past].groupby([table["store"], table["item"]]).sum()
    assert (names["stock"].set_index(["store", "item"])["q_0.95"] > needed).all()
    cheap_days = (table["price"][~is_past] == 2).sum() / 6
    assert names["due_to_price"]["tea"] == pytest.approx(2 * 20 * cheap_days, rel=0.25)
    assert names["worst"]["item"].iloc[0] == "jam"


def test_the_analysis_page_finds_its_period_and_its_jump():
    names = run_python("docs/analysis.md")
    assert (names["periods"]["period"].tolist(), names["change"].time) == ([24], 1500)


@pytest.mark.slow
def test_the_pretrained_page_finds_the_week_and_its_bare_model_agrees(capsys):
    names = run_python("docs/pretrained.md")
    assert "the model beats every naive forecast" in capsys.readouterr().out
    for forecast in (names["forecast"]["forecast"], np.ravel(names["outputs"].forecast)):
        np.testing.assert_allclose(forecast, 2 * [100, 100, 100, 100, 100, 40, 40], atol=3)


@pytest.mark.slow
def test_the_decisions_page_finds_its_total_its_price_and_its_closure():
    names = run_python("docs/decisions.md")
    expected = 14 * 100 + 4 * 40 + 7 * 30
    assert names["stock"]["q_0.95"].between(expected, 1.1 * expected).all()
    due_to_price = names["parts"].query("part == 'price'").groupby("store")["value"].sum()
    np.testing.assert_allclose(due_to_price, 7 * 30, rtol=0.15)
    worst = names["alarms"].nlargest(3, "score")
    assert sorted(worst["day"]) == names["days"][200:203].tolist()
    names["alarms"].to_csv("alarms.csv", index=False)
    assert_begins_with("alarms.csv", shown_tables("docs/decisions.md")[0])


@pytest.mark.slow
def test_the_analysis_pages_commands_run_as_written(capsys):
    run_commands("docs/analysis.md")
    assert capsys.readouterr().out.startswith(blocks("docs/analysis.md", "text")[0])


@pytest.mark.slow
def test_the_decisions_pages_commands_run_as_written(capsys):
    run_commands("docs/decisions.md")
    assert "time,target,part,value" in capsys.readouterr().out


@pytest.mark.slow
def test_the_pretrained_pages_commands_run_as_written(capsys):
    days = pd.date_range("2024-01-01", periods=147)
    keys = pd.MultiIndex.from_product([days, ["north", "south"]], names=["day", "store"])
    table = keys.to_frame(index=False)
    table["price"] = np.random.default_rng(0).choice([2.0, 3.0], len(table))
    true = table["store"].map({"north": 200, "south": 150}) - 30 * table["price"]
    is_past = table["day"] < days[-7]
    table.assign(units=true + noise(len(table)))[is_past].to_csv("sales.csv", index=False)
    table[~is_past].to_csv("prices.csv", index=False)

    run_commands("docs/pretrained.md")
    assert "the model beats every naive forecast" in capsys.readouterr().out
    assert_begins_with("forecast.csv", shown_tables("docs/pretrained.md")[1])
    units = pd.read_csv("units.csv").sort_values(["day", "store"])
    np.testing.assert_allclose(units["forecast"], true[~is_past], atol=5)


@pytest.mark.slow
def test_the_tables_pages_commands_run_as_written(capsys):
    run_commands("docs/tables.md")
    assert "the model beats every naive forecast" in capsys.readouterr().out
    assert_begins_with("forecast.csv", shown_tables("docs/tables.md")[1])
