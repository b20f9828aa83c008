"""A file as users save it reads as the clean one does, or is refused with the cause."""

import numpy as np
import pandas as pd
import pytest

import autoformer_jax as af
from autoformer_jax.tables import files
from tests.tables import hourly, load, saved

CLEAN = hourly()


def spelt(**options):
    return CLEAN.to_csv(**{"index": False} | options)


def with_line(number, line):
    lines = spelt().splitlines()
    lines[number - 1] = line
    return "\n".join(lines)


def split(date, clock):
    times = CLEAN["time"].dt
    columns = {"Day": times.strftime(date), "At": times.strftime(clock), "load": CLEAN["load"]}
    return pd.DataFrame(columns).to_csv(index=False)


SAME = {
    "commas": spelt(),
    "semicolons": spelt(sep=";"),
    "tabs": spelt(sep="\t"),
    "bars": spelt(sep="|"),
    "decimal commas": spelt(sep=";", decimal=","),
    "quoted decimal commas": spelt(decimal=","),
    "thousands": CLEAN.assign(load=CLEAN["load"].map("{:,.2f}".format)).to_csv(index=False),
    "byte-order mark": "\ufeff" + spelt(),
    "Windows line ends": spelt(lineterminator="\r\n"),
    "spaces": spelt().replace(",", " , "),
    "capitals": spelt().upper(),
    "empty rows": "\n" + spelt().replace("00:00:00", "00:00").replace("\n", "\n\n,\n", 5) + ",\n",
    "empty columns": spelt(lineterminator="\n").replace("\n", ",,\n"),
    "title": "Load report\n\n" + spelt(),
    "padded title": "Load report,\n,\n" + spelt(),
    "row counter": spelt(index=True),
    "newest first": CLEAN[::-1].to_csv(index=False),
    "ISO": spelt(date_format="%Y-%m-%dT%H:%M"),
    "day first": spelt(date_format="%d/%m/%Y %H:%M"),
    "month first": spelt(date_format="%m/%d/%Y %I:%M %p"),
    "points": spelt(date_format="%d.%m.%Y %H.%M.%S"),
    "month names": spelt(date_format="%a, %d %B %Y %H:%M"),
    "digits": spelt(date_format="%Y%m%d%H"),
    "two columns": split("%d/%m/%Y", "%H:%M"),
    "an hour column": split("%Y-%m-%d", "%H").replace("At", "Hour"),
}


@pytest.mark.parametrize("name", SAME)
def test_reads_with_no_flag_as_the_clean_table(name, tmp_path):
    table = load(saved(SAME[name], tmp_path)).table
    assert [column.lower() for column in table] == ["load"]
    np.testing.assert_array_equal(table.index, CLEAN["time"])
    np.testing.assert_array_equal(table.to_numpy().ravel(), CLEAN["load"])


def test_parquet_and_a_time_index_read_as_the_clean_table(tmp_path):
    CLEAN.set_index("time").to_parquet(tmp_path / "a.parquet")
    unnamed = CLEAN.set_index("time").rename_axis(None)
    for table in (tmp_path / "a.parquet", unnamed):
        assert load(table).fingerprint() == load(CLEAN).fingerprint()


def test_a_row_counter_is_set_aside_with_a_notice(tmp_path, caplog):
    caplog.set_level("INFO", "autoformer_jax")
    assert load(saved(SAME["row counter"], tmp_path)).config.targets == ("load",)
    assert "Set aside: 'Unnamed: 0' (row counter)" in caplog.text


