"""Scores the totals of a backtest, from a sample of its origins."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import pandas as pd

from autoformer_jax.evaluation.copula import Copula
from autoformer_jax.forecaster.distribution import RequestedColumns
from autoformer_jax.forecaster.frames import key_columns
from autoformer_jax.forecaster.request import Request
from autoformer_jax.forecaster.totals import By, Joint, Over, Sums, copula_of, labels_of
from autoformer_jax.tables.panel import instants_of

EACH_SERIES, ALL_SERIES = "each series", "all series"
# It takes up to so many origins, with about so many forecasts in all, and draws so many paths.
_MOST_ORIGINS, _MOST_FORECASTS, _PATHS = 24, 8192, 500


def forecast_totals(blocks: list[Request], requested: RequestedColumns) -> pd.DataFrame:
    """Returns each total's ``by``, ``over``, ``time``, ``target``, ``actual`` and forecast columns.

    The copula is estimated before the first origin. A total leaves out what was not observed.
    """
    requests = list(_sample(blocks))
    copula = copula_of(requests[0])
    return pd.concat([x for own in requests for x in _at_origin(own, copula, requested)])


def _sample(blocks: list[Request]) -> Iterator[Request]:
    """Yields the windows of each of some origins, whose horizons do not overlap."""
    config, panel = blocks[0].config, blocks[0].panel
    times = [panel.frame.index[block.origins] for block in blocks]
    distinct = times[0].append(times[1:]).unique().sort_values()
    steps = panel.frequency.ticks(distinct) // panel.frequency.count
    apart = [len(steps) - 1]
    for earlier in reversed(range(len(steps))):
        if steps[apart[-1]] - steps[earlier] >= config.reach - config.lead:
            apart.append(earlier)
    each = max(len(np.unique(block.series)) for block in blocks) * len(config.targets)
    count = int(np.clip(_MOST_FORECASTS // each, 1, _MOST_ORIGINS))
    for instant in instants_of(distinct[apart[:: -(-len(apart) // count)][::-1]]):
        for block, own in zip(blocks, times, strict=True):
            if (is_then := instants_of(own) == instant).any():
                yield block.at(block.series[is_then], block.lengths[is_then])


def _at_origin(
    request: Request, copula: Copula, requested: RequestedColumns
) -> Iterator[pd.DataFrame]:
    config, labels = request.config, labels_of(request.panel)
    kinds: dict[tuple[str, str], tuple[By, Over]] = {}
    kinds[EACH_SERIES, "horizon"] = config.id_columns, "horizon"
    for name, column in labels.items():
        if 1 < column.nunique() < len(labels):
            kinds[f"each {name}", "horizon"] = [str(name)], "horizon"
    if len(labels) > 1:
        kinds |= {(ALL_SERIES, "horizon"): (None, "horizon"), (ALL_SERIES, "step"): (None, None)}
    sums = [Sums.of(request, *arguments) for arguments in kinds.values()]

    joint = Joint.of(request, copula)
    actual = request.actual(config.reach)[:, config.lead :].swapaxes(1, 2)
    is_known = ~np.isnan(actual + joint.mean)
    joint.table[~is_known.reshape(joint.table.shape[:2])] = np.nan
    joint = dataclasses.replace(joint, mean=np.where(is_known, joint.mean, np.nan))
    found = joint.totals(sums, requested, _PATHS, 0)
    for (by, over), own, columns in zip(kinds, sums, found, strict=True):
        keys = {"time": own.keys[key_columns(config)[0]], "target": own.keys["target"]}
        truth = own(np.where(is_known, actual, np.nan))
        yield pd.DataFrame({"by": by, "over": over, **keys, "actual": truth, **columns})


def scores_of_totals(totals: pd.DataFrame, levels: list[float]) -> pd.DataFrame:
    """Returns a row for each target and kind of total."""
    totals = totals.dropna(subset="actual")
    error, actual = totals["mean"] - totals["actual"], totals["actual"]
    terms = {"mae": error.abs(), "wape": actual.abs(), "bias": error}
    for level in levels:
        band = totals[f"lo_{level:g}"], totals[f"hi_{level:g}"]
        terms[f"coverage_{level:g}"] = actual.between(*band)
    groups = totals.assign(**terms).groupby(["target", "by", "over"], sort=False)
    scores = groups[list(terms)].mean()
    scores["wape"] = scores["mae"] / scores["wape"].where(scores["wape"] > 0)
    return scores.assign(count=groups.size()).reset_index()
