"""Takes new rows and new series into a fitted forecaster."""

import dataclasses
import logging
from typing import Any

import numpy as np

from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.holiday_columns import with_holidays
from autoformer_jax.data.loading import most_scored
from autoformer_jax.data.screening import screened
from autoformer_jax.data.splits import Splits, at_most, least_scored, observed_rows, origins_between
from autoformer_jax.errors import UserError
from autoformer_jax.forecaster.fitted import Fitted
from autoformer_jax.forecaster.fitting import held_out_forecasts
from autoformer_jax.models import Model
from autoformer_jax.runs.preparation import Run
from autoformer_jax.runs.procedure import trained_further
from autoformer_jax.runs.run import procedure_for
from autoformer_jax.tables.panel import Indices, Panel, instant_of, instants_of
from autoformer_jax.training.sharding import DeviceMesh

_log = logging.getLogger(__name__)

# An update takes this share of the fit's steps: more if more of the rows are new.
_LEAST_STEPS, _MOST_STEPS = 1 / 16, 1 / 4
# The share of the fit's learning rate, and the most windows to draw from.
_RATE, _MOST_WINDOWS = 1 / 3, 200_000
# A table with so many times the fit's validation windows replaces a least-squares line.
_WHOLE_TABLE = 5


def require_updatable(fitted: Fitted) -> None:
    """Refuses a forecaster that cannot tell which rows are new."""
    if not (fitted.knows_series or fitted.is_pretrained):
        raise UserError(
            "A forecaster that was trained on a corpus does not know which rows it has seen. Fit"
            " one to the table with start_from, and update that."
        )


def updated(fitted: Fitted, panel: Panel, before: int | None = None, since: Any = None) -> Fitted:
    """Returns the forecaster after it has been calibrated on a table's new rows, and then trained.

    Args:
        fitted: It is left as it is.
        panel: The table.
        before: Only the rows before this instant count. None: all do.
        since: As in `Forecaster.update`.
    """
    if fitted.is_pretrained:
        _log.info("The pretrained model learns nothing from a table, and reads each one anew.")
        return fitted
    given, config = fitted, fitted.config.data
    rows = (np.arange(len(panel.frame)) + 1) * observed_rows(panel, config)
    if before is not None:
        rows *= instants_of(panel.frame.index) < before
    kept = np.arange(len(rows)) < panel.by_row(np.maximum.reduceat(rows, panel.starts))
    if since is not None:
        until, own = fitted.trained_until.copy(), fitted.preprocessor.positions(panel.keys)
        np.minimum.at(until, own[own >= 0], instant_of("since", since, panel.frame.index) - 1)
        fitted = dataclasses.replace(fitted, trained_until=until)
    _warn_of_later_rows(fitted, panel, fitted.seen_until(panel))
    is_new = instants_of(panel.frame.index) > panel.by_row(fitted.seen_until(panel))
    if not (kept & is_new).any():
        _log.info("The table has no rows that are new to the forecaster, which stays as it is.")
        return given
    panel, unseen = panel if kept.all() else panel.where(kept), is_new[kept]
    panel = with_holidays(screened(panel, config), config)

    model, calibration = fitted.model, fitted.calibration
    least = least_scored(fitted.preprocessor.needs)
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
        origins = at_most(fresh, most_scored(config, scaled.needs, len(fresh)))
        model = procedure_for(model.config).reweighed(run, model, origins, unseen)
        forecasts = held_out_forecasts(run, model, origins)
        calibration = calibration.updated(run.dataset, forecasts, unseen)
        model = _trained_on(run, model, fresh, fitted.results)
    # A series that is too short to be measured is still scaled by its history at each forecast.
    is_measured = known | (np.diff(panel.borders) >= (least or config.sizes.history) + config.reach)
    last = np.maximum(instants_of(panel.frame.index)[panel.ends - 1], fitted.seen_until(panel))
    learned = panel.keys, scaled.scaler, last, is_measured
    fitted, held_out = (
        fitted.with_series(*learned),
        fitted.held_out and fitted.held_out.with_series(*learned),
    )
    if held_out and np.array_equal(held_out.trained_until, fitted.trained_until):
        held_out = None  # No series is left with rows that only it could be scored on.
    return dataclasses.replace(fitted, model=model, calibration=calibration, held_out=held_out)


def _trained_on(run: Run, model: Model, fresh: Indices, results: dict[str, Any]) -> Model:
    """Returns the model after a few steps, in which a third of the windows are ``fresh`` ones.

    The others are the run's training windows. ``results`` are those of its fit.
    """
    every, dataset = np.asarray(run.dataset.splits.train), run.dataset
    share = float(np.clip(2 * len(fresh) / len(every), _LEAST_STEPS, _MOST_STEPS))

    def further(own: Run, best_step: int) -> Model:
        if own.takes_steps:
            return _stepped(own, share * best_step)
        # A line is solved on each window once, and a short table only nudges it.
        once = dataclasses.replace(own.dataset.splits, train=np.unique(own.dataset.splits.train))
        own = dataclasses.replace(own, dataset=dataclasses.replace(own.dataset, splits=once))
        weight = len(every) / (_WHOLE_TABLE * results["validation"]["windows"])
        return own.solved(min(weight, 1)).model

    random, count = np.random.RandomState(len(every) % 2**31), min(len(every), _MOST_WINDOWS)
    drawn = np.append(at_most(every, count), random.choice(fresh, count // 2))
    splits = dataclasses.replace(dataset.splits, train=np.sort(drawn))
    run = dataclasses.replace(run, dataset=dataclasses.replace(dataset, splits=splits))
    return procedure_for(model.config).with_each_part(run, model, results, further)


def _stepped(run: Run, requested: float) -> Model:
    """Takes about so many steps at a lower rate, but no more than two passes over the windows."""
    train, windows = run.config.train, run.dataset.training_windows
    steps = max(min(round(requested), 2 * windows // train.batch_size), 1)
    _log.info(f"Training {run.config.model.name} for {steps:,} more steps.")
    train = dataclasses.replace(
        train,
        learning_rate=_RATE * train.learning_rate,
        steps_per_epoch=steps,
        seed=windows % 2**31,
    )
    dataset = dataclasses.replace(run.dataset, series=run.dataset.series.padded())
    config = dataclasses.replace(run.config, train=train)
    return trained_further(dataclasses.replace(run, config=config, dataset=dataset), steps)


def _warn_of_later_rows(fitted: Fitted, panel: Panel, seen: Indices) -> None:
    """Names a series of which the forecaster has seen a later row than the table's last."""
    lasts = panel.frame.index[panel.ends - 1]
    for series in np.flatnonzero(seen > instants_of(lasts))[:1]:
        _log.warning(
            f"The forecaster has seen {panel.describe(series)} up to"
            f" {fitted.time_of(seen[series])}, and the table has it up to {lasts[series]}, so none"
            " of its rows is new. If that date was wrong, give the time of the first row to take in"
            " as since (--since)."
        )
