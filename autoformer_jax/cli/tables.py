"""What `forecast` and `backtest` share: their first arguments, and the writing of a table."""

import dataclasses
import sys
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
import tyro

from autoformer_jax.data.config import Reading
from autoformer_jax.errors import UserError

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

    def require_not_read(self, *others: Path | None) -> None:
        """Refuses to write the result over a table that is read."""
        read = [path.resolve() for path in (self.table, *others) if path]
        if self.output and self.output.resolve() in read:
            raise UserError(f"--output is {self.output}, which is read. Give another file.")


def write_table(frame: pd.DataFrame, path: Path | None) -> None:
    """As CSV on standard output if there is no path. In CSV, an apostrophe keeps text as text."""
    if path and path.suffix.lower() == ".parquet":
        frame.to_parquet(path, index=False)
        return
    texts = [name for name in frame.columns if frame[name].dtype.kind == "O"]
    frame = frame.assign(**{name: _as_text(frame[name]) for name in texts})
    frame = frame.set_axis(_as_text(frame.columns.to_series()), axis="columns")
    frame.to_csv(path or sys.stdout, index=False, lineterminator="\n")


def _as_text(cells: pd.Series) -> pd.Series:
    return cells.astype(object).str.replace(_FORMULA, "'", regex=True)
