"""Files as offices, grid operators and shops publish them give the values that were put in."""

import re
import unicodedata

import numpy as np
import pandas as pd
import pytest

import autoformer_jax as af
from tests.samples import FIXTURES
from tests.tables import line, read, saved

MONTHS = pd.date_range("2019-01-01", periods=36, freq="MS")
QUARTERS = pd.date_range("2015-01-01", periods=36, freq="QS")
DAYS = pd.date_range("2024-01-10", periods=36)
WEEKS = pd.date_range("2024-01-01", periods=36, freq="7D")
HOURS = pd.date_range("2022-01-12", periods=36, freq="h")
YEARS = pd.Index(range(1988, 2024))
VALUES = 100.25 + np.arange(36) * 7 % 36
GERMAN = "Januar Februar März April Mai Juni Juli August September Oktober November Dezember"
FRENCH = "janv. févr. mars avr. mai juin juil. août sept. oct. nov. déc."
HOUR = pd.Timedelta(hours=1)


def month(t, names=GERMAN):
    return names.split()[t.month - 1]


def comma(value):
    return str(value).replace(".", ",")


def rows(times, spell):
    """A line for each time and value."""
    return "".join(f"{spell(t, v)}\n" for t, v in zip(times, VALUES, strict=True))


def across(cells, separator=","):
    return separator.join(map(str, cells))


