"""Standardises each column of each series."""

import dataclasses

import numpy as np
import pandas as pd
from numpy.typing import NDArray


@dataclasses.dataclass(frozen=True, eq=False)
class Scaler:
    """Means and population deviations, each ``[series, columns]``.

    They are float64, and values are scaled before they are narrowed for the device: float32
    cannot tell 1e9 from 1e9 + 1.
    """

    mean: NDArray[np.float64]
    deviation: NDArray[np.float64]

    @classmethod
    def fit(cls, values: NDArray[np.float64], series: NDArray[np.int64]) -> "Scaler":
        """Measures ``[rows, columns]`` values, less the NaN, by the series of each row.

        A constant column gets a deviation of 1. One with no values gets the other series' medians.
        """
        groups = pd.DataFrame(values, copy=False).groupby(series)
        # By range, not by deviation: rounding leaves a constant 0.1 a deviation just above 0.
        deviation = groups.std(ddof=0).mask(groups.min() == groups.max(), 1.0)
        mean, deviation = (
            each.fillna(each.median()).fillna(neutral)
            for each, neutral in ((groups.mean(), 0.0), (deviation, 1.0))
        )
        return cls(mean.to_numpy(), deviation.to_numpy())

    def overridden(self, other: "Scaler") -> "Scaler":
        """With the figures of ``other``, where they are not NaN."""
        own = np.isnan(other.mean)
        return Scaler(
            np.where(own, self.mean, other.mean), np.where(own, self.deviation, other.deviation)
        )
