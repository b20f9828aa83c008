"""Keeps scaled covariates near the values that a model was trained on."""

from typing import Any

# In deviations of the training rows.
LIMIT, UNFAMILIAR = 6.0, 100.0


def familiar(x: Any) -> Any:
    """Replaces a value of a NumPy or JAX array that is beyond `UNFAMILIAR` by the mean, 0."""
    return x.clip(-UNFAMILIAR, UNFAMILIAR) * (abs(x) <= UNFAMILIAR).astype(x.dtype)


def limited(x: Any) -> Any:
    """Does the same, and clips the other values at `LIMIT`."""
    return familiar(x).clip(-LIMIT, LIMIT)
