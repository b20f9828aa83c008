"""Takes the cells of a table that is in memory: of pandas, polars or Arrow, or an array."""

from typing import Any

import numpy as np
import pandas as pd

from autoformer_jax.errors import UserError
from autoformer_jax.tables.cells import UNNAMED, Cells


def cells_of(frame: pd.DataFrame, source: str) -> Cells:
    """Returns its columns, and the levels of its index that hold times or name series."""
    index, levels = frame.index, dict[Any, Any]()
    for number, name in enumerate(index.names):
        values = index.get_level_values(number)
        is_dated = isinstance(values, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex)
        if name is None and not is_dated and number < index.nlevels - 1:  # As from `pd.concat`.
            name = next(
                x for x in ("series_id", f"series_id_{number}") if x not in {*frame, *levels}
            )
        elif name is None and (is_dated or values.dtype.kind == "O"):
            name = f"{UNNAMED}index"
        if name is not None and name not in frame:
            levels[name] = values
    frame = frame.reset_index(drop=True)
    frame = pd.concat([pd.DataFrame(levels), frame], axis=1) if levels else frame
    names = [_name(name) or f"{UNNAMED}{i}" for i, name in enumerate(frame.columns)]
    return Cells(frame=frame.set_axis(names, axis="columns"), source=source, labels=index)


def as_frame(table: Any, source: str) -> pd.DataFrame:
    """Returns the table as pandas' own. A series with no name is called ``value``."""
    if type(table).__name__ == "LazyFrame":
        table = table.collect()
    table = table.to_pandas() if hasattr(table, "to_pandas") else table
    if isinstance(table, pd.Series):
        return table.to_frame("value" if table.name in (None, "") else table.name)
    if isinstance(table, pd.DataFrame):
        return table
    if not (hasattr(table, "__array__") or is_list_of_numbers(table)) or np.ndim(table) not in (
        1,
        2,
    ):
        raise UserError(
            f"{source} has type {type(table).__name__}. Give a frame or a series of pandas or"
            " polars, an array of [time] or [time, columns], or a file's path."
        )
    values = table if isinstance(table, np.ma.MaskedArray) else np.asarray(table)
    return pd.DataFrame(
        values, columns=["value"] if values.ndim == 1 and not values.dtype.names else None
    )


def is_list_of_numbers(table: object) -> bool:
    """Says whether it is a list or a tuple of one or more numbers."""
    is_list = isinstance(table, list | tuple) and bool(table)
    return is_list and all(isinstance(x, int | float | np.number) for x in table)  # type: ignore[attr-defined]


def _name(label: object) -> str:
    return str(label.start_time if isinstance(label, pd.Period) else label).strip()