DAILY = rows(DAYS, "{:%Y-%m-%d},{}".format)
# A file's text, its times, and the name of the column that has VALUES.
ONE_SERIES = {
    # Notes above and below.
    "pairs above": (f"Station,Oslo\nUnit,mm\n\nwhen,rain\n{DAILY}", DAYS, "rain"),
    "pairs right above": (f"Station,Oslo\nRows,36\ndate,rain\n{DAILY}", DAYS, "rain"),
    "a date above": (f"2024-03-05\nDate,2024-03-05\nds,y\n{DAILY}", DAYS, "y"),
    "comments above": (f"# Made up, by us\n#\n# Free, for all\nwhen,y\n{DAILY}", DAYS, "y"),
    "a small table above": (f"lat,lon,zone\n52.5,13.4,GMT\n\ntime,y\n{DAILY}", DAYS, "y"),
    "many notes above": ("A note\n" * 120 + f"date,y\n{DAILY}", DAYS, "y"),
    "pairs under the header": (
        '"Libellé";"Indice";"Codes"\n"idBank";"001234567";""\n"Mise à jour";"15/03/2024 08:45";""\n'
        '"Période";"";""\n' + rows(QUARTERS, lambda t, v: f'"{t.year}-T{t.quarter}";"{v}";"A"'),
        QUARTERS,
        "Indice",
    ),
    "notes below": (f'date,y\n{DAILY}\nSource: us\n"1) Two\nlines"\nRows,36\n', DAYS, "y"),
    "a long note far below": (
        "date,y\n" + "\n" * 300 + f"{DAILY}Free to copy, share, adapt, sell, and so on\n",
        DAYS,
        "y",
    ),
    "notes that have commas": (
        "Prices, monthly\nmonth;y\n"
        + rows(MONTHS, lambda t, v: f"{t:%Y-%m};{comma(v)}")
        + "Us, 2024\n" * 10,
        MONTHS,
        "y",
    ),
    "a title, units and footnotes": (
        "Table: 1-01\nPrice index;;\n;;Price index\n;;2015=100\n"
        + rows(MONTHS, lambda t, v: f"{t.year};{t:%B};{v}")
        + "__________\n(c) An office, 2024\ncreated: 2024-03-05 / 10:00:00\n",
        MONTHS,
        "Price index",
    ),
    "flags with no name": (
        "Tabelle 1\nPreise: Land, Monate;;;;;\n;;Index;;Änderung;\n;;2020=100;;in (%);\n"
        + rows(MONTHS, lambda t, v: f"{t.year};{month(t)};{comma(v)};e;+0,4;e")
        + "2022;Januar;...;;...;\n______\nStand: 05.03.2024 / 10:00:00\n",
        MONTHS,
        "Index",
    ),
    # Units, totals and second headers.
    "units": (f"date,load\n,MW\n{DAILY}", DAYS, "load"),
    "units with a label": (f"date,load\nyyyy-mm-dd,[MW]\n{DAILY}", DAYS, "load"),
    "a unit that is a number": (f"date,jobs\n,1000\n{DAILY}", DAYS, "jobs"),
    "a second language": (f"date,load\nDatum,Last\n{DAILY}", DAYS, "load"),
    "three header rows": (
        "Price,Close,Open\nTicker,ZZ,ZZ\nDate,,\n" + rows(DAYS, "{:%Y-%m-%d},{},7".format),
        DAYS,
        "Close",
    ),
    "names that span columns": (
        ",North,,South,\ndate,sales,price,sales,price\n"
        + rows(DAYS, "{:%Y-%m-%d},1,2,{},4".format),
        DAYS,
        "South sales",
    ),
    "totals": (f"date,y\n{DAILY}Total,4239\nAverage,117.75\n", DAYS, "y"),
    "totals on top": (f"date,y\nTotal 2024,4239\n{DAILY}", DAYS, "y"),
    "totals with no label": (f"date,y\n{DAILY},4239\n", DAYS, "y"),
    "totals with no dates": (
        "lot,y\n,kg\n" + rows(DAYS, "L{:%j}x,{}".format) + "Total,4239\nSource: us\n",
        range(36),
        "y",
    ),
    # Intervals.
    **{
        f"an interval {form}": (
            '"Time (CET/CEST)","Load [MW] - BZN|XX"\n'
            + rows(HOURS, lambda t, v, form=form: f'"{form.format(t, t + HOUR)}","{v}"'),
            HOURS,
            "Load [MW] - BZN|XX",
        )
        for form in (
            "{:%d.%m.%Y %H:%M} - {:%d.%m.%Y %H:%M}",
            "{:%d/%m/%Y %H:%M:%S} (CET) - {:%d/%m/%Y %H:%M:%S} (CET)",
            "{:%Y-%m-%dT%H:%M}/{:%Y-%m-%dT%H:%M}",
            "{:%Y-%m-%d %H:%M} - {:%H:%M}",
        )
    },
    **{
        f"a week {form}": (
            "week;y\n"
            + rows(WEEKS, lambda t, v, form=form: f"{form.format(t, t + 144 * HOUR)};{v}"),
            WEEKS,
            "y",
        )
        for form in (
            "{:%d %b %Y} to {:%d %b %Y}",
            "{:%d.%m.%Y}-{:%d.%m.%Y}",
            "{:%b %d, %Y} \u2013 {:%b %d, %Y}",
        )
    },
    "a start and an end": (
        "Datum von;Datum bis;Last;Kernkraft\n"
        + rows(HOURS, lambda t, v: f"{t:%d.%m.%Y %H:%M};{t + HOUR:%d.%m.%Y %H:%M};{comma(v)};-"),
        HOURS,
        "Last",
    ),
    "hours yet to come": (
        "time,y\n" + rows(HOURS, "{},{}".format) + "2022-01-13 12:00,n/e\n2022-01-13 13:00,-\n",
        HOURS,
        "y",
    ),
    # Periods in columns whose names say nothing.
    "years and months": (";;y\n" + rows(MONTHS, "{0:%Y};{0:%B};{1}".format), MONTHS, "y"),
    "years and numbers": (";;y\n" + rows(MONTHS, "{0:%Y};{0:%m};{1}".format), MONTHS, "y"),
    "years and quarters": (
        ";;y\n" + rows(QUARTERS, lambda t, v: f"{t.year};{t.quarter}. Quartal;{v}"),
        QUARTERS,
        "y",
    ),
    "each year once": (
        ";;y\n" + rows(MONTHS, lambda t, v: f"{t.year if t.month == 1 else ''};{month(t)};{v}"),
        MONTHS,
        "y",
    ),
    "a year and a code": (
        "year,period,y\n" + rows(MONTHS, "{0:%Y},M{0:%m},{1}".format),
        MONTHS,
        "y",
    ),
    "German names": ("Jahr;Monat;y\n" + rows(MONTHS, "{0:%Y};{0:%m};{1}".format), MONTHS, "y"),
    "French months": (
        "mois;y\n" + rows(MONTHS, lambda t, v: f"{month(t, FRENCH)} {t.year};{v}"),
        MONTHS,
        "y",
    ),
    "years alone": ("Title,y\nCDID,ZZ99\n" + rows(YEARS, "{},{}".format), YEARS, "y"),
    "years beside an export's date": (
        "LAST UPDATE,TIME_PERIOD,y\n" + rows(YEARS, "15/03/24 23:00:00,{},{}".format),
        YEARS,
        "y",
    ),
    "Roman quarters": (
        ";;y\n"
        + rows(QUARTERS, lambda t, v: f"{t.year};{['I', 'II', 'III', 'IV'][t.quarter - 1]};{v}"),
        QUARTERS,
        "y",
    ),
    "years as headings": (
        "when,y\n" + rows(MONTHS, lambda t, v: f"{t.year},\n" * (t.month == 1) + f"{t:%B},{v}"),
        MONTHS,
        "y",
    ),
    "the year beside January": (
        "when,y\n" + rows(MONTHS, lambda t, v: f"{t.year} " * (t.month == 1) + f"{t:%b},{v}"),
        MONTHS,
        "y",
    ),
    "fiscal years": (
        "Year,y\n" + rows(YEARS, lambda t, v: f"{t}/{(t + 1) % 100:02},{v}"),
        YEARS,
        "y",
    ),
    "two files joined": (f"date,y\n{DAILY}".replace("2024-02-01", "date,y\n2024-02-01"), DAYS, "y"),
    "a provisional year": (f"geo,{across(YEARS)}p\nHere,{across(VALUES)}\n", YEARS, "value"),
    "footnote marks": (
        "month,y\n" + rows(MONTHS, "{:%Y %b},{}".format).replace("2021 Dec", "2021 Dec [p]"),
        MONTHS,
        "y",
    ),
    "a year's row among its quarters": (
        "Year,Quarter,y\n"
        + rows(
            QUARTERS, lambda t, v: f"{t.year},,1\n" * (t.month == 1) + f"{t.year},Q{t.quarter},{v}"
        ),
        QUARTERS,
        "y",
    ),
    # A column for each period.
    "wide, with notes": (
        '\ufeff"Source","Us",\n\n"Updated","2024-06-28",\n\n'
        f'"Country","Code",{across(YEARS)},\n"Here","HER",{across(VALUES)},\n',
        YEARS,
        "value",
    ),
    "wide, with codes": (
        f"Country,{across(f'{y} [YR{y}]' for y in YEARS)}\nHere,{across(VALUES)}\n"
        f"There{',..' * 36}\n,,\nData from: us\nLast updated: 06/28/2024\n",
        YEARS,
        "value",
    ),
    "wide, with flags": (
        "unit,geo\\TIME\t" + across(MONTHS.strftime("%Y-%m "), "\t") + "\t2022-01\n"
        "I15,XX\t" + across(VALUES, " \t") + " p\t: c\n",
        MONTHS,
        "value",
    ),
    "wide, years over months": (
        f"Sales\n;{across((t.year if t.month == 1 else '' for t in MONTHS), ';')}\n"
        f";{across(map(month, MONTHS), ';')}\nHere;{across(VALUES, ';')}\n",
        MONTHS,
        "value",
    ),
    "wide, years over quarters": (
        f",{across(QUARTERS.year)}\n,{across(f'Q{t.quarter}' for t in QUARTERS)}\n"
        f"Here,{across(VALUES)}\n",
        QUARTERS,
        "value",
    ),
    "wide, a row for each year": (
        f"Index\nBase:,1982=100\n\nYear,{across(MONTHS[:12].strftime('%b'))},Annual\n"
        + "".join(f"{2019 + i},{across(x)},1\n" for i, x in enumerate(VALUES.reshape(3, 12)))
        + "Mean"
        + ",117" * 13,
        MONTHS,
        "value",
    ),
}


