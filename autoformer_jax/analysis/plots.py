"""What all plots share, and those of runs and sweeps. It uses no pyplot, so no window opens."""

import functools
import io
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from etils import epath

from autoformer_jax.data.dataset import Dataset
from autoformer_jax.errors import require_choice
from autoformer_jax.storage.files import as_path, write_output

_FORMATS = (".png", ".svg", ".pdf")


def new_figure(width: float, height: float) -> Any:
    """Returns an empty matplotlib figure of this size in inches, which a notebook can show."""
    from matplotlib.figure import Figure  # It is imported here because the import is slow.

    figure = Figure(figsize=(width, height), layout="constrained")
    # A notebook knows figures only once pyplot is in use, but it shows anything with this method.
    figure._repr_png_ = functools.partial(_picture, figure, "png")  # type: ignore[attr-defined]
    return figure


def time_axis(axes: Any, times: pd.Index) -> pd.Index:
    """Formats the x axis for these times, and returns them as local times without a zone."""
    from matplotlib import dates

    if not isinstance(times, pd.DatetimeIndex):
        return times
    locator = dates.AutoDateLocator(minticks=3, maxticks=7)
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
    return times.tz_localize(None)


def require_picture(path: epath.PathLike) -> None:
    """Raises a `UserError` unless the path ends in .png, .svg or .pdf."""
    require_choice("The plot's file ending", as_path(path).suffix.lower(), _FORMATS)


def save_figure(figure: Any, path: epath.PathLike | None, title: str) -> Any:
    """Adds the title, and returns the figure. A path gets it in the format of its ending."""
    figure.suptitle(title, parse_math=False)
    if path is not None:
        require_picture(path)
        write_output(as_path(path), _picture(figure, as_path(path).suffix[1:].lower()))
    return figure


def as_svg(figure: Any) -> bytes:
    """Returns a picture whose text a browser sets, since its fonts have more scripts than ours."""
    import matplotlib

    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        return _picture(figure, "svg")


def _picture(figure: Any, form: str) -> bytes:
    picture = io.BytesIO()
    figure.savefig(picture, format=form, dpi=110)
    return picture.getvalue()


_MOST_TARGETS = 8


def plot_forecasts(
    dataset: Dataset, origins: np.ndarray, forecasts: np.ndarray, path: epath.Path, *, title: str
) -> None:
    """Draws history, truth and forecast in original units, with a row for each target.

    If there are more than eight targets, the last eight are drawn, because benchmarks put their
    main target last.
    """
    shapes, panel = dataset.shapes, dataset.panel
    targets = range(len(shapes.targets))[-_MOST_TARGETS:]
    figure = new_figure(1 + 4.5 * len(origins), 1.6 + 1.7 * len(targets))
    grid = figure.subplots(len(targets), len(origins), sharex="col", squeeze=False)
    for row, target in zip(grid, targets, strict=True):
        column = dataset.table.iloc[:, shapes.targets[target]]
        row[0].set_ylabel(dataset.target_names[target], parse_math=False)
        for axes, origin, forecast in zip(row, origins, forecasts, strict=True):
            shown = min(dataset.whole_context, origin - panel.starts[panel.series_of(origin)])
            values = column.iloc[origin - shown : origin + shapes.horizon]
            if values.index.hasnans:  # A corpus may have undated series among its dated ones.
                values = values.set_axis(range(-shown, shapes.horizon))
            past, future = values.iloc[:shown], values.iloc[shown:]
            times, marker = time_axis(axes, future.index), "." if shapes.horizon == 1 else None
            axes.plot(time_axis(axes, past.index), past, color="0.55", lw=1, label="history")
            axes.plot(times, future, c="k", lw=1, marker=marker, label="truth")
            axes.plot(times, forecast[:, target], c="C1", marker=marker, label="forecast")
    for axes, series in zip(grid[0], panel.series_of(origins), strict=True):
        axes.set_title(panel.keys[series], parse_math=False)
    figure.legend(handles=grid[0, 0].lines, loc="outside lower center", ncols=3, frameon=False)
    save_figure(figure, path, title)


def plot_sweep(
    table: pd.DataFrame,
    scales: Mapping[str, str | None],
    metrics: pd.DataFrame,
    path: epath.Path,
    *,
    title: str,
) -> None:
    """Draws the validation MSE by step, and against each swept setting.

    Args:
        table: The sweep's ranked table. Members that diverged are only counted in the title.
        scales: The axis scale of each setting: ``linear``, ``log``, or None if its values were
            given as a list.
        metrics: The sweep's logged metrics, with a row for each member and step.
        path: The image file to write.
        title: The figure's title.
    """
    ranked = table[table["rank"].notna()]
    columns = min(len(scales) + 1, 4)
    rows = -(-(len(scales) + 1) // columns)
    figure = new_figure(0.6 + 3.4 * columns, 0.9 + 3 * rows)
    curves, *panels = (figure.add_subplot(rows, columns, i + 1) for i in range(len(scales) + 1))

    winner = ranked["member"].iloc[0]
    measured = metrics[metrics["validation_mse"].notna() & metrics["member"].isin(ranked["member"])]
    for member, curve in measured.groupby("member"):
        color, order = ("C1", 3) if member == winner else ("0.6", 2)
        curves.plot(curve["step"], curve["validation_mse"], marker=".", color=color, zorder=order)
    curves.set(xlabel="step", ylabel="validation MSE")
    for axes, (name, scale) in zip(panels, scales.items(), strict=True):
        _plot_setting(axes, ranked[name], ranked["validation_mse"].to_numpy(), scale)
        axes.set_xlabel(name)
    if ranked["validation_mse"].max() > 10 * ranked["validation_mse"].min():
        for axes in (curves, *panels):
            axes.set_yscale("log")
    for axes in panels[:1]:
        figure.legend(handles=axes.lines[::-1], loc="outside lower center", ncols=2, frameon=False)
    diverged = len(table) - len(ranked)
    save_figure(figure, path, title + (f", of which {diverged} diverged" if diverged else ""))


def _plot_setting(axes: Any, values: pd.Series, mse: np.ndarray, scale: str | None) -> None:
    """Draws the MSE against one setting. A short list of values gets evenly spaced ticks."""
    if scale or (values.nunique() > 8 and values.notna().all() and values.dtype.kind in "if"):
        x = values.to_numpy(float)
        axes.set_xscale(scale or ("log" if x.max() > 20 * x.min() > 0 else "linear"))
        axes.tick_params("x", which="both", labelrotation=90 if axes.get_xscale() == "log" else 0)
    else:
        x, labels = pd.factorize(values, sort=True, use_na_sentinel=False)
        texts = ["None" if pd.isna(label) else str(label) for label in labels]
        axes.set_xticks(range(len(texts)), texts, rotation=45 if len("".join(texts)) > 24 else 0)
        axes.margins(x=0.2)
    axes.plot(x[1:], mse[1:], "o", color="0.6", label="other members")
    axes.plot(x[:1], mse[:1], "o", color="C1", label="winner")
