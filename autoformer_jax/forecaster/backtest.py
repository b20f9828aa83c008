"""A rolling backtest on the rows that a forecaster was not trained on."""

import collections
import dataclasses
import logging

import numpy as np
import pandas as pd
from etils import epath

from autoformer_jax.analysis.forecast_plots import plot_errors_by_step
from autoformer_jax.data.scaled_panel import ScaledPanel
from autoformer_jax.data.splits import TEST_FRACTION, origins_between
from autoformer_jax.data.transforms import Values
from autoformer_jax.errors import UserError, require_integer
from autoformer_jax.forecaster.distribution import Distribution, floors_of
from autoformer_jax.forecaster.fitted import Fitted
from autoformer_jax.forecaster.history import with_padding
from autoformer_jax.tables.frequency import DAY
from autoformer_jax.tables.grid import Grid
from autoformer_jax.tables.panel import Indices, Panel, instants_of
from autoformer_jax.training.evaluation import Errors, Mean

_log = logging.getLogger(__name__)

_MODEL = "model"


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Backtest:
    """Errors in original units. Printing it shows the scores and the verdict.

    Attributes:
        scores: A row for each ``target`` and ``method``, which is ``model``, ``repeat_last``,
            ``seasonal_naive`` or ``weekly_naive``. It has ``mae``, ``rmse``, ``mase``, and for the
            model the share of values within each interval, as in ``coverage_80``.
        by_step: The same for each ``step`` of the horizon, from 1.
        windows: The count of forecasts that were scored.
    """

    scores: pd.DataFrame
    by_step: pd.DataFrame
    windows: int

    @property
    def verdict(self) -> str:
        """For each target, whether the model's MAE is below that of every naive forecast."""
        lines = []
        for target, rows in self.scores.groupby("target", sort=False):
            mae = rows.set_index("method")["mae"]
            if mae.isna().all():
                lines.append(f"{target}: there are no values to score.")
                continue
            best = str(mae.drop(_MODEL).idxmin())
            outcome = "beats every" if mae[_MODEL] < mae[best] else "does not beat the best"
            lines.append(
                f"{target}: the model {outcome} naive forecast. Its MAE is {mae[_MODEL]:.5g},"
                f" against {mae[best]:.5g} for {best}."
            )
        return "\n".join(lines)

    def plot(self, path: epath.PathLike) -> None:
        """Draws the error and the coverage by step into a .png, .svg or .pdf file."""
        plot_errors_by_step(self.by_step, path, title=f"Backtest of {self.windows:,} forecasts")

    def __repr__(self) -> str:
        table = self.scores.to_string(index=False, na_rep="-", float_format=lambda x: f"{x:.5g}")
        return f"{table}\n\nOver {self.windows:,} windows.\n{self.verdict}"


