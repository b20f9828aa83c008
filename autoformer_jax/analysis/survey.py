"""Finds and plots a table's periods and breaks before any training, and suggests settings."""

import dataclasses
import shlex
from typing import Any

import numpy as np
import pandas as pd
from etils import epath

from autoformer_jax.analysis.changes import Change, change_of
from autoformer_jax.analysis.plots import new_figure, save_figure, time_axis
from autoformer_jax.batch import Needs, Shapes
from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.defaults import LONGEST_CONTEXT
from autoformer_jax.data.loading import training_periods, with_choices
from autoformer_jax.data.periods import (
    FEWEST_VALUES,
    Spectrum,
    describe_periods,
    detrended,
    sampled_columns,
    with_durations,
    without_average,
)
from autoformer_jax.data.scaling import Values
from autoformer_jax.data.screening import screened
from autoformer_jax.models import AutoformerConfig
from autoformer_jax.tables.files import TableLike
from autoformer_jax.tables.reader import read_series

_MOST_MARKED = 5
_MOST_POINTS = 4000


def plot_periods(
    series: pd.Series,
    periods: pd.DataFrame,
    change: Change | None,
    path: epath.PathLike | None,
    *,
    title: str,
) -> Any:
    """Draws the series and its break, and if it varies, its spectrum and its autocorrelation."""
    residual = detrended(series.to_numpy())
    figure = new_figure(10, 3 if residual is None else 8)
    top, *others = np.atleast_1d(figure.subplots(1 if residual is None else 3))
    times = time_axis(top, series.index)
    marker = "." if len(series) < 100 else ""
    top.plot(times, series.to_numpy(), color="0.3", lw=0.5, marker=marker)
    if change:
        top.axvline(times[series.index.get_loc(change.time)], color="C3", label="break")
        top.legend(loc="upper left")
    if residual is not None:
        marked = periods["period"][:_MOST_MARKED].tolist()
        _plot_spectrum(others[0], residual, marked)
        _plot_autocorrelation(others[1], residual, marked)
    return save_figure(figure, path, title)


