"""Applies logarithms and differencing to the targets, and inverts them."""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from autoformer_jax.errors import UserError, require_choice

Values = NDArray[np.float64]

# Each entry holds the function, its inverse, and the bound that values must exceed.
_LOGARITHMS = {"log": (np.log, np.exp, 0), "log1p": (np.log1p, np.expm1, -1)}


@dataclasses.dataclass(frozen=True)
class Transform:
    """The transforms of the targets: at most one logarithm and one difference.

    The logarithm is applied first, whatever the order of the names.

    Attributes:
        names: A selection of ``log``, ``log1p`` and ``difference``.
    """

    names: tuple[str, ...]

    def __post_init__(self) -> None:
        for name in self.names:
            require_choice("A name in data.transforms", name, [*_LOGARITHMS, "difference"])
        if self.names.count("difference") > 1 or sum(n in _LOGARITHMS for n in self.names) > 1:
            raise UserError(
                f"data.transforms is {self.names}. Give at most one logarithm and one difference."
            )

    @property
    def differences(self) -> bool:
        """Whether the targets are differenced."""
        return "difference" in self.names

    @property
    def floor(self) -> float:
        """The bound that every value must exceed for the logarithm to be defined."""
        return _LOGARITHMS[self._logarithm][2] if self._logarithm else -np.inf

    def compress(self, values: Values) -> Values:
        """Applies the logarithm, if there is one, without differencing."""
        return _LOGARITHMS[self._logarithm][0](values) if self._logarithm else values

    def expand(self, values: Values) -> Values:
        """Inverts `compress`."""
        return _LOGARITHMS[self._logarithm][1](values) if self._logarithm else values

    def apply(self, values: Values, last: Values) -> Values:
        """Transforms ``[..., steps, targets]`` values.

        ``last`` is ``[..., 1, targets]``, the values one step earlier, from which the first
        difference is taken.
        """
        if not self.differences:
            return self.compress(values)
        return np.diff(self.compress(values), axis=-2, prepend=self.compress(last))

    def undo(self, values: Values, last: Values) -> Values:
        """Inverts `apply`, given the same ``last`` values in original units."""
        if self.differences:
            values = self.compress(last) + values.cumsum(axis=-2)
        return self.expand(values)

    @property
    def _logarithm(self) -> str | None:
        return next((name for name in self.names if name in _LOGARITHMS), None)
