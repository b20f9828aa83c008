"""Each refusal of a table is short, and what it advises works."""

import dataclasses
import re
import zipfile

import numpy as np
import pandas as pd
import pytest

import autoformer_jax as af
from tests.tables import read, saved

DAYS = pd.date_range("2024-01-10", periods=20)
VALUES = [10.5 + i for i in range(20)]
TABLE = pd.DataFrame({"date": DAYS, "y": VALUES})
RIGHT = dict(zip(DAYS, VALUES, strict=True))
ROW = "2024-01-15,15.5"
WITH_A_GAP = {day: value for day, value in RIGHT.items() if value != 15.5}


def csv(table=TABLE, **options):
    return table.to_csv(index=False, **options)


def at(times, **columns):
    return csv(TABLE.assign(date=times, **columns))


def dated(times):
    return dict(zip(times, VALUES, strict=True))


CLEAN = csv()


@dataclasses.dataclass
class Case:
    """A refused file, its message, the advised settings or edit, and the last series' values."""

    text: str
    message: str
    advised: dict | tuple[str, str] | str
    right: dict = dataclasses.field(default_factory=RIGHT.copy)
    given: dict = dataclasses.field(default_factory=dict)


def cell(row, message, advised=None, right=RIGHT, **given):
    """A table with one wrong row, which is corrected unless something else is advised."""
    return Case(CLEAN.replace(ROW, row), message, advised or CLEAN, right, given)


HOURS = pd.date_range("2024-04-03", periods=20, freq="h")
MONTHS = pd.date_range("2020-01-01", periods=20, freq="MS")
FISCAL = DAYS[0] + pd.to_timedelta(7 * np.resize([4, 4, 5], 20).cumsum(), "D")
SUMMER = pd.date_range("2024-03-20", periods=20, tz="Europe/Paris")
TWO = pd.concat([TABLE.assign(y=1, shop=1), TABLE.assign(shop=2)])
SPARSE = pd.concat([TABLE.assign(shop="a"), TABLE[::2].assign(shop="b")])
PERIODS = pd.DataFrame([["a", *VALUES]], columns=["item", *(f"FY{y}x" for y in range(2001, 2021))])
SLOTS = pd.date_range(DAYS[0], periods=20, freq="2min")
COUNTED = dated(range(1, 21))
QUARTERS = pd.date_range("2020-01-01", periods=20, freq="QS")
LABELLED = csv(
    pd.DataFrame(
        {"year": QUARTERS.year, "kvartal": QUARTERS.to_period().strftime("Q%q"), "y": VALUES}
    )
)

