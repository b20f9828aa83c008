"""Parses columns of numbers and of categories, and static columns.

A covariate of categories becomes one of 0 and 1 for each, with a name such as ``event=easter``.
"""

import dataclasses
import logging
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from autoformer_jax.errors import require_choice
from autoformer_jax.tables.cells import Cells, matches
from autoformer_jax.tables.config import Reading, TableConfig
from autoformer_jax.tables.panel import Indices, folded
from autoformer_jax.tables.periods import MARK

_log = logging.getLogger(__name__)

NUMBER = r"[-+]?[\d.,]*\d(e[-+]?\d+)?"
# Statistics offices write dots, a colon or stars for a value that is not known.
MISSING = r"#?n[/.]?a\.?|<na>|nan|null|none|n/e|\.+|:|\*+|" + "\u2026"
_DASH = "[-\u2013\u2014]+"
# They flag a value as provisional, estimated, revised and so on with letters or a mark.
_FLAG = rf"([\d:])(?: [bcdeprsu]{{1,3}}|{MARK})$"
_BOOLEANS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_SPACES = "[ '\u2019\u00a0\u202f]"  # These spaces and apostrophes may separate thousands.
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_OTHER_MARK = {".": ",", ",": "."}
_USUAL_MARKERS = (-99, -200, -999, -9999, -99999, 9999, 99999, 999999, 1e20)
_CURRENCY = "[a-z]{0,2}[$\u20ac\u00a3\u00a5\u20b9\u20a9\u20bd\u20ba]|usd|eur|gbp|chf"
# Matches a number that may have a currency sign or a unit.
QUANTITY = rf"\W?({_CURRENCY})?\W{{0,3}}\d([\d.,]|{_SPACES})*(e[-+]?\d+)?\D{{0,4}}"
# A sign of a currency or a unit, before or after a number.
_UNIT = rf"({_CURRENCY})|(?<=[\d\s)])([%\u00b0a-z]\D{{0,3}}$)"
_LARGEST = 1e100  # The square of this is still finite.


def kind_of(cells: Cells, column: str, reading: Reading) -> str:
    """Classifies a column as "number", "boolean", "empty" or "text", by most of its cells.

    A number with a unit or a currency sign counts as a number.
    """
    sample = _without_markers(cells.sample(column), reading).dropna()
    sample = sample[~matches(sample, _DASH)]
    if sample.empty:
        return "empty"
    if sample.str.lower().isin(list(_BOOLEANS)).mean() >= 0.5:
        return "boolean"
    return "number" if matches(sample, QUANTITY).mean() >= 0.5 else "text"


def read_numbers(cells: Cells, columns: Sequence[str], reading: Reading) -> NDArray[np.float64]:
    """Returns ``[rows, columns]`` values. A missing value is NaN, and a boolean is 1 or 0."""
    notes: dict[str, str] = {}
    texts = {
        column: _plain(cells.text(column), reading, notes)
        for column in columns
        if cells.frame[column].dtype.kind not in "biuf"
    }
    for note, cell in notes.items():
        _log.warning(note.format(cell))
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


def _plain(text: pd.Series, reading: Reading, notes: dict[str, str]) -> pd.Series:
    """Drops markers of missing values, flags and units, and adds what must be said to ``notes``."""
    if not reading.missing and (matches(text, NUMBER) | text.isna()).all():
        return text
    text = _without_markers(text, reading)
    bare = text.str.replace(_FLAG, r"\1", regex=True)
    if (is_flagged := (bare != text).fillna(False)).any():
        note = "The letters or marks after numbers such as {!r} are taken for flags, and dropped."
        notes.setdefault(note, text[is_flagged].iloc[0])
        text = _without_markers(bare, reading)
    # Among numbers a dash may mean 0. After the last of them it stands for what is yet to come.
    is_dash = matches(text, _DASH)
    if (
        is_last := is_dash & np.minimum.accumulate((is_dash | text.isna()).to_numpy()[::-1])[::-1]
    ).any():
        notes.setdefault(
            "{!r} at the end of a column is read as a missing value.", text[is_last].iloc[0]
        )
    return _without_unit(text.mask(is_last))


def _without_markers(text: pd.Series, reading: Reading) -> pd.Series:
    """Replaces the missing-value markers, both the standard ones and the user's, with NA."""
    given = text.str.lower().isin([marker.lower() for marker in reading.missing])
    return text.mask(given | matches(text, MISSING))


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
            grouped = rf"\d+((([{other}]|{_SPACES})\d{{3}})+[{mark}]\d+|([{other}]\d{{3}}){{2,}})"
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
            f", where a number like 12{decimal}5 belongs. Correct the cell. If it marks a missing"
            " value, name it in data.missing. If the decimal mark is wrong, set data.decimal.",
        )
    numbers = text.str.replace(decimal, ".", regex=False).astype("float64[pyarrow]")
    return np.asarray(numbers.to_numpy(float, na_value=np.nan), np.float64)


