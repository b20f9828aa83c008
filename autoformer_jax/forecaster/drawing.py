"""Chooses the series that a plot shows, and draws their forecasts on the local clock."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from autoformer_jax.analysis.outlooks import MOST_PANELS, Outlook, plot_outlooks
from autoformer_jax.data.scaling import Values
from autoformer_jax.errors import UserError, require_choice
from autoformer_jax.forecaster.distribution import RequestedColumns
from autoformer_jax.forecaster.explaining import explain
from autoformer_jax.forecaster.frames import key_columns, times_after
from autoformer_jax.forecaster.prediction import predict
from autoformer_jax.forecaster.request import Request
from autoformer_jax.forecaster.totals import totals
from autoformer_jax.storage.files import PathLike
from autoformer_jax.tables.panel import Indices, Panel, instants_of, keys_of

Choice = str | int | tuple[Any, ...] | Iterable[Any]
LARGEST, WORST, TOTAL = "largest", "worst", "total"
# A plot shows so many horizons of the history, and at least so many rows.
_HORIZONS_SHOWN, _LEAST_SHOWN = 4, 48


def ranked(sizes: Values, most: int) -> Indices:
    """Returns the ``[pairs, 2]`` positions of the greatest ``[series, targets]`` sizes.

    The targets take turns, since their units may differ.
    """
    ranks = pd.DataFrame(sizes).rank(ascending=False, method="first", na_option="bottom")
    order = np.lexsort((-np.nan_to_num(sizes).ravel(), ranks.to_numpy().ravel()))[:most]
    return np.transpose(np.unravel_index(order, sizes.shape))


def named(choice: Choice, keys: list[str], targets: tuple[str, ...]) -> Indices:
    """Returns the ``[pairs, 2]`` positions among these series and targets of the given names."""
    is_one = isinstance(choice, str) or not isinstance(choice, Iterable)
    is_one = is_one or (isinstance(choice, tuple) and keys_of(pd.Index([choice]))[0] in keys)
    names: Any = [choice] if is_one else choice
    pairs: list[tuple[int, int]] = []
    for name in names:
        key = keys_of(pd.Index([name]))[0]
        remedy = f"Or give just one word: {LARGEST}, {TOTAL} or, for a backtest, {WORST}."
        require_choice("A name in series", key, [*filter(None, keys), *targets], remedy)
        if key in keys:
            pairs += [(keys.index(key), target) for target in range(len(targets))]
        else:
            pairs += [(series, targets.index(key)) for series in range(len(keys))][:MOST_PANELS]
    if not 0 < len(pairs) <= 4 * MOST_PANELS:
        raise UserError(f"series names {len(pairs):,} panels. A plot has 1 to {4 * MOST_PANELS}.")
    return np.array(list(dict.fromkeys(pairs)))


def label_of(panel: Panel, series: int, target: int) -> str:
    """Returns the name of one target of one series."""
    return f"{panel.keys[series]}\n{panel.frame.columns[target]}".strip()


def on_local_clock(panel: Panel, frame: pd.DataFrame, time: str) -> pd.DataFrame:
    """Indexes a frame by its times, in the zone that the calendar follows."""
    zone, frame = getattr(panel.frame.index, "tz", None), frame.set_index(time)
    return frame.tz_convert(zone) if zone else frame


def titled(title: str, panel: Panel, choice: Choice, shown: int, count: int) -> str:
    """Adds the zone, and which of so many series and targets are shown."""
    zone = getattr(panel.frame.index, "tz", None)
    title += f" ({zone})" if zone else ""
    is_ranked = isinstance(choice, str) and choice in (LARGEST, WORST) and shown < count
    return f"{title}: the {choice} {shown} of {count:,}" if is_ranked else title


def plot_forecast(
    request: Request, requested: RequestedColumns, choice: Choice, path: PathLike | None
) -> Any:
    """Does what `Forecaster.plot` describes."""
    config, panel = request.config, request.panel
    shown = max(_HORIZONS_SHOWN * config.reach, _LEAST_SHOWN)
    counts = request.lengths.clip(max=min(request.context, shown))
    recent = panel.stretches(request.series, request.lengths - counts, counts)
    word = choice if isinstance(choice, str) else None
    if word == TOTAL:
        outlooks = list(_of_totals(request, requested, shown))
    else:
        values = recent.frame.iloc[:, : len(config.targets)].abs()
        sizes = values.groupby(recent.by_row(np.arange(len(counts)))).mean().to_numpy()
        is_ranked = word == LARGEST
        pairs = (
            ranked(sizes, MOST_PANELS) if is_ranked else named(choice, recent.keys, config.targets)
        )
        outlooks = list(_of_series(request, requested, recent, pairs))
    title = f"Forecast of {config.reach - config.lead:,} steps"
    title = titled(title, panel, choice, len(outlooks), len(counts) * len(config.targets))
    return plot_outlooks(outlooks, path, title=title)


def _of_totals(request: Request, requested: RequestedColumns, shown: int) -> Iterator[Outlook]:
    """Draws from the latest origin on, as far as all series that are forecast then still are."""
    if requested.parts:
        raise UserError("A total is drawn without its parts. Sum those that explain gives.")
    panel, config = request.panel, request.config
    found = totals(request, None, None, requested, None, 0)
    found = on_local_clock(panel, found, key_columns(config)[0])
    origin = instants_of(times_after(panel, request.series, request.lengths)).max()
    found = found[instants_of(found.index) >= origin]
    found = found[found["members"] == (members := found["members"].max())]
    past = panel.frame[instants_of(panel.frame.index) < origin]
    history = past.groupby(level=0).sum(min_count=1)[-shown:]
    for target, own in found.groupby("target", sort=False):
        label = f"Total of {members:,} series\n{target}"
        yield Outlook(label=label, history=history[str(target)], forecast=own)


def _of_series(
    request: Request, requested: RequestedColumns, recent: Panel, pairs: Indices
) -> Iterator[Outlook]:
    config, windows = request.config, np.unique(pairs[:, 0])
    own = dataclasses.replace(request.of_windows(windows), whole=request)
    time, horizon = key_columns(config)[0], config.reach - config.lead
    is_explained = requested.parts and config.parts == "explained"
    requested = dataclasses.replace(requested, parts=requested.parts and not is_explained)
    forecasts = on_local_clock(recent, predict(own, requested), time)
    explanation = explain(own) if is_explained else None
    for window, target in pairs:
        place = len(config.targets) * int(np.searchsorted(windows, window)) + target
        forecast, parts = forecasts.iloc[place * horizon : (place + 1) * horizon], None
        if explanation is not None:
            names = explanation.iloc[:, -2].unique()
            values = explanation.iloc[:, -1].to_numpy().reshape(-1, len(names), horizon)[place]
            parts = pd.DataFrame(values.T, forecast.index, names)
        elif requested.parts:
            parts = forecast[["trend", "seasonal"]]
        history = recent.frame.iloc[recent.starts[window] : recent.ends[window], target]
        label = label_of(recent, window, target)
        yield Outlook(label=label, history=history, forecast=forecast, parts=parts)
