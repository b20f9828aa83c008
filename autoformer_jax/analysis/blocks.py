"""What each auto-correlation block of a model did on some windows."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.transforms import Values
from autoformer_jax.models import Autoformer, Model, Outputs
from autoformer_jax.tables.panel import Indices


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Block:
    """Arrays are ``[windows, targets, groups, ...]``, with an axis of 1 for what shares its lags.

    Attributes:
        name: For people.
        lags: The kept ones, in steps.
        weights: Theirs.
        scores: Of every lag.
        patch: Steps from one lag to the next.
        lead: The steps by which its queries start after its keys. None: they are one sequence.
    """

    name: str
    lags: Indices
    weights: Values
    scores: Values
    patch: int
    lead: int | None

    @property
    def every_lag(self) -> Indices:
        return np.arange(self.scores.shape[-1]) * self.patch

    @property
    def length(self) -> int:
        """In steps."""
        return int(self.scores.shape[-1] * self.patch)

    @property
    def taps(self) -> Values:
        """Shaped like the scores: the size of each lag's weight, which is 0 unless it is kept."""
        taps = np.zeros_like(self.scores)
        np.put_along_axis(taps, self.lags // self.patch, np.abs(self.weights), axis=-1)
        return taps

    @property
    def shares(self) -> Values:
        """Each lag's share of all weight."""
        return np.asarray(self.taps.mean(axis=(0, 1, 2)))

    def on_periods(self, periods: Sequence[float]) -> np.ndarray:
        """Whether each lag spans whole periods, forwards or, as rolls wrap round, backwards."""
        spans = self.every_lag + (self.lead or 0)
        spans = np.abs([spans, spans - self.length])[..., None]
        spans = np.where(self.every_lag[:, None] == 0, spans[0], spans)
        lengths = np.array(periods)
        cycles = np.round(spans / lengths)
        slack = self.patch / 2 if self.patch > 1 else np.minimum(lengths / 24, 1)
        near = np.abs(spans - cycles * lengths) <= np.maximum(slack, 0.5)
        return np.asarray((near & (cycles > 0)).any(axis=(0, 2)))


def blocks_of(model: Model, outputs: Outputs) -> list[Block]:
    """In the order that they run. Only an Autoformer with its network on has any."""
    if not (isinstance(model, Autoformer) and outputs.lags):
        return []
    config, tokens = model.config, model.tokens
    dropped = max(tokens.context - tokens.overlap - tokens.horizon, 0) * (config.memory == "newest")
    leads: dict[str, int | None] = {f"encoder {i + 1}": None for i in range(config.encoder_layers)}
    for i in range(config.decoder_layers):
        leads[f"decoder {i + 1}"] = None
        leads[f"cross {i + 1}"] = (tokens.context - dropped - tokens.overlap) * tokens.patch

    def spread(x: object) -> np.ndarray:
        array = np.asarray(x)
        return array.reshape(len(array), tokens.sequences, -1, array.shape[-1])

    return [
        Block(
            name=name,
            lags=spread(outputs.lags[i]),
            weights=spread(outputs.weights[i]),
            scores=spread(outputs.scores[i]),
            patch=tokens.patch,
            lead=lead,
        )
        for i, (name, lead) in enumerate(leads.items())
    ]


def lag_table(blocks: Sequence[Block], dataset: Dataset, origins: Indices) -> pd.DataFrame:
    """A row for each kept lag. A column that would not vary is left out."""
    panel, parts = dataset.panel, []
    series = np.array(panel.keys, object)[panel.series_of(origins)]
    for block in blocks:
        window, target, group, rank = np.indices(block.lags.shape).reshape(4, -1)
        columns = {
            "block": block.name,
            "series": None if panel.ids is None else series[window],
            "origin": dataset.table.index[origins[window]],
            "target": np.array(dataset.target_names, object)[target] if target.any() else None,
            "group": group if group.any() else None,
            "rank": rank + 1,
            "lag": block.lags.ravel(),
            "weight": block.weights.ravel(),
        }
        parts.append(pd.DataFrame({k: v for k, v in columns.items() if v is not None}))
    if not parts:
        return pd.DataFrame(columns=["block", "origin", "rank", "lag", "weight"])
    return pd.concat(parts, ignore_index=True)
