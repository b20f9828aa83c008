"""A data set whose training windows are streamed, and whose held-out ones are a fixed sample."""

import dataclasses
import functools
import hashlib
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from autoformer_jax.batch import Needs
from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.scaling import Scaler
from autoformer_jax.data.splits import Splits
from autoformer_jax.data.streams.stream import Stream
from autoformer_jax.data.transforms import Values
from autoformer_jax.errors import UserError, require_integer
from autoformer_jax.ops.line import line_moments, line_of, steps_seen
from autoformer_jax.tables.panel import Indices

# The most windows that are scored in a split, and the most values in their horizons.
MOST_SCORED, _MOST_SCORED_VALUES = 4096, 1_000_000
_LONGEST_SEASON = 1440
# The line is solved on up to so many training windows, which are read in parts.
_LINE_WINDOWS, _LINE_PARTS = 32_768, 16


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class StreamedDataset(Dataset):
    """Its panel has a short series for each sampled window, and ``splits.train`` is empty.

    Attributes:
        stream: Gives the training windows.
        periods: The seasonal period of each series of the panel.
    """

    stream: Stream
    periods: Indices

    @classmethod
    def of(cls, stream: Stream) -> "StreamedDataset":
        """Reads the sample of validation and test windows."""
        preprocessor, config = stream.preprocessor, stream.preprocessor.config
        # The count does not depend on the context, so that a sweep over it scores the same windows.
        columns = len(stream.targets) + len(config.past + config.future)
        count = int(
            np.clip(_MOST_SCORED_VALUES // (config.sizes.horizon * columns), 256, MOST_SCORED)
        )
        steps = [step for source in stream.sources for step in source.contents.typical_lengths]
        season = config.season or min(max(step.season for step in steps), _LONGEST_SEASON)
        history = max(config.sizes.context, season)
        parts = stream.sample("validation", count, history), stream.sample("test", count, history)
        if not all(len(part.rows) for part in parts):
            raise UserError(
                "No series has a window to validate and to test on. With a"
                f" horizon of {config.horizon:,}, that takes {3 * config.sizes.horizon:,} rows or"
                " more, and held-out shares that hold it. Shorten data.horizon, or raise"
                " data.validation_fraction or data.test_fraction."
            )
        both = parts[0].followed_by(parts[1])
        panel, rows, origins = stream.scaled(both)
        validation, test = np.split(origins, [len(parts[0].rows)])
        scales = stream.scales_of(both)
        assert preprocessor.static
        return cls(
            config=config,
            panel=panel,
            series=rows,
            shapes=preprocessor.shapes_of(rows, stream.targets),
            scaler=Scaler(np.nan_to_num(scales[:, 0]), scales[:, 1]),
            needs=preprocessor.needs,
            static=preprocessor.static,
            splits=Splits(
                train=origins[:0],
                validation=validation,
                test=test,
                ends=np.tile(panel.ends[:, None], 3),
            ),
            stream=stream,
            periods=both.seasons,
        )

    @property
    def training_windows(self) -> int:
        """The count of windows that training draws from. A user's own series counts as one."""
        return sum(self.stream.sizes)

    @property
    def season(self) -> int:
        """The period of the seasonal naive forecast that most of the sampled windows have."""
        return int(np.bincount(self.periods).argmax())

    def seasons(self, origins: ArrayLike) -> Indices:
        """Returns that period for the series of each window."""
        return self.periods[self.panel.series_of(origins)]

    def batches(self, batch_size: int, *, seed: int = 0) -> Any:
        """Returns a grain data set whose element ``n`` is the `Batch` of a run's step ``n``."""
        require_integer("batch_size", batch_size, 1)
        every = np.arange(batch_size)
        blocks = self.stream.blocks(seed=seed, batch_size=batch_size, positions=every, steps=1)
        return blocks.map(functools.partial(jax.tree.map, lambda x: x[:, 0]))

    @functools.cached_property
    def line(self) -> Values:
        """The weights of the least-squares line of a fixed sample of the training windows."""
        seen, horizon = steps_seen(self.shapes.context), self.shapes.horizon
        moments = np.zeros((seen, seen + horizon))
        for first in range(_LINE_PARTS):
            part = slice(first, None, _LINE_PARTS)
            chunks = self.stream.sample("train", _LINE_WINDOWS, self.shapes.context, part)
            if len(chunks.rows):
                _, rows, origins = self.stream.scaled(chunks)
                targets = np.asarray(self.shapes.select_targets(rows.values))
                moments += line_moments(targets, np.asarray(rows.observed), origins, seen, horizon)
        return line_of(moments)

    def fingerprint(self) -> str:
        """Returns a hash of what the sources hold."""
        hashes = [source.contents.fingerprint for source in self.stream.sources]
        return hashlib.sha256(" ".join(hashes).encode()).hexdigest()

    def with_needs(self, needs: Needs) -> "StreamedDataset":
        """Returns the same windows, scaled and marked for a model with these needs."""
        if needs == self.needs:
            return self
        preprocessor = dataclasses.replace(self.stream.preprocessor, needs=needs)
        return self.of(Stream(self.stream.sources, preprocessor))
