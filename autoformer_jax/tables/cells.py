"""Holds a table's unparsed cells, and raises errors that name a cell's row and column."""

import dataclasses
import functools
import unicodedata
from collections.abc import Iterable
from typing import Final, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from autoformer_jax.errors import UserError, require_choice

TEXT: Final = "string[pyarrow]"
# The most cells in a sample of a column.
_SAMPLE = 997
UNNAMED = "Unnamed: "  # pandas names a column that has no header with this and its position.


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Cells:
    """A table whose column names are unique strings, and whose cells are not yet parsed.

    Attributes:
        frame: The cells, under an index of distinct whole numbers.
        source: The table's name in messages.
        separator: The column separator of a text file, or None for any other table. Messages call
            the rows of a text file "lines".
        labels: What messages call the row with each of those numbers. None: that number.
    """

    frame: pd.DataFrame
    source: str
    separator: str | None = None
    labels: pd.Index | None = None

    def __post_init__(self) -> None:
        names = self.frame.columns
        if names.has_duplicates:
            repeated = names[names.duplicated()][0]
            raise UserError(f"{self.source} has two columns named {repeated!r}. Rename one.")

    @functools.cached_property
    def names(self) -> list[str]:
        return list(self.frame.columns)

    def has(self, name: str) -> bool:
        """Returns whether a column has this name, ignoring letter case and surrounding spaces."""
        return _normalized(name) in map(_normalized, self.frame.columns)

    def find(self, option: str, names: Iterable[str]) -> tuple[str, ...]:
        """Returns the table's own spelling of each name that the setting ``option`` lists."""
        return find_columns(f"In {self.source}, a column of {option}", names, self.names)

    def text(self, column: str) -> pd.Series:
        """Returns a column as strings without surrounding spaces. An empty cell becomes NA."""
        text = self.frame[column].astype(TEXT).str.strip()
        return text.mask(text == "")

    def coded(self, column: str) -> tuple[np.ndarray, pd.Series]:
        """Returns `text` as each row's position among the distinct strings, or -1, and those."""
        codes, found = pd.factorize(self.frame[column])
        text = pd.Series(np.asarray(found, object)).astype(TEXT).str.strip()
        if not matches(text, "[ -~]*").all():  # An accent has two Unicode forms.
            composed = text.str.normalize("NFC")
            text = text.mask(composed.isin(text), composed)
        merged, distinct = pd.factorize(text.mask(text == ""), sort=True)
        return np.append(merged, -1)[codes], pd.Series(distinct, dtype=TEXT)

    def sample(self, column: str) -> pd.Series:
        """Returns distinct strings from all over a column, enough to infer its type."""
        cells = self.frame[column]
        cells = cells.dropna() if cells.hasnans else cells
        text = cells.iloc[:: len(cells) // _SAMPLE + 1].astype(TEXT).str.strip()
        return text[text != ""].drop_duplicates()

    def row_name(self, row: int) -> str:
        """Returns a name such as "line 9" or "row 9" for the row at this position."""
        number = self.frame.index[row]
        label = number if self.labels is None else self.labels[number]
        parts = ", ".join(map(str, label)) if isinstance(label, tuple) else None
        return f"{'line' if self.separator else 'row'} {f'({parts})' if parts else label}"

    def fail(self, column: str, row: int, problem: str) -> NoReturn:
        """Raises a `UserError` that quotes the cell at position ``row``, then ``problem``."""
        cell = self.frame[column].iloc[row]
        found = "no value" if pd.isna(cell) else repr(str(cell)[:60])
        location = f"{self.source}, {self.row_name(row)}, column {column!r}"
        raise UserError(f"{location} has {found}{problem}")

    def refuse(self, column: str, invalid: ArrayLike, problem: str) -> None:
        """Calls `fail` on the first row where the mask ``invalid`` is true, if there is one."""
        if (rows := np.flatnonzero(invalid)).size:
            self.fail(column, rows[0], problem)


def find_columns(option: str, names: Iterable[str], columns: list[str]) -> tuple[str, ...]:
    """Returns the entry of ``columns`` that matches each name, ignoring letter case.

    ``"a,b"`` counts as two names, unless a column has exactly that name. An unknown or repeated
    name raises a `UserError` about the setting ``option``.
    """
    found: list[str] = []
    for name in names:
        for part in [name] if _normalized(name) in map(_normalized, columns) else name.split(","):
            matching = [column for column in columns if _normalized(column) == _normalized(part)]
            column = matching[0] if len(matching) == 1 else part
            require_choice(option, column, columns)
            if column in found:
                raise UserError(f"{option} names {column!r} twice. Give each column once.")
            found.append(column)
    return tuple(found)


def matches(text: pd.Series, pattern: str) -> np.ndarray:
    """Returns a mask of the cells that match the whole pattern, ignoring letter case."""
    return text.str.fullmatch(f"(?:{pattern})", case=False).to_numpy(bool, na_value=False)


def mostly(text: pd.Series, pattern: str) -> bool:
    """Returns whether more than half of the cells match the pattern."""
    return bool(2 * matches(text, pattern).sum() > len(text))


def _normalized(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()
