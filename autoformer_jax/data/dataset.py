"""Series that are ready for training: preprocessed, and split."""

import dataclasses
import functools
import hashlib
from typing import Any

import numpy as np
import pandas as pd

from autoformer_jax.batch import Needs
from autoformer_jax.config_fields import document_inherited_fields
from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.defaults import context_for
from autoformer_jax.data.preprocessor import Preprocessor
from autoformer_jax.data.scaling import StaticEncoding, Values
from autoformer_jax.data.splits import Origins, Splits, at_most, shuffled_origins
from autoformer_jax.data.windows import ScaledPanel
from autoformer_jax.ops.ridge import line_moments, line_of, steps_seen
from autoformer_jax.tables.frequency import Frequency
from autoformer_jax.tables.panel import Indices, Panel

# Beyond this many values in all windows, the line is solved on a sample of them.
_MOST_LINE_VALUES = 1_000_000_000


@document_inherited_fields
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Dataset(ScaledPanel):
    """Scaled series with their training, validation and test splits, from `load_dataset`.

    A window is identified by its origin, which is the number of the first row that it forecasts.

    Attributes:
        splits: The origins of the ``train``, ``validation`` and ``test`` windows.
        given: The rows as they were read, if outliers have been removed from ``panel``.
    """

    splits: Splits
    given: Panel | None = None

    def actuals(self, origins: Indices) -> Values:
        """Returns the true values after each origin, in original units and with any outliers."""
        return (self if self.given is None else self._with_faults).truth(origins)

    @functools.cached_property
    def _with_faults(self) -> "Dataset":
        """It is kept, since it fills and copies all rows when it is first read."""
        return dataclasses.replace(self, panel=self.given or self.panel)

    @property
    def training_windows(self) -> int:
        """The count of windows that training draws from."""
        return len(self.splits.train)

    @property
    def whole_context(self) -> int:
        """The context for a model that needs all of its rows. A table's own may be longer."""
        if not (self.needs.least_history and self.config.path):
            return self.shapes.context
        frequency, sizes = Frequency.parse(str(self.config.frequency or 1)), self.config.sizes
        rows = int(np.median(self.splits.ends[:, 0] - self.panel.starts))
        return min(context_for(frequency, (), sizes.season, sizes.horizon, rows), sizes.context)

    def corpora_of(self, origins: Indices) -> dict[str, Indices]:
        """Returns the positions among these origins of each corpus's windows. A table has none."""
        return {}

    def with_history(self, origins: Origins, rows: int) -> Indices:
        """Returns those origins that have at least so many rows of their series before them."""
        origins = np.asarray(origins, np.int64)
        return origins[origins - self.panel.starts[self.panel.series_of(origins)] >= rows]

    @functools.cached_property
    def line(self) -> Values:
        """The weights of the least-squares line of the training windows."""
        shapes, rows, seen = self.shapes, self._host_rows, steps_seen(self.whole_context)
        most = max(_MOST_LINE_VALUES // ((seen + shapes.horizon) * len(shapes.targets)), 1)
        observed = None if rows.observed is None else np.asarray(rows.observed)
        targets = np.asarray(shapes.select_targets(rows.values))
        origins = at_most(self.with_history(self.splits.train, seen), most)
        if not len(origins):
            return np.zeros((seen, shapes.horizon))
        return line_of(line_moments(targets, observed, origins, seen, shapes.horizon))

    def batches(self, batch_size: int, *, seed: int = 0) -> Any:
        """Returns the shuffled training batches, as a Grain data set of NumPy arrays.

        Element ``n`` is the `Batch` that a run trains on at step ``n``. The data set has about two
        billion elements, so take as many as you need.

        Args:
            batch_size: The number of windows in a batch.
            seed: The seed of the shuffle.
        """
        sizes = {"batch_size": batch_size, "epochs": 1, "steps_per_epoch": 2**31}
        return shuffled_origins(self.splits.train, seed=seed, **sizes).map(self.host_windows)

    def fingerprint(self) -> str:
        """Returns a hash of the times and values, at a precision that no parser disturbs."""
        index, table = self.table.index, (self.given or self.panel).frame
        times = index.to_numpy("M8[s]") if isinstance(index, pd.DatetimeIndex) else index.to_numpy()
        digest = hashlib.sha256(times.astype("<i8").tobytes())
        digest.update(table.to_numpy().astype("<f4").tobytes())
        digest.update("\n".join(self.panel.keys).encode())
        if self.panel.static is not None:
            digest.update(self.panel.static.to_json(orient="values").encode())
        return digest.hexdigest()

    def targets_fingerprint(self) -> str:
        """Returns that of the targets alone, which runs with different covariates share."""
        if self.config.corpus:
            return self.fingerprint()
        panel = self.given or self.panel
        alone = dataclasses.replace(panel, frame=panel.frame[self.target_names], static=None)
        return dataclasses.replace(self, panel=alone, given=None).fingerprint()

    def with_needs(self, needs: Needs) -> "Dataset":
        """Returns the same rows and splits, scaled and marked for a model with these needs."""
        if needs == self.needs:
            return self
        other = make_dataset(self.panel, self.config, needs, self.splits, self.static)
        return dataclasses.replace(other, given=self.given)


def make_dataset(
    panel: Panel,
    config: DataConfig,
    needs: Needs,
    splits: Splits,
    static: StaticEncoding | None = None,
) -> Dataset:
    """Fits a preprocessor to the training rows, but for a given encoding, and applies it to all."""
    preprocessor = Preprocessor(config=config, needs=needs, static=static)
    return Dataset(**vars(preprocessor.transform(panel, splits.ends[:, 0])), splits=splits)
