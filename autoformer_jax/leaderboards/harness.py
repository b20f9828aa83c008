"""What every harness needs of a forecaster: a finite forecast of each step that it asks for.

`Forecaster.predict` leaves out a series that it cannot forecast, and leaves a closed day empty. A
harness matches forecasts by their position, and refuses NaN.
"""

import dataclasses
import importlib
import logging
from collections.abc import Callable, Sequence
from typing import Any

import chex
import numpy as np
import pandas as pd

from autoformer_jax.data.scaling import Values
from autoformer_jax.errors import UserError
from autoformer_jax.forecaster import Forecaster

_log = logging.getLogger(__name__)

# Takes the arguments of `Forecaster`, as that class and `Forecaster.pretrained` do.
Make = Callable[..., Forecaster]

# A table with more rows is forecast in even parts, which bounds the memory.
_ROWS_AT_ONCE = 10_000_000


def require_extra(name: str) -> None:
    """Imports the package of that name, or says how to install the extra of the same name."""
    try:
        importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        raise UserError(
            f"{name} is not installed. Install it with: pip install 'autoformer_jax[{name}]'"
        ) from None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Layout:
    """The columns and the step of a harness's tables, under the names of `Forecaster`'s arguments.

    A table's series are numbered, and its rows are sorted by series and time. The numbers spare a
    harness's ids the rules for spelling, under which ``NA`` is none and ``a`` is ``A``.
    """

    series_id: str
    time: str
    frequency: str
    targets: list[str]
    past: list[str]
    future: list[str]
    static: list[str] = dataclasses.field(default_factory=list)
    categorical: list[str] = dataclasses.field(default_factory=list)


class Entrant:
    """A forecaster in one run of a harness, which counts the values that it had to fill in."""

    def __init__(self, make: Make, horizon: int, layout: Layout, settings: dict[str, Any]) -> None:
        if not callable(make):
            raise UserError(
                f"make is a {type(make).__name__}. Give af.Forecaster or af.Forecaster.pretrained"
                " itself, with any settings as keywords. The horizon and the columns are filled in."
            )
        self.forecaster = make(
            horizon, **dataclasses.asdict(layout) | {"verbose": False} | settings
        )
        self._horizon, self._layout = horizon, layout
        self._asked = self._filled = 0
        self._refusal: UserError | None = None

    @property
    def has_weights(self) -> bool:
        """Whether the forecaster is pretrained or fitted."""
        return self.forecaster._fitted is not None

    def fit(self, history: pd.DataFrame) -> None:
        """Fits the forecaster to these rows."""
        self.forecaster.fit(self._readable(history))

    def forecast(
        self,
        history: pd.DataFrame,
        ahead: pd.DataFrame,
        quantiles: Sequence[float],
        point: str = "forecast",
    ) -> Values:
        """Returns ``[series, horizon, targets, 1 + quantiles]``, with no NaN.

        Args:
            history: The rows before the forecast.
            ahead: The rows to forecast, with their future covariates.
            quantiles: The levels, which follow the point forecast on the last axis.
            point: That forecast's column: ``forecast`` for the median, or ``mean``.
        """
        layout = self._layout
        rows = self._readable(pd.concat([history, ahead[self._known]], ignore_index=True))
        history, ahead = rows[: len(history)], rows[len(history) :]
        series = ahead[layout.series_id].unique()
        parts = np.array_split(series, min(-(-len(rows) // _ROWS_AT_ONCE), len(series)))
        values = np.concatenate(
            [
                self._predicted(
                    history[history[layout.series_id].isin(part)],
                    ahead[ahead[layout.series_id].isin(part)],
                    quantiles,
                    point,
                )
                for part in parts
            ]
        ).reshape(len(series), self._horizon, len(layout.targets), -1)
        chex.assert_shape(values, (..., 1 + len(quantiles)))
        is_empty = ~np.isfinite(values)
        self._asked += is_empty[..., 0].size
        self._filled += int(is_empty[..., 0].sum())
        if is_empty.any():
            by_series = history.groupby(layout.series_id)[layout.targets]
            usual = [by_series.quantile(level).reindex(series) for level in (0.5, *quantiles)]
            values = np.where(is_empty, np.nan_to_num(np.stack(usual, axis=-1))[:, None], values)
        return values

    def finish(self) -> float:
        """Returns the share of the values that were filled in, and warns of any.

        Raises:
            UserError: The forecaster refused all rows, so the cause is not in some series.
        """
        asked, filled, refusal = self._asked, self._filled, self._refusal
        self._asked, self._filled, self._refusal = 0, 0, None
        if refusal and filled == asked:
            raise refusal
        if filled:
            _log.warning(
                f"The forecaster gave no forecast for {filled:,} of {asked:,} values. They get the"
                f" quantiles of their own history, or 0 if it is empty. {refusal or ''}".strip()
            )
        return filled / asked

    @property
    def _known(self) -> list[str]:
        return [self._layout.series_id, self._layout.time, *self._layout.future]

    def _readable(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Makes a gap of an infinity, and gives a future covariate's gaps its nearest value."""
        layout = self._layout
        numbers = [
            name
            for name in (*layout.targets, *layout.past, *layout.future)
            if name not in layout.categorical
        ]
        values, series = rows[numbers].astype(float), rows[layout.series_id]
        values = values.where(np.isfinite(values))
        for name in set(layout.future) & set(numbers):
            values[name] = values[name].groupby(series).ffill().groupby(series).bfill().fillna(0)
        return rows.assign(**{name: values[name] for name in numbers})

    def _predicted(
        self, history: pd.DataFrame, ahead: pd.DataFrame, quantiles: Sequence[float], point: str
    ) -> Values:
        """Returns ``[rows ahead, targets, 1 + quantiles]``, with NaN where there is no forecast."""
        layout, columns = self._layout, [point, *(f"q_{level:g}" for level in quantiles)]
        try:
            forecast = self.forecaster.predict(
                history,
                future=ahead[self._known] if layout.future else None,
                quantiles=quantiles,
                mean=point == "mean",
            )
        except UserError as error:  # It does so too if these few series are all short or empty.
            self._refusal = error
            return np.full((len(ahead), len(layout.targets), len(columns)), np.nan)
        for name in columns:  # A model that has no bands is scored as if it were sure.
            forecast[name] = forecast[name].fillna(forecast["forecast"])
        keys = [layout.series_id, layout.time]
        return np.stack(
            [
                ahead[keys].merge(forecast[forecast["target"] == name], "left", keys)[columns]
                for name in layout.targets
            ],
            axis=1,
        )
