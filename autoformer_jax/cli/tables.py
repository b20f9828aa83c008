"""The first arguments of `forecast` and `backtest`, and the writing of any command's table."""

import contextlib
import dataclasses
import sys
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
import tyro
from etils import epath

from autoformer_jax.errors import UserError
from autoformer_jax.tables.config import Reading

# A spreadsheet would run such a cell as a formula. A negative number is left alone.
_FORMULA = r"^(?!-[\d.]+$)(?=[=+\-@\t\r])"


@dataclasses.dataclass(frozen=True, kw_only=True)
class OnTable:
    """The flags."""

    forecaster: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="FORECASTER")]
    """The work folder of a run on a table, or a saved forecaster."""
    table: Annotated[Path, tyro.conf.Positional, tyro.conf.arg(metavar="TABLE")]
    """A CSV or Parquet file."""
    output: Path | None = None
    """Write the result into this .csv or .parquet file."""
    plot: Path | None = None
    """Also draw it into this .png, .svg or .pdf file."""
    data: Reading = dataclasses.field(default_factory=Reading)
    """How the table is written, if not as the training table was and it cannot be told."""

    def reading(self) -> dict[str, Any]:
        """Those of ``data`` that were set."""
        return {k: v for k, v in vars(self.data).items() if v != getattr(Reading, k)}


def require_not_read(output: epath.PathLike | None, *read: epath.PathLike | None) -> None:
    """Refuses to write a result over a table that is read."""
    if output and Path(output).resolve() in [Path(path).resolve() for path in read if path]:
        raise UserError(f"--output is {output}, which is read. Give another file.")


def write_table(frame: pd.DataFrame, path: epath.PathLike | None) -> None:
    """As CSV on standard output if there is no path. In CSV, an apostrophe keeps text as text."""
    if path and epath.Path(path).suffix.lower() == ".parquet":
        frame.to_parquet(Path(path), index=False)
        return
    texts = [name for name in frame.columns if frame[name].dtype.kind == "O"]
    frame = frame.assign(**{name: _as_text(frame[name]) for name in texts})
    frame = frame.set_axis(_as_text(frame.columns.to_series()), axis="columns")
    with epath.Path(path).open("w") if path else contextlib.nullcontext(sys.stdout) as file:
        frame.to_csv(file, index=False, lineterminator="\n")


def _as_text(cells: pd.Series) -> pd.Series:
    return cells.astype(object).str.replace(_FORMULA, "'", regex=True)
