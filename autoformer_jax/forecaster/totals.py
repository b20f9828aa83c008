"""Joint paths of a request's series, and their sums over series and steps."""

import dataclasses
import logging
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from autoformer_jax.data.scaling import Values
from autoformer_jax.errors import UserError, require_integer
from autoformer_jax.evaluation.copula import SCORES, Copula, scores_of, values_at
from autoformer_jax.forecaster.anomalies import warn_of_last_rows
from autoformer_jax.forecaster.distribution import RequestedColumns
from autoformer_jax.forecaster.forecasting import distributions, on_closed_days
from autoformer_jax.forecaster.frames import horizons, key_columns, long_frame
from autoformer_jax.forecaster.request import Request
from autoformer_jax.storage.memory import require_memory
from autoformer_jax.tables.cells import find_columns
from autoformer_jax.tables.panel import Indices, Panel

_log = logging.getLogger(__name__)

By = str | Iterable[str] | None
Over = str | int | None

# Past errors come from at least and at most so many origins: enough for so many forecasts.
_ORIGINS, _ENOUGH = (8, 48), 256
# The series are a sample if that would take more forecasts than this, and than this share of them.
_MOST_FORECASTS, _MOST_SHARE = 2048, 1 / 3
# Totals draw about so many values, as at least and at most so many paths.
_DRAWN, _PATHS = 2**28, (200, 4000)
_VALUES_AT_ONCE = 2**22


def labels_of(panel: Panel) -> pd.DataFrame:
    """Returns the id and static columns, with a row for each series."""
    ids = panel.id_columns(slice(None))
    static: Any = {} if panel.static is None else panel.static.index.to_frame(index=False)
    columns: dict[Any, Any] = ids | {name: static[name] for name in static if name not in ids}
    return pd.DataFrame(columns, range(len(panel.starts)))