def assert_reads(path, times, name, **settings):
    series = read(path, **settings)[1].frame[name].dropna()
    assert series.index.tolist() == list(times)
    assert series.tolist() == VALUES.tolist()


@pytest.mark.parametrize("name", ONE_SERIES)
def test_a_published_layout_is_read_with_no_option(name, tmp_path):
    text, times, column = ONE_SERIES[name]
    assert_reads(saved(text, tmp_path), times, column)


def test_what_is_left_out_is_named(tmp_path, caplog):
    caplog.set_level("INFO", "autoformer_jax")
    read(saved(f"Report\ndate,y\n,MW\n{DAILY}Total,4239\nBy us\n", tmp_path))
    assert [(x.levelname, x.getMessage().removeprefix("table.csv: ")) for x in caplog.records] == [
        ("INFO", "the header is line 2."),
        ("INFO", "left out 2 lines of notes, units or totals above the data. Line 1 has 'Report'."),
        (
            "WARNING",
            "left out 2 lines of notes, units or totals below the data. Line 40 has 'Total, 4239'.",
        ),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"date,y\n10 Jna 2024,5\n{DAILY}", "line 2, column 'date' has '10 Jna 2024'"),
        (f"date,y\n{DAILY}2024-0215,5\n", "line 38, column 'date' has '2024-0215'"),
        (f"date,y\n{DAILY},5\n,6\n", "line 38, column 'date' has no value"),
        (f"date,y\n{DAILY}\nSouth\ndate,y\n{DAILY}", "line 39, column 'date' has 'South'"),
        ("Report\n" + DAILY, "line 2 has '2024-01-10, 100.25', where a header belongs"),
        ("a:1.5,2.5,3.5\nb:4.5,5.5,6.5\nc:1.5,2.5,3.5\n", "line 1 .* where a header belongs"),
        ("@relation a\n@data\nT1:2015-01-05 00-00-00:1,2,3\nT2:2015-01-05 00-00-00:4,5,6\n", "tsf"),
    ],
)
def test_data_is_never_taken_for_a_note_or_a_header(text, message, tmp_path):
    with pytest.raises(af.UserError, match=message):
        read(saved(text, tmp_path))


