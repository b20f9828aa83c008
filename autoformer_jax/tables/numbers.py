"""Parses columns of numbers, with either decimal mark and any thousands separator."""

import logging
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from autoformer_jax.tables.cells import Cells, matches
from autoformer_jax.tables.config import Reading

_log = logging.getLogger(__name__)

NUMBER = r"[-+]?[\d.,]*\d(e[-+]?\d+)?"
_MISSING = ("na", "n/a", "#n/a", "<na>", "nan", "null", "none")
_BOOLEANS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_SPACES = "[ '\u2019\u00a0\u202f]"  # These spaces and apostrophes may separate thousands.
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_OTHER_MARK = {".": ",", ",": "."}
_USUAL_MARKERS = (-99, -200, -999, -9999, -99999, 9999, 99999, 999999, 1e20)
_CURRENCY = "[a-z]{0,2}[$\u20ac\u00a3\u00a5\u20b9\u20a9\u20bd\u20ba]|usd|eur|gbp|chf"
# A sign of a currency or a unit, before or after a number.
_UNIT = rf"({_CURRENCY})|([%\u00b0a-z]\D{{0,3}}$)"
_LARGEST = 1e100  # The square of this is still finite.


def kind_of(cells: Cells, column: str, reading: Reading) -> str:
    """Classifies a column as "number", "boolean", "empty" or "text", by most of its cells.

    A number with a unit or a currency sign counts as a number.
    """
    sample = _without_markers(cells.sample(column), reading).dropna()
    if sample.empty:
        return "empty"
    if sample.str.lower().isin(list(_BOOLEANS)).mean() >= 0.5:
        return "boolean"
    numeric = matches(
        sample, rf"\W?({_CURRENCY})?\W{{0,3}}\d([\d.,]|{_SPACES})*(e[-+]?\d+)?\D{{0,4}}"
    )
    return "number" if numeric.mean() >= 0.5 else "text"


def read_numbers(cells: Cells, columns: Sequence[str], reading: Reading) -> NDArray[np.float64]:
    """Returns ``[rows, columns]`` values. A missing value is NaN, and a boolean is 1 or 0."""
    texts = {
        column: _without_unit(_without_markers(cells.text(column), reading))
        for column in columns
        if cells.frame[column].dtype.kind not in "biuf"
    }
    decimal = reading.decimal or _decimal_mark(cells, texts)
    markers = pd.to_numeric(pd.Series(reading.missing, dtype=object), errors="coerce").dropna()
    values = np.empty((len(cells.frame), len(columns)), order="F")
    for numbers, column in zip(values.T, columns, strict=True):
        if column in texts:
            numbers[:] = _parse(cells, column, texts.pop(column), decimal)
        else:
            numbers[:] = cells.frame[column].to_numpy(float, na_value=np.nan)
        numbers[np.isin(numbers, markers.to_numpy(float))] = np.nan
        too_large = np.abs(numbers) > _LARGEST
        cells.refuse(column, too_large, ". If it marks a missing value, name it in data.missing.")
        for extreme in (np.nanmin(numbers, initial=0), np.nanmax(numbers, initial=0)):
            if (
                extreme in _USUAL_MARKERS
                and not (numbers[numbers != extreme] / extreme > 0.5).any()
            ):
                _log.warning(
                    f"{column!r} has the value {extreme:g}, far from its others. If that marks a"
                    f" missing value, set data.missing to {extreme:g}."
                )
    return values


def _without_markers(text: pd.Series, reading: Reading) -> pd.Series:
    """Replaces the missing-value markers, both the standard ones and the user's, with NA."""
    markers = [*_MISSING, *(marker.lower() for marker in reading.missing)]
    return text.mask(text.str.lower().isin(markers))


def _without_unit(text: pd.Series) -> pd.Series:
    """Drops a currency sign or a unit that every cell but a plain 0 has. ``(5)`` becomes -5."""
    if text.dropna()[:1000].str.fullmatch(NUMBER, case=False).all():
        return text
    lowered = text.str.lower().str.replace(r"^(\D*)\((.*)\)$", r"-\1\2", regex=True)
    found = (re.search(_UNIT, cell) for cell in lowered.dropna()[:1000])
    unit = next((each[0] for each in found if each), "")
    has_unit = lowered.str.count(re.escape(unit)) == 1
    if not (unit and (has_unit | matches(lowered, r"[0.,]+")).all()):
        return text if unit else lowered
    return lowered.str.replace(rf"\s*{re.escape(unit)}\s*", "", regex=True).str.strip()


def _decimal_mark(cells: Cells, texts: dict[str, pd.Series]) -> str:
    """Returns the decimal mark that most of the unambiguous cells use.

    A cell such as ``1,234`` is ambiguous, and raises a `UserError` if no other cell settles the
    mark.
    """
    votes = {".": 0, ",": 0}
    for text in texts.values():
        for mark, other in _OTHER_MARK.items():
            # A mark is decimal unless three digits follow it and a thousands group precedes it.
            certain = rf"\d*[{mark}](\d\d?|\d{{4,}})(e.*)?|(0?|\d{{4,}})[{mark}]\d+"
            grouped = rf"\d+([{other}]|{_SPACES})\d{{3}}([{other}{mark}]\d+)+"
            votes[mark] += matches(text, rf"[-+]?({certain}|{grouped})").sum()
    if not any(votes.values()):
        # In a semicolon-separated file, a point is just as likely to separate thousands.
        marks = ",." if cells.separator == ";" else ","
        for column, text in texts.items():
            cells.refuse(
                column,
                matches(text, rf"[-+]?\d+[{marks}]\d{{3}}"),
                ", which may have a decimal mark or a thousands separator. Set data.decimal to"
                " the decimal mark, '.' or ','.",
            )
    return max(votes, key=lambda mark: votes[mark])


def _parse(cells: Cells, column: str, text: pd.Series, decimal: str) -> NDArray[np.float64]:
    plain = rf"[-+]?(\d+[{decimal}]?\d*|[{decimal}]\d+)(e[-+]?\d+)?".replace(r"\d", "[0-9]")
    if (irregular := text.notna().to_numpy() & ~matches(text, plain)).any():
        group = f"([{_OTHER_MARK[decimal]}]|{_SPACES})"
        others = text[irregular].str.translate(_FULL_WIDTH).str.lower()
        others = others.str.replace("\u2212", "-").replace(_BOOLEANS)
        grouped = matches(others, rf"[-+]?[1-9]\d?\d?({group}\d{{3}})+([{decimal}]\d*)?")
        text = text.copy()
        text[irregular] = others.mask(grouped, others.str.replace(group, "", regex=True))
        cells.refuse(
            column,
            text.notna().to_numpy() & ~matches(text, plain),
            f", where a number like 12{decimal}5 belongs. Correct the cell, or name it in"
            " data.missing if it marks a missing value. data.decimal sets the decimal mark,"
            " data.skip_rows the lines above the header, and data.targets the columns to forecast.",
        )
    numbers = text.str.replace(decimal, ".", regex=False).astype("float64[pyarrow]")
    return np.asarray(numbers.to_numpy(float, na_value=np.nan), np.float64)
