"""Keys, wide tables, other libraries' frames and other files read as the plain table does."""

import io
import zipfile

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest

import autoformer_jax as af
from autoformer_jax.tables.config import TableConfig
from autoformer_jax.tables.reader import read_series
from tests.tables import hourly, line, load, read, saved

CLEAN = hourly()
MONTHS = pd.date_range("2019-01-01", periods=60, freq="MS")


def stores():
    keys = pd.MultiIndex.from_product([["north", "south"], [7, 12], MONTHS])
    table = keys.to_frame(index=False, name=["store", "item", "month"])
    return table.assign(sales=table["item"] * np.where(table["store"] == "north", 1.0, 100))


@pytest.mark.parametrize("key", [["store", "item"], "store,item", ("ITEM", "Store")])
def test_a_key_of_two_columns_gives_a_series_for_each_pair(key, tmp_path):
    line(2, series_id=key).fit(stores()).save(tmp_path / "f")
    forecast = af.Forecaster.load(tmp_path / "f").predict(stores().sample(frac=1, random_state=0))
    assert sorted(forecast) == ["forecast", "item", "month", "store", "target"]
    means = forecast.groupby(["store", "item"])["forecast"].mean().round(3).to_dict()
    assert means == {("north", 7): 7, ("north", 12): 12, ("south", 7): 700, ("south", 12): 1200}


def test_text_keys_are_found_and_number_keys_are_asked_for():
    config, _ = read(stores().assign(item=lambda x: x["item"].map("sku{}".format)))
    assert config.series_id == ("store", "item")
    with pytest.raises(af.UserError, match=r"name them all in data\.series_id"):
        read(stores())


def test_keys_whose_parts_join_alike_stay_apart():
    table = stores().replace({"store": {"north": "a|b", "south": "a"}})
    table["item"] = table["item"].map({7: "c", 12: "b|c"})
    assert len(set(read(table, series_id="store,item")[1].keys)) == 4


def test_a_future_table_may_have_only_some_of_the_keys():
    table = stores().assign(price=lambda x: np.arange(len(x)) % 5)
    forecaster = line(1, series_id=["store", "item"], future="price").fit(table)
    prices = pd.DataFrame({"item": [12, 7], "month": pd.Timestamp("2024-01-01"), "price": [4, 0]})
    ahead = np.asarray(forecaster.inputs(table, future=prices).future_marks)[:, 0, -1]
    assert (ahead > 0).tolist() == [False, True, False, True]


def test_frames_joined_by_concat_are_dated_series():
    frame = CLEAN.set_index("time").rename_axis(None)
    for one in (frame, CLEAN):
        panel = load(pd.concat({"a": one, "b": one})).panel
        assert (panel.keys, list(panel.frame)) == (["a", "b"], ["load"])
        assert panel.frame.index.tolist() == 2 * CLEAN["time"].tolist()


def wide(labels):
    values = np.arange(3.0)[:, None] * 100 + np.arange(len(labels)) + 0.5
    table = pd.DataFrame(values, columns=labels)
    return pd.concat([pd.DataFrame({"product": ["x", "y", "z"]}), table], axis=1), values


@pytest.mark.parametrize("form", ["%Y-%m", "%b-%y", "%d/%m/%Y", "%YM%m", "%Y%m", None])
def test_a_column_for_each_month_is_read_along_the_months(form, tmp_path):
    table, values = wide(MONTHS.strftime(form) if form else MONTHS)
    table["Total"] = values.sum(axis=1)
    table.to_excel(tmp_path / "a.xlsx", index=False)
    path = saved(table.to_csv(index=False), tmp_path)
    for each in (table, table.set_index("product"), path, tmp_path / "a.xlsx"):
        config, panel = read(each)
        assert (config.series_id, panel.keys) == ("product", ["x", "y", "z"])
        assert panel.frame.index.tolist() == 3 * MONTHS.tolist()
        np.testing.assert_array_equal(panel.frame, values.reshape(-1, 1))