@pytest.mark.parametrize(
    "text",
    [
        "step,unique_id,y\n1,A,1\n2,A,2\n1,Total,3\n2,Total,4\n",
        "unique_id,y\nA,1\nA,2\nTotal,3\nTotal,4\n",
        "id,d_1,d_2,d_3,d_4\nA,1,2,,\nTotal,3,4,,\n",
    ],
)
def test_a_series_that_is_called_total_is_kept(text, tmp_path):
    panel = read(saved(text, tmp_path))[1]
    assert (panel.keys, panel.frame.iloc[:, 0].tolist()) == (["A", "Total"], [1, 2, 3, 4])


def stacked():
    """Notes, and then years, quarters and months in one column."""
    lines = ['"Title","An index"', '"ID","ZZ99"', '"Release date","14-02-2024"', '"Notes",']
    lines += [f'"{year}","{year - 2000}"' for year in range(2019, 2022)]
    lines += [f'"{t.year} Q{t.quarter}","{t.month}"' for t in MONTHS[::3]]
    return "\n".join(lines) + "\n" + rows(MONTHS, '"{:%Y %b}","{}"'.format).upper()


def test_of_several_kinds_of_period_the_shortest_or_the_named_one_is_read(tmp_path, caplog):
    path = saved(stacked(), tmp_path)
    assert_reads(path, MONTHS, "An index")
    assert "The months are read, and 15 other rows are left out" in caplog.text
    quarters, years = (read(path, frequency=x)[1].frame["An index"] for x in ("QS", "YS"))
    assert quarters.to_dict() == {t: t.month for t in MONTHS[::3]}
    assert years.to_dict() == {t: t.year - 2000 for t in MONTHS[::12]}


@pytest.mark.parametrize("name", ["stacked", "a title, units and footnotes", "years and quarters"])
def test_a_fitted_forecaster_reads_the_file_again(name, tmp_path):
    text, times, _ = ONE_SERIES.get(name, (stacked(), MONTHS, ""))
    path = saved(text, tmp_path)
    forecast = line(1, context=4).fit(path).predict(path)
    assert forecast.iloc[:, 0].tolist() == [times.shift(1)[-1]]


def test_a_stray_cell_among_periods_is_named(tmp_path, caplog):
    text = "period,y\n" + rows(QUARTERS, lambda t, v: f"{t.year} Q{t.quarter},{v}")
    with pytest.raises(af.UserError, match="line 18, column 'period' has 'Average'"):
        read(saved(text.replace("2019 Q1", "Average,5\n2019 Q1"), tmp_path))
    for stray in ("2019", "2019 Jan"):
        assert_reads(saved(text.replace("2019 Q1", f"{stray},5\n2019 Q1"), tmp_path), QUARTERS, "y")
        assert f"such as {stray!r} in line 18" in caplog.text


