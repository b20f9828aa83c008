"""Calibrates a blend's bands, from its forecasts of held-out windows."""

import numpy as np

from autoformer_jax.data.transforms import Values
from autoformer_jax.models.zero_shot.network import MEDIAN, QUANTILES
from autoformer_jax.runs.choice import PRIOR_WINDOWS, HeldOut

# Bands are calibrated for each of so many parts of the horizon, by a factor within these.
_LEADS, _FACTORS = 3, (0.4, 4.0)
# The levels of the median, and of the upper ends of the two bands.
_LEVELS = (0.5, 0.9, 0.975)
# In an update, the bands so far count for so many windows that do not overlap.
_SETTLED_WINDOWS = 20
# An hour's factor draws on the hours around it, with weights of this deviation.
_NEARBY_HOURS = 1.25


def stretch_for(
    held_out: HeldOut, shares: Values, horizon: int, before: Values | None = None
) -> Values:
    """Returns the blend's ``stretch``: the factors that minimise the pinball loss of two bands.

    With few windows they stay near 1, or in an update near what they were ``before``.
    """
    errors, factors, count = held_out.errors @ shares, [], held_out.independent
    parts = np.array_split(np.arange(len(held_out.steps)), min(_LEADS, len(held_out.steps)))
    middles = [held_out.steps[part].mean() for part in parts]

    def factor(errors: Values, widths: Values, band: int, step: float) -> float:
        if before is None:
            return float(_factor(errors, widths, band) ** (count / (count + PRIOR_WINDOWS)))
        return _moved(before[round(step), band - 1], errors, widths, band, count)

    for part, step in zip(parts, middles, strict=True):
        median, inner, outer = _mirrored(errors[:, part][held_out.counted[:, part]])
        first = factor(median, median - inner, 1, step)
        factors.append([first, factor(median - first * (median - inner), inner - outer, 2, step)])
    columns = [np.interp(np.arange(horizon), middles, x) for x in np.transpose(factors)]
    return np.stack(columns, axis=1)


def hourly_for(held_out: HeldOut, shares: Values, stretch: Values) -> Values:
    """Returns the blend's ``hourly``: what the 80% band still needs at each hour of the day."""
    counted, count = held_out.counted, held_out.independent
    median, inner, _ = _mirrored((held_out.errors @ shares)[counted])
    stretches, hours = (
        np.tile(np.broadcast_to(x[..., None], counted.shape)[counted], 2)
        for x in (stretch[held_out.steps, 0], held_out.hours)
    )
    distances = (hours - np.arange(24)[:, None] + 12) % 24 - 12
    nearness = np.exp(-((distances / _NEARBY_HOURS) ** 2) / 2)
    factors = np.array([_factor(median, stretches * (median - inner), 1, x) for x in nearness])
    return np.asarray(factors ** (count / (count + PRIOR_WINDOWS)))


def _mirrored(errors: Values) -> list[Values]:
    """Returns the errors at `_LEVELS`, with the lower half mirrored, since a bias seldom lasts."""
    both = np.concatenate([errors, -errors[:, ::-1]])
    return [both[:, QUANTILES.index(level)] for level in _LEVELS]


def _factor(errors: Values, widths: Values, band: int, weights: Values | float = 1.0) -> float:
    """Returns the multiple of the widths that errors exceed as often as that band's end should."""
    weights = np.where(widths > 1e-6, widths.clip(max=1) * weights, 0)
    if weights.sum() < 1e-6:
        return 1.0
    ratios = errors / widths.clip(1e-6)
    found = np.quantile(ratios, _LEVELS[band], weights=weights, method="inverted_cdf")
    return float(np.clip(found, *_FACTORS))


def _moved(old: float, errors: Values, widths: Values, band: int, count: int) -> float:
    """Returns `_factor` of these errors, pooled with logistic ones for which ``old`` is right.

    A mean of the old factor and the new would shrink with each update, since few errors mostly
    miss the tail.
    """
    levels = np.append(_LEVELS[band - 1 : band + 1], np.arange(0.5, 2000) / 2000)
    start, end, *scores = np.log(levels / (1 - levels))
    usual = old * (np.array(scores) - start) / (end - start)
    total = widths.clip(0, 1).sum(where=widths > 1e-6)
    share = max(total, 1e-3) * _SETTLED_WINDOWS / count / len(usual)
    weights = np.append(np.ones(len(errors)), np.full(len(usual), share))
    return _factor(np.append(errors, usual), np.append(widths, np.ones(len(usual))), band, weights)


def widened(errors: Values, factors: Values) -> Values:
    """Returns `HeldOut`'s errors, had each window's and step's bands been so many times as wide."""
    median = errors[..., MEDIAN, None, :]
    return np.asarray(median + (errors - median) * factors[..., None, None, None], errors.dtype)
