"""Lists the named data sets, each with its standard evaluation protocol."""

import dataclasses
from collections.abc import Callable

import pandas as pd

from autoformer_jax.data import synthetic
from autoformer_jax.data.marks import Resolution

_ETT = "https://raw.githubusercontent.com/zhouhaoyi/ETDataset/main"
_LIBRARY = "https://huggingface.co/datasets/thuml/Time-Series-Library/resolve/main"


@dataclasses.dataclass(frozen=True, kw_only=True)
class NamedData:
    """The default settings of a named data set, which a config may override.

    Attributes:
        rows: The number of rows in the data set.
        context: The number of steps of history that the model sees.
        horizon: The number of steps to forecast.
        season: The period of the seasonal naive forecast: a day for data finer than daily, a week
            for daily data, and a year for coarser data.
        calendar: The cycles that its calendar features encode.
        resolution: The set of calendar features for the original implementation's embeddings. The
            paper's runs use the hourly set for all data but ETTm, whatever the spacing of the rows.
        borders: The rows at which training, validation and test end, if the protocol fixes them.
    """

    rows: int
    context: int = 96
    horizon: int = 96
    season: int = 24
    calendar: tuple[str, ...] = ("day",)
    resolution: Resolution = "hour"
    borders: tuple[int, int, int] | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class GeneratedData(NamedData):
    """A data set that ``generate(rows, seed)`` computes."""

    generate: Callable[[int, int], pd.DataFrame]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Benchmark(NamedData):
    """A published file at the URL ``site/path``, with its checksum and its number of channels."""

    path: str
    sha256: str
    channels: int
    site: str = _LIBRARY


def _ett(name: str, rows_per_hour: int, sha256: str) -> Benchmark:
    month = 30 * 24 * rows_per_hour
    return Benchmark(
        site=_ETT,
        path=f"ETT-small/{name}.csv",
        sha256=sha256,
        rows=17420 * rows_per_hour,
        channels=7,
        season=24 * rows_per_hour,
        resolution="hour" if rows_per_hour == 1 else "minute",
        borders=(12 * month, 16 * month, 20 * month),
    )


SOURCES: dict[str, GeneratedData | Benchmark] = {
    **{
        series.__name__: GeneratedData(generate=series, rows=6000, context=192, horizon=48)
        for series in (
            synthetic.sines,
            synthetic.jump,
            synthetic.slope_change,
            synthetic.random_walk,
        )
    },
    "ETTh1": _ett("ETTh1", 1, "f18de3ad269cef59bb07b5438d79bb3042d3be49bdeecf01c1cd6d29695ee066"),
    "ETTh2": _ett("ETTh2", 1, "a3dc2c597b9218c7ce1cd55eb77b283fd459a1d09d753063f944967dd6b9218b"),
    "ETTm1": _ett("ETTm1", 4, "6ce1759b1a18e3328421d5d75fadcb316c449fcd7cec32820c8dafda71986c9e"),
    "ETTm2": _ett("ETTm2", 4, "db973ca252c6410a30d0469b13d696cf919648d0f3fd588c60f03fdbdbadd1fd"),
    "weather": Benchmark(
        path="weather/weather.csv",
        sha256="34ee981d07313e51da2a50bb600072c8ae4a69cb4b0651f4cb93a069d7a2ba63",
        rows=52696,
        channels=21,
        season=144,
    ),
    "national_illness": Benchmark(
        path="illness/national_illness.csv",
        sha256="93601f64d2566dc796ca4305adad8b8560c2db1a1ff04543c3bd813a7263570a",
        rows=966,
        channels=7,
        context=36,
        horizon=24,
        season=52,
        calendar=("year",),
    ),
    "exchange_rate": Benchmark(
        path="exchange_rate/exchange_rate.csv",
        sha256="48b4d9d3d508f5104162e85b9a6042e3557fde11aa9f2944eba8c0d0efc89842",
        rows=7588,
        channels=8,
        season=7,
        calendar=(),
    ),
    "electricity": Benchmark(
        path="electricity/electricity.csv",
        sha256="7e45845d54c5219bad0ae6bc1b5316cf8ff9cead5d33fa998a5a51c2e4a497ad",
        rows=26304,
        channels=321,
        calendar=("day", "week"),
    ),
    "traffic": Benchmark(
        path="traffic/traffic.csv",
        sha256="cb06463d56fa17d87f47027cd9389ceae82a69eddee51cdb61480e120dab0b16",
        rows=17544,
        channels=862,
        calendar=("day", "week"),
    ),
}
