"""Explains any model's forecast as a sum of its level, seasons, special days and covariates.

A covariate's part is what the model's own forecast gains as the covariate goes from its usual value
to the given one. They go one after the other, in their order and then in reverse, and the two gains
are averaged, so two that interact share that equally. `analysis.seasons` splits the forecast with
all of them at their usual values.
"""

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from autoformer_jax.analysis.seasons import seasons_of
from autoformer_jax.data.holiday_columns import holiday_names
from autoformer_jax.data.public_holidays import COLUMNS
from autoformer_jax.data.scaling import Values
from autoformer_jax.forecaster.anomalies import warn_of_last_rows
from autoformer_jax.forecaster.forecasting import distributions_of_cut, holding, on_closed_days
from autoformer_jax.forecaster.frames import long_frame
from autoformer_jax.forecaster.request import Request
from autoformer_jax.ops.cycles import CYCLES_IN_DAYS
from autoformer_jax.tables.frequency import DAY
from autoformer_jax.tables.panel import Indices, Panel

_LEVEL, _CALENDAR, _OTHER_SEASON = "level", "calendar", "season"
_SEASONS = {"daily season": "day", "weekly season": "week", "yearly season": "year"}
# The parts come in this order of their kinds.
_OF_LEVEL, _OF_SEASON, _OF_CALENDAR, _OF_HOLIDAY, _OF_COVARIATE = range(5)
# Two periods count as one if their ratio is so near to a whole number.
_NEAR = 0.05


@dataclasses.dataclass(frozen=True, eq=False)
class Explanation:
    """``parts`` has ``[windows, targets, horizon]`` values, by their kind and name, in order."""

    parts: dict[tuple[int, str], Values]

    @property
    def seasonal(self) -> Values:
        """The sum of the seasons, the calendar and the holidays."""
        kinds = _OF_SEASON, _OF_CALENDAR, _OF_HOLIDAY
        return np.asarray(sum(x for (kind, _), x in self.parts.items() if kind in kinds))

    @property
    def by_name(self) -> dict[str, Values]:
        """The parts by their names. A covariate keeps its own, even if that is one of ours."""
        taken = {name for kind, name in self.parts if kind == _OF_COVARIATE}
        return {
            f"{name} of the series" if name in taken and kind != _OF_COVARIATE else name: x
            for (kind, name), x in self.parts.items()
        }


def explain(request: Request) -> pd.DataFrame:
    """Returns a row for each series, target, part and time, in that order."""
    request.require_memory_for("Parts", columns=2, copies=5 + len(_covariates(request)))
    parts = explained(request).by_name
    values = np.stack(list(parts.values()), axis=2)
    values[np.isnan(values).any(axis=2, keepdims=True).repeat(len(parts), axis=2)] = np.nan
    values = np.where(on_closed_days(request)[:, None, None], np.nan, values)
    warn_of_last_rows(request)
    windows = request.panel, request.config, request.series, request.lengths
    return long_frame(*windows, values, "part", list(parts))


def explained(request: Request) -> Explanation:
    """Returns the parts of each window's forecast, without the lead."""
    config = request.config
    shape = len(request.series), len(config.targets), config.reach
    parts = collections.defaultdict[tuple[int, str], Values](lambda: np.zeros(shape))
    for chunk in request.chunks:
        for key, values in _parts_of_cut(request, chunk, *request.cut(chunk)):
            parts[key][chunk] += values.swapaxes(1, 2)
    ordered = sorted(parts, key=lambda key: key[0])
    found = {key: parts[key][..., config.lead :] for key in ordered}
    # A season that no history shows, or a holiday within the lead, is left out.
    may_go = _OF_SEASON, _OF_HOLIDAY
    return Explanation({k: x for k, x in found.items() if k[0] not in may_go or x.any()})


def _covariates(request: Request) -> dict[str, list[int]]:
    """Returns the positions of each covariate's columns, of which one of text has several."""
    config, found = request.config, collections.defaultdict[str, list[int]](list)
    names = config.past + config.future
    for column, name in enumerate(names, start=len(config.targets)):
        source = name.partition("=")[0]
        values = request.panel.frame.iloc[:, column]
        is_category = source != name and values.dropna().isin([0, 1]).all()
        found[source if is_category else name].append(column)
    return dict(found)


