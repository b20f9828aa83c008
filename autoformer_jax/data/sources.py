"""A user's own series, as sources to stream windows from."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from autoformer_jax.errors import UserError, require_integer

# An endless data set is taken for one of so many series.
ENDLESS = 2**32


class SeriesSource:
    """Wraps a collection of series, so that training can read them one at a time.

    Give it to `Forecaster.fit`, or as ``DataConfig(corpus=...)``. Every series is sampled equally
    often, whatever its length. The series are split, scaled and padded like those of a corpus.

    Args:
        series: Anything that has a length and returns the same series for the same index, such as a
            list, a ``[series, time]`` array or memory map, or a ``grain.MapDataset``. Each series
            is a pandas Series, or an array of evenly spaced values with NaN for a missing value. A
            series may also be a dict or a DataFrame of columns. Name their roles with ``targets``,
            ``past``, ``future``, ``static`` and ``time`` in the `DataConfig`.

    Example:
        >>> import numpy as np
        >>> import autoformer_jax as af
        >>> source = af.data.SeriesSource([np.arange(200.0), np.ones(30)])
        >>> dataset = af.data.load_dataset(af.DataConfig(corpus=source, context=24, horizon=8))
        >>> dataset.batches(batch_size=4)[0].target.shape
        (4, 8, 1)
    """

    def __init__(self, series: Any) -> None:
        kind = type(series).__name__
        if isinstance(series, str) or hasattr(series, "keys"):
            raise UserError(f"SeriesSource got a {kind}. Give a list with an item for each series.")
        if not (hasattr(series, "__len__") and hasattr(series, "__getitem__")):
            raise UserError(
                f"SeriesSource got a {kind}, which cannot be read by position, as hosts that share"
                " it and a run that resumes need to. Give a list, an array or a grain.MapDataset."
                " For a function that makes series, use GeneratedSource."
            )
        if not len(series):
            raise UserError("SeriesSource got no series. Give one or more.")
        self._series = series

    def __len__(self) -> int:
        return min(len(self._series), ENDLESS)

    def __getitem__(self, position: int) -> Any:
        return self._series[position]


class GeneratedSource(SeriesSource):
    """An endless stream of synthetic series from your own function.

    Each series gets its own random generator, so the stream is reproducible.

    Args:
        generate: A function that takes a `numpy.random.Generator` and returns one series, in any
            form that `SeriesSource` accepts. It must use no other source of randomness.
        seed: The random seed of the stream.

    Example:
        >>> import autoformer_jax as af
        >>> walks = af.data.GeneratedSource(lambda random: random.normal(size=300).cumsum())
        >>> bool((walks[7] == walks[7]).all()), bool((walks[7] == walks[8]).any())
        (True, False)
    """

    def __init__(self, generate: Callable[[np.random.Generator], Any], *, seed: int = 0) -> None:
        try:
            inspect.signature(generate).bind(None)
        except TypeError as error:
            raise UserError(
                "GeneratedSource takes a function from a NumPy generator to one series."
            ) from error
        require_integer("seed", seed, 0)
        self._generate, self._seed = generate, seed

    def __len__(self) -> int:
        return ENDLESS

    def __getitem__(self, position: int) -> Any:
        return self._generate(np.random.default_rng([self._seed, position]))