def backtest(fitted: Fitted, grid: Grid, levels: list[float], stride: int) -> Backtest:
    """Forecasts from every ``stride``-th origin, each time from the rows before it alone."""
    require_integer("stride", stride, 1)
    config, lengths = fitted.config.data, _rows_before_the_test(fitted, grid.panel)
    config = dataclasses.replace(config, context=fitted.context_for(np.diff(grid.panel.borders)))
    if fitted.from_corpus and not fitted.is_pretrained:
        _log.info("Each series counts as new. If the corpus had its last rows, scores may flatter.")
        grid, lengths = with_padding(grid, lengths, config.sizes.history)
    panel, least = grid.panel, 1 if fitted.takes_any_history else config.sizes.history
    firsts = np.minimum(panel.starts + np.maximum(lengths, least), panel.ends)
    origins = origins_between(panel, config, firsts, panel.ends, least)
    series = panel.series_of(origins)
    origins = origins[(np.arange(len(origins)) - np.searchsorted(series, series)) % stride == 0]
    if not len(origins) and fitted.is_pretrained:
        raise UserError(
            f"A backtest needs {config.horizon:,} rows to score and some before them, and no series"
            " has them with values. Shorten the horizon."
        )
    if not len(origins):
        raise UserError(
            f"A backtest needs {config.horizon:,} rows that the model was not trained on, after"
            f" {least:,} rows of history, and no series has them with values."
            + (" It was refitted on all its rows." if fitted.refitted else "")
            + " Give a table that goes on further."
        )
    times = panel.frame.index[origins]
    _log.info(f"Scoring {len(origins):,} forecasts that start from {times.min()} to {times.max()}.")

    preprocessor = dataclasses.replace(fitted.preprocessor, config=config)
    dataset = preprocessor.for_series(panel).transform(panel, firsts)
    seasons = {"repeat_last": 1, "seasonal_naive": dataset.season}
    if (length := grid.frequency.length or DAY) < DAY and 7 * DAY % length == 0:
        seasons["weekly_naive"] = int(7 * DAY // length)
    divisors = _naive_mae(dataset, firsts)
    floors = floors_of(panel, config, origins, panel.series_of(origins))
    errors: dict[str, Errors] = collections.defaultdict(Errors)
    means: dict[str, dict[str, Mean]] = collections.defaultdict(
        lambda: collections.defaultdict(Mean)
    )
    for part in fitted.forecasts(fitted.model, dataset, origins):
        rows = part.origins
        ahead = Distribution(dataset, part, fitted.calibration, floors[origins.searchsorted(rows)])
        truth, forecast = dataset.truth(rows), ahead.quantile(0.5)
        if fitted.takes_any_history:  # A target with no value in its context has no forecast.
            truth = np.where(np.isnan(forecast), np.nan, truth)
        divisor = divisors[panel.series_of(rows)][:, None]
        naive = {method: dataset.naive(rows, season) for method, season in seasons.items()}
        for method, values in {_MODEL: forecast, **naive}.items():
            errors[method].add(values, truth)
            means[method]["mase"].add(np.abs(values - truth) / divisor, ~np.isnan(truth + divisor))
        for level in levels:
            low, high = ahead.band(level)
            means[_MODEL][f"coverage_{level:g}"].add(
                (low <= truth) & (truth <= high), ~np.isnan(truth)
            )

    figures = {
        method: {"mae": own.absolute, "rmse": own.squared, **means[method]}
        for method, own in errors.items()
    }
    return Backtest(
        scores=_tabulate(figures, dataset.target_names, by_step=False).drop(columns="step"),
        by_step=_tabulate(figures, dataset.target_names, by_step=True),
        windows=len(origins),
    )


def _rows_before_the_test(fitted: Fitted, panel: Panel) -> Indices:
    """Counts each series' rows that are not scored. A new series is scored on its last rows."""
    sizes, config = np.diff(panel.borders), fitted.config.data
    positions = fitted.preprocessor.positions(panel.keys)
    seen = instants_of(panel.frame.index) <= panel.by_row(fitted.seen_until(panel))
    test = (sizes * (config.test_fraction or TEST_FRACTION)).astype(int).clip(config.sizes.horizon)
    return np.where(positions < 0, sizes - test, panel.count_by_series(seen))


def _naive_mae(dataset: ScaledPanel, firsts: Indices) -> Values:
    """Returns MASE's ``[series, targets]`` divisor from the earlier rows, or NaN if it is 0."""
    panel = dataset.panel
    series = panel.by_row(np.arange(len(firsts)))
    before = dataset.table[dataset.target_names].reset_index(drop=True)
    before[np.arange(len(before)) >= firsts[series]] = np.nan
    mae = before.groupby(series).diff(dataset.season).abs().groupby(series).mean()
    return mae.where(mae > 0).to_numpy()


def _tabulate(
    figures: dict[str, dict[str, Mean]], targets: list[str], *, by_step: bool
) -> pd.DataFrame:
    means = {
        method: {name: np.atleast_2d(mean.over(() if by_step else 0)) for name, mean in own.items()}
        for method, own in figures.items()
    }
    table = pd.concat(
        pd.DataFrame(
            {"target": target, "method": method, "step": np.arange(len(own["mae"])) + 1}
            | {name: values[:, i] for name, values in own.items()}
        )
        for i, target in enumerate(targets)
        for method, own in means.items()
    )
    return table.assign(rmse=table["rmse"] ** 0.5).reset_index(drop=True)