def test_intervals_go_through_both_clock_changes(tmp_path):
    times = pd.date_range("2023-03-20", "2023-11-05", freq="h", tz="Europe/Berlin")
    spelt = times.strftime("%d/%m/%Y %H:%M (%Z)")
    table = pd.DataFrame({"MTU": spelt[:-1] + " - " + spelt[1:], "y": times.hour[:-1]})
    series = read(saved(table.to_csv(index=False), tmp_path))[1].frame["y"]
    assert series.index[series != series.index.hour].tolist() == [pd.Timestamp("2023-03-26 02:00")]


@pytest.mark.parametrize("space", [" ", "\u00a0", "\u202f"])
def test_thousands_may_be_set_apart_by_any_space(space, tmp_path):
    text = f"date;y\n2024-01-01;1{space}202,51\n2024-01-02;998\n2024-01-03;-1{space}000{space}000\n"
    assert read(saved(text, tmp_path))[1].frame["y"].tolist() == [1202.51, 998, -1e6]


@pytest.mark.parametrize("settings", [{}, {"series_id": "shop"}])
def test_an_id_in_two_unicode_forms_is_one_series(settings):
    forms = [unicodedata.normalize(form, "Café") for form in ("NFD", "NFC")]
    table = pd.DataFrame({"day": DAYS, "shop": np.repeat(forms, 18), "y": VALUES})
    panel = read(pd.concat([table, table.assign(shop="Deli")]), **settings)[1]
    assert panel.keys == [forms[1], "Deli"]
    assert panel.frame["y"].tolist() == 2 * VALUES.tolist()


def test_of_a_code_and_its_label_the_first_is_the_id():
    table = pd.DataFrame({"geo": "XX", "Country": "Here", "month": MONTHS, "y": VALUES})
    config, panel = read(pd.concat([table, table.assign(geo="YY", Country="There")]))
    assert (config.series_id, panel.keys) == ("geo", ["XX", "YY"])


def test_times_that_were_filled_down_in_a_workbook_are_whole_hours(tmp_path):
    serials = np.cumsum(np.append(45292, np.full(5999, 1 / 24)))
    with pd.ExcelWriter(tmp_path / "a.xlsx") as writer:
        pd.DataFrame({"time": serials, "y": 1}).to_excel(writer, index=False)
        for cell in writer.sheets["Sheet1"]["A"][1:]:
            cell.number_format = "yyyy-mm-dd hh:mm"
    assert (
        pd.read_excel(tmp_path / "a.xlsx", engine="openpyxl")["time"].iloc[-1].microsecond
        == 999_000
    )
    times = read(tmp_path / "a.xlsx")[1].frame.index
    assert list(times) == list(pd.date_range("2024-01-01", periods=6000, freq="h"))


@pytest.mark.parametrize("ending", ["xls", "ods"])
def test_older_and_open_workbooks_are_read(ending):
    """Each has a title, a header, a row of units, DAYS beside VALUES, and a total."""
    assert_reads(FIXTURES / "workbooks" / f"sales.{ending}", DAYS, "sales")


def test_a_workbook_with_a_cover_notes_and_columns_of_flags_is_read(tmp_path):
    def flagged(cells, flag):
        return [x for cell in cells for x in (cell, flag)]

    sheet = [["Extracted on 05/03/2024"], ["Updated:", "29/02/2024 11:00"], [], ["Unit", None, "%"]]
    sheet += [[], ["TIME", *flagged(MONTHS.strftime("%Y-%m"), None)], ["GEO (Labels)"]]
    sheet += [["Here", *flagged(VALUES, "p")], ["There", *flagged([":"] * 36, None)], []]
    sheet += [["Special value"], [":", "not available"]]
    with pd.ExcelWriter(tmp_path / "a.xlsx") as writer:
        for name, cells in {"Cover": [["Prices"], ["Sheet", 1]], "Data": sheet}.items():
            rows = pd.DataFrame([dict(enumerate(row)) for row in cells])
            rows.to_excel(writer, sheet_name=name, header=False, index=False)
    assert_reads(tmp_path / "a.xlsx", MONTHS, "value")