def _plot_spectrum(axes: Any, values: Values, marked: list[float]) -> None:
    spectrum = Spectrum.of(values)
    firsts = np.unique(np.geomspace(1, len(spectrum.power) - 1, _MOST_POINTS).astype(int))
    periods = len(values) / firsts
    axes.loglog(periods, np.maximum.reduceat(spectrum.power, firsts), color="0.3", lw=0.7)
    axes.loglog(periods, spectrum.threshold[firsts], color="0.6", ls=":", label="noise threshold")
    for i, period in enumerate(marked):
        axes.axvline(period, color=f"C{i}", lw=4, alpha=0.35, label=f"{period:g}")
    axes.set(xlabel="period, in steps", ylabel="power", yticks=[])
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _plot_autocorrelation(axes: Any, values: Values, marked: list[float]) -> None:
    """Draws the autocorrelation over the periods that fit on one linear axis.

    Variation that is slower than the longest of those periods is removed first.
    """
    shown = [period for period in marked if period <= 30 * min(marked)]
    longest = round(max(shown, default=100))
    rest = without_average(values, longest) if shown and 2 * longest < len(values) else values
    sums = np.fft.irfft(np.abs(np.fft.rfft(rest, 2 * len(rest))) ** 2)
    axes.plot(sums[: min(int(2.2 * longest), len(rest) // 2) + 1] / sums[0], color="0.3", lw=1)
    for period in shown:
        axes.axvline(period, color=f"C{marked.index(period)}", lw=4, alpha=0.35)
    axes.axhline(0, color="0.8", lw=0.7)
    axes.set(xlabel="lag, in steps", ylabel="autocorrelation")


# Periods must explain this share of the variance for a periodic model to gain much.
_STRONG_SHARE = 0.2
_MOST_LAGS = 8


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Survey:
    """The periods and breaks of a table. Printing it gives a report.

    Attributes:
        columns: The sampled columns by name. Each is one target of one series.
        total: The number of such columns in the whole table.
        periods: The periods that at least half of them have in their training rows.
        changes: The latest break of each sampled column that has one.
        context: The context length that training would choose for a named model.
    """

    columns: dict[str, pd.Series]
    total: int
    periods: pd.DataFrame
    changes: dict[str, Change]
    context: int

    def __str__(self) -> str:
        found = describe_periods(self.periods)
        if self.total > 1:
            found = (
                f"Of {self.total:,} series and targets, these were looked at:"
                f" {', '.join(self.columns)}. --data.targets picks others. A period is listed if"
                f" half of them have it, not counting short or constant ones.\n\n{found}"
            )
        breaks = "\n".join(_describe(name, change) for name, change in self.changes.items())
        parts = [found, self._verdict(), self._advice(), breaks or "No break in level or slope."]
        return "\n\n".join(part for part in parts if part)

    def plot(self, path: epath.PathLike | None = None) -> Any:
        """Returns a figure of the first sampled column's periods, and saves it at any ``path``."""
        name, series = next(iter(self.columns.items()))
        return plot_periods(series, self.periods, self.changes.get(name), path, title=name)

    @property
    def _usable(self) -> pd.DataFrame:
        """The periods that fit in the longest default context."""
        return self.periods[self.periods["period"] <= LONGEST_CONTEXT]

    def _verdict(self) -> str:
        if (count := max(series.count() for series in self.columns.values())) < FEWEST_VALUES:
            return f"Too short to tell: it has {count} values, and a period needs {FEWEST_VALUES}."
        if all(detrended(series.to_numpy()) is None for series in self.columns.values()):
            return "The values are constant or a straight line, which needs no model."
        if self.periods.empty:
            return (
                "It does not suit Autoformer, unless covariates drive it. Expect the line"
                " (--model.name=line) or the last value to do as well."
            )
        if self._usable.empty:
            return (
                f"Its periods are all longer than {LONGEST_CONTEXT} steps. It suits Autoformer"
                " better if it is averaged to a coarser step."
            )
        share = min(self.periods["strength"].sum(), 1)
        explained = f"periods explain {share:.0%} of the variance about the trend"
        if share < _STRONG_SHARE:
            return f"It suits Autoformer only in part: {explained}. Compare it with the line."
        return f"It suits Autoformer: {explained}."

    def _advice(self) -> str:
        if self._usable.empty:
            return ""
        period = self._usable["period"].iloc[0]
        lags = int(np.clip(self.context // period, 2, _MOST_LAGS))
        tokens = AutoformerConfig().tokens_for(
            Shapes(context=self.context, horizon=1, channels=1, marks=0)
        )
        every = [max(2 * round(share * period / 2) + 1, 3) for share in (2, 0.5, 1)]
        windows = sorted({tokens.window(steps): steps for steps in every}.values())
        return (
            f"Suggested: a context of {self.context}, {lags} lags, and windows from half the"
            " strongest period to twice it. For autoformer sweep:\n"
            f"  --data.context={self.context} --model.lags={lags}"
            f" --sweep.over model.window={','.join(map(str, windows))}"
        )


def survey(table: TableLike, config: DataConfig) -> Survey:
    """Looks at up to 16 targets of the table's series: for periods, in their training rows."""
    config, panel = read_series(table, config)
    panel, frequency = screened(panel, config), panel.frequency
    targets = tuple(range(len(config.targets)))
    columns, periods = sampled_columns(panel, targets, panel.ends), training_periods(panel, config)
    changes = {name: change_of(series) for name, series in columns.items()}
    return Survey(
        columns=columns,
        total=len(panel.starts) * len(targets),
        periods=with_durations(periods, frequency.length),
        changes={name: change for name, change in changes.items() if change},
        context=with_choices(config, panel, Needs()).sizes.context,
    )


def _describe(name: str, change: Change) -> str:
    time, (before, after) = shlex.quote(str(change.time)), change.slopes
    return (
        f"{name} breaks at {change.time}, {change.rows_after:,} steps before its end: the level"
        f" moves by {change.jump:.3g}, and the slope from {before:.3g} to {after:.3g} a step.\n"
        f"  To use only the rows from then on, give train --data.since={time}, or forecast"
        f" --since={time}. That helps most in a forecast soon after a jump."
    )
