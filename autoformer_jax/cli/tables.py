"""Holds the arguments that `forecast` and `backtest` share, and writes any command's table."""

import dataclasses
import sys
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
import tyro
from etils import epath

from autoformer_jax.errors import UserError
from autoformer_jax.storage.files import as_path, reaching
from autoformer_jax.tables.config import Reading

# A spreadsheet would run such a cell as a formula. A negative number is left alone.
_FORMULA = r"^(?!-[\d.]+$)(?=[=+\-@\t\r])"


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Layout(Reading):
    __doc__ = Reading.__doc__
    time: tuple[str, ...] = ()
    """After training on a corpus: the time column. Empty: it is found."""
    series_id: str | None = None
    """After training on a corpus: the column that names each row's series."""
    targets: tuple[str, ...] = ()
    """After training on a corpus: the columns to forecast."""
    frequency: str | None = None
    """After training on a corpus: the step between rows. None: it is found."""
    timezone: str | None = None
    """After training on a corpus: the zone whose clock the calendar marks follow."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class OnTable:
    """The arguments of a command that applies a forecaster to a table."""

    forecaster: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="FORECASTER")]
    """The work folder of a run on a table, or a saved forecaster."""
    table: Annotated[Path, tyro.conf.Positional, tyro.conf.arg(metavar="TABLE")]
    """A CSV or Parquet file."""
    output: str | None = None
    """Write the result into this .csv or .parquet file."""
    plot: str | None = None
    """Also draw it into this .png, .svg or .pdf file."""
    config: Path | None = None
    """For a model of your own: the config file that defines it, which is run."""
    data: _Layout = dataclasses.field(default_factory=_Layout)
    """The table's format, if it differs from the training table's and cannot be detected."""

    def reading(self) -> dict[str, Any]:
        """Returns the options in ``data`` that differ from their defaults."""
        return {k: v for k, v in vars(self.data).items() if v != getattr(_Layout, k)}


def require_not_read(output: epath.PathLike | None, *read: epath.PathLike | None) -> None:
    """Raises a `UserError` if ``output`` would overwrite one of the input files in ``read``."""
    if output and Path(str(as_path(output))).resolve() in [Path(x).resolve() for x in read if x]:
        raise UserError(f"--output is {output}, which is read as input. Give another file.")


def write_table(frame: pd.DataFrame, path: epath.PathLike | None) -> None:
    """Writes a table to a Parquet or CSV file, or as CSV to standard output if there is no path.

    In CSV, text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    if not path:
        _without_formulas(frame).to_csv(sys.stdout, index=False, lineterminator="\n")
        return
    path = as_path(path)
    if path.suffix.lower() == ".parquet":
        content = frame.to_parquet(index=False)
    else:
        content = _without_formulas(frame).to_csv(index=False, lineterminator="\n").encode()
    with reaching(path):
        path.write_bytes(content)


def _without_formulas(frame: pd.DataFrame) -> pd.DataFrame:
    texts = [name for name in frame.columns if frame[name].dtype.kind == "O"]
    frame = frame.assign(**{name: _escape_formulas(frame[name]) for name in texts})
    return frame.set_axis(_escape_formulas(frame.columns.to_series()), axis="columns")


def _escape_formulas(cells: pd.Series) -> pd.Series:
    return cells.astype(object).str.replace(_FORMULA, "'", regex=True)
