"""A table's cells before they are understood, and the messages that point at one."""

import dataclasses
from collections.abc import Iterable
from typing import Final, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from autoformer_jax.errors import UserError, require_choice

TEXT: Final = "string[pyarrow]"
UNNAMED = "Unnamed: "  # As pandas calls a column with no name, before its position.


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Cells:
    """A table with text for its column names.

    Attributes:
        frame: Indexed by the numbers that messages give its rows.
        source: What messages call the table.
        separator: That of the text file that it came from, whose rows are numbered as lines.
    """

    frame: pd.DataFrame
    source: str
    separator: str | None = None

    def __post_init__(self) -> None:
        names = self.frame.columns
        if names.has_duplicates:
            raise UserError(
                f"{self.source} has two columns named {names[names.duplicated()][0]!r}. Rename one."
            )

    @property
    def names(self) -> list[str]:
        return list(self.frame.columns)

    def has(self, name: str) -> bool:
        return _folded(name) in map(_folded, self.frame.columns)

    def find(self, option: str, names: Iterable[str]) -> tuple[str, ...]:
        """The columns of these names."""
        return find_columns(f"In {self.source}, a column of {option}", names, self.names)

    def text(self, column: str) -> pd.Series:
        """A column as text without the spaces round it. An empty cell is NA."""
        text = self.frame[column].astype(TEXT).str.strip()
        return text.mask(text == "")

    def sample(self, column: str) -> pd.Series:
        """Distinct texts from all over a column: enough to tell what it holds."""
        cells = self.frame[column].dropna()
        text = cells.iloc[:: len(cells) // 997 + 1].astype(TEXT).str.strip()
        return text[text != ""].drop_duplicates()

    def place(self, row: int) -> str:
        """Of the row at this position."""
        return f"{'line' if self.separator else 'row'} {self.frame.index[row]}"

    def fail(self, column: str, row: int, problem: str) -> NoReturn:
        """Refuses the cell at this position. ``problem`` goes on from what the cell holds."""
        cell = self.frame[column].iloc[row]
        found = "no value" if pd.isna(cell) else repr(str(cell)[:60])
        raise UserError(f"{self.source}, {self.place(row)}, column {column!r} has {found}{problem}")

    def refuse(self, column: str, wrong: ArrayLike, problem: str) -> None:
        """Refuses the first of the cells that are marked, if any is."""
        if (rows := np.flatnonzero(wrong)).size:
            self.fail(column, rows[0], problem)


def find_columns(option: str, names: Iterable[str], columns: list[str]) -> tuple[str, ...]:
    """Matches names in any letter case. ``"a,b"`` is two, unless a column has that name."""
    found: list[str] = []
    for name in names:
        for part in [name] if _folded(name) in map(_folded, columns) else name.split(","):
            alike = [column for column in columns if _folded(column) == _folded(part)]
            column = alike[0] if len(alike) == 1 else part
            require_choice(option, column, columns)
            if column in found:
                raise UserError(f"{option} names {column!r} twice. Give each column once.")
            found.append(column)
    return tuple(found)


def matches(text: pd.Series, pattern: str) -> np.ndarray:
    """Which cells fit the pattern as a whole, in any letter case."""
    return text.str.fullmatch(f"(?:{pattern})", case=False).to_numpy(bool, na_value=False)


def mostly(text: pd.Series, pattern: str) -> bool:
    """Whether more than half do."""
    return bool(2 * matches(text, pattern).sum() > len(text))


def _folded(name: str) -> str:
    return name.strip().casefold()
