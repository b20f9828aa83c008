"""Reads the columns that describe a series and do not change with time."""

import re

import numpy as np
import pandas as pd

from autoformer_jax.errors import require_choice
from autoformer_jax.tables.cells import Cells
from autoformer_jax.tables.config import TableConfig
from autoformer_jax.tables.numbers import kind_of, read_numbers
from autoformer_jax.tables.panel import Indices, folded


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
        if name in (*named, config.series_id)
        or isinstance(cells.frame[name].dtype, pd.CategoricalDtype)
        or kind_of(cells, name, config) == "text"
    )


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
            codes, found = pd.factorize(cells.text(name))
            values = pd.Series(np.array([*map(category_of, found), np.nan], object)[codes])
        else:
            values = pd.Series(read_numbers(cells, [name], config)[:, 0])
        columns[name] = values.groupby(series).first()
        cells.refuse(
            name,
            values.notna() & (values != columns[name].to_numpy()[series]),
            ", and an earlier row of its series has another value. A column of data.static has one"
            " value for each series. Name one that changes in data.past or data.future.",
        )
    return pd.DataFrame(columns) if columns else None
