"""Gives the horizon of each window its future covariates."""

import dataclasses
import logging

import numpy as np
import pandas as pd

from autoformer_jax.data.config import DataConfig
from autoformer_jax.tables.aggregation import in_steps
from autoformer_jax.tables.grid import in_order
from autoformer_jax.tables.panel import Indices, Panel, instants_of, keys_of
from autoformer_jax.tables.parsing import ParsedTable

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False)
class FutureTable:
    """A table of future covariates.

    Attributes:
        values: Indexed by the key and the instant.
        levels: The positions of the id columns that it has, among the forecaster's.
    """

    values: pd.DataFrame
    levels: list[int]

    @classmethod
    def of(cls, rows: ParsedTable, config: DataConfig) -> "FutureTable":
        """Returns that of these rows, which may share a step only under ``aggregate``."""
        aggregate = rows.config.aggregate
        if aggregate:
            rows = in_steps(in_order(rows))
        owners = np.array(keys_of(rows.ids))[rows.series]
        given = pd.DataFrame(rows.values).groupby([owners, instants_of(rows.times)])
        differ = (given.transform("min") < given.transform("max")).any(axis=1)
        if differ.sum() > 4 and not aggregate:  # A clock change repeats a few.
            problem = ", as other rows do with other values. Give one row for each series and time."
            rows.fail(int(differ.argmax()), problem)
        has = [rows.cells.has(name) for name in config.id_columns]
        values = given.last() if aggregate == "last" else given.mean()
        return cls(values, np.flatnonzero(has).tolist())

    def at(self, panel: Panel, rows: Indices, when: Indices) -> np.ndarray:
        """Returns its values for these rows' series at these instants, or else NaN."""
        keys = self._keys(panel)[panel.series_of(rows)]
        return self.values.reindex(pd.MultiIndex.from_arrays([keys, when])).to_numpy()

    def warn_of_other_series(self, panel: Panel) -> None:
        """Names a series that it has, and the table lacks."""
        if len(others := self.values.index.unique(0).difference(self._keys(panel).tolist())):
            more = f" There are {len(others):,} such series." if len(others) > 1 else ""
            _log.warning(
                f"Series {others[0]!r} has rows only in the future table, and gets no forecast."
                f"{more}"
            )

    def _keys(self, panel: Panel) -> np.ndarray:
        """Returns the key under which it has each of these series."""
        ids = panel.ids if self.levels else None
        if isinstance(ids, pd.MultiIndex):
            ids = ids.droplevel(sorted(set(range(ids.nlevels)) - set(self.levels)))
        return np.broadcast_to(keys_of(ids), panel.starts.shape)


def values_ahead(
    panel: Panel, config: DataConfig, origins: Indices, future: FutureTable | None
) -> np.ndarray:
    """Returns ``[windows, steps, covariates]``, from ``future`` or else from the table, or NaN."""
    steps, first = np.arange(config.reach), len(config.targets + config.past)
    rows = origins[:, None] + steps
    own = panel.frame.to_numpy()[rows, first : first + len(config.future)]
    if future is None:
        return np.asarray(own)
    # With no time column, its rows are the steps in order.
    when = instants_of(panel.frame.index)[rows] if config.time else steps + 0 * rows
    found = future.at(panel, rows.ravel(), when.ravel()).reshape(own.shape)
    return np.where(np.isnan(found), own, found)


def with_future(
    panel: Panel, config: DataConfig, origins: Indices, future: FutureTable | None
) -> Panel:
    """Gives the horizon its covariates. A gap within the lead is bridged by a straight line."""
    steps, first = np.arange(config.reach), len(config.targets + config.past)
    rows, columns = origins[:, None] + steps, slice(first, first + len(config.future))
    values, ahead = panel.frame.to_numpy(copy=True), values_ahead(panel, config, origins, future)
    if np.isnan(ahead[:, : config.lead]).any():
        _log.info("Future covariates that the lead's steps lack are interpolated.")
        known = np.concatenate([panel.filled[origins - 1, None, columns], ahead], axis=1)
        by_step = pd.DataFrame(known.swapaxes(0, 1).reshape(len(steps) + 1, -1))
        bridged = by_step.interpolate(limit_direction="both").to_numpy()[1 : config.lead + 1]
        ahead[:, : config.lead] = bridged.reshape(config.lead, len(origins), -1).swapaxes(0, 1)
    values[rows, columns] = ahead
    return panel.with_values(values)
