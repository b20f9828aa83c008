"""Standardises each column of each series."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

_ROUNDING = 1e-13


def from_sums(origin: Any, count: Any, sums: Any, squares: Any) -> tuple[Any, Any]:
    """Returns the mean and the deviation of values, from sums of their distances from ``origin``.

    A stream reads one series at a time, or adds sums up, so it cannot use `Scaler.fit`. Counted
    from one of the values, a large level costs no precision. A constant gets a deviation of 1, and
    no values a mean of NaN.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.divide(sums, count)
        variance = np.divide(squares, count) - mean**2
        return origin + mean, np.where(variance > 0, np.sqrt(variance), 1)


def mean_and_deviation(column: NDArray[np.float64]) -> tuple[Any, Any]:
    """Returns `from_sums` of one column, without its gaps."""
    values = column[~np.isnan(column)].astype(float)
    distances = values - values[:1]
    return from_sums(values[:1].sum(), len(values), distances.sum(), distances @ distances)


def beyond_precision(
    mean: NDArray[np.float64], deviation: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Returns the part of a mean that would cost float32 the digits of the deviation, mostly 0."""
    return np.asarray(mean - mean.clip(-1000 * deviation, 1000 * deviation))


@dataclasses.dataclass(frozen=True, eq=False)
class Scaler:
    """The statistics that standardise each column of each series.

    They are float64, and values are scaled before they are cast to float32 for the device, because
    float32 cannot tell 1e9 from 1e9 + 1.

    Attributes:
        mean: The ``[series, columns]`` means.
        deviation: The ``[series, columns]`` population standard deviations.

    Example:
        >>> import numpy as np
        >>> from autoformer_jax.data.scaling import Scaler
        >>> values = np.array([[1.0], [5.0], [10.0], [10.0]])
        >>> scaler = Scaler.fit(values, series=np.array([0, 0, 1, 1]))
        >>> scaler.mean.tolist(), scaler.deviation.tolist()
        ([[3.0], [10.0]], [[2.0], [1.0]])
    """

    mean: NDArray[np.float64]
    deviation: NDArray[np.float64]

    @classmethod
    def fit(
        cls,
        values: NDArray[np.float64],
        series: NDArray[np.int64],
        *,
        keep_zero: ArrayLike = False,
        constant_share: ArrayLike | None = None,
    ) -> "Scaler":
        """Computes the mean and the standard deviation of each column of each series.

        Args:
            values: ``[rows, columns]``. NaN values are ignored.
            series: ``[rows]``, the position of each row's series.
            keep_zero: Marks the columns from which to subtract only what `beyond_precision` gives.
            constant_share: For each column, the deviation of a series that is constant but for
                rounding, as a share of its size, or of 1 if that is 0. None: a constant gets 1.

        Returns:
            The scaler. A column that has no values in one series gets the median statistics of the
            other series.
        """
        groups = pd.DataFrame(values, copy=False).groupby(series)
        # Constants are found by their range: rounding gives a constant 0.1 a deviation above 0.
        low, high, deviation = groups.min(), groups.max(), groups.std(ddof=0)
        if constant_share is None:
            deviation = deviation.mask(low == high, 1.0)
        else:
            of_constant = high.abs().replace(0.0, 1.0) * np.asarray(constant_share)
            deviation = deviation.mask(high - low <= _ROUNDING * high.abs(), of_constant)
        means, deviations = (
            each.fillna(each.median()).fillna(neutral).to_numpy()
            for each, neutral in ((groups.mean(), 0.0), (deviation, 1.0))
        )
        return cls(np.where(keep_zero, beyond_precision(means, deviations), means), deviations)

    def overridden(self, other: "Scaler") -> "Scaler":
        """Returns a scaler with the statistics of ``other``, and this one's where those are NaN."""
        missing = np.isnan(other.mean)
        return Scaler(
            np.where(missing, self.mean, other.mean),
            np.where(missing, self.deviation, other.deviation),
        )
