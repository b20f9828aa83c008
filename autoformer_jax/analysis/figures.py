"""Makes and saves figures without pyplot, so that no window opens and no setting changes."""

import io
from typing import Any

import pandas as pd
from etils import epath

from autoformer_jax.errors import require_choice
from autoformer_jax.storage.files import as_path, reaching

_FORMATS = (".png", ".svg", ".pdf")


def new_figure(width: float, height: float) -> Any:
    """Returns an empty matplotlib figure of this size in inches."""
    from matplotlib.figure import Figure  # It is imported here because the import is slow.

    return Figure(figsize=(width, height), layout="constrained")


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


def save_figure(figure: Any, path: epath.PathLike, title: str) -> None:
    """Adds the title, and writes the figure in the format that the path's extension names."""
    require_picture(path)
    figure.suptitle(title, parse_math=False)
    path, picture = as_path(path), io.BytesIO()
    figure.savefig(picture, format=path.suffix[1:].lower(), dpi=110)
    with reaching(path):
        path.write_bytes(picture.getvalue())