def _parts_of_cut(
    request: Request, chunk: slice, panel: Panel, origins: Indices
) -> Iterator[tuple[tuple[int, str], Values]]:
    """Yields ``[windows, steps, targets]`` values, which may be several for one part."""
    config, targets = request.config, len(request.config.targets)
    history = panel.where(np.arange(len(panel.frame)) < panel.by_row(origins))
    by_window = history.frame.iloc[:, targets:].groupby(history.by_row(np.arange(len(origins))))
    usual = by_window.quantile(0.5, interpolation="lower").to_numpy()
    players = {(_OF_COVARIATE, name): x for name, x in _covariates(request).items()}
    if config.holidays:
        players[_OF_HOLIDAY, ""] = [list(panel.frame).index(name) for name in COLUMNS]

    @functools.cache
    def forecast(held: frozenset[int]) -> tuple[Values, Values, Values]:
        """A past covariate is held throughout, and a future one over the horizon."""
        levels = {column: usual[:, column - targets] for column in held}
        past = {k: x for k, x in levels.items() if k < targets + len(config.past)}
        changed = holding(holding(panel, origins, levels), panel.starts, past)
        return _forecast(request, chunk, changed, origins)

    gains = _gains(players, lambda held: forecast(held)[0])
    base, special, periods = forecast(frozenset().union(*players.values()))
    seasons = _seasons(request, chunk, base - special, periods)
    yield (_OF_LEVEL, _LEVEL), base - special - sum(seasons.values())
    yield from (((_OF_SEASON, name), x) for name, x in seasons.items())

    special = special + gains.pop((_OF_HOLIDAY, ""), 0)
    names = holiday_names(panel, config)[origins[:, None] + np.arange(config.reach), None]
    yield (_OF_CALENDAR, _CALENDAR), np.where(names == "", special, 0)
    for name in pd.unique(names[names != ""]):
        yield (_OF_HOLIDAY, name), np.where(names == name, special, 0)
    yield from gains.items()


def _gains(
    players: dict[tuple[int, str], list[int]], forecast: Callable[[frozenset[int]], Values]
) -> dict[tuple[int, str], Values]:
    """Returns what each player's columns add, given the ``forecast`` with some columns held."""
    gains = collections.defaultdict[tuple[int, str], Values](lambda: np.zeros(()))
    for order in (list(players), list(players)[::-1]):
        held = frozenset[int]()
        for player in order:
            before, held = held, held.union(players[player])
            gains[player] = gains[player] + (forecast(before) - forecast(held)) / 2
    return dict(gains)


def _forecast(
    request: Request, chunk: slice, panel: Panel, origins: Indices
) -> tuple[Values, Values, Values]:
    """Returns the forecast, and what the model says of its special days and of its main period."""
    found = []
    for _, ahead in distributions_of_cut(request, chunk, panel, origins):
        forecast, extras = ahead.quantile(0.5), ahead.part.outputs.extras
        special, periods = np.zeros(forecast.shape), np.full(forecast[:, 0].shape, np.nan)
        if "special_days" in extras:
            scaled = np.asarray(extras["special_days"])[..., : forecast.shape[1]].swapaxes(1, 2)
            special = scaled * ahead.data.scales(ahead.part.origins)[1]
            periods = np.asarray(extras["periods"])[..., 0]
        found.append((forecast, special, periods))
    forecast, special, periods = map(np.concatenate, zip(*found, strict=True))
    return forecast, special, periods


def _seasons(request: Request, chunk: slice, forecast: Values, found: Values) -> dict[str, Values]:
    """Returns the parts of the calendar's cycles, and of another period if one was ``found``."""
    frequency, config = request.panel.frequency, request.config
    step, day = frequency.length or np.inf, frequency.season
    cycles = {name: round(CYCLES_IN_DAYS[x] * DAY / step) for name, x in _SEASONS.items()}
    if frequency.has_opening_hours:  # Its days are shorter.
        cycles["daily season"] = day if day < cycles["weekly season"] else 0
    cycles = {name: period for name, period in cycles.items() if period > 1}
    seasons = {name: np.zeros(forecast.shape) for name in (*cycles, _OTHER_SEASON)}
    for (window, target), other in np.ndenumerate(np.nan_to_num(found, nan=config.sizes.season)):
        ratios = [max(x, other) / min(x, other) for x in cycles.values()]
        is_new = all(abs(ratio - round(ratio)) > _NEAR for ratio in ratios)
        periods = cycles | ({_OTHER_SEASON: round(other)} if is_new else {})
        rows = request.history(chunk.start + window)
        own = rows[:, target], rows[:, forecast.shape[2] :], forecast[window, :, target]
        for name, part in seasons_of(*own, periods).items():
            seasons[name][window, :, target] = part
    return seasons
