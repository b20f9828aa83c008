"""Gives the horizon of each window its future covariates."""

import dataclasses
import logging

import numpy as np
import pandas as pd

from autoformer_jax.data.config import DataConfig
from autoformer_jax.errors import UserError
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
        """Returns that of these rows, and refuses several values for one series and time."""
        owners = np.array(keys_of(rows.ids))[rows.series]
        given = pd.DataFrame(rows.values).groupby([owners, instants_of(rows.times)])
        differ = (given.transform("min") < given.transform("max")).any(axis=1)
        if differ.sum() > 4:  # A clock change repeats a few.
            problem = ", as other rows do with other values. Give one row for each series and time."
            rows.fail(int(differ.argmax()), problem)
        has = [rows.cells.has(name) for name in config.id_columns]
        return cls(given.mean(), np.flatnonzero(has).tolist())

    def at(self, panel: Panel, rows: Indices, when: Indices) -> np.ndarray:
        """Returns its values for these rows' series at these instants, or else NaN."""
        ids = panel.ids if self.levels else None
        if isinstance(ids, pd.MultiIndex):
            ids = ids.droplevel(sorted(set(range(ids.nlevels)) - set(self.levels)))
        keys = np.broadcast_to(keys_of(ids), panel.starts.shape)[panel.series_of(rows)]
        return self.values.reindex(pd.MultiIndex.from_arrays([keys, when])).to_numpy()


def with_future(
    panel: Panel,
    config: DataConfig,
    origins: Indices,
    future: FutureTable | None,
    *,
    is_strict: bool,
) -> Panel:
    """Takes the horizon's covariates from ``future`` where it has them.

    A gap within the lead is bridged by a straight line. If ``is_strict``, any other is refused.
    """
    steps, first = np.arange(config.sizes.horizon), len(config.targets + config.past)
    rows, columns = origins[:, None] + steps, slice(first, first + len(config.future))
    values = panel.frame.to_numpy(copy=True)
    ahead = values[rows, columns]
    if future is not None:
        # With no time column, its rows are the steps in order.
        when = instants_of(panel.frame.index)[rows] if config.time else steps + 0 * rows
        found = future.at(panel, rows.ravel(), when.ravel()).reshape(ahead.shape)
        ahead = np.where(np.isnan(found), ahead, found)
    if is_strict:
        _refuse_gaps(panel, config, rows[:, config.lead :], ahead[:, config.lead :])
    if np.isnan(ahead[:, : config.lead]).any():
        if is_strict:
            _log.info("Future covariates that the lead's steps lack are interpolated.")
        known = np.concatenate([panel.filled[origins - 1, None, columns], ahead], axis=1)
        by_step = pd.DataFrame(known.swapaxes(0, 1).reshape(len(steps) + 1, -1))
        bridged = by_step.interpolate(limit_direction="both").to_numpy()[1 : config.lead + 1]
        ahead[:, : config.lead] = bridged.reshape(config.lead, len(origins), -1).swapaxes(0, 1)
    values[rows, columns] = ahead
    return panel.with_values(values)


def _refuse_gaps(panel: Panel, config: DataConfig, rows: Indices, ahead: np.ndarray) -> None:
    if len(gaps := np.argwhere(np.isnan(ahead).any(axis=1).T)):
        column, series = gaps[0]
        own = [str(x) for x in panel.frame.index[rows[series][np.isnan(ahead[series, :, column])]]]
        raise UserError(
            f"{config.future[column]!r} is a future covariate, and {panel.describe(series)} has no"
            f" value of it for {len(own):,} of the times to forecast:"
            f" {', '.join(own if len(own) < 6 else [*own[:3], '...', own[-1]])}. Give them as"
            " future=TABLE (--future=FILE), or in rows with empty targets at the table's end."
        )
