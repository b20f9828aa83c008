"""Loads a named data set, a table or a corpus, and cuts it into scaled windows for a model."""

# `defaults` chooses the context and the season, `screening` makes gaps of faults, and `splits`
# divides the rows. A `Preprocessor` fills, transforms, scales and marks them, and is stored with a
# forecaster. A row keeps only its position in each cycle of the calendar, and a window's marks are
# looked up from those.

from autoformer_jax.batch import Batch, Inputs, Shapes
from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.loading import load_dataset
from autoformer_jax.data.marks import time_features, time_indices
from autoformer_jax.data.sources import GeneratedSource, SeriesSource
from autoformer_jax.data.splits import shuffled_origins
from autoformer_jax.data.streams.building import build_corpus
from autoformer_jax.data.windows import cut_windows

__all__ = [
    "Batch",
    "DataConfig",
    "Dataset",
    "GeneratedSource",
    "Inputs",
    "SeriesSource",
    "Shapes",
    "build_corpus",
    "cut_windows",
    "load_dataset",
    "shuffled_origins",
    "time_features",
    "time_indices",
]
