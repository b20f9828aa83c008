"""Chooses a blend's shares, from its candidates' forecasts of held-out windows."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.scaling import Values
from autoformer_jax.evaluation.metrics import (
    PRIOR_WINDOWS,
    SETTLED_WINDOWS,
    independent_windows,
    quantile_loss,
    summed_changes,
)
from autoformer_jax.models.blend.model import with_fallbacks
from autoformer_jax.ops.quantiles import DECILES, QUANTILES
from autoformer_jax.tables.panel import Indices
from autoformer_jax.training.prediction import Forecasts

# Shares are tried in steps of one in so many, on up to so many steps of each horizon.
_PARTS, _MOST_STEPS = 4, 24
# The windows are dealt into folds, which are drawn again and again. A smaller share is dropped.
_FOLDS, _DRAWS, _LEAST_SHARE = 24, 400, 0.06
# A window's unit has this share of its own error, so that one after a break cannot swamp all.
_OWN_ERROR = 0.1
# With fewer changes over a season than this, those over a step give the unit.
_FEWEST_CHANGES = 4


class HeldOut(NamedTuple):
    """Each candidate's forecasts of some windows, in a unit of each window's own.

    Attributes:
        errors: ``[DECILES, windows, steps, targets, candidates]``, the truth less each quantile.
        counted: ``[windows, steps, targets]``, true where the truth was observed.
        independent: How many of the windows' targets would not overlap.
    """

    errors: Values
    counted: np.ndarray
    independent: float

    @classmethod
    def of(
        cls, dataset: Dataset, parts: Iterable[Forecasts], unseen: np.ndarray | None = None
    ) -> "HeldOut":
        """Takes a blend's forecasts. Only the ``unseen`` rows count, if given."""
        horizon, lead, origins = dataset.shapes.horizon, dataset.config.lead, []
        steps = np.linspace(lead, horizon - 1, min(horizon - lead, _MOST_STEPS)).round().astype(int)
        errors, counted, deciles = [], [], [QUANTILES.index(level) for level in DECILES]
        for part in parts:
            origins.append(part.origins)
            candidates = part.outputs.extras["candidates"]
            quantiles = with_fallbacks(candidates, np.ones(candidates.shape[-1]))[:, steps]
            truth = np.asarray(part.batch.target)[:, steps, :, None]
            own = truth - np.moveaxis(quantiles, 3, 0)[deciles]
            seen = part.observed[:, steps] & np.isfinite(own).all(axis=(0, 4))
            if unseen is not None:
                seen = seen & unseen[part.origins[:, None] + steps][..., None]
            own, usual = np.where(seen[..., None], own, 0), _usual_change(dataset, part.origins)
            first_error = abs(own[DECILES.index(0.5), ..., 0]).mean(axis=1, keepdims=True)
            unit = np.where(usual > 0, usual + _OWN_ERROR * first_error, np.inf)
            counted.append(seen & (usual > 0))
            errors.append((own / unit[..., None]).astype(np.float32))
        independent = independent_windows(dataset.panel, np.concatenate(origins), horizon, unseen)
        independent *= len(dataset.shapes.targets)
        return cls(np.concatenate(errors, axis=1), np.concatenate(counted), independent)

    def losses(self, shares: Values) -> Values:
        """Returns each window's and target's quantile loss, for a blend with these shares."""
        errors = self.errors @ shares.astype(self.errors.dtype)
        losses = quantile_loss(lambda level: errors[DECILES.index(level)])
        return np.ravel(losses.sum(axis=1, dtype=float) / self.counted.sum(axis=1).clip(1))

    def loss(self, shares: Values) -> float:
        """Returns their mean over the windows that count."""
        return float(self.losses(shares).sum() / max(self.counted.any(axis=1).sum(), 1))


def best_shares(held_out: HeldOut, before: Values | None = None) -> Values:
    """Returns the mean of the best shares over many draws of the folds.

    A candidate that wins clearly gets all. If few windows speak, the first candidate gains, or in
    an update the shares stay near what they were ``before``.
    """
    count = held_out.errors.shape[-1]
    mixes = itertools.combinations_with_replacement(range(count), _PARTS)
    grid = np.array([np.bincount(mix, minlength=count) for mix in mixes]) / _PARTS
    losses = np.array([held_out.losses(shares) for shares in grid])
    folds = int(np.clip(np.ceil(held_out.independent), 1, min(_FOLDS, losses.shape[1])))
    totals = np.stack([fold.sum(axis=1) for fold in np.array_split(losses, folds, axis=1)], axis=1)
    draws = np.random.RandomState(0).exponential(size=(folds, _DRAWS))
    weight = held_out.independent * held_out.counted.any()
    shares = weight * grid[(totals @ draws).argmin(axis=0)].mean(axis=0)
    shares += PRIOR_WINDOWS * np.eye(count)[0] if before is None else SETTLED_WINDOWS * before
    shares = np.where(shares < min(_LEAST_SHARE * shares.sum(), shares.max()), 0, shares)
    return np.asarray(shares / shares.sum())


def _usual_change(dataset: Dataset, origins: Indices) -> Values:
    """Returns the mean change over a season, or else a step, as ``[windows, 1, targets]``."""
    inputs = dataset.host_windows(origins).inputs
    history = np.where(np.asarray(inputs.observed), inputs.history, np.nan)
    history, usual = history[..., dataset.shapes.targets], np.zeros(())
    for lag in (1, dataset.season):
        total, count = summed_changes(history, lag)
        usual = np.where((count >= _FEWEST_CHANGES) & (total > 0), total / count.clip(1), usual)
    return usual
