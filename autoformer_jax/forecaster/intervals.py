"""Prediction intervals by split conformal prediction, for each target and step of the horizon."""

import dataclasses
import numbers
from collections.abc import Iterable

import numpy as np

from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.transforms import Values
from autoformer_jax.errors import UserError
from autoformer_jax.tables.panel import Indices

_LEVELS = np.linspace(0, 100, 201)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Calibration:
    """The errors on held-out windows, each in a unit that grows with its context's unrest.

    Attributes:
        quantiles: ``[201, horizon, targets]``, at each half percent.
        usual_unrest: ``[targets]``, its mean over those windows.
        windows: Their count.
    """

    quantiles: Values
    usual_unrest: Values
    windows: int

    @classmethod
    def fit(cls, dataset: Dataset, origins: Indices, forecast: Values) -> "Calibration":
        """From the forecasts at those origins, in original units."""
        unrest = np.concatenate([_unrest(dataset, part) for part in np.array_split(origins, 64)])
        usual = np.maximum(unrest.mean(axis=(0, 1)), 1e-6)
        compress = dataset.transform.compress
        errors = np.abs(compress(dataset.truth(origins)) - compress(forecast))
        errors = np.sort(errors / _unit(dataset, origins, unrest, usual), axis=0)  # NaN last.
        counts = (~np.isnan(errors)).sum(axis=0)
        ranks = np.ceil((counts + 1) * _LEVELS[:, None, None] / 100).clip(1, np.maximum(counts, 1))
        quantiles = np.take_along_axis(errors, ranks.astype(int) - 1, axis=0)
        return cls(quantiles=quantiles, usual_unrest=usual, windows=len(origins))

    def bands(
        self, dataset: Dataset, origins: Indices, forecast: Values, levels: Iterable[float]
    ) -> dict[str, tuple[Values, Values]]:
        """The low and high ends, in original units, by the level as column names spell it."""
        transform, bands = dataset.transform, {}
        centre = transform.compress(forecast)
        unit = _unit(dataset, origins, _unrest(dataset, origins), self.usual_unrest)
        for level in levels:
            half = unit * self.quantiles[np.searchsorted(_LEVELS, level)]
            bands[f"{level:g}"] = transform.expand(centre - half), transform.expand(centre + half)
        return bands


def checked_levels(levels: Iterable[float] | float | None) -> list[float]:
    """In rising order."""
    given = list(levels) if isinstance(levels, Iterable) else [] if levels is None else [levels]
    if not all(isinstance(level, numbers.Real) and 1 <= level < 100 for level in given):
        raise UserError(f"levels is {levels!r}. Give percentages from 1 to below 100, such as 80.")
    return sorted(set(map(float, given)))


def _unrest(dataset: Dataset, origins: Indices) -> Values:
    """``[windows, 1, targets]``: the context's mean change over a season, in deviations."""
    context = dataset.shapes.context
    lag = dataset.season if 2 * dataset.season <= context else 1
    past = dataset.filled_targets[origins[:, None] + np.arange(-context, 0)]
    past = dataset.transform.compress(past)
    changes = np.nansum(np.abs(past[:, lag:] - past[:, :-lag]), axis=1, keepdims=True)
    return np.asarray(changes / max(context - lag, 1) / dataset.scales(origins)[1])


def _unit(dataset: Dataset, origins: Indices, unrest: Values, usual: Values) -> Values:
    """Half of it is fixed, so that a calm context does not close the band."""
    return dataset.scales(origins)[1] * (unrest + usual) / 2