@pytest.mark.parametrize(("empty", "counted"), [([], ""), ([4], "1"), ([4, 40], "2")])
def test_last_rows_that_only_give_future_covariates_are_no_gaps(empty, counted, caplog):
    table = pd.DataFrame({"day": DAYS, "shop": "a", "y": VALUES, "price": VALUES[::-1]})
    table = pd.concat([table, table.assign(shop="b")], ignore_index=True)
    table["y"] = table["y"].mask((table["day"] >= DAYS[-2]) | table.index.isin(empty))
    read(table, future="price")
    assert "".join(re.findall(r"no value: (\d+)", caplog.text)) == counted


def test_a_future_table_may_have_an_id_in_the_other_unicode_form():
    mac, windows = (unicodedata.normalize(form, "Café") for form in ("NFD", "NFC"))
    table = pd.DataFrame({"day": DAYS, "shop": mac, "y": VALUES, "price": VALUES[::-1]})
    forecaster = af.Forecaster.pretrained(2, series_id="shop", future="price", context=34)
    same, other = (
        forecaster.inputs(table[:-2], future=table[-2:].drop(columns="y").assign(shop=name))
        for name in (mac, windows)
    )
    np.testing.assert_array_equal(other.future_marks, same.future_marks)


@pytest.mark.parametrize(("times", "spelling"), [(DAYS, "%Y%m%d"), (HOURS, "%Y%m%d%H")])
def test_dates_of_digits_alone_are_the_time_whatever_their_name(times, spelling):
    table = pd.DataFrame({"station": 260, "OBS": times.strftime(spelling).astype(int), "y": VALUES})
    config, panel = read(table)
    assert (config.time, panel.frame.index.tolist()) == (("OBS",), times.tolist())


def test_spans_of_whole_hours_are_the_time_of_day_and_those_of_ages_are_ids():
    spans = [f"{hour:02}\u00a0-\u00a0{(hour + 1) % 24:02}" for hour in HOURS.hour]
    table = pd.DataFrame({"day": HOURS.strftime("%F"), "span": spans, "y": VALUES})
    assert read(table)[1].frame.index.tolist() == HOURS.tolist()
    ages = pd.DataFrame({"day": DAYS[:12].repeat(3), "age": ["0-4", "5-9", "10-14"] * 12})
    assert read(ages.assign(y=VALUES))[1].keys == ["0-4", "10-14", "5-9"]


@pytest.mark.parametrize("labels", [["Q1", "Q2"], ["H1", "H2"], ["M01", "M02"], ["S1", "S2"]])
def test_labels_beside_years_are_series_only_if_the_name_says_so(labels):
    table = pd.DataFrame({"year": YEARS[:18].repeat(2), "unique_id": labels * 18, "y": VALUES})
    assert read(table)[1].keys == labels
    with pytest.raises(af.UserError, match="'del' may hold parts of a year or the names of series"):
        read(table.rename(columns={"unique_id": "del"}))


@pytest.mark.xfail(reason="They look just like years of which some are missing.")
def test_uneven_weights_are_no_years():
    config, _ = read(pd.DataFrame({"weight": 1980 + np.arange(36) * 5 // 4, "y": VALUES}))
    assert (config.time, config.targets) == ((), ("weight", "y"))


def test_one_column_of_decimal_commas_is_read_as_its_refusal_advises(tmp_path):
    path = tmp_path / "sales.csv"
    path.write_text("\n".join(["Umsatz", *(str(x).replace(".", ",") for x in VALUES)]))
    with pytest.raises(af.UserError, match="decimal commas, set that to ';'"):
        read(path)
    assert read(path, separator=";")[1].frame["Umsatz"].tolist() == VALUES.tolist()


def test_months_that_are_not_yet_published_are_forecast_as_the_warning_advises(caplog):
    table = pd.DataFrame({"month": MONTHS, "y": [*VALUES[:-2].astype(str), "...", "..."]})
    forecaster = line(2, context=4).fit(table)
    forecaster.predict(table)
    assert "give the first of their times as origin" in caplog.text
    assert forecaster.predict(table, origin=MONTHS[-2])["month"].tolist() == MONTHS[-2:].tolist()
