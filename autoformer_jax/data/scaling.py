"""Standardises each column of each series."""

import dataclasses

import numpy as np
import pandas as pd
from numpy.typing import NDArray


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
        cls, values: NDArray[np.float64], series: NDArray[np.int64], *, keep_zero: bool = False
    ) -> "Scaler":
        """Computes the mean and the standard deviation of each column of each series.

        Args:
            values: ``[rows, columns]``. NaN values are ignored.
            series: ``[rows]``, the position of each row's series.
            keep_zero: Subtract only what `beyond_precision` gives, and divide a constant by itself.

        Returns:
            The scaler. A constant column gets a deviation of 1. A column that has no values in one
            series gets the median statistics of the other series.
        """
        groups = pd.DataFrame(values, copy=False).groupby(series)
        # Constants are found by their range: rounding gives a constant 0.1 a deviation above 0.
        of_constant = groups.max().abs().replace(0.0, 1.0) if keep_zero else 1.0
        deviation = groups.std(ddof=0).mask(groups.min() == groups.max(), of_constant)
        mean, deviation = (
            each.fillna(each.median()).fillna(neutral)
            for each, neutral in ((groups.mean(), 0.0), (deviation, 1.0))
        )
        means, deviations = mean.to_numpy(), deviation.to_numpy()
        return cls(beyond_precision(means, deviations) if keep_zero else means, deviations)

    def overridden(self, other: "Scaler") -> "Scaler":
        """Returns a scaler with the statistics of ``other``, and this one's where those are NaN."""
        missing = np.isnan(other.mean)
        return Scaler(
            np.where(missing, self.mean, other.mean),
            np.where(missing, self.deviation, other.deviation),
        )
