"""Plots a series with its spectrum and its autocorrelation."""

from typing import Any

import numpy as np
import pandas as pd
from etils import epath

from autoformer_jax.analysis.changes import Change
from autoformer_jax.analysis.figures import new_figure, save_figure, time_axis
from autoformer_jax.data.periods import detrended, without_average
from autoformer_jax.data.spectrum import Spectrum
from autoformer_jax.data.transforms import Values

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