def test_a_wide_table_is_fitted_and_forecast_with_a_product_that_began_late():
    table, _ = wide(MONTHS.strftime("%Y-%m"))
    table.iloc[1, 1:5] = np.nan
    forecast = line(2, context=6).fit(table).predict(table)
    assert forecast["time"].tolist() == 3 * [pd.Timestamp("2024-01"), pd.Timestamp("2024-02")]
    assert forecast["product"].tolist() == list("xxyyzz")
    np.testing.assert_allclose(forecast["forecast"][::2], [60.5, 160.5, 260.5], atol=1)


@pytest.mark.parametrize(
    "labels",
    [list(range(2001, 2013)), [f"d_{i}" for i in range(1, 13)], MONTHS[:12].strftime("%b")],
)
def test_periods_with_no_date_are_counted(labels):
    table, values = wide(labels)
    np.testing.assert_array_equal(read(table)[1].frame, values.reshape(-1, 1))


def test_a_row_for_each_year_or_day_is_one_series(caplog):
    years = pd.DataFrame(np.arange(60.0).reshape(5, 12), columns=MONTHS[:12].strftime("%b"))
    frame = read(years.assign(Year=range(2019, 2024)))[1].frame
    assert (frame.index.tolist(), frame["value"].tolist()) == (MONTHS.tolist(), list(range(60)))

    hours = pd.DataFrame(np.arange(240.0).reshape(10, 24), columns=[f"h{i}" for i in range(24)])
    hours["date"] = pd.date_range("2024-01-01", periods=10)
    assert len(read(hours)[0].targets) == 24
    assert "set data.wide" in caplog.text
    frame = read(hours, wide=True)[1].frame
    assert list(frame.index) == list(pd.date_range("2024-01-01", periods=240, freq="h"))
    assert frame["value"].tolist() == list(range(240))


@pytest.mark.parametrize("ending", ["csv.gz", "csv.bz2", "csv.xz", "zip", "xlsx"])
def test_archives_and_workbooks_read_as_the_clean_table(ending, tmp_path):
    path = tmp_path / f"a[1].{ending}"
    (CLEAN.to_excel if ending == "xlsx" else CLEAN.to_csv)(path, index=False)
    assert load(path).fingerprint() == load(CLEAN).fingerprint()
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(af.UserError, match="cannot be read"):
        load(path)


def test_an_archive_of_two_tables_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in ("a.csv", "b.csv"):
            archive.writestr(name, CLEAN.to_csv())
    with pytest.raises(af.UserError, match="Multiple files"):
        load(tmp_path / "a.zip")


def test_a_workbook_may_have_a_title_and_other_sheets(tmp_path, caplog):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as writer:
        hourly(seed=1).to_excel(writer, sheet_name="old", index=False)
        CLEAN.to_excel(writer, sheet_name="new", index=False, startrow=2, startcol=1)
        writer.sheets["new"]["A1"] = "Load report"
    assert load(tmp_path / "a.xlsx", sheet="new").fingerprint() == load(CLEAN).fingerprint()
    load(tmp_path / "a.xlsx")
    assert "has 2 sheets. 'old' is read" in caplog.text


def test_standard_input_can_be_read_twice(monkeypatch):
    piped = io.TextIOWrapper(io.BytesIO(CLEAN.to_csv(index=False).encode()))
    monkeypatch.setattr("sys.stdin", piped)
    assert load("-").fingerprint() == load("-").fingerprint() == load(CLEAN).fingerprint()


def test_polars_and_a_series_read_as_the_clean_table():
    frame = pl.from_pandas(CLEAN)
    for table in (frame, frame.lazy(), frame.to_arrow(), CLEAN.set_index("time")["load"]):
        assert load(table).fingerprint() == load(CLEAN).fingerprint()


def test_an_array_is_a_series_of_counted_steps():
    values = np.tile([1.0, 5, 3, 2], 50)
    forecaster = line(4, context=8).fit(values.tolist())
    for table in (values, jnp.asarray(values), pd.Series(values), pl.Series(values)):
        forecast = forecaster.predict(table)
        assert forecast["step"].tolist() == [200, 201, 202, 203]
        np.testing.assert_allclose(forecast["forecast"], values[:4], atol=0.05)
    assert read(np.ones((9, 2)))[0].targets == ("0", "1")
    with pytest.raises(af.UserError, match=r"an array of \[time\] or \[time, columns\]"):
        read(np.ones((2, 9, 2)))


