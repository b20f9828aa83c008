"""Reads static columns, and covariates that hold categories.

Such a covariate becomes one of 0 and 1 for each category, with a name such as ``event=easter``.
"""

import dataclasses
import logging
import re
from typing import Any

import numpy as np
import pandas as pd

from autoformer_jax.errors import require_choice
from autoformer_jax.tables.cells import Cells
from autoformer_jax.tables.config import TableConfig
from autoformer_jax.tables.numbers import kind_of, read_numbers
from autoformer_jax.tables.panel import Indices, folded

_log = logging.getLogger(__name__)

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

    A series with no value has NaN.
    """
    columns = {}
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
        if name in config.categorical:
            columns[name] = columns[name].map(dict(enumerate(labels.categories))).astype(object)
    return pd.DataFrame(columns) if columns else None
