"""Finds the rows that a model, from the rows before them, found unlikely.

The rows are forecast a few at a time. A model would soon take a failing meter for the new normal,
and then be surprised by its repair. So a stretch of unlikely values is hidden from the forecasts
that follow it, for as long again as it lasted, unless it is so long that it counts as a change.
"""

import dataclasses
import functools
import logging
from typing import Any

import numpy as np
import pandas as pd

from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.scaling import Values
from autoformer_jax.data.screening import cell_text
from autoformer_jax.errors import UserError
from autoformer_jax.evaluation.surprise import INNER, OUTER, RATE, correlations, stretches
from autoformer_jax.forecaster.distribution import Distribution
from autoformer_jax.forecaster.fitted import Fitted
from autoformer_jax.forecaster.forecasting import distributions
from autoformer_jax.forecaster.frames import free_name, key_columns
from autoformer_jax.forecaster.request import Request
from autoformer_jax.tables.panel import Indices, Panel, instant_of, instants_of

_log = logging.getLogger(__name__)

# A forecast judges a season of rows, as far as its horizon allows. A season counts for at least
# so many.
_LEAST_SEASON = 7
# A stretch may be hidden if it spans up to so many seasons, and up to so many forecasts, since
# those have to be made one after the other.
_LONGEST_STRETCH, _MOST_FORECASTS = 8, 32
# With this much evidence, a stretch is a failure.
_CERTAIN = 5
# The chance that a warning or a verdict names a stretch where nothing is wrong.
_FALSE_NAMING = 0.01
# Before a forecast, the model judges up to so many series, whose last value is more than so many
# median deviations from the median of those at its phase in so many seasons.
_MOST_SUSPECTS, _SUSPECT, _SEASONS = 4, 4, 32


@dataclasses.dataclass(frozen=True, eq=False)
class Surprises:
    """Some windows' first steps as a model judged them. The windows do not overlap.

    Attributes:
        panel: The table.
        config: Its settings.
        rows: ``[windows, steps]``, in order.
        values: ``[3, targets, windows, steps]``: what happened, the forecast and the score.
    """

    panel: Panel
    config: DataConfig
    rows: Indices
    values: Values

    def stretches(self, side: int = 0) -> pd.DataFrame:
        """Returns those of `surprise.stretches`, for positions among all targets' values.

        With a ``side`` of 1 or -1, only values above or below their forecasts count as unlikely.
        """
        (actual, expected, score), targets = self.values, np.arange(len(self.config.targets))
        series = self.panel.series_of(self.rows[:, 0]) + len(self.panel.starts) * targets[:, None]
        score = np.where(side * (actual - expected) < 0, 0, score)
        series = series.repeat(self.rows.shape[1])
        errors = (actual - expected).reshape(-1, self.rows.shape[1])
        return stretches(score.ravel(), series, correlations(errors, series))

    def _are_anomalies(self, rate: float) -> np.ndarray:
        """Marks the values whose chance was under the rate, and the unlikely ones of a failure."""
        least = np.full(self.values[2].size, -np.log10(rate))
        found = self._certain(max(_CERTAIN, -np.log10(rate)))
        for first, last in zip(found["first"], found["last"], strict=True):
            least[first : last + 1] = -np.log10(max(rate, OUTER))
        return np.asarray(self.values[2] > least.reshape(self.values[2].shape))

    def _certain(self, evidence: float) -> pd.DataFrame:
        """Returns a row for each stretch on one side that ends with more evidence than this."""
        return self._on_one_side[self._on_one_side["evidence"] > evidence]

    @functools.cached_property
    def _on_one_side(self) -> pd.DataFrame:
        """The last row of each such stretch. Read it only once `surprises` has settled."""
        return pd.concat(map(self.stretches, (-1, 1))).drop_duplicates("first", keep="last")

    def rows_of_anomalies(self, rate: float) -> list[Indices]:
        """Returns those of each target, in order."""
        return [np.unique(self.rows[own]) for own in self._are_anomalies(rate)]

    def anomalies(self, rate: float, since: int | None = None) -> pd.DataFrame:
        """Returns a row for each anomaly, from an instant on."""
        target, window, step = np.nonzero(self._are_anomalies(rate))
        rows, panel, config = self.rows[window, step], self.panel, self.config
        series, times = panel.series_of(rows), panel.frame.index[rows]
        columns: dict[str, Any] = panel.id_columns(series)
        columns |= dict.fromkeys(key_columns(config), panel.in_table_zone(times))
        columns["target"] = pd.Index(config.targets)[target]
        for name, x in zip(("actual", "expected", "score"), self.values, strict=True):
            columns[free_name(name, config, "anomaly")] = x[target, window, step]
        order = np.lexsort((rows, target, series))
        order = order if since is None else order[instants_of(times)[order] >= since]
        return pd.DataFrame(columns).iloc[order].reset_index(drop=True)

    def failures(self, among: int | None = None) -> pd.DataFrame:
        """Returns the stretches that chance would not give among so many values, the worst first.

        Each has its ``target``, its ``first`` and ``last`` row, its ``count`` of values, and their
        ``actual`` and ``expected`` means.
        """
        flat = self.values.reshape(3, -1)
        least = np.log10(max(among or np.isfinite(flat[2]).sum(), 1) / _FALSE_NAMING)
        found = self._certain(max(least, _CERTAIN))
        rows, failures = np.tile(self.rows.ravel(), len(self.config.targets)), []
        for first, last in zip(found["first"], found["last"], strict=True):
            own = flat[:, first : last + 1]
            own = own[:, ~np.isnan(own[2])]
            place = first // self.rows.size, rows[first], rows[last], own.shape[1]
            failures.append((*place, *own[:2].mean(axis=1), own[2].sum()))
        columns = ["target", "first", "last", "count", "actual", "expected", "score"]
        return pd.DataFrame(failures, columns=columns).sort_values("score", ascending=False)


