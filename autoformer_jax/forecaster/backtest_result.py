"""What a backtest found: its scores, its verdict, its plots and its page."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from autoformer_jax.analysis.outlooks import Outlook, plot_backtest, plot_outlooks
from autoformer_jax.analysis.page import Page, is_page
from autoformer_jax.data.scaling import Values
from autoformer_jax.errors import UserError
from autoformer_jax.evaluation.metrics import MODEL, Tally
from autoformer_jax.evaluation.surprise import RATE
from autoformer_jax.forecaster import drawing
from autoformer_jax.forecaster.anomalies import Surprises
from autoformer_jax.forecaster.backtest_totals import ALL_SERIES, forecast_totals, scores_of_totals
from autoformer_jax.forecaster.distribution import RequestedColumns
from autoformer_jax.forecaster.drawing import LARGEST, TOTAL, WORST, Choice
from autoformer_jax.forecaster.frames import forecast_frame, free_name, key_columns, times_after
from autoformer_jax.forecaster.request import Request
from autoformer_jax.storage.files import PathLike
from autoformer_jax.tables.panel import Indices, instants_of
from autoformer_jax.tables.writing import write_table
from autoformer_jax.training.sharding import own_meshes

# A backtest of more rows than this is only scored.
MOST_FORECASTS = 20_000_000
# Printing it shows so many targets, and a verdict names so many stretches.
_MOST_SHOWN, _MOST_STRETCHES = 4, 3
# A plot shows so many series and targets, each with up to so many forecasts.
_PLOTTED, _PLOTTED_FORECASTS = 3, 28
_LISTED = 20


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Backtest:
    """The result of `Forecaster.backtest`, with errors in the table's original units.

    Print it to see the scores and the verdict.

    Attributes:
        scores: A row for each ``target`` and ``method``. The methods are ``model``,
            ``repeat_last``, ``seasonal_naive`` and ``weekly_naive``. The columns are ``mae``,
            ``rmse``, ``mase``, ``wape`` and ``bias``. The model's rows also have ``quantile_loss``,
            and the share of values within each prediction interval, such as ``coverage_80``.
        windows: The number of forecasts that were scored.
    """

    scores: pd.DataFrame
    windows: int
    _request: Request
    _blocks: list[Request]  # The same windows, each with the weights that forecast it.
    _requested: RequestedColumns
    _tally: Tally
    _surprises: Surprises
    _kept: dict[str, Values]  # [windows, targets, horizon] for each column, unless too many.

    @functools.cached_property
    def by_step(self) -> pd.DataFrame:
        """The scores at each ``step`` of the horizon, counted from 1."""
        table = self._tally.by("step").rename(columns={"position": "step"})
        return table.assign(step=table["step"] + 1)

    @functools.cached_property
    def by_series(self) -> pd.DataFrame:
        """The scores of each series that was scored, with the table's id columns."""
        table = self._tally.by("series").sort_values("position", kind="stable")
        table = table[table["position"].isin(self._request.series)].reset_index(drop=True)
        ids = pd.DataFrame(self._request.panel.id_columns(table.pop("position").to_numpy()))
        return pd.concat([ids, table.rename(columns=self._free)], axis=1)

    @functools.cached_property
    def by_origin(self) -> pd.DataFrame:
        """The scores of each ``origin``, with the number of ``anomalies`` in its horizon."""
        request, config = self._request, self._request.config
        ranks, times = pd.factorize(request.panel.frame.index[request.origins], sort=True)
        table = self._tally.by("origin").sort_values("position", kind="stable", ignore_index=True)
        counts = np.zeros((len(times), len(config.targets)), np.int64)
        for target, rows in enumerate(self._surprises.rows_of_anomalies(RATE)):
            ends = (np.searchsorted(rows, request.origins + x) for x in (config.reach, config.lead))
            np.add.at(counts[:, target], ranks, np.subtract(*ends))
        positions, targets = table.pop("position").to_numpy(), pd.Index(config.targets)
        table.insert(0, "origin", request.panel.in_table_zone(times)[positions])
        return table.assign(
            anomalies=counts[positions, targets.get_indexer(pd.Index(table["target"]))]
        )

    @functools.cached_property
    def anomalies(self) -> pd.DataFrame:
        """The values that the model found most unlikely, as `Forecaster.anomalies` gives them."""
        return self._surprises.anomalies(RATE)

    @functools.cached_property
    def totals(self) -> pd.DataFrame:
        """The scores of sums over the horizon and over groups of series.

        The sums are forecast on first access, from up to 24 origins that are at least a horizon
        apart. The errors are those of the forecast mean.
        """
        return scores_of_totals(self._totals, self._requested.levels)

    @functools.cached_property
    def forecasts(self) -> pd.DataFrame:
        """Every forecast, as `predict` gives it, with its ``origin``, ``step`` and ``actual``."""
        if not self._kept:
            raise UserError(
                f"The backtest made more than {MOST_FORECASTS:,} rows, and kept only the scores."
                " Give a longer stride, a later start or fewer series."
            )
        request, (count, targets, horizon) = self._request, self._kept["forecast"].shape
        windows, keys = (request.series, request.lengths), len(request.config.id_columns)
        values = {self._free(k) if k == "actual" else k: x for k, x in self._kept.items()}
        frame = forecast_frame(request.panel, request.config, *windows, values)
        origins = times_after(request.panel, *windows).repeat(targets * horizon)
        frame.insert(keys, self._free("origin"), origins)
        frame.insert(keys + 1, self._free("step"), np.tile(np.arange(horizon) + 1, count * targets))
        return frame

    @property
    def verdict(self) -> str:
        """A text that says whether the model beats every naive forecast, and where it failed."""
        return "\n".join([*_comparisons(self.scores), *self._failures()])

    def save(self, path: PathLike) -> None:
        """Saves the forecasts or a report.

        Args:
            path: A .csv, .parquet or .xlsx file for `forecasts`, or an .html file for a report.
        """
        if is_page(path):
            self._page().write(path)
        else:
            write_table(self.forecasts, path)

    def plot(self, path: PathLike | None = None, *, series: Choice = LARGEST) -> Any:
        """Plots the last forecasts of some series, and the errors at each step of the horizon.

        Args:
            path: A .png, .svg or .pdf file in which to save the figure. None saves nothing.
            series: The series to plot, as in `Forecaster.plot`. ``"worst"`` picks the series with
                the highest WAPE.

        Returns:
            A Matplotlib figure.
        """
        outlooks, request = self._outlooks(series), self._request
        count = len(np.unique(request.series)) * len(request.config.targets)
        title = f"Backtest of {self.windows:,} forecasts"
        title = drawing.titled(title, request.panel, series, len(outlooks), count)
        return plot_backtest(outlooks, self.by_step, path, title=title)

    def __repr__(self) -> str:
        targets, (wins, count) = self.scores["target"].unique(), self._tally.wins()
        shown = self.scores[self.scores["target"].isin(targets[:_MOST_SHOWN])]
        table = shown.to_string(index=False, na_rep="-", float_format=lambda x: f"{x:.5g}")
        lines = [table, "", f"Over {self.windows:,} windows.", *_comparisons(shown)]
        if len(targets) > _MOST_SHOWN:
            lines.append(f"The scores have {len(targets) - _MOST_SHOWN:,} more targets.")
        if count > 1:
            lines.append(f"The model's MAE is the lowest on {wins:,} of {count:,} series.")
        return "\n".join([*lines, *self._failures()])

    def _free(self, name: str) -> str:
        return free_name(name, self._request.config, "backtest")

    @functools.cached_property
    @own_meshes()
    def _totals(self) -> pd.DataFrame:
        return forecast_totals(self._blocks, self._requested)

    def _failures(self) -> Iterator[str]:
        failures, panel = self._surprises.failures(), self._request.panel
        for target, first, last, _, actual, expected, _ in failures[:_MOST_STRETCHES].itertuples(
            index=False
        ):
            start, end = _as_texts(panel.frame.index[[first, last]])
            when = f"from {start} to {end}" if last > first else f"at {start}"
            where = f" on {panel.describe(int(panel.series_of(first)))}" * (panel.ids is not None)
            yield (
                f"{panel.frame.columns[target]}: the model failed{where} {when}. The"
                f" {'mean' if last > first else 'value'} was {actual:.5g}, and it expected"
                f" {expected:.5g}."
            )
        if len(failures) > _MOST_STRETCHES:
            yield f"Those are the worst of {len(failures):,} failures. The anomalies have them all."

    def _outlooks(self, choice: Choice) -> list[Outlook]:
        request, word = self._request, choice if isinstance(choice, str) else None
        if word == TOTAL and len(request.panel.starts) > 1:
            return list(self._outlooks_of_totals())
        scored, targets = np.unique(request.series), request.config.targets
        if word in (LARGEST, WORST, TOTAL):
            errors, sizes = self._tally.sums("series", "wape")[:, scored]
            counts = self._tally.sums("series", "mae")[1, scored].clip(1)
            wape = errors / np.where(sizes > 0, sizes, np.nan)
            pairs = drawing.ranked(wape if word == WORST else sizes / counts, _PLOTTED)
        else:
            pairs = drawing.named(choice, [request.panel.keys[x] for x in scored], targets)
        return [self._outlook(scored[x], target) for x, target in pairs if self._kept]

    def _outlook(self, series: int, target: int) -> Outlook:
        """Returns the last forecasts, about a horizon apart, or those up to its worst failure."""
        request, panel, config = self._request, self._request.panel, self._request.config
        own, horizon = np.flatnonzero(request.series == series), config.reach - config.lead
        stride = int(np.median(np.diff(request.origins[own]))) if len(own) > 1 else horizon
        own = own[:: -max(horizon // stride, 1)][::-1]
        failures = self._surprises.failures().query(f"target == {target}")
        lasts = failures["last"][panel.series_of(failures["last"].to_numpy(int)) == series]
        stop = np.searchsorted(request.origins[own], lasts.iloc[0]) + 3 if len(lasts) else len(own)
        own = own[: max(stop, _PLOTTED_FORECASTS)][-_PLOTTED_FORECASTS:]
        rows: Indices = request.origins[own, None] + config.lead + np.arange(horizon)
        columns = {name: x[own, target].ravel() for name, x in self._kept.items()}
        every = np.arange(rows.min(), rows.max() + 1)
        forecast = pd.DataFrame(columns, rows.ravel()).groupby(level=0).last().reindex(every)
        history = panel.frame.iloc[every, target]
        return Outlook(
            label=drawing.label_of(panel, series, target),
            history=history,
            forecast=forecast.set_axis(history.index),
            anomalies=history[np.isin(every, self._surprises.rows_of_anomalies(RATE)[target])],
        )

    def _outlooks_of_totals(self) -> Iterator[Outlook]:
        panel, totals = self._request.panel, self._totals
        totals = totals[(totals["by"] == ALL_SERIES) & (totals["over"] == "step")]
        totals = drawing.on_local_clock(panel, totals, "time")
        instants, span = instants_of(panel.frame.index), instants_of(totals.index)
        times = panel.frame.index[(instants >= span.min()) & (instants <= span.max())].unique()
        for target, own in list(totals.groupby("target", sort=False))[:_PLOTTED]:
            own = own[~own.index.duplicated()].reindex(times.sort_values())
            yield Outlook(label=f"All series\n{target}", history=own["actual"], forecast=own)

    def _page(self) -> Page:
        request, config = self._request, self._request.config
        panel, count = request.panel, len(np.unique(request.series))
        first, last = _as_texts(panel.frame.index[request.origins].sort_values()[[0, -1]])
        zone = getattr(panel.frame.index, "tz", None)
        page = Page(f"Backtest of {', '.join(config.targets[:_MOST_SHOWN])}")
        page.text(
            f"The {request.fitted.model.summary} model made {self.windows:,} forecasts of"
            f" {config.reach - config.lead:,} steps for {count:,} series, starting from {first} to"
            f" {last}. Each saw only the rows before it." + f" Times are in {zone}." * bool(zone)
        )
        page.section("Verdict", *self.verdict.splitlines())
        page.table(self.scores)
        page.text(
            "MAE is the mean absolute error, and WAPE the same as a share of the actual values."
            " MASE is the MAE over that of repeating the last season. Bias is the forecast less the"
            " actual value. The quantile loss scores the bands, and coverage is the share of values"
            " within a band. The other methods simply repeat earlier values."
        )
        if self.scores["quantile_loss"].notna().any():
            page.section("Totals", "The same for sums, from a sample of the forecasts.")
            page.table(self.totals)
            if count > 1:
                page.figure(plot_outlooks(self._outlooks(TOTAL), None, title="", past="actual"))
        page.section("The worst series" if count > 1 else "The series")
        own = self.by_series[self.by_series[self._free("method")] == MODEL]
        page.table(
            own.nlargest(_LISTED // 2, self._free("wape")).drop(columns=self._free("method"))
        )
        if outlooks := self._outlooks(WORST):
            page.figure(plot_outlooks(outlooks, None, title="", past="actual"))
        page.section("Errors and coverage by step", "An 80% band should hold 80% of the values.")
        page.figure(plot_backtest([], self.by_step, None, title=""))
        found, judged = self.anomalies, np.isfinite(self._surprises.values[2]).sum()
        page.section(
            "Anomalies",
            f"Of {judged:,} values, the model found {len(found):,} very unlikely."
            f" Up to {_LISTED} are listed. A score of 6 means a chance of one in a million."
            " Within a failure, a value is compared with a forecast from the rows before that.",
        )
        found = found.nlargest(_LISTED, found.columns[-1])
        page.table(
            found.assign(**{x: _as_texts(pd.Index(found[x]), zone) for x in key_columns(config)})
        )
        return page


def _as_texts(times: pd.Index, zone: Any = None) -> list[str]:
    """Returns times on a local clock, without its offset, and dates without a midnight."""
    if isinstance(times, pd.DatetimeIndex):
        times = (times.tz_convert(zone) if zone else times).tz_localize(None)
    return times.astype(str).tolist()


def _comparisons(scores: pd.DataFrame) -> Iterator[str]:
    for target, rows in scores.groupby("target", sort=False):
        mae = rows.set_index("method")["mae"]
        if mae.isna().all():
            yield f"{target}: there are no values to score."
            continue
        best = str(mae.drop(MODEL).idxmin())
        outcome = "beats every" if mae[MODEL] < mae[best] else "does not beat the best"
        yield (
            f"{target}: the model {outcome} naive forecast. Its MAE is {mae[MODEL]:.5g},"
            f" against {mae[best]:.5g} for {best}."
        )
