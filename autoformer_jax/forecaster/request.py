"""The windows that a forecast or a backtest asks for, each made of the rows before it alone."""

import dataclasses
import functools
import logging
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.holiday_columns import with_holidays
from autoformer_jax.data.peers import Peers
from autoformer_jax.data.preprocessor import Preprocessor
from autoformer_jax.data.scaling import Values
from autoformer_jax.data.screening import faults
from autoformer_jax.errors import UserError
from autoformer_jax.forecaster.fitted import Fitted
from autoformer_jax.storage.memory import require_memory
from autoformer_jax.tables.aggregation import in_steps
from autoformer_jax.tables.panel import Indices, Panel, instant_of, instants_of, keys_of
from autoformer_jax.tables.parsing import ParsedTable
from autoformer_jax.tables.reader import in_order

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
        owners = np.array(_composed_keys(rows.ids))[rows.series]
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
        return np.broadcast_to(_composed_keys(ids), panel.starts.shape)


def _composed_keys(ids: pd.Index | None) -> list[str]:
    """Returns keys that match across two files, whichever Unicode form each has its accents in."""
    return [unicodedata.normalize("NFC", key) for key in keys_of(ids)]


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


# Windows are cut in chunks of about so many values, since their marks take much memory.
_ROWS_AT_ONCE, _VALUES_AT_ONCE = 500_000, 5_000_000


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Request:
    """Some windows of a table. A series may have any number of them.

    Attributes:
        fitted: The forecaster, as it applies to this table.
        panel: The table.
        series: The series of each window.
        lengths: The rows of that series which come before its forecast.
        context: The steps of those that the model sees.
        since: The time before which no target's value is used, if any.
        future: The table of future covariates, if one was given.
        is_backtest: Whether the windows are past ones, of which nothing is warned.
        replaced: A window's position, a target's, some rows of the table and the values that were
            expected in them. The model gets gaps there or, if it reads none, those values.
        whole: The request that this one was made from by `at`, whose work it shares.
    """

    fitted: Fitted
    panel: Panel
    series: Indices
    lengths: Indices
    context: int
    since: Any = None
    future: FutureTable | None = None
    is_backtest: bool = False
    replaced: Sequence[tuple[int, int, Indices, Values]] = ()
    whole: "Request | None" = None

    @functools.cached_property
    def config(self) -> DataConfig:
        """The forecaster's settings, with this context."""
        return dataclasses.replace(self.fitted.config.data, context=self.context)

    @functools.cached_property
    def preprocessor(self) -> Preprocessor:
        """The forecaster's, for this table's series and this context."""
        if self.whole:
            return self.whole.preprocessor
        own = dataclasses.replace(self.fitted.preprocessor, config=self.config)
        return own.for_series(self.panel)

    @functools.cached_property
    def origins(self) -> Indices:
        """The row of the table at which each forecast starts, which may be past its series' end."""
        return self.panel.starts[self.series] + self.lengths

    @property
    def least_lengths(self) -> Indices:
        """The fewest rows of each window's series that an earlier origin must have before it."""
        least, times = self.fitted.least_history(self.config), self.panel.frame.index
        if self.since is None:
            return np.full(len(self.series), least)
        unused = self.panel.count_by_series(
            instants_of(times) < instant_of("since", self.since, times)
        )
        return np.maximum(unused[self.series] + self.config.sizes.season, least)

    @property
    def ages(self) -> Indices:
        """``[windows, columns]``, how long before the origin the last value lies, or 0 if none."""
        if not np.isnan(values := self.panel.frame.to_numpy()[self.origins - 1]).any():
            return np.ones(values.shape, np.int64)
        last = self.panel.last_known[self.origins - 1]
        return np.where(last < 0, 0, self.origins[:, None] - last)

    @functools.cached_property
    def faults(self) -> Indices:
        """The cells that count as gaps, as `screening.faults` gives them."""
        return faults(self.panel, self.config, self.series, self.origins)

    def floors(self, windows: slice, has_floor: Any) -> Values:
        """Returns ``[windows, targets]``, the least forecast of each.

        It is the lower bound. With none, it is 0 for a target that has not been negative before,
        unless it has had fractions and the model's ``has_floor`` is false.
        """
        low, high = self.config.limits
        if self.config.bounds[0] is not None or not self.config.robust:
            return np.full((len(self.series[windows]), len(self.config.targets)), low)
        may_cross = self._has_had[0, windows]
        if has_floor is not None:
            may_cross = may_cross | (
                self._has_had[1, windows] & (has_floor.reshape(may_cross.shape) == 0)
            )
        return np.where(may_cross, low, min(0, high))

    @property
    def are_counts(self) -> np.ndarray:
        """``[windows, targets]``: whether each has had only whole numbers."""
        return np.asarray(~self._has_had[1])

    @functools.cached_property
    def _has_had(self) -> np.ndarray:
        """``[2, windows, targets]``: whether each had a negative value, and one with a fraction."""
        values = self.panel.frame.to_numpy()[:, : len(self.config.targets)]
        starts, (windows, rows, columns) = self.panel.starts[self.series], self.faults.T
        found = np.zeros((2, len(self.series), values.shape[1]), bool)
        for kind, is_so in enumerate([values < 0, values > np.floor(values)]):
            for target, own in enumerate(is_so.T):
                at = np.flatnonzero(own)
                counts = np.searchsorted(at, self.origins) - np.searchsorted(at, starts)
                np.subtract.at(counts, windows[(columns == target) & own[rows]], 1)
                found[kind, :, target] = counts > 0
        return found

    @functools.cached_property
    def peers(self) -> Peers | None:
        """Those of the whole table, if the model takes any."""
        if self.whole:
            return self.whole.peers
        if not self.fitted.preprocessor.needs.peers:
            return None
        return Peers.of(with_holidays(self.panel, self.config), self.config)

    def of_windows(self, chosen: Indices | slice) -> "Request":
        """Returns a request for these of its windows."""
        return dataclasses.replace(self, series=self.series[chosen], lengths=self.lengths[chosen])

    def at(self, series: Indices, lengths: Indices, replaced: Any = ()) -> "Request":
        """Returns a request for past windows of the same table, in the order of their series."""
        changes: Any = {"series": series, "lengths": lengths, "replaced": replaced, "future": None}
        return dataclasses.replace(self, **changes, is_backtest=True, whole=self.whole or self)

    def require_memory_for(self, what: str, *, columns: int, copies: int = 1) -> None:
        """Refuses a frame too large to hold, with so many ``copies`` of a forecast's rows."""
        config = self.config
        rows = len(self.series) * len(config.targets) * (config.reach - config.lead) * copies
        needed = 12.0 * rows * (columns + 3 + 2 * len(config.id_columns))
        remedy = "Give some of the series at a time, or ask for fewer steps, quantiles or paths."
        require_memory(f"{what} of {rows:,} rows", needed, remedy)

    def actual(self, steps: int) -> Values:
        """Returns ``[windows, steps, targets]`` from each origin on, or NaN past a series' end."""
        rows = self.origins[:, None] + np.arange(steps)
        values = self.panel.frame.to_numpy()[:, : len(self.config.targets)]
        is_there = rows < self.panel.ends[self.series, None]
        return np.where(is_there[..., None], values[rows.clip(max=len(values) - 1)], np.nan)

    def history(self, window: int) -> Values:
        """Returns the ``[rows, columns]`` that count before an origin, also beyond the context."""
        first, origin = self.panel.starts[self.series[window]], self.origins[window]
        values, times = self.panel.frame.to_numpy()[first:origin].copy(), self.panel.frame.index
        _, rows, columns = self.faults[self.faults[:, 0] == window].T
        values[rows - first, columns] = np.nan
        if self.since is None:
            return np.asarray(values)
        since = instant_of("since", self.since, times)
        return np.asarray(values[instants_of(times[first:origin]) >= since])

    @functools.cached_property
    def chunks(self) -> list[slice]:
        """The positions of the windows to `cut` at once."""
        rows = (self.lengths - self._skipped + self.config.sizes.horizon).cumsum()
        most = min(_ROWS_AT_ONCE, _VALUES_AT_ONCE // self.panel.frame.shape[1] + 1)
        # Even chunks, since a small last one would be compiled for anew.
        shares = np.linspace(0, rows[-1], -(-rows[-1] // most) + 1)[1:]
        stops = np.unique(np.searchsorted(rows, shares - 0.5)) + 1
        return list(map(slice, [0, *stops[:-1]], stops))

    @property
    def usual_chunk(self) -> int:
        """The count of windows to compile for. One made by `at` compiles nothing new."""
        return self.whole.usual_chunk if self.whole else len(self.series) // len(self.chunks)

    def cut(self, part: slice) -> tuple[Panel, Indices]:
        """Returns each of these windows as a series of its own, and the origins among those rows.

        A series has the history that its window needs, and a horizon with only future covariates.
        """
        config, horizon, series = self.config, self.config.sizes.horizon, self.series[part]
        skipped = self._skipped[part]
        panel = self.panel.stretches(series, skipped, self.lengths[part] - skipped + horizon)
        origins, values = panel.ends - horizon, panel.frame.to_numpy(copy=True)
        values[origins[:, None] + np.arange(horizon), : len(config.targets + config.past)] = np.nan
        windows, rows, columns = self.faults.T
        is_here = (part.start <= windows) & (windows < part.stop)
        windows, columns = windows[is_here], columns[is_here]
        rows = rows[is_here] - self.origins[windows] + origins[windows - part.start]
        is_cut = rows >= panel.starts[windows - part.start]
        values[rows[is_cut], columns[is_cut]] = np.nan
        for window, target, rows, expected in self.replaced:
            if part.start <= window < part.stop:
                rows = rows - self.origins[window] + origins[window - part.start]
                is_cut = rows >= panel.starts[window - part.start]
                values[rows[is_cut], target] = (
                    np.nan if self.fitted.reads_gaps else expected[is_cut]
                )
        panel = panel.with_values(values)

        if self.since is not None:
            replace = _without_earlier if self.fitted.reads_gaps else _with_backcast
            panel = replace(panel, config, origins, self.since)
        if config.future:
            panel = with_future(panel, config, origins, self.future)
        return with_holidays(panel, config), origins

    @functools.cached_property
    def _skipped(self) -> Indices:
        """The first rows of its series that each window can do without. Below 0: gaps to add."""
        fitted, panel = self.fitted, self.panel
        starts, spare = panel.starts[self.series], self.lengths - self.config.sizes.history
        firsts = starts + spare.clip(0)
        if len(gaps := np.flatnonzero(np.isnan(panel.frame.to_numpy()[firsts]).any(axis=1))):
            # A gap at the start of the context is filled from the value before it.
            known = panel.last_known[firsts[gaps]]
            firsts[gaps] = np.where(known < 0, firsts[gaps, None], known).min(axis=1)
        if self.peers and len(self.peers.times):  # They may go back further than a short series.
            ends = instants_of(
                panel.frame.index[np.minimum(self.origins, panel.ends[self.series]) - 1]
            )
            earlier = np.searchsorted(self.peers.times, ends, side="right") - self.lengths
            firsts -= np.minimum(earlier, -spare).clip(0)
        if fitted.reads_gaps:
            return np.asarray(firsts - starts)
        is_new = fitted.preprocessor.positions(panel.keys)[self.series] < 0
        # A new series is scaled by all its rows.
        return np.where(is_new | (self.since is not None), 0, firsts - starts).clip(max=spare)


def _without_earlier(panel: Panel, config: DataConfig, _: Indices, since: Any) -> Panel:
    """Makes a gap of each target's value before ``since``."""
    times, values = panel.frame.index, panel.frame.to_numpy(copy=True)
    values[instants_of(times) < instant_of("since", since, times), : len(config.targets)] = np.nan
    return panel.with_values(values)


def _with_backcast(panel: Panel, config: DataConfig, origins: Indices, since: Any) -> Panel:
    """Replaces each target's value before ``since`` by the first that is whole seasons later."""
    times, season, count = panel.frame.index, config.sizes.season, len(config.targets)
    earlier = instants_of(times) < instant_of("since", since, times)
    cuts = panel.starts + panel.count_by_series(earlier)
    if len(short := np.flatnonzero((origins - cuts < season) & (cuts > panel.starts))):
        raise UserError(
            f"since is {since}, which leaves {max((origins - cuts)[short[0]], 0):,} rows of"
            f" {panel.describe(short[0])}. A forecast needs a season of {season:,} or more."
        )
    rows, cut = np.flatnonzero(earlier), panel.by_row(cuts)[earlier]
    values = panel.frame.to_numpy(copy=True)
    values[rows, :count] = values[cut + (rows - cut) % season, :count]
    return panel.with_values(values)
