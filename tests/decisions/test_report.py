"""Plots that choose their series, the report, and the commands."""

import base64
import html.parser
import io
import re

import numpy as np
import pandas as pd
import pytest

import autoformer_jax as af
from autoformer_jax.cli.main import main
from tests.decisions.samples import meter
from tests.tables import line

NAMES = ["<script>alert(1)</script>", "東京 & $x_1$", "=1+1", *(f"m{i}" for i in range(3, 10))]
SIZES = [3, 9, 2, 1, 8, 4, 0.5, 6, 5, 7]
TABLE = pd.concat(
    meter(days=30, low=(24 * 27, 24 * (number == 0)), tz="UTC")
    .assign(meter=name, site="ab"[number % 2])
    .eval(f"load = {size} * load")
    for number, (name, size) in enumerate(zip(NAMES, SIZES, strict=True))
)


@pytest.fixture(scope="module")
def forecaster():
    roles = {"series_id": "meter", "static": "site", "timezone": "Asia/Tokyo"}
    return line(24, context=168, **roles).fit(TABLE[TABLE["time"] < "2024-01-26"])


@pytest.fixture(scope="module")
def trial(forecaster):
    return forecaster.backtest(TABLE, stride=24, start="2024-01-26 09:00")


def labels(figure):
    return [x.get_ylabel().split("\n")[0] for x in figure.axes if "\n" in x.get_ylabel()]


def test_a_plot_has_the_largest_the_worst_or_those_named(forecaster, trial):
    largest = [NAMES[i] for i in np.argsort(SIZES)[::-1]]
    assert labels(forecaster.plot(TABLE)) == largest[:8]
    assert labels(trial.plot()) == largest[:3]
    assert labels(trial.plot(series="worst"))[0] == NAMES[0]
    assert labels(trial.plot(series="m6")) == ["m6"]
    figure = forecaster.plot(TABLE, series=["m6", "m3"])
    assert labels(figure) == ["m6", "m3"]
    expected = forecaster.predict(TABLE).query("meter == 'm3'")["forecast"]
    np.testing.assert_allclose(figure.axes[1].lines[1].get_ydata(), expected, rtol=1e-6)
    for choice in ("m99", "worst", []):
        with pytest.raises(af.UserError, match="series"):
            forecaster.plot(TABLE, series=choice)


def test_a_total_is_drawn_on_the_local_clock(forecaster, trial):
    figure, sums = forecaster.plot(TABLE, series="total"), TABLE.groupby("time")["load"].sum()
    history, forecast = figure.axes[0].lines
    np.testing.assert_allclose(history.get_ydata(), sums[-96:])
    np.testing.assert_allclose(forecast.get_ydata(), forecaster.totals(TABLE)["forecast"])
    assert forecast.get_xdata()[0] == pd.Timestamp("2024-01-31 09:00")
    assert "Asia/Tokyo" in figure.get_suptitle()
    actual = trial.plot(series="total").axes[0].lines[0]
    np.testing.assert_allclose(actual.get_ydata(), sums["2024-01-26":])
    assert actual.get_xdata()[0] == pd.Timestamp("2024-01-26 09:00")


def test_an_id_of_several_columns_is_named_by_a_tuple():
    table = TABLE[TABLE["meter"].isin(["m3", "m4"])]
    forecaster = line(4, context=24, series_id=["site", "meter"]).fit(table)
    for choice in (("b", "m3"), [("b", "m3")], "b|m3"):
        assert labels(forecaster.plot(table, series=choice)) == ["b|m3"]


class Reader(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.slow
def test_the_commands_write_what_the_methods_give_and_one_whole_page(
    forecaster, trial, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    forecaster.save("f")
    TABLE.to_csv("t.csv", index=False)
    for command, expected in {
        "totals --by=site --over=6 --levels 80": forecaster.totals(
            TABLE, by="site", over=6, levels=80
        ),
        "paths --count=3 --seed=1": forecaster.paths(TABLE, count=3, seed=1),
        "explain --plot=parts.svg --series m3": forecaster.explain(TABLE),
        "anomalies --rate=0.01": forecaster.anomalies(TABLE, rate=0.01),
    }.items():
        name, *flags = command.split()
        assert main([name, "f", "t.csv", *flags]) == 0
        written = pd.read_csv(io.StringIO(capsys.readouterr().out))
        assert list(written) == list(expected)
        np.testing.assert_allclose(written.iloc[:, -1], expected.iloc[:, -1], atol=1e-3)
    assert "daily season" in (tmp_path / "parts.svg").read_text()
    assert main(["forecast", "f", "t.csv", "--output=forecast.html"]) == 2

    flags = (
        "--stride=24 --start=2024-01-26T09:00 --output=report.html --by_origin=o.csv --totals=s.csv"
    )
    assert main(["backtest", "f", "t.csv", *flags.split()]) == 0
    np.testing.assert_allclose(pd.read_csv("o.csv")["mae"], trial.by_origin["mae"])
    np.testing.assert_allclose(pd.read_csv("s.csv")["mae"], trial.totals["mae"])
    page = Reader((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert f"failed on series {NAMES[0]!r} from 2024-01-28 09:00:00" in trial.verdict
    assert {*trial.verdict.splitlines(), *NAMES, "each site", "Anomalies"} <= set(page.texts)
    assert not page.tags & {"script", "link", "iframe"}
    pictures = [re.fullmatch(r"data:image/svg\+xml;base64,(.*)", x)[1] for x in page.links]
    assert len(pictures) == 3
    assert ">&lt;script&gt;alert(1)&lt;/script&gt;<" in base64.b64decode(pictures[1]).decode()
