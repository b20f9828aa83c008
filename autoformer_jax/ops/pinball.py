"""The loss whose minimum is a quantile. Training, the blend's choice and backtests all use it."""

from typing import Any


def pinball(error: Any, level: Any) -> Any:
    """Returns ``max(level * error, (level - 1) * error)``, in NumPy or in JAX.

    Args:
        error: The truth less the forecast of a quantile.
        level: That quantile's level, between 0 and 1. It broadcasts against the error.
    """
    return level * error - error.clip(max=0)
