import pandas as pd
import pytest

import autoformer_jax as af
from autoformer_jax.data.benchmarks import SOURCES, read_benchmark

CLEAN = "date,a,b\n2020-01-01 00:00:00,1.5,2\n2020-01-02 00:00:00,3,-4\n2020-01-03 00:00:00,5,6\n"


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (path := tmp_path / "weather.csv").write_bytes(text.encode(encoding))
        return read_benchmark(path, SOURCES["weather"])

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.replace("date,a,b", "DATE, a, b"),
        CLEAN.replace("-4\n", "-4\n\n,,\n   \n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("2020-01-0", "2020/1/").replace("00:00:00", "0:00"),
    ],
)
def test_reads_the_same_table(read, text):
    table = read(text)
    assert table.to_dict("list") == {"a": [1.5, 3, 5], "b": [2, -4, 6]}
    assert list(table.index) == list(pd.date_range("2020-01-01", periods=3))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "header on the first line"),
        ("Weather\n" + CLEAN, "header on its first line"),
        ("date,\n2020-01-01,\n", "starts with 'date'. A benchmark file has"),
        (CLEAN.replace(",", ";"), "commas between columns"),
        (CLEAN.replace("2020-01-02", "02/01/2020"), "line 3, column 'date' has '02/01/2020"),
        (CLEAN.replace("2020-01-03", "2019-01-03"), "line 4.*no earlier than the row above"),
        (CLEAN.replace("-4", ""), "line 3, column 'b' has no value"),
        (CLEAN.replace("1.5", '"1,5"'), "line 2, column 'a' has '1,5'"),
        (CLEAN.replace("1.5", "inf"), "line 2, column 'a' has 'inf'"),
    ],
)
def test_names_what_is_wrong(read, text, message):
    with pytest.raises(af.UserError, match=message):
        read(text)


def test_names_the_encoding(read):
    with pytest.raises(af.UserError, match="UTF-8"):
        read(CLEAN, "utf-16")


def test_warns_that_a_file_of_another_size_does_not_compare(read, caplog):
    read(CLEAN)
    assert "3 rows and 2 channels, and the published file 52696 and 21" in caplog.text