def judged(ahead: Distribution, actual: Values) -> Values:
    """Returns `Surprises.values` for the ``[windows, steps, targets]`` that followed."""
    expected = ahead.quantile(0.5)[:, : actual.shape[1]]
    return np.stack([actual, expected, ahead.surprise(actual)]).transpose(0, 3, 1, 2)


def surprises(request: Request, actual: Values, values: Values | None = None) -> Surprises:
    """Judges the values after some windows, which do not overlap, and hides lasting stretches.

    Args:
        request: The windows, by series and then by time.
        actual: ``[windows, steps, targets]``.
        values: What `judged` gives for them with nothing hidden, if that is known.
    """

    def judge(own: Request, actual: Values) -> Values:
        return np.concatenate([judged(x, actual[part]) for part, x in distributions(own)], axis=2)

    values = judge(request, actual) if values is None else values
    rows = request.origins[:, None] + np.arange(actual.shape[1])
    found = Surprises(request.panel, request.config, rows, values)
    hidden = np.zeros((len(rows), actual.shape[2], 2), np.int64)
    # Bands widen after a gap, so any stretch may be hidden. A model that reads no gaps would go on
    # raising a false alarm.
    evidence = 0 if request.fitted.reads_gaps else _CERTAIN
    while ((wanted := _to_hide(found, evidence)) != hidden).any():
        # A window depends only on earlier ones, so each round settles at least one of a series.
        own = np.flatnonzero((wanted != hidden).any(axis=(1, 2)))
        hidden[own], replaced = wanted[own], []
        for place, target in np.argwhere(hidden[own, :, 1]):
            positions = np.arange(*hidden[own[place], target])
            expected = values[1, target].ravel()[positions]
            replaced.append((place, target, rows.ravel()[positions], expected))
        again = request.at(request.series[own], request.lengths[own], replaced)
        values[:, :, own] = judge(again, actual[own])
    return found


def _to_hide(found: Surprises, least_evidence: float) -> Indices:
    """Returns ``[windows, targets, 2]``, a range of positions among `Surprises.rows`, or zeros."""
    (windows, steps), size = found.rows.shape, found.rows.size
    starts = np.arange(found.values[2].size, step=steps).reshape(-1, windows).T
    before = found.stretches().reindex(starts.ravel() - 1, fill_value=0)
    first, last, evidence = (before[name].to_numpy().reshape(starts.shape) for name in before)
    # One that reached into the last window may not have ended.
    stop = np.where(starts - last <= steps, starts, last + 1)
    follows = np.diff(found.panel.series_of(found.rows[:, 0]), prepend=-1)[:, None] == 0
    longest = min(_LONGEST_STRETCH * _season(found.config), _MOST_FORECASTS * steps)
    is_hidden = follows & (evidence > least_evidence) & (last - first < longest)
    return np.where(is_hidden[..., None], np.stack([first, stop], axis=2) % size, 0)


def _season(config: DataConfig) -> int:
    return max(config.sizes.season, _LEAST_SEASON)