@pytest.mark.parametrize("form", ["${:,.2f}", "{:.2f}%", "{:.2f} €", "USD {:.2f}", "{:.2f} kW"])
def test_a_unit_in_every_cell_is_dropped(form):
    table = CLEAN.assign(load=CLEAN["load"].map(form.format))
    assert load(table).fingerprint() == load(CLEAN).fingerprint()
    table.loc[7, "load"] = "£5"
    with pytest.raises(af.UserError, match="where a number like"):
        load(table)


def test_an_accountants_negative_numbers_are_read():
    table = pd.DataFrame({"y": ["$1,200.50", "($3.00)", "-$4.00", "$-5.00", "$(6.00)", "0"]})
    assert read(table)[1].frame["y"].tolist() == [1200.5, -3, -4, -5, -6, 0]


def test_more_columns_beside_y_stay_targets_with_a_notice(caplog):
    table = CLEAN.set_axis(["ds", "y"], axis=1).assign(unique_id="a", price=1.5)
    assert load(table).config.targets == ("y", "price")
    assert 'targets="y"' in caplog.text


def test_a_text_covariate_becomes_one_for_each_category(caplog):
    table = CLEAN.assign(sky=np.resize(["Sun", "rain", "sun", None], 400), code=np.arange(400) % 2)
    config, panel = read(table, past="sky", future="code", categorical="code")
    assert (config.past, config.future) == (("sky=rain", "sky=sun"), ("code=0", "code=1"))
    assert panel.frame["sky=sun"].tolist()[:4] == [1, 0, 1, 0]
    forecaster = line(2, past="sky", targets="load").fit(table)
    assert len(forecaster.predict(table.replace("rain", "snow"))) == 2
    assert "'sky' has 'snow', which the model does not know" in caplog.text


def test_a_frames_row_is_called_by_its_label():
    table = CLEAN.astype({"load": object}).set_axis(range(5000, 5400))
    table.loc[5007, "load"] = "broken"
    with pytest.raises(af.UserError, match="row 5007, column 'load'"):
        load(table)
    with pytest.raises(af.UserError, match="row 2024-01-15 15:00:00, column 'load'"):
        load(table.set_index("time"))


def test_full_width_digits_are_read_and_other_scripts_are_named():
    table = pd.DataFrame({"y": ["\uff18\uff12\uff16", "7", "9.5"]})
    assert read_series(table, TableConfig())[1].frame["y"].tolist() == [826, 7, 9.5]
    for cell in ("\u0663", "5\u00b2"):
        with pytest.raises(af.UserError, match="where a number"):
            read_series(table.assign(y=["1", "2", cell]), TableConfig())


@pytest.mark.parametrize("hours", [(17, 19), (8, 16)])
def test_at_a_daily_step_readings_at_any_time_of_day_keep_their_dates(hours):
    days = pd.date_range("2024-03-01", periods=60)
    times = days + pd.to_timedelta(np.random.default_rng(0).uniform(*hours, 60), "h").round("min")
    table = pd.DataFrame({"time": times.tz_localize("Europe/Paris"), "y": days.day})
    frame = read_series(table, TableConfig(frequency="D"))[1].frame
    assert (frame.index.day.tolist(), len(frame)) == (frame["y"].tolist(), 60)


def test_zeros_at_the_end_that_chance_would_not_leave_are_named(caplog):
    days, config = (
        pd.date_range("2024-01-01", periods=90),
        TableConfig(absent="zero", series_id="shop"),
    )
    table = pd.concat([pd.DataFrame({"day": days[i::2], "shop": "ab"[i], "y": 1}) for i in (0, 1)])
    read_series(table, config)
    assert "rows are only late" not in caplog.text
    read_series(table[:-15], config)
    assert "1 series that had regular rows have none lately" in caplog.text
    assert "Check the last dates" not in caplog.text
    read_series(pd.concat([table, table[-1:].assign(day=pd.Timestamp("2024-05-30"))]), config)
    assert "no series has a row for 60 steps" in caplog.text