CASES = {
    "labels that are quarters": Case(
        LABELLED, "data.time", {"time": ("year", "kvartal")}, dated(QUARTERS)
    ),
    "labels that are series": Case(
        LABELLED,
        "data.series_id",
        {"series_id": "kvartal"},
        dict(zip(range(2020, 2025), VALUES[3::4], strict=True)),
    ),
    # The file.
    "encoding": Case(CLEAN.replace("date", "d\udce9"), "data.encoding", {"encoding": "cp1252"}),
    "separator": Case(csv(sep=" "), "data.separator", {"separator": " "}),
    "a split number": cell(
        "2024-01-15,1,015.5", "in quotes", ("1,015.5", '"1,015.5"'), RIGHT | {DAYS[5]: 1015.5}
    ),
    "a split number's separator": Case(
        csv(pd.DataFrame({"y": VALUES}), decimal=",", sep=";"),
        "data.separator",
        {"separator": ";"},
        dated(range(20)),
    ),
    "an open quote": cell('2024-01-15,"15.5', "Correct that line"),
    "no header": Case(csv(header=False), "Add a line of column names", CLEAN),
    "a header further down": Case(
        "2023-01-01,1\n2023-01-02,2\n" + CLEAN, "data.skip_rows to the number", {"skip_rows": 2}
    ),
    "one name twice": Case(at(DAYS, x=1).replace("x", "y"), "Rename one", ("y,y", "y,x")),
    "tsf": Case("@data\nT1:2024-01-10 00-00-00:1,2\n", "Save it as CSV", CLEAN),
    "a blank line": Case("y\n1\n\n3\n", "Write NA there", ("\n\n", "\nNA\n"), {0: 1, 2: 3}),
    # Numbers.
    "text": cell("2024-01-15,err", "Correct the cell"),
    "a marker": cell("2024-01-15,x", "name it in data.missing", {"missing": "x"}, WITH_A_GAP),
    "a dash": cell("2024-01-15,-", "name it in data.missing", {"missing": "-"}, WITH_A_GAP),
    "a huge marker": cell("2024-01-15,1e300", "data.missing", {"missing": "1e300"}, WITH_A_GAP),
    "the other mark": Case(CLEAN, "set data.decimal", {"decimal": "."}, given={"decimal": ","}),
    "either mark": Case(
        at(DAYS, y=[f"{x:.3f}".replace(".", ",") for x in VALUES]), "data.decimal", {"decimal": ","}
    ),
    "a logarithm": cell(
        "2024-01-15,0",
        "log1p",
        {"transforms": ("log1p",)},
        RIGHT | {DAYS[5]: 0},
        transforms=("log",),
    ),
    "a logarithm's marker": cell(
        "2024-01-15,0", "data.missing", {"missing": 0}, WITH_A_GAP, transforms=("log",)
    ),
    "an empty target": Case(
        at(DAYS, x=None), "Leave it out", {"targets": "y"}, given={"targets": "y,x"}
    ),
    "booleans": Case(at(DAYS, y="yes"), "data.targets", {"targets": "y"}, dict.fromkeys(DAYS, 1)),
    # Times.
    "no such day": cell(
        "2024-01-35,15.5", "Correct or remove", ("2024-01-35,15.5\n", ""), WITH_A_GAP
    ),
    "a subtotal": cell(f"{ROW}\n,78", "Totals, units and notes", (",78\n", "")),
    "a spelling": Case(
        at(DAYS.strftime("%j of %Y")), "data.date_format", {"date_format": "%j of %Y"}
    ),
    "another time column": Case(
        at("soon", when=DAYS.strftime("%Y%m%d")), "name the time column", {"time": "when"}
    ),
    "a clock's spelling": Case(
        at(HOURS.strftime("%Y-%m-%d %H:%M h")),
        "data.date_format",
        {"date_format": "%Y-%m-%d %H:%M h"},
        dated(HOURS),
    ),
    **{
        f"two readings of {form}": Case(
            at(HOURS.strftime(form)),
            f"date_format to {advised!r}",
            {"date_format": advised},
            dated(HOURS),
        )
        for form, advised in {
            "%d/%m/%Y %H:%M": "%d/%m/%Y",
            "%a %d/%m/%Y %H:%M": "%d/%m/%Y",
            "%d. %m. %Y %H:%M": "%d.%m.%Y",
            "%d.%m.%Y %H:%M - %d.%m.%Y %H:59": "%d.%m.%Y",
        }.items()
    },
    "an interval's full format": Case(
        at(HOURS.strftime("%d.%m.%Y %H:%M - %d.%m.%Y %H:59")),
        "data.date_format",
        {"date_format": "%d.%m.%Y %H:%M"},
        dated(HOURS),
    ),
    "no year": Case(at((DAYS + pd.Timedelta(days=10)).strftime("%b-%d")), "Add the year", CLEAN),
    "one zone": cell("2024-01-15 00:00Z,15.5", "in every row or in none"),
    "a far year": cell("2204-01-15,15.5", "Correct its year"),
    "serial dates": Case(at(range(45301, 45321)), "Format the column as dates", CLEAN),
    "large steps": Case(
        at(range(45301, 45321)),
        "data.time and set data.frequency to 1",
        {"time": "date", "frequency": 1},
        dated(range(45301, 45321)),
    ),
    "fractions": Case(
        at(np.arange(18000, 18020) / 10),
        "data.frequency to the step",
        {"frequency": 0.1},
        dated(np.arange(18000, 18020) / 10),
    ),
    "a step that is text": Case(
        at(range(1, 21)).replace("\n6,", "\nsix,"), "Correct", ("six", "6"), COUNTED
    ),
    "a month that is text": Case(
        csv(pd.DataFrame({"year": MONTHS.year, "month": MONTHS.month, "y": VALUES})).replace(
            "2020,6", "2020,Sum"
        ),
        "column 'month' has 'Sum'.*Write it as a number",
        ("Sum", "6"),
        dated(MONTHS),
    ),
    "regions beside years": Case(
        ",,y\n" + "".join(f"{2020 + i // 4},{'ABCD'[i % 4]},{i}\n" for i in range(12)),
        "give it in data.series_id",
        {"series_id": "Unnamed: 1"},
        {2020: 3, 2021: 7, 2022: 11},
    ),
    "two wide tables": Case(
        "geo,2020,2021,2022\na,1,2,3\n\ngeo,2020,2021,2022\na,4,5,6\n",
        "line 4.*Give each table its own file",
        "geo,2020,2021,2022\na,4,5,6\n",
        {2020: 4, 2021: 5, 2022: 6},
    ),
    "no week 54": Case("year,week,y\n2021,1,1\n2021,54,2\n", "Give each week's first day", CLEAN),
    "parts that make no time": Case(
        at(DAYS, a=1, b=2), "Give one column", {"time": "date"}, given={"time": "date,a,b"}
    ),
    "numbered periods": Case(
        at(DAYS[0], slot=[*range(1, 20), 400]),
        "data.frequency to their length",
        {"frequency": "2min"},
        dated([*SLOTS[:19], DAYS[0] + pd.Timedelta(minutes=798)]),
    ),
    # The step.
    "one row": Case(csv(TABLE[:1]), "or data.frequency", {"frequency": "D"}, {DAYS[0]: 10.5}),
    "no dates": Case(
        csv(TABLE.assign(date=DAYS.strftime("%d%m%Y"))),
        "data.date_format",
        {"date_format": "%d%m%Y"},
        given={"frequency": "D"},
    ),
    "off the grid": cell("2024-01-15 00:07,15.5", "set data.frequency", {"frequency": "D"}),
    "summer time": Case(
        at(SUMMER.tz_convert("UTC")), "data.timezone", {"timezone": "Europe/Paris"}, dated(SUMMER)
    ),
    "fiscal periods": Case(
        at(FISCAL),
        "frequency to 1, data.time to 'date' and data.season to 12",
        {"frequency": 1, "time": "date", "season": 12},
        COUNTED,
    ),
    "two steps": Case(
        csv(SPARSE), "set data.frequency", {"frequency": "D"}, dict([*RIGHT.items()][::2])
    ),
    "two steps, with zeros": Case(
        csv(SPARSE), "data.absent to zero", {"absent": "zero"}, RIGHT | dict.fromkeys(DAYS[1::2], 0)
    ),
    "a huge grid": Case(
        CLEAN, "check data.frequency", {"frequency": "D"}, given={"frequency": "s"}
    ),
    # Series and roles.
    "receipts": cell(
        "2024-01-15,15\n2024-01-15,0.5", "data.aggregate to sum", {"aggregate": "sum"}
    ),
    "numbers as ids": Case(csv(TWO), "data.series_id", {"series_id": "shop"}),
    "an hour's column": Case(
        at(HOURS[0], h=HOURS.hour), "the date and it in data.time", {"time": "date,h"}, dated(HOURS)
    ),
    "a month's column": Case(
        csv(pd.DataFrame({"year": MONTHS.year, "m": MONTHS.month, "y": VALUES})),
        "the date and it in data.time",
        {"time": "year,m"},
        dated(MONTHS),
    ),
    "an hour's column with no name": Case(
        at(HOURS[0], h=HOURS.hour).replace("date,y,h", ",y,,z"),
        "the date and it in data.time",
        {"time": "Unnamed: 0,Unnamed: 2"},
        dated(HOURS),
    ),
    "a misspelt id": Case(at(DAYS, unique_id=["A", *"a" * 19]), "Make the ids equal", ("A", "a")),
    "two roles": Case(
        at(DAYS, x=1), "Give it once", {"past": "x"}, given={"targets": "y", "past": "y"}
    ),
    "a changing static": Case(
        at(DAYS, x=range(20)),
        "data.past or data.future",
        {"static": (), "past": "x"},
        given={"static": "x"},
    ),
    "a misspelt column": Case(
        CLEAN, "Did you mean 'date'", {"time": "date"}, given={"time": "data"}
    ),
    "periods or series": Case(csv(PERIODS), "data.wide to True", {"wide": True}, COUNTED),
    "series or periods": Case(csv(PERIODS), "or to False", {"wide": False}, {0: 10.5}),
    "a wide table's value": Case(
        csv(PERIODS.set_axis(["value", *DAYS], axis=1)), "Rename its 'value'", ("value", "item")
    ),
}