def copula_of(request: Request) -> Copula:
    """Returns one for each target of each of the table's series, from rows before the request."""
    config, panel, random = request.config, request.panel, np.random.default_rng(0)
    targets, windows, reach = len(config.targets), len(request.series), config.reach
    budget = max(_MOST_FORECASTS // targets, int(_MOST_SHARE * windows), _ORIGINS[0])
    # The origins lie in the later half of the history, a horizon apart or else a third of one.
    least = request.least_lengths
    room = max(int(np.median(np.minimum(request.lengths - least, -(-request.lengths // 2)))), 1)
    nearest, count = min(reach, room), int(np.clip(_ENOUGH // (windows * targets), *_ORIGINS))
    stride = int(np.clip((room - nearest) // count, -(-reach // 3), reach))
    back = np.arange(nearest, room + 1, stride)[:count]
    sample = np.sort(random.permutation(windows)[: budget // len(back)])
    lengths = request.lengths[sample, None] - back
    own, origin = np.nonzero(lengths >= least[sample, None])

    scores: Any = np.zeros((2, len(panel.starts), targets, reach, len(back)), np.float32)
    sizes = np.zeros(scores.shape[1:3])
    if len(own):
        past = request.at(request.series[sample[own]], lengths[own, origin])
        is_past = np.arange(reach) < back[origin, None]
        actual = np.where(is_past[..., None], past.actual(reach), np.nan)
        for part, ahead in distributions(past):
            series, half = past.series[part], past.are_counts[part, None] / 2
            found = scores_of(actual[part] - half, actual[part] + half, ahead.table)
            scores[:, series, :, :, origin[part]] = found.transpose(1, 0, 3, 2)
            low, high = ahead.band(80)
            np.add.at(sizes, series, np.nan_to_num(high - low).mean(axis=1))
    if not scores.any():
        _log.warning("The table is too short to show how errors move together. Totals are rough.")
    sizes /= np.where(sizes.any(axis=0), sizes.max(axis=0), 1)  # Targets have their own units.
    series, target = np.indices(sizes.shape).reshape(2, -1)
    codes = [pd.factorize(x, use_na_sentinel=False)[0] for _, x in labels_of(panel).items()]
    groupings = [target, *(targets * x[series] + target for x in codes), series, 0 * series]
    scores = scores[..., config.lead :, :].reshape(2, sizes.size, -1, len(back))
    independent = (1 + (back[-1] - back[0]) / reach) / len(back)
    return Copula.fit(scores, sizes.ravel(), groupings, independent)


@dataclasses.dataclass(frozen=True, eq=False)
class Joint:
    """The joint distribution of a request's forecasts. One that is empty is NaN.

    Attributes:
        mean: ``[windows, targets, horizon]``.
        table: ``[windows * targets, horizon, SCORES]``, the quantiles of each.
        copula: What joins them.
        are_counts: ``[windows, targets]``. Their paths are rounded at random, which keeps the mean.
    """

    mean: Values
    table: Values
    copula: Copula
    are_counts: np.ndarray

    @classmethod
    def of(cls, request: Request, copula: Copula | None = None) -> "Joint":
        """Forecasts one window of each series. Without a ``copula``, it estimates one."""
        config, targets = request.config, len(request.config.targets)
        request.require_memory_for("Quantiles", columns=len(SCORES))
        mean = np.empty((len(request.series), targets, config.reach - config.lead))
        table = np.empty((*mean.shape, len(SCORES)))
        for part, ahead in distributions(request):
            ahead.require_bands()
            own = ahead.mean()
            mean[part], table[part] = (
                x[:, config.lead :].swapaxes(1, 2) for x in (own, ahead.table_with(own))
            )
        if not request.is_backtest:
            is_closed = on_closed_days(request)
            mean.swapaxes(1, 2)[is_closed] = table.swapaxes(1, 2)[is_closed] = np.nan
            warn_of_last_rows(request)
        chosen = (targets * request.series[:, None] + np.arange(targets)).ravel()
        copula = (copula or copula_of(request)).of(chosen)
        return cls(mean, table.reshape(-1, *table.shape[2:]), copula, request.are_counts)

    @property
    def usual_count(self) -> int:
        """The paths that totals draw, unless they are told."""
        return int(np.clip(_DRAWN // self.mean.size, *_PATHS))

    def paths(self, count: int, seed: int) -> Iterator[Values]:
        """Yields ``[windows, targets, horizon, some paths]`` until there are so many."""
        random, size = np.random.default_rng(seed), max(_VALUES_AT_ONCE // self.mean.size, 1)
        for first in range(0, count, size):
            scores = self.copula.draw(random, min(size, count - first))
            values = values_at(scores, self.table).reshape(*self.mean.shape, -1)
            counts = values[self.are_counts]
            values[self.are_counts] = np.floor(counts + random.random(counts.shape))
            yield values

    def totals(
        self, sums: list["Sums"], requested: RequestedColumns, count: int, seed: int
    ) -> list[dict[str, Values]]:
        """Returns the columns of each kind of sum, all from the same paths."""
        drawn, done = [np.empty((len(x.keys), count)) for x in sums], 0
        for some in self.paths(count, seed):
            own = slice(done, done := done + some.shape[3])
            for totals, add in zip(drawn, sums, strict=True):
                totals[:, own] = add(some)
        found, levels = [], requested.named_levels
        for totals, add in zip(drawn, sums, strict=True):
            median, *others = np.quantile(totals, [*levels.values()], axis=1, overwrite_input=True)
            columns = dict(zip(list(levels)[1:], others, strict=True))
            found.append({"forecast": median, "mean": add(self.mean)} | columns)
        return found


def require_draws(count: int | None, seed: int) -> None:
    """Refuses a count of paths or a seed that is none."""
    require_integer("count", 1 if count is None else count, 1, 1_000_000)
    require_integer("seed", seed, 0)


def paths(request: Request, count: int, seed: int) -> pd.DataFrame:
    """Returns a row for each series, target, path and time, in that order."""
    request.require_memory_for("Paths", columns=2, copies=count)
    values = np.concatenate([x.swapaxes(2, 3) for x in Joint.of(request).paths(count, seed)], 2)
    windows = request.panel, request.config, request.series, request.lengths
    return long_frame(*windows, values, "path", range(count))


@dataclasses.dataclass(frozen=True, eq=False)
class Sums:
    """Some sums over a request's windows and steps.

    Attributes:
        keys: A row for each sum: its group, its time, its target, and its steps and members.
        codes: ``[windows, targets, horizon]``, the sum that each forecast is a part of.
    """

    keys: pd.DataFrame
    codes: Indices

    @classmethod
    def of(cls, request: Request, by: By, over: Over) -> "Sums":
        """Takes the arguments of `Forecaster.totals`."""
        config, labels = request.config, labels_of(request.panel).iloc[request.series]
        is_one = isinstance(by, str) or not isinstance(by, Iterable)
        names: Any = [] if by is None else [by] if is_one else by
        try:
            labels = labels[list(find_columns("by", map(str, names), [*labels]))]
        except UserError as error:
            raise UserError(f"{error} It takes columns of data.series_id or data.static.") from None
        groups: Any = np.zeros(len(labels), np.int64)
        if labels.shape[1]:
            groups = labels.groupby([*labels], dropna=False, observed=True).ngroup().to_numpy()
        times, positions = horizons(request.panel, config, request.series, request.lengths)
        periods, dates = _periods(request.panel, times, positions.shape[1], over)
        targets = np.arange(len(config.targets))[:, None]
        places = (len(targets) * groups[:, None, None] + targets) * (periods.max() + 1)
        codes = pd.factorize((places + periods[positions][:, None]).ravel(), sort=True)[0]
        shape = len(groups), len(targets), positions.shape[1]
        window, target, step = np.indices(shape).reshape(3, -1)
        ranks, dates = pd.factorize(dates, sort=True)
        cells = {"window": window, "target": target, "date": ranks[positions[window, step]]}
        cells["time"] = pd.factorize(times)[0][positions[window, step]]
        by_sum = pd.DataFrame(cells).groupby(codes)
        first, counts = by_sum.min(), by_sum[["time", "window"]].nunique()
        keys = labels.iloc[first["window"].to_numpy()].reset_index(drop=True)
        added: dict[str, Any] = dict.fromkeys(key_columns(config), dates[first["date"].to_numpy()])
        added["target"] = pd.Index(config.targets)[first["target"].to_numpy()]
        added |= {"steps": counts["time"].to_numpy(), "members": counts["window"].to_numpy()}
        return cls(_beside(keys, added), codes.reshape(shape))

    def __call__(self, values: Values) -> Values:
        """Sums ``[windows, targets, horizon, ...]`` values. NaN is skipped, unless all is NaN."""
        from scipy.sparse import csr_array  # It is imported here because the import is slow.

        rows = values.reshape(self.codes.size, -1)
        known = np.flatnonzero(~np.isnan(rows[:, 0]))
        places = self.codes.ravel()[known], known
        adding = csr_array((np.ones(len(known)), places), (len(self.keys), len(rows)))
        sums = np.where(np.diff(adding.indptr)[:, None] > 0, adding @ rows, np.nan)
        return sums.reshape(-1, *values.shape[3:])


def _beside(keys: pd.DataFrame, columns: dict[str, Any]) -> pd.DataFrame:
    """Adds our columns, with a prefix for one whose name the table uses."""
    return keys.assign(**{f"total_{k}" if k in keys else k: x for k, x in columns.items()})


def _periods(panel: Panel, times: pd.Index, horizon: int, over: Over) -> tuple[Indices, pd.Index]:
    """Numbers the period that each of the `horizons` lies in. Its earliest date labels it."""
    if over is None:
        return pd.factorize(times, sort=True)[0], panel.in_table_zone(times)
    if over == "horizon" or not isinstance(over, str):
        steps = horizon if isinstance(over, str) else over
        require_integer("over", steps, 1)
        return np.arange(len(times)) % horizon // steps, panel.in_table_zone(times)
    try:
        grouped = times.unique().sort_values().to_series().resample(over).size()
    except (ValueError, TypeError) as error:
        raise UserError(
            f"over is {over!r}. Give 'horizon', a count of steps or, if the table has dates, a"
            " frequency of pandas: D for days, W for weeks, or MS for months."
        ) from error
    periods = np.arange(len(grouped)).repeat(grouped.to_numpy())[pd.factorize(times, sort=True)[0]]
    return periods, grouped.index[periods]


def totals(
    request: Request, by: By, over: Over, requested: RequestedColumns, count: int | None, seed: int
) -> pd.DataFrame:
    """Returns a row for each group, target and period, in that order."""
    sums = Sums.of(request, by, over)
    remedy = "Ask for fewer paths with count."
    require_memory("The paths of these totals", 8.0 * len(sums.keys) * (count or 0), remedy)
    joint = Joint.of(request)
    return _beside(sums.keys, joint.totals([sums], requested, count or joint.usual_count, seed)[0])
