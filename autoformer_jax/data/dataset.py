"""Series that are ready for training: preprocessed, and split."""

import dataclasses
import functools
import hashlib

import numpy as np
import pandas as pd

from autoformer_jax.batch import Marks
from autoformer_jax.config_fields import document_inherited_fields
from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.preprocessor import Preprocessor
from autoformer_jax.data.scaled_panel import ScaledPanel
from autoformer_jax.data.splits import Splits, at_most
from autoformer_jax.data.transforms import Values
from autoformer_jax.ops.line import solve_line, steps_seen
from autoformer_jax.tables.panel import Panel

# Beyond this many values in all windows, the line is solved on a sample of them.
_MOST_LINE_VALUES = 1_000_000_000


@document_inherited_fields
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Dataset(ScaledPanel):
    """Series with their splits. A window's origin is the row at which its forecast starts.

    Attributes:
        splits: The origins of the ``train``, ``validation`` and ``test`` windows.
    """

    splits: Splits

    @functools.cached_property
    def line(self) -> Values:
        """The weights of the least-squares line of the training windows."""
        shapes, rows, seen = self.shapes, self._host_rows, steps_seen(self.shapes.context)
        most = max(_MOST_LINE_VALUES // ((seen + shapes.horizon) * len(shapes.targets)), 1)
        observed = None if rows.observed is None else np.asarray(rows.observed)
        targets = np.asarray(shapes.select_targets(rows.values))
        return solve_line(
            targets, observed, at_most(np.asarray(self.splits.train), most), seen, shapes.horizon
        )

    def fingerprint(self) -> str:
        """Returns a hash of the times and values, at a precision that no parser disturbs."""
        index = self.table.index
        times = index.to_numpy("M8[s]") if isinstance(index, pd.DatetimeIndex) else index.to_numpy()
        digest = hashlib.sha256(times.astype("<i8").tobytes())
        digest.update(self.table.to_numpy().astype("<f4").tobytes())
        digest.update("\n".join(self.panel.keys).encode())
        return digest.hexdigest()


def make_dataset(panel: Panel, config: DataConfig, marks: Marks, splits: Splits) -> Dataset:
    """Fits a preprocessor to the training rows, and applies it to all."""
    scaled = Preprocessor(config=config, marks=marks).transform(panel, splits.ends[:, 0])
    return Dataset(**vars(scaled), splits=splits)


def with_marks(dataset: Dataset, marks: Marks) -> Dataset:
    """Returns the same rows and splits with calendar marks of this kind."""
    if dataset.marks in (None, marks):
        return dataset
    return make_dataset(dataset.panel, dataset.config, marks, dataset.splits)