MOST_INDICATORS = 32


def categorical_columns(cells: Cells, config: TableConfig) -> tuple[str, ...]:
    """Returns the static columns that ``config`` names as categorical, or that hold text."""
    named = cells.find("data.categorical", config.categorical)
    for name in named:
        require_choice(
            "A column of data.categorical", name, config.static, "Add it to data.static."
        )
    return tuple(
        name
        for name in config.static
        if name in (*named, *config.id_columns)
        or isinstance(cells.frame[name].dtype, pd.CategoricalDtype)
        or kind_of(cells, name, config) == "text"
    )


def with_indicator_names(cells: Cells, config: TableConfig) -> TableConfig:
    """Returns the config with a name for each common category, in place of its covariate's."""
    named, roles = list(cells.find("data.categorical", config.categorical)), dict[str, Any]()
    for role in ("past", "future"):
        roles[role] = []
        for given in getattr(config, role):
            for name in [given] if _source(cells, given) else cells.find(f"data.{role}", [given]):
                is_text = cells.has(name) and kind_of(cells, name, config) == "text"
                roles[role] += _indicator_names(cells, name) if is_text or name in named else [name]
                named = [other for other in named if other != name]
    return dataclasses.replace(config, categorical=tuple(named), **roles)


def _indicator_names(cells: Cells, column: str) -> list[str]:
    counts = _categories(cells, column).value_counts()
    common = sorted(counts.index[:MOST_INDICATORS])
    rest = (
        f" The {len(counts) - len(common):,} rarer ones count as none."
        if counts.size > len(common)
        else ""
    )
    _log.info(f"{column!r} holds categories, and {len(common)} of them become covariates.{rest}")
    return [f"{column}={category}" for category in common]


def indicated_columns(cells: Cells, config: TableConfig) -> dict[str, list[str]]:
    """Returns the covariates that stand for a category, by the column that holds those."""
    found: dict[str, list[str]] = {}
    for name in (*config.past, *config.future):
        if column := _source(cells, name):
            found.setdefault(column, []).append(name)
    return found


def with_indicators(cells: Cells, config: TableConfig, *, warn: bool = False) -> Cells:
    """Adds a column for each of those covariates. An empty cell has none of the categories."""
    added: dict[str, Any] = {}
    for column, names in indicated_columns(cells, config).items():
        categories, known = _categories(cells, column), [x[len(column) + 1 :] for x in names]
        added |= {name: (categories == x).to_numpy() for name, x in zip(names, known, strict=True)}
        if warn and (new := set(categories.cat.categories) - set(known)):
            _log.warning(f"{column!r} has {min(new)!r}, which the model does not know and ignores.")
    if not added:
        return cells
    return dataclasses.replace(
        cells, frame=cells.frame.join(pd.DataFrame(added, cells.frame.index))
    )


def _source(cells: Cells, name: str) -> str | None:
    """Returns the column that a name such as ``event=easter`` is made from, unless it is one."""
    if "=" not in name or cells.has(name):
        return None
    return next((x for x in cells.names if name.casefold().startswith(f"{x.casefold()}=")), None)


def _categories(cells: Cells, column: str) -> pd.Series:
    codes, text = cells.coded(column)
    merged, found = pd.factorize(np.array([*map(category_of, text)], object), sort=True)
    return pd.Series(pd.Categorical.from_codes(np.append(merged, -1)[codes], pd.Index(list(found))))


def category_of(label: object) -> str:
    """Returns a label in lower case. A whole number is one category, be it written 2 or 2.0."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", folded([str(label).strip()])[0])


def read_static(cells: Cells, config: TableConfig, series: Indices) -> pd.DataFrame | None:
    """Returns a row for each series, and refuses a column that changes within one.

    A series with no value has NaN. The index has the same values as the table first spells them.
    """
    columns, as_written = {}, []
    for name in config.static:
        if name in config.categorical:
            labels = _categories(cells, name).cat
            values = labels.codes.astype(np.float32).mask(labels.codes < 0)
        else:
            values = pd.Series(read_numbers(cells, [name], config)[:, 0])
        columns[name] = values.groupby(series).first()
        cells.refuse(
            name,
            values.notna() & (values != columns[name].to_numpy()[series]),
            ", and an earlier row of its series has another value. A column of data.static has one"
            " value for each series. Name one that changes in data.past or data.future.",
        )
        firsts = values.dropna().drop_duplicates()
        spellings = pd.Series(cells.frame[name].array[firsts.index], firsts.array, name=name)
        is_kept = name in config.categorical or spellings.dtype.kind in "biuf"
        as_written.append(columns[name].map(spellings) if is_kept else columns[name])
        if name in config.categorical:
            columns[name] = columns[name].map(dict(enumerate(labels.categories))).astype(object)
    if not columns:
        return None
    return pd.DataFrame(columns).set_axis(pd.MultiIndex.from_arrays(as_written, names=[*columns]))
