"""Logarithms and differences of the targets, and their inverses."""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from autoformer_jax.errors import UserError, require_choice

Values = NDArray[np.float64]

# The function, its inverse, and what values must be above.
_LOGARITHMS = {"log": (np.log, np.exp, 0), "log1p": (np.log1p, np.expm1, -1)}


@dataclasses.dataclass(frozen=True)
class Transform:
    """A logarithm comes before the difference, in whichever order they are named."""

    names: tuple[str, ...]

    def __post_init__(self) -> None:
        for name in self.names:
            require_choice("A name in data.transforms", name, [*_LOGARITHMS, "difference"])
        if len(self.names) > self.differences + (self._logarithm is not None):
            raise UserError(
                f"data.transforms is {self.names}. Give at most one logarithm and one difference."
            )

    @property
    def differences(self) -> bool:
        return "difference" in self.names

    @property
    def floor(self) -> float:
        """What values must be above."""
        return _LOGARITHMS[self._logarithm][2] if self._logarithm else -np.inf

    def compress(self, values: Values) -> Values:
        """The logarithm alone."""
        return _LOGARITHMS[self._logarithm][0](values) if self._logarithm else values

    def expand(self, values: Values) -> Values:
        """The inverse of `compress`."""
        return _LOGARITHMS[self._logarithm][1](values) if self._logarithm else values

    def apply(self, values: Values, last: Values) -> Values:
        """For ``[..., steps, targets]`` values that follow the ``[..., 1, targets]`` last ones."""
        if not self.differences:
            return self.compress(values)
        return np.diff(self.compress(values), axis=-2, prepend=self.compress(last))

    def undo(self, values: Values, last: Values) -> Values:
        """The inverse of `apply`."""
        if self.differences:
            values = self.compress(last) + values.cumsum(axis=-2)
        return self.expand(values)

    @property
    def _logarithm(self) -> str | None:
        return next((name for name in self.names if name in _LOGARITHMS), None)
