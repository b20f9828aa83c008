"""Chooses a blend's shares and calibrates its bands, from forecasts of held-out windows."""

import itertools
from typing import NamedTuple

import numpy as np

from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.transforms import Values
from autoformer_jax.models.blend.model import Blend
from autoformer_jax.models.weights import params_of, with_params
from autoformer_jax.models.zero_shot.network import MEDIAN, QUANTILES
from autoformer_jax.tables.panel import Indices
from autoformer_jax.training.prediction import forecasts
from autoformer_jax.training.sharding import DeviceMesh

_DECILES = slice(QUANTILES.index(0.1), QUANTILES.index(0.9) + 1)
# Shares are tried in steps of one in so many, on up to so many steps of each horizon.
_PARTS, _MOST_STEPS = 4, 24
# The windows are dealt into folds, which are drawn again and again. A smaller share is dropped.
_FOLDS, _DRAWS, _LEAST_SHARE = 24, 400, 0.06
# The pretrained model as it is counts for as much as so many windows that do not overlap.
_PRIOR_WINDOWS = 6
# Bands are calibrated for each of so many parts of the horizon, by a factor within these.
_LEADS, _FACTORS = 3, (0.4, 4.0)


class HeldOut(NamedTuple):
    """Each candidate's forecasts of some windows, in a unit of each window's own.

    Attributes:
        errors: ``[windows, steps, targets, quantiles, candidates]``, the truth less each quantile.
        counted: ``[windows, steps, targets]``, true where the truth was observed.
        steps: The steps of the horizon that were kept.
        independent: How many of the windows would not overlap.
    """

    errors: Values
    counted: np.ndarray
    steps: Indices
    independent: int

    @classmethod
    def of(cls, model: Blend, dataset: Dataset, origins: Indices, mesh: DeviceMesh) -> "HeldOut":
        """Forecasts the windows with every candidate."""
        horizon, count = dataset.shapes.horizon, len(model.config.candidates)
        steps = np.linspace(0, horizon - 1, min(horizon, _MOST_STEPS)).round().astype(int)
        model = with_choice(model, np.full(count, 1 / count), np.ones((horizon, 2)))
        errors, counted = [], []
        for part in forecasts(model, dataset, origins, model.windows_at_once, mesh):
            gaps = (
                part.batch.target[:, steps, :, None, None]
                - part.outputs.extras["candidates"][:, steps]
            )
            seen = part.observed[:, steps]
            own = np.where(seen[..., None, None], gaps, 0)
            usual = _usual_change(dataset, part.origins)
            # The second term keeps a window after a break from swamping all others.
            unit = usual + abs(own[..., MEDIAN, 0]).mean(axis=1, keepdims=True) / 10
            counted.append(seen & (usual > 0))
            errors.append((own / np.where(usual > 0, unit, np.inf)[..., None, None]).astype("f4"))
        series = dataset.panel.series_of(origins)
        first = origins[np.searchsorted(series, series)]
        blocks = np.unique([series, (origins - first) // horizon], axis=1).shape[1]
        independent = blocks * len(dataset.shapes.targets)
        return cls(np.concatenate(errors), np.concatenate(counted), steps, independent)

    def losses(self, shares: Values) -> Values:
        """Returns each window's pinball loss over the deciles, for a blend with these shares."""
        errors = self.errors[..., _DECILES, :] @ shares.astype(self.errors.dtype)
        losses = errors @ np.array(QUANTILES[_DECILES]) - errors.clip(max=0).sum(axis=-1)
        return np.ravel(2 / 9 * losses.sum(axis=1) / self.counted.sum(axis=1).clip(1))

    def loss(self, shares: Values) -> float:
        """Returns their mean over the windows that count."""
        return float(self.losses(shares).sum() / max(self.counted.any(axis=1).sum(), 1))


def chosen(model: Blend, held_out: HeldOut) -> Blend:
    """Returns the model with the shares and the widths that suit those windows."""
    shares = best_shares(held_out)
    return with_choice(model, shares, stretch_for(held_out, shares, model.shapes.horizon))


def best_shares(held_out: HeldOut) -> Values:
    """Returns the mean of the best shares over many draws of the folds.

    A candidate that wins clearly gets all. If few windows speak, the first candidate gains.
    """
    count = held_out.errors.shape[-1]
    mixes = itertools.combinations_with_replacement(range(count), _PARTS)
    grid = np.array([np.bincount(mix, minlength=count) for mix in mixes]) / _PARTS
    losses = np.array([held_out.losses(shares) for shares in grid])
    folds = np.array_split(losses, min(_FOLDS, held_out.independent, losses.shape[1]), axis=1)
    totals = np.stack([fold.sum(axis=1) for fold in folds], axis=1)
    draws = np.random.RandomState(0).exponential(size=(len(folds), _DRAWS))
    shares = held_out.independent * grid[(totals @ draws).argmin(axis=0)].mean(axis=0)
    shares[0] += _PRIOR_WINDOWS
    shares = np.where(shares < _LEAST_SHARE * shares.sum(), 0, shares)
    return np.asarray(shares / shares.sum())


def stretch_for(held_out: HeldOut, shares: Values, horizon: int) -> Values:
    """Returns the blend's ``stretch``: the factors that minimise the pinball loss of two bands."""
    errors, factors = held_out.errors @ shares, []
    parts = np.array_split(np.arange(len(held_out.steps)), min(_LEADS, len(held_out.steps)))
    trust = held_out.independent / (held_out.independent + _PRIOR_WINDOWS)

    def factor(errors: Values, widths: Values, level: float) -> float:
        wide = widths > 1e-6
        if not wide.any():
            return 1.0
        ratios = errors[wide] / widths[wide]
        found = np.quantile(ratios, level, weights=widths[wide].clip(max=1), method="inverted_cdf")
        return float(np.clip(found, *_FACTORS) ** trust)

    for part in parts:
        own = errors[:, part][held_out.counted[:, part]]
        # The lower half is mirrored onto the upper, since a bias seldom lasts.
        own = np.concatenate([own, -own[:, ::-1]])
        median, inner, outer = (own[:, QUANTILES.index(level)] for level in (0.5, 0.9, 0.975))
        first = factor(median, median - inner, 0.9)
        factors.append([first, factor(median - first * (median - inner), inner - outer, 0.975)])
    middles = [held_out.steps[part].mean() for part in parts]
    columns = [np.interp(np.arange(horizon), middles, x) for x in np.transpose(factors)]
    return np.stack(columns, axis=1)


def with_choice(model: Blend, shares: Values, stretch: Values) -> Blend:
    """Returns a copy of the model with these buffers."""
    dtype = model.shares[...].dtype
    return with_params(
        model, params_of(model), {"shares": shares.astype(dtype), "stretch": stretch.astype(dtype)}
    )


def _usual_change(dataset: Dataset, origins: Indices) -> Values:
    """Returns the mean change over a season, or else a step, as ``[windows, 1, targets]``."""
    inputs = dataset.host_windows(origins).inputs
    assert inputs.observed is not None
    history, observed = map(dataset.shapes.select_targets, (inputs.history, inputs.observed))
    usual = np.zeros((len(origins), 1, history.shape[2]))
    for lag in (1, dataset.season):
        pairs = observed[:, lag:] & observed[:, :-lag]
        total = abs(history[:, lag:] - history[:, :-lag]).sum(axis=1, where=pairs, keepdims=True)
        count = pairs.sum(axis=1, keepdims=True)
        usual = np.where((count >= 4) & (total > 0), total / count.clip(1), usual)
    return usual
