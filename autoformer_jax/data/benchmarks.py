"""The named data sets: their protocols, and how each is generated, or found and read."""

import dataclasses
import hashlib
import http.client
import logging
import os
import tempfile
import urllib.request
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import platformdirs
from numpy.typing import NDArray

from autoformer_jax.data.marks import Resolution
from autoformer_jax.errors import UserError

_log = logging.getLogger(__name__)

# NumPy freezes the streams of RandomState, but not those of its newer generators. A stored run
# must get the same series again under any later NumPy.

JUMP = 3


def sines(rows: int, seed: int) -> pd.DataFrame:
    """Returns a sum of three sines, plus noise with a standard deviation of 0.2.

    Their periods are 24, 48 and 168, and their amplitudes 1, 0.6 and 0.8.
    """
    random = np.random.RandomState(seed)
    steps = np.arange(rows)
    waves = [
        amplitude * np.sin(2 * np.pi * (steps / period + random.uniform()))
        for period, amplitude in [(24, 1.0), (48, 0.6), (168, 0.8)]
    ]
    return _hourly(np.sum(waves, axis=0) + random.normal(0, 0.2, rows))


def random_walk(rows: int, seed: int) -> pd.DataFrame:
    """Returns a sum of standard normal steps. No forecast beats its last value for long."""
    return _hourly(np.random.RandomState(seed).normal(size=rows).cumsum())


def jump(rows: int, seed: int) -> pd.DataFrame:
    """Returns `sines` plus a trend that rises by 2 in total, with a jump of 3 at the midpoint."""
    share = np.arange(rows) / rows
    return _hourly(sines(rows, seed)["value"].to_numpy() + 2 * share + JUMP * (share >= 0.5))


def slope_change(rows: int, seed: int) -> pd.DataFrame:
    """Returns `sines` plus a slope of 0.01 per step, which doubles midway through the test rows."""
    steps = np.arange(rows)
    trend = 0.01 * (steps + np.maximum(steps - slope_doubles_at(rows), 0))
    return _hourly(sines(rows, seed)["value"].to_numpy() + trend)


def slope_doubles_at(rows: int) -> int:
    """Returns the row at which the slope of `slope_change` doubles."""
    return int(0.9 * rows)


def _hourly(values: NDArray[np.float64]) -> pd.DataFrame:
    times = pd.date_range("2024-01-01", periods=len(values), freq="h", unit="s")
    return pd.DataFrame({"value": values}, index=times)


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
            sines,
            jump,
            slope_change,
            random_walk,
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


_TIMEOUT_SECONDS = 30


def locate(benchmark: Benchmark) -> Path:
    """Returns the path of a benchmark's file, and downloads the file if necessary.

    The folder ``AUTOFORMER_DATA`` is searched first, and then the user's cache, where downloads go.
    Only a download is checked against the published hash, because a user's copy may have other line
    endings and still hold the same data.
    """
    name = Path(benchmark.path).name
    cached = platformdirs.user_cache_path("autoformer_jax") / name
    if setting := os.environ.get("AUTOFORMER_DATA"):
        folder = Path(setting).expanduser()
        if not folder.is_dir():
            raise UserError(
                f"AUTOFORMER_DATA is {setting}, which is not a folder. Set it to the folder that"
                f" holds {name}, or unset it to download the file."
            )
        for path in (folder / name, folder / benchmark.path):
            if path.is_file():
                return path
        _log.info("%s is not in AUTOFORMER_DATA (%s). Trying the cache.", name, folder)
    if not cached.is_file():
        site = os.environ.get("AUTOFORMER_MIRROR") or benchmark.site
        _download(f"{site.rstrip('/')}/{benchmark.path}", benchmark.sha256, cached)
    return cached


def _download(url: str, sha256: str, destination: Path) -> None:
    """Downloads ``url``, checks its SHA-256, and writes it to ``destination`` atomically."""
    remedy = (
        f"Try again, or get {destination.name} another way and set AUTOFORMER_DATA to its folder."
    )
    _log.info("Downloading %s", url)
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            content = response.read()
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise UserError(f"Could not download {url}: {error}. {remedy}") from error
    if (found := hashlib.sha256(content).hexdigest()) != sha256:
        raise UserError(
            f"The download from {url} has the wrong checksum, and was discarded: its SHA-256"
            f" starts {found[:12]}, and the published file's {sha256[:12]}. {remedy}"
        )
    destination.parent.mkdir(parents=True, exist_ok=True)
    # Concurrent runs each write their own copy, so that none reads a partly written file.
    with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
        partial = Path(scratch, destination.name)
        partial.write_bytes(content)
        partial.replace(destination)


_REMEDY = "Restore the published file, or move this one away to have it downloaded."


def read_benchmark(path: Path, benchmark: Benchmark) -> pd.DataFrame:
    """Returns the file's numeric columns, indexed by time.

    The benchmark protocol uses the rows as they are, so nothing is filled, sorted or resampled. A
    file that would need that raises a `UserError`, because its scores would not be comparable with
    published ones.
    """
    try:
        cells = pd.read_csv(path, skip_blank_lines=False, skipinitialspace=True, low_memory=False)
    except ValueError as error:
        raise UserError(
            f"{path} is not comma-separated UTF-8 text with its header on the first line:"
            f" {str(error).strip()}. {_REMEDY}"
        ) from error
    # A comma at the end of every line makes a column with no name and no values.
    cells = cells.loc[:, ~(cells.columns.str.startswith("Unnamed: ") & cells.isna().all())]
    header = [name.strip() for name in cells.columns]
    if len(header) < 2 or header[0].casefold() != "date" or cells.index.dtype.kind != "i":
        raise UserError(
            f"{path} starts with {','.join(header)[:60]!r}. A benchmark file has a header on its"
            f" first line, 'date' as its first column, and commas between columns. {_REMEDY}"
        )
    cells = cells.set_axis(header, axis="columns").dropna(how="all")
    dates = cells.iloc[:, :1]
    # Dates must start with the year, because 03/04/2020 is ambiguous.
    times = pd.to_datetime(dates.iloc[:, 0], format="ISO8601", errors="coerce", utc=True)
    _refuse_first(path, dates, times.isna().to_frame(), "a date like 2016-07-01 00:00")
    backwards = times.diff() < pd.Timedelta(0)
    _refuse_first(path, dates, backwards.to_frame(), "a time no earlier than the row above")
    table: pd.DataFrame = cells.iloc[:, 1:].apply(pd.to_numeric, errors="coerce").astype(float)
    _refuse_first(path, cells.iloc[:, 1:], ~table.apply(np.isfinite), "a number like 1234.5")

    if table.shape != (benchmark.rows, benchmark.channels):
        _log.warning(
            f"{path} has {len(table)} rows and {table.shape[1]} channels, and the published file"
            f" {benchmark.rows} and {benchmark.channels}. Its scores are not comparable with"
            " published ones."
        )
    return table.set_axis(pd.DatetimeIndex(times).tz_localize(None))


def _refuse_first(path: Path, cells: pd.DataFrame, invalid: pd.DataFrame, expected: str) -> None:
    """Raises a `UserError` that names the first cell where ``invalid`` is true, if there is one."""
    rows, columns = np.nonzero(invalid.to_numpy())
    if len(rows):
        cell = cells.iat[rows[0], columns[0]]
        found = "no value" if pd.isna(cell) else repr(str(cell)[:60])
        raise UserError(
            f"{path}, line {cells.index[rows[0]] + 2}, column {cells.columns[columns[0]]!r} has"
            f" {found}, where {expected} belongs. {_REMEDY}"
        )
