"""The result of a backtest: its forecasts, its scores and its plot."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import pandas as pd

from autoformer_jax.analysis.forecast_plots import Outlook, plot_backtest
from autoformer_jax.errors import UserError
from autoformer_jax.evaluation.metrics import MODEL
from autoformer_jax.storage.files import PathLike
from autoformer_jax.tables.writing import write_table

# A backtest of more rows than this is only scored.
MOST_FORECASTS = 20_000_000
_MOST_SHOWN = 4


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Backtest:
    """Errors in original units. Printing it shows the scores and the verdict.

    Attributes:
        scores: A row for each ``target`` and ``method``, which is ``model``, ``repeat_last``,
            ``seasonal_naive`` or ``weekly_naive``. It has ``mae``, ``rmse``, ``mase``, ``wape`` and
            ``bias``. The model's also has ``quantile_loss``, and the share of values within each
            interval, as in ``coverage_80``.
        by_step: The same for each ``step`` of the horizon, from 1.
        windows: The count of forecasts that were scored.
        by_series: The same for each series that has any, under the table's id columns.
    """

    scores: pd.DataFrame
    by_step: pd.DataFrame
    windows: int
    by_series: pd.DataFrame = dataclasses.field(default_factory=pd.DataFrame)
    _frame: Callable[[], pd.DataFrame] | None = None
    _outlooks: tuple[Outlook, ...] = ()
    # How many series the model forecast better than any naive forecast did, and of how many.
    _wins: tuple[int, int] = (0, 0)

    @functools.cached_property
    def forecasts(self) -> pd.DataFrame:
        """The rows that `predict` gives at each ``origin``, with ``step`` and ``actual``."""
        if self._frame is None:
            raise UserError(
                f"The backtest made more than {MOST_FORECASTS:,} rows, and kept only the scores."
                " Give a longer stride, a later start or fewer series."
            )
        return self._frame()

    @property
    def verdict(self) -> str:
        """For each target, whether the model's MAE is below that of every naive forecast."""
        lines = []
        for target, rows in self.scores.groupby("target", sort=False):
            mae = rows.set_index("method")["mae"]
            if mae.isna().all():
                lines.append(f"{target}: there are no values to score.")
                continue
            best = str(mae.drop(MODEL).idxmin())
            outcome = "beats every" if mae[MODEL] < mae[best] else "does not beat the best"
            lines.append(
                f"{target}: the model {outcome} naive forecast. Its MAE is {mae[MODEL]:.5g},"
                f" against {mae[best]:.5g} for {best}."
            )
        return "\n".join(lines)

    def save(self, path: PathLike) -> None:
        """Writes `forecasts` into a .csv, .parquet or .xlsx file."""
        write_table(self.forecasts, path)

    def plot(self, path: PathLike | None = None) -> Any:
        """Returns a figure of the first series' last forecasts, and of the errors by step.

        With a ``path``, it is also written into that .png, .svg or .pdf file.
        """
        title = f"Backtest of {self.windows:,} forecasts"
        return plot_backtest(self._outlooks, self.by_step, path, title=title)

    def __repr__(self) -> str:
        targets = self.scores["target"].unique()
        shown = dataclasses.replace(
            self, scores=self.scores[self.scores["target"].isin(targets[:_MOST_SHOWN])]
        )
        table = shown.scores.to_string(index=False, na_rep="-", float_format=lambda x: f"{x:.5g}")
        lines = [table, "", f"Over {self.windows:,} windows.", shown.verdict]
        if len(targets) > _MOST_SHOWN:
            lines.append(f"The scores have {len(targets) - _MOST_SHOWN:,} more targets.")
        if self._wins[1] > 1:
            lines.append(
                "The model's MAE is the lowest on {:,} of {:,} series.".format(*self._wins)
            )
        return "\n".join(lines)