def _span(config: DataConfig) -> int:
    return min(_season(config), config.reach)


def anomalies(fitted: Fitted, panel: Panel, rate: float, start: Any) -> pd.DataFrame:
    """Does what `Forecaster.anomalies` describes."""
    if not (isinstance(rate, float | np.floating) and 0 < rate <= INNER):
        raise UserError(
            f"rate is {rate!r}. Give a share above 0 and up to {INNER}, such as {RATE}."
        )
    config, times, since = fitted.config.data, panel.frame.index, None
    key_columns(config)
    span, rows = _span(config), np.arange(len(times))
    least = max(fitted.least_history(config), 2 * span)
    lengths = rows - panel.by_row(panel.starts)
    is_origin = (lengths >= least) & ((lengths - least) % span == 0)
    if start is not None:  # A stretch before it may still be hidden.
        since, margin = instant_of("start", start, times), 2 * _LONGEST_STRETCH * _season(config)
        later = np.minimum(rows + margin, panel.by_row(panel.ends) - 1)
        is_origin &= instants_of(times)[later] >= since
    if not is_origin.any():
        raise UserError(
            f"A series' first {least:,} rows only serve as history, and the table has no row to"
            " judge after those. Give more rows, or an earlier start."
        )
    series, lengths = panel.series_of(rows[is_origin]), lengths[is_origin]
    _log.info(f"Judging the rows by {len(series):,} forecasts of {span:,} steps.")
    context = fitted.context_for(panel, lengths)
    request = Request(
        fitted=fitted,
        panel=panel,
        series=series,
        lengths=lengths,
        context=context,
        is_backtest=True,
    )
    next(distributions(request.at(series[:1], lengths[:1])))[1].require_bands()
    return surprises(request, request.actual(span)).anomalies(rate, since)


def warn_of_last_rows(request: Request) -> None:
    """Names a series whose last values are part of a stretch that the model found unlikely.

    They may be a new level, or readings that are false or not in yet. Only the user can tell.
    """
    config, span = request.config, _span(request.config)
    ages = request.ages[:, : len(config.targets)]
    late = np.where(ages > 0, ages, request.lengths[:, None]).min(axis=1) - 1
    suspects = _suspects(request, lasts := request.origins - 1 - late)
    back = span * np.arange(_LONGEST_STRETCH + 1, 0, -1)
    lengths = (request.lengths - late)[suspects, None] - back
    is_possible = lengths >= request.least_lengths[suspects, None].clip(2 * span)
    if not is_possible.any():
        return
    series = request.series[suspects, None].repeat(lengths.shape[1], axis=1)
    past = request.at(series[is_possible], lengths[is_possible])
    failures = surprises(past, past.actual(span)).failures(len(request.series) * span)
    failures = failures[failures["last"].isin(lasts)]
    for target, first, _, count, actual, expected, _ in failures[:1].itertuples(index=False):
        found = f"where the model expected {expected:.4g}"
        if count > 1:
            found = (
                f"and its {count:,} values from then on have a mean of {actual:.4g}, {found} from"
                " the earlier ones"
            )
        more = " Other series end so too, which `anomalies` lists." if len(failures) > 1 else ""
        _log.warning(
            f"{cell_text(request.panel, first, target)}, {found}. The forecast takes that as"
            f" real. Leave a value empty if it is unfinished or false.{more}"
        )


def _suspects(request: Request, lasts: Indices) -> Indices:
    """Returns the few windows whose value in these last rows is worth the model's time."""
    config, panel = request.config, request.panel
    rows = lasts[:, None] - config.sizes.season * np.arange(_SEASONS)
    values = panel.frame.to_numpy()[rows.clip(0), : len(config.targets)]
    values[rows < panel.starts[request.series, None]] = np.nan
    faults = request.faults[request.faults[:, 2] < len(config.targets)]  # Those have been named.
    windows, _, targets = faults[faults[:, 1] == rows[faults[:, 0], 0]].T
    values[windows, 0, targets] = np.nan
    by_season = pd.DataFrame(values.swapaxes(0, 1).reshape(_SEASONS, -1))
    distances = (by_season - by_season[1:].median()).abs()
    ratios = (distances.iloc[0] / distances[1:].median()).fillna(0).to_numpy()
    ratios = ratios.reshape(len(rows), -1).max(axis=1)
    worst = np.argsort(-ratios, kind="stable")[:_MOST_SUSPECTS]
    return np.sort(worst[ratios[worst] > _SUSPECT])
