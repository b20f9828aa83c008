"""Forecasts a trained model's held-out windows, to choose its shares, score it and calibrate it."""

import dataclasses
import operator
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.splits import Origins
from autoformer_jax.models import Model
from autoformer_jax.models.blend.model import Blend, mixed, with_buffers
from autoformer_jax.training.prediction import Forecasts, forecasts
from autoformer_jax.training.sharding import DeviceMesh


@dataclasses.dataclass(frozen=True)
class HeldOutForecasts:
    """A blend's candidates forecast each window once, and are then only weighed anew.

    So the blends that it is given may differ in their shares alone.
    """

    dataset: Dataset
    batch_size: int
    mesh: DeviceMesh
    _by_origin: dict[int, Any] = dataclasses.field(default_factory=dict, init=False)

    def of(self, model: Model, origins: Origins) -> Iterator[Forecasts]:
        """Does what `forecasts` does."""
        if not isinstance(model, Blend):
            yield from forecasts(model, self.dataset, origins, self.batch_size, self.mesh)
            return
        rows, shares = np.asarray(origins), np.asarray(model.shares[...], float)
        if len(new := np.setdiff1d(rows, list(self._by_origin))):
            every = with_buffers(model, shares=np.ones_like(shares) / len(shares))
            for part in forecasts(every, self.dataset, new, self.batch_size, self.mesh):
                kept = dataclasses.replace(part.outputs, quantiles={}), part.batch
                for i, origin in enumerate(part.origins.tolist()):
                    self._by_origin[origin] = jax.tree.map(operator.itemgetter(i), kept)
        for chunk in np.split(rows, range(self.batch_size, len(rows), self.batch_size)):
            each = (self._by_origin[origin] for origin in chunk.tolist())
            outputs, batch = jax.tree.map(lambda *x: np.stack(x), *each)
            yield Forecasts(origins=chunk, outputs=mixed(outputs, shares), batch=batch)
