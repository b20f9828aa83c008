"""Standardises each channel."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclasses.dataclass(frozen=True, eq=False)
class Scaler:
    """Each channel's mean and population deviation.

    It works in float64, before values are narrowed for the device: float32 cannot tell
    1e9 from 1e9 + 1.
    """

    mean: NDArray[np.float64]
    deviation: NDArray[np.float64]

    @classmethod
    def fit(cls, values: NDArray[np.float64]) -> "Scaler":
        """Measures ``[rows, channels]`` values. A constant channel gets a deviation of 1."""
        # By range, not by deviation: rounding leaves a constant 0.1 a deviation just above 0.
        constant = np.ptp(values, axis=0) == 0
        return cls(values.mean(axis=0), np.where(constant, 1.0, values.std(axis=0)))

    def select(self, channels: tuple[int, ...]) -> "Scaler":
        """The scaler of those channels alone."""
        return Scaler(self.mean[list(channels)], self.deviation[list(channels)])

    def scale(self, values: ArrayLike) -> NDArray[np.float64]:
        """From original units, for ``[..., channels]`` values."""
        return (np.asarray(values, np.float64) - self.mean) / self.deviation

    def unscale(self, values: ArrayLike) -> NDArray[np.float64]:
        """Back to original units, for ``[..., channels]`` values."""
        return np.asarray(values, np.float64) * self.deviation + self.mean
