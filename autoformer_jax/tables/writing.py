"""Writes a table as CSV, Parquet, a workbook, Markdown or LaTeX, in which text stays text.

The last two are not left to pandas, which needs two more packages for them, escapes no Markdown,
and leaves LaTeX's brackets and bars as they are.
"""

import io
import os
import re
import sys
from pathlib import Path

import pandas as pd
from pandas.io.common import infer_compression

from autoformer_jax.errors import UserError
from autoformer_jax.storage.files import PathLike, as_path, is_remote, write_output

# A spreadsheet would run such a cell as a formula. A negative number is left alone.
_FORMULA = r"^(?!-[\d.]+$)(?=[=+\-@\t\r])"
_OTHER_FORMATS = (".xls", ".xlsm", ".ods", ".json", ".feather", ".png", ".svg", ".pdf", ".html")
_WORKBOOK_ROWS = 2**20 - 1


def require_distinct(*outputs: PathLike | None) -> None:
    """Refuses two outputs with one path, since the second would replace the first."""
    paths = [as_path(output) for output in outputs if output and os.fspath(output) != "-"]
    places = [str(path if is_remote(path) else path.resolve()) for path in paths]
    for path, place in zip(paths, places, strict=True):
        if places.count(place) > 1:
            raise UserError(f"Two of the outputs would be written into {path}. Give each its own.")


def require_output(output: PathLike | None, *read: PathLike | None) -> None:
    """Refuses a path of a format that cannot be written, or that is one of the files to read."""
    if not output:
        return
    path = as_path(output)
    if path.suffix.lower() in _OTHER_FORMATS:
        raise UserError(f"{output} cannot hold a table. Give a .csv, .parquet or .xlsx file.")
    if is_remote(path) or not Path(path).is_file():
        return
    inputs = [Path(x).expanduser() for x in read if x]
    if any(x.exists() and x.samefile(os.fspath(path)) for x in inputs):
        raise UserError(f"The output is {output}, which is read as input. Give another file.")


def write_table(frame: pd.DataFrame, path: PathLike | None) -> None:
    """Writes the format that the path's ending names, or else CSV. None: to standard output.

    In CSV, text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    if not path or os.fspath(path) == "-":
        _without_formulas(frame).to_csv(sys.stdout, index=False, lineterminator="\n")
        return
    require_output(path)
    path, content = as_path(path), io.BytesIO()
    if path.suffix.lower() in (".parquet", ".pq"):
        frame.to_parquet(content, index=False)
    elif path.suffix.lower() == ".xlsx":
        _write_workbook(frame, content)
    else:
        method = infer_compression(path.name, "infer")
        packing = {"method": method} | (
            {"archive_name": path.stem} if method in ("zip", "tar") else {}
        )
        separator = "\t" if ".tsv" in path.name.lower() else ","
        _without_formulas(frame).to_csv(
            content, sep=separator, index=False, lineterminator="\n", compression=packing
        )
    write_output(path, content.getvalue())


def _write_workbook(frame: pd.DataFrame, file: io.BytesIO) -> None:
    """A workbook has no time zones, so such times are written as text with their offset."""
    from openpyxl.utils.exceptions import IllegalCharacterError

    if len(frame) > _WORKBOOK_ROWS:
        raise UserError(
            f"The table has {len(frame):,} rows, and a workbook takes {_WORKBOOK_ROWS:,}. Give a"
            " .csv or .parquet file."
        )
    zoned = [name for name in frame if isinstance(frame[name].dtype, pd.DatetimeTZDtype)]
    with pd.ExcelWriter(file, engine="openpyxl") as writer:
        try:
            frame.astype(dict.fromkeys(zoned, str)).to_excel(writer, index=False)
        except IllegalCharacterError as error:
            raise UserError(f"{error!r}. Give a .csv or .parquet file.") from error
        for row in writer.book.worksheets[0].iter_rows():
            for cell in row:
                if cell.data_type in ("f", "e"):  # Text that looks like a formula or an error.
                    cell.data_type = "s"


def _without_formulas(frame: pd.DataFrame) -> pd.DataFrame:
    texts = [name for name in frame.columns if frame[name].dtype.kind == "O"]
    frame = frame.assign(**{name: _escape_formulas(frame[name]) for name in texts})
    return frame.set_axis(_escape_formulas(frame.columns.to_series()).array, axis="columns")


def _escape_formulas(cells: pd.Series) -> pd.Series:
    codes, distinct = cells.factorize(use_na_sentinel=False)
    escaped = pd.Series(distinct, dtype=object).str.replace(_FORMULA, "'", regex=True)
    return pd.Series(escaped.to_numpy()[codes], cells.index, object)


# Rows of cells, the header first. A cell is its text, and whether it is bold.
Grid = list[list[tuple[str, bool]]]

_LATEX = {
    **{x: f"\\{x}" for x in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"},
    **{"[": "{[}", "]": "{]}", "*": "{*}"},  # After a row's end they would be its options.
}


def markdown(grid: Grid) -> str:
    """Returns a table in the form that GitHub shows."""

    def cell(text: str, is_bold: bool) -> str:
        # An underscore between two letters is no markup.
        text = re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _one_line(text))
        return f"**{text}**" if is_bold else text

    header, *rows = (f"| {' | '.join(cell(*x) for x in row)} |\n" for row in grid)
    return "".join([header, "|---" * len(grid[0]) + "|\n", *rows])


def latex(grid: Grid) -> str:
    """Returns a ``tabular`` with the rules of booktabs."""

    def cell(text: str, is_bold: bool) -> str:
        text = _one_line(text).translate(str.maketrans(_LATEX))
        return f"\\textbf{{{text}}}" if is_bold else text

    header, *rows = (" & ".join(cell(*x) for x in row) + r" \\" for row in grid)
    start = f"\\begin{{tabular}}{{l{'r' * (len(grid[0]) - 1)}}}"
    lines = [start, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines) + "\n"


def _one_line(text: str) -> str:
    return " ".join(text.split())
