"""Chooses a blend's shares, from forecasts of held-out windows."""

import itertools
from typing import NamedTuple

import numpy as np

from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.marks import clock_of
from autoformer_jax.data.transforms import Values
from autoformer_jax.models.blend.model import Blend
from autoformer_jax.models.weights import buffers_of, params_of, with_params
from autoformer_jax.models.zero_shot.network import MEDIAN, QUANTILES
from autoformer_jax.ops.pinball import pinball
from autoformer_jax.tables.frequency import DAY
from autoformer_jax.tables.panel import Indices
from autoformer_jax.training.prediction import forecasts
from autoformer_jax.training.sharding import DeviceMesh

_DECILES = slice(QUANTILES.index(0.1), QUANTILES.index(0.9) + 1)
# Shares are tried in steps of one in so many, on up to so many steps of each horizon.
_PARTS, _MOST_STEPS = 4, 24
# The windows are dealt into folds, which are drawn again and again. A smaller share is dropped.
_FOLDS, _DRAWS, _LEAST_SHARE = 24, 400, 0.06
# The pretrained model as it is counts for as much as so many windows that do not overlap.
PRIOR_WINDOWS = 6
# In an update, the shares so far count for so many.
_SETTLED_WINDOWS = 60


class HeldOut(NamedTuple):
    """Each candidate's forecasts of some windows, in a unit of each window's own.

    Attributes:
        errors: ``[windows, steps, targets, quantiles, candidates]``, the truth less each quantile.
        counted: ``[windows, steps, targets]``, true where the truth was observed.
        steps: The steps of the horizon that were kept.
        hours: ``[windows, steps]``, their times of day.
        independent: How many of the windows would not overlap.
    """

    errors: Values
    counted: np.ndarray
    steps: Indices
    hours: Values
    independent: int

    @classmethod
    def of(
        cls,
        model: Blend,
        dataset: Dataset,
        origins: Indices,
        mesh: DeviceMesh,
        unseen: np.ndarray | None = None,
    ) -> "HeldOut":
        """Forecasts the windows with every candidate. Only the ``unseen`` rows count, if given."""
        horizon, count = dataset.shapes.horizon, len(model.config.candidates)
        lead = dataset.config.lead
        steps = np.linspace(lead, horizon - 1, min(horizon - lead, _MOST_STEPS)).round().astype(int)
        model = with_buffers(model, shares=np.full(count, 1 / count))
        errors, counted = [], []
        for part in forecasts(model, dataset, origins, model.windows_at_once, mesh):
            gaps = (
                part.batch.target[:, steps, :, None, None]
                - part.outputs.extras["candidates"][:, steps]
            )
            seen = part.observed[:, steps] & np.isfinite(gaps).all(axis=(3, 4))
            if unseen is not None:
                seen = seen & unseen[part.origins[:, None] + steps][..., None]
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
        clock = clock_of(dataset.panel.frame.index[(origins[:, None] + steps).ravel()])
        hours = (clock % DAY * 24 / DAY).astype(float).reshape(len(origins), -1)
        return cls(np.concatenate(errors), np.concatenate(counted), steps, hours, independent)

    def losses(self, shares: Values) -> Values:
        """Returns each window's pinball loss over the deciles, for a blend with these shares."""
        errors = self.errors[..., _DECILES, :] @ shares.astype(self.errors.dtype)
        losses = pinball(errors, np.array(QUANTILES[_DECILES], errors.dtype)).mean(axis=-1)
        return np.ravel(2 * losses.sum(axis=1, dtype=float) / self.counted.sum(axis=1).clip(1))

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
    folds = np.array_split(losses, min(_FOLDS, held_out.independent, losses.shape[1]), axis=1)
    totals = np.stack([fold.sum(axis=1) for fold in folds], axis=1)
    draws = np.random.RandomState(0).exponential(size=(len(folds), _DRAWS))
    shares = held_out.independent * grid[(totals @ draws).argmin(axis=0)].mean(axis=0)
    shares += PRIOR_WINDOWS * np.eye(count)[0] if before is None else _SETTLED_WINDOWS * before
    shares = np.where(shares < _LEAST_SHARE * shares.sum(), 0, shares)
    return np.asarray(shares / shares.sum())


def with_buffers(model: Blend, **arrays: Values) -> Blend:
    """Returns a copy of the model with other values in these buffers."""
    given = {name: x.astype(model.shares[...].dtype) for name, x in arrays.items()}
    return with_params(model, params_of(model), buffers_of(model) | given)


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
