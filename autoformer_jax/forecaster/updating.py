"""Takes new rows and new series into a fitted forecaster."""

import dataclasses
import logging
from typing import Any

import numpy as np

from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.from_table import LEAST_BLEND_HISTORY
from autoformer_jax.data.holiday_columns import with_holidays
from autoformer_jax.data.screening import screened
from autoformer_jax.data.splits import Splits, observed_rows, origins_between
from autoformer_jax.errors import UserError
from autoformer_jax.forecaster.fitted import Fitted
from autoformer_jax.forecaster.fitting import calibration_forecasts
from autoformer_jax.models.blend.model import Blend
from autoformer_jax.runs import updating
from autoformer_jax.runs.preparation import Run
from autoformer_jax.tables.grid import Grid
from autoformer_jax.tables.panel import Indices, instant_of, instants_of
from autoformer_jax.training.sharding import DeviceMesh

_log = logging.getLogger(__name__)


def require_updatable(fitted: Fitted) -> None:
    """Refuses a forecaster that cannot tell which rows are new."""
    if fitted.from_corpus and not fitted.is_pretrained:
        raise UserError(
            "A forecaster that was trained on a corpus does not know which rows it has seen. Fit"
            " one to the table with start_from, and update that."
        )


def updated(fitted: Fitted, grid: Grid, before: int | None = None, since: Any = None) -> Fitted:
    """Returns the forecaster after it has been calibrated on a table's new rows, and then trained.

    Args:
        fitted: It is left as it is.
        grid: The table.
        before: Only the rows before this instant count. None: all do.
        since: As in `Forecaster.update`.
    """
    if fitted.is_pretrained:
        _log.info("The pretrained model learns nothing from a table, and reads each one anew.")
        return fitted
    given, config, panel = fitted, fitted.config.data, grid.panel
    rows = (np.arange(len(panel.frame)) + 1) * observed_rows(panel, config)
    if before is not None:
        rows *= instants_of(panel.frame.index) < before
    kept = np.arange(len(rows)) < panel.by_row(np.maximum.reduceat(rows, panel.starts))
    if since is not None:
        until, own = fitted.trained_until.copy(), fitted.preprocessor.positions(panel.keys)
        np.minimum.at(until, own[own >= 0], instant_of("since", since, panel.frame.index) - 1)
        fitted = dataclasses.replace(fitted, trained_until=until)
    _warn_of_later_rows(fitted, grid, fitted.seen_until(panel))
    is_new = instants_of(panel.frame.index) > panel.by_row(fitted.seen_until(panel))
    if not (kept & is_new).any():
        _log.info("The table has no rows that are new to the forecaster, which stays as it is.")
        return given
    panel, unseen = panel if kept.all() else panel.where(kept), is_new[kept]
    panel = with_holidays(screened(panel, config), config, grid.frequency)

    model, calibration = fitted.model, fitted.calibration
    least = LEAST_BLEND_HISTORY if isinstance(model, Blend) else None
    every = origins_between(panel, config, panel.starts, panel.ends, least)
    fresh = every[unseen[every + config.reach - 1]]
    known = fitted.preprocessor.positions(panel.keys) >= 0
    if known.any() and (unseen[panel.starts] | ~known).all():
        _log.warning("The table has only new rows. With their history too, they would teach more.")
    if not len(every):
        raise UserError(
            f"An update needs a series of {(least or config.sizes.history) + config.reach:,} rows"
            " with values. Give the new rows together with those before them."
        )
    scaled = fitted.preprocessor.for_series(panel).transform(panel, panel.ends)
    splits = Splits(train=every, validation=(), test=(), ends=np.repeat(panel.ends[:, None], 3, 1))
    run = Run(
        fitted.config, Dataset(**vars(scaled), splits=splits), model, DeviceMesh.of(), None, {}
    )
    count, end = observed_rows(panel, config)[unseen].sum(), panel.frame.index.max()
    _log.info(f"Taking in {count:,} new rows up to {end}, and {(~known).sum():,} new series.")
    if len(fresh):
        if isinstance(model, Blend):
            model = updating.rechosen(run, model, fresh, unseen)
        elif calibration:
            calibration = calibration.updated(
                run.dataset, *calibration_forecasts(run, model, fresh), unseen
            )
        model = updating.trained_on(run, model, fresh, fitted.results)
    # A series that is too short to be measured is still scaled by its history at each forecast.
    is_measured = known | (np.diff(panel.borders) >= (least or config.sizes.history) + config.reach)
    last = np.maximum(instants_of(panel.frame.index)[panel.ends - 1], fitted.seen_until(panel))
    learned = panel.keys, scaled.scaler, last, is_measured
    fitted, held_out = (
        fitted.knowing(*learned),
        fitted.held_out and fitted.held_out.knowing(*learned),
    )
    if held_out and np.array_equal(held_out.trained_until, fitted.trained_until):
        held_out = None  # No series is left with rows that only it could be scored on.
    return dataclasses.replace(fitted, model=model, calibration=calibration, held_out=held_out)


def _warn_of_later_rows(fitted: Fitted, grid: Grid, seen: Indices) -> None:
    """Names a series of which the forecaster has seen a later row than the table's last."""
    panel, lasts = grid.panel, grid.panel.frame.index[grid.panel.ends - 1]
    for series in np.flatnonzero(seen > instants_of(lasts))[:1]:
        _log.warning(
            f"The forecaster has seen {panel.describe(series)} up to"
            f" {fitted.time_of(seen[series])}, and the table has it up to {lasts[series]}, so none"
            " of its rows is new. If that date was wrong, give the time of the first row to take in"
            " as since (--since)."
        )