def written(text, folder):
    (folder / "table.csv").write_bytes(text.encode(errors="surrogateescape"))
    return folder / "table.csv"


@pytest.mark.parametrize("name", CASES)
def test_following_a_refusals_advice_gives_the_right_values(name, tmp_path):
    case = CASES[name]
    with pytest.raises(af.UserError, match=case.message) as refusal:
        read(written(case.text, tmp_path), **case.given)
    assert len(str(refusal.value)) < 400

    text, settings = case.text, case.given
    if isinstance(case.advised, dict):
        settings = settings | case.advised
    else:
        text = case.advised if isinstance(case.advised, str) else text.replace(*case.advised)
    panel = read(written(text, tmp_path), **settings)[1]
    assert panel.frame.iloc[panel.starts[-1] :, 0].dropna().to_dict() == case.right


@pytest.mark.parametrize("per_day", [3, 40, 400])
@pytest.mark.parametrize("unit", ["s", "min"])
def test_a_tills_log_is_refused_briefly_and_then_summed(per_day, unit, tmp_path):
    days = pd.date_range("2024-01-01", periods=60)
    seconds = np.random.default_rng(0).integers(9 * 3600, 18 * 3600, (60, per_day))
    seconds[:, :2] = 9 * 3600, 18 * 3600
    times = (days.repeat(per_day) + pd.to_timedelta(seconds.ravel(), "s")).floor(unit)
    path = saved(csv(pd.DataFrame({"time": times.sort_values(), "units": 2})), tmp_path)
    with pytest.raises(af.UserError, match=r"data\.aggregate") as refusal:
        read(path)
    assert len(str(refusal.value)) < 400
    assert re.search(r"data\.frequency", str(refusal.value))
    sums = read(path, frequency="D", aggregate="sum")[1].frame["units"]
    assert sums.to_dict() == dict.fromkeys(days, 2 * per_day)


def test_the_advice_on_archives_workbooks_and_sheets_works(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", CLEAN)
        archive.writestr("notes.csv", "Notes")
        unpacked = archive.extract("a.csv", tmp_path)
    with pytest.raises(af.UserError, match="unpack it and give one"):
        read(tmp_path / "a.zip")
    (tmp_path / "text.xls").write_text(CLEAN)
    with pytest.raises(af.UserError, match=r"end its name in \.csv"):
        read(tmp_path / "text.xls")
    TABLE.to_excel(tmp_path / "a.xlsx", sheet_name="Data", index=False)
    (tmp_path / "book.csv").write_bytes((tmp_path / "a.xlsx").read_bytes())
    with pytest.raises(af.UserError, match="needs its own file ending"):
        read(tmp_path / "book.csv")
    with pytest.raises(af.UserError, match="Did you mean 'Data'"):
        read(tmp_path / "a.xlsx", sheet="data")
    for path in (unpacked, (tmp_path / "text.xls").rename(tmp_path / "b.csv"), tmp_path / "a.xlsx"):
        assert read(path, sheet="Data")[1].frame["y"].to_dict() == RIGHT
