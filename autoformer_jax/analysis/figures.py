"""Makes and saves figures without pyplot, so that no window opens and no setting changes."""

import functools
import io
from typing import Any

import pandas as pd
from etils import epath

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


def _picture(figure: Any, form: str) -> bytes:
    picture = io.BytesIO()
    figure.savefig(picture, format=form, dpi=110)
    return picture.getvalue()