REFUSED = {
    "text in a number": (with_line(9, "2024-01-15 15:00,err"), "line 9, column 'load'.*missing"),
    "a unit": (with_line(9, "2024-01-15 15:00,5 kW"), "line 9, column 'load' has '5 kW'"),
    "infinity": (with_line(9, "2024-01-15 15:00,1e999"), "line 9, column 'load'"),
    "no such day": (with_line(9, "2024-02-31 15:00,1"), "line 9, column 'time'.*Correct"),
    "no time": (with_line(9, ",1"), "line 9, column 'time' has no value"),
    "a mistyped year": (with_line(9, "2204-01-15 15:00,1"), "line 9.*Correct its year"),
    "off the grid": (with_line(9, "2024-01-15 15:07,1"), "line 9.*data.frequency"),
    "one zone": (with_line(9, "2024-01-15 15:00Z,1"), "line 9.*zone"),
    "a subtotal": (with_line(9, "Total,7000"), "line 9, column 'time' has 'Total'"),
    "a cell too many": (with_line(300, "2024-01-27 18:00,1,000.5"), "line 300.*quotes"),
    "serial dates": (
        CLEAN.assign(time=range(45000, 45400)).to_csv(index=False),
        "line 2.*spreadsheet's number",
    ),
    "a misspelt series": (
        CLEAN.assign(unique_id=["North"] * 399 + ["NORTH"]).to_csv(index=False),
        "line 401.*'NORTH', and other rows have 'North'",
    ),
    "no header": (spelt(header=False), "line 1.*header"),
    "one name twice": (spelt().replace("load", "time"), "two columns named 'time'"),
    "no numbers": (CLEAN.assign(load="high").to_csv(index=False), "no column of numbers"),
    "only a header": ("time,load\n", "no rows"),
    "nothing": ("", "no rows"),
    "only empty lines": ("\n\n", "no rows"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_wrong_is_named(name, tmp_path):
    text, message = REFUSED[name]
    with pytest.raises(af.UserError, match=message):
        load(saved(text, tmp_path))


def test_another_encoding_is_named_and_then_read(tmp_path):
    path = saved(spelt().replace("load", "Température"), tmp_path, "cp1252")
    with pytest.raises(af.UserError, match=r"data\.encoding"):
        load(path)
    assert load(path, encoding="cp1252").config.targets == ("Température",)


def test_a_mark_that_may_group_thousands_is_named_and_then_read(tmp_path):
    path = saved(CLEAN.assign(load="1,234").to_csv(index=False), tmp_path)
    with pytest.raises(af.UserError, match=r"line 2, column 'load'.*data\.decimal"):
        load(path)
    assert [load(path, decimal=mark).table.iloc[0, 0] for mark in ".,"] == [1234, 1.234]


def test_a_date_with_two_readings_is_named_and_then_read(tmp_path):
    day = hourly(288, end="2024-04-03 23:55", freq="5min")
    path = saved(day.to_csv(index=False, date_format="%d/%m/%Y %H:%M"), tmp_path)
    with pytest.raises(af.UserError, match="date_format to '%d/%m/%Y' or '%m/%d/%Y'"):
        load(path)
    assert load(path, date_format="%d/%m/%Y").table.index[0] == pd.Timestamp("2024-04-03")
    assert load(path, date_format="%m/%d/%Y %H:%M").table.index[0] == pd.Timestamp("2024-03-04")


@pytest.mark.parametrize("spelling", ["%d/%m/%Y", "%m/%d/%Y"])
def test_a_date_is_read_as_the_whole_column_supports(spelling, tmp_path):
    months = hourly(120, end="2024-03-01", freq="MS")
    path = saved(months.to_csv(index=False, date_format=spelling), tmp_path)
    np.testing.assert_array_equal(load(path).table.index, months["time"])


def test_an_id_keeps_its_zeros(tmp_path):
    both = pd.concat([CLEAN.assign(meter="007"), CLEAN.assign(meter="7")])
    assert load(saved(both.to_csv(index=False), tmp_path), series_id="meter").panel.keys == [
        "007",
        "7",
    ]


@pytest.mark.parametrize("limit", ["MOST_BYTES", "MOST_COLUMNS", "MOST_CELLS"])
def test_a_file_past_a_limit_is_refused(limit, tmp_path, monkeypatch):
    monkeypatch.setattr(files, limit, 1)
    with pytest.raises(af.UserError, match=f"more than 1 {limit[5:].lower()}, the limit"):
        load(saved(spelt(), tmp_path))
