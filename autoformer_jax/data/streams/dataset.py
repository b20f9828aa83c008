"""Opens the sources that a config names as a data set, whose training windows are streamed."""

import dataclasses
import functools
import hashlib
import logging
import math
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from autoformer_jax.batch import Needs
from autoformer_jax.data.config import SYNTHETIC, DataConfig
from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.defaults import context_for, cycles_for
from autoformer_jax.data.marks import CYCLES
from autoformer_jax.data.preprocessor import Preprocessor
from autoformer_jax.data.scaling import Scaler, StaticEncoding, Values
from autoformer_jax.data.splits import Splits, training_share
from autoformer_jax.data.streams.corpus import Corpus
from autoformer_jax.data.streams.own_series import OwnSeries
from autoformer_jax.data.streams.shards import PARTS
from autoformer_jax.data.streams.source import ROLES, Source, roles_of
from autoformer_jax.data.streams.stream import Stream
from autoformer_jax.data.streams.synthetic import SyntheticSeries, WithEmptyCovariates
from autoformer_jax.errors import MissingCodeError, UserError, require_integer
from autoformer_jax.ops.ridge import line_moments, line_of, steps_seen
from autoformer_jax.tables.panel import Indices, folded

_log = logging.getLogger(__name__)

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
        sources: The position of each one's source.
    """

    stream: Stream
    periods: Indices
    sources: Indices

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
        samples = stream.sample("validation", count, history), stream.sample("test", count, history)
        parts = [chunks for chunks, _ in samples]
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
            sources=np.concatenate([sources for _, sources in samples]),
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

    def corpora_of(self, origins: Indices) -> dict[str, Indices]:
        """Returns the positions among these origins of each corpus's windows, by its name."""
        names, sources = self.config.corpus_names, self.sources[self.panel.series_of(origins)]
        names = [x if names.count(x) == 1 else f"{x} ({i + 1})" for i, x in enumerate(names)]
        return {name: np.flatnonzero(sources == i) for i, name in enumerate(names)}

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
            chunks, _ = self.stream.sample("train", _LINE_WINDOWS, self.shapes.context, part)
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


def streamed_dataset(
    config: DataConfig, needs: Needs, static: StaticEncoding | None = None
) -> StreamedDataset:
    """Opens ``config.corpus``. ``static`` is the encoding that a model was trained with, if any."""
    share = training_share(config.validation_fraction, config.test_fraction)
    if share < 1 / PARTS:
        raise UserError(
            f"Training would have {share:.0%} of each series, and a corpus needs {1 / PARTS:.0%}."
            " Lower data.validation_fraction or data.test_fraction."
        )
    folders = [x for x in config.corpus if isinstance(x, str) and x != SYNTHETIC]
    corpora: dict[Any, Corpus] = {folder: _corpus(folder) for folder in folders}
    # A model that reads the mask can pass over a covariate that has no values.
    may_lack = bool(needs.least_history) and bool(config.past or config.future)
    roles = _shared_roles(config, corpora.values(), settled=static is not None, may_lack=may_lack)
    config = dataclasses.replace(config, **roles)
    sources = [_source(corpora.get(entry, entry), config) for entry in config.corpus]
    typical = [pair for source in sources for pair in source.contents.typical_lengths.items()]
    contexts = [
        context_for(step, [], config.season or step.season, config.reach, int(share * length))
        for step, length in typical
    ]
    cycles = {name for step, length in typical for name in cycles_for(step, int(share * length))}
    finest = min((step for step, _ in typical), key=lambda step: step.length or math.inf)
    config = dataclasses.replace(
        config,
        corpus=tuple(corpora[x].path if x in corpora else x for x in config.corpus),
        context=config.context or max(contexts),
        calendar=tuple(x for x in CYCLES if x in cycles)
        if config.calendar is None
        else config.calendar,
        calendar_step=config.calendar_step or str(finest),
    )
    static = static or StaticEncoding.merged([x.contents.static for x in sources], config.static)
    stream = Stream(sources, Preprocessor(config=config, needs=needs, static=static))
    for entry, source, size in zip(config.corpus, sources, stream.sizes, strict=True):
        name = entry if isinstance(entry, str) else f"The {type(entry).__name__}"
        if not size:
            raise UserError(f"No series of {name} has two rows. Leave it out of data.corpus.")
        _log.info(f"{name}. {source.contents.summary}")
    if needs.marks != "step":
        _log.info(f"Calendar marks: {', '.join(config.calendar or ['none'])}.")
    return StreamedDataset.of(stream)


def _source(entry: Any, config: DataConfig) -> Source:
    if not isinstance(entry, Corpus):
        return SyntheticSeries(config) if entry == SYNTHETIC else OwnSeries(entry, config)
    lacks = (config.past or config.future) and not (entry.roles["past"] or entry.roles["future"])
    return WithEmptyCovariates(entry, config) if lacks else entry


def _corpus(entry: str) -> Corpus:
    if entry.startswith("python:"):
        raise MissingCodeError(
            f"The run's data is a {entry.removeprefix('python:')}, and a folder never runs code by"
            " itself. Give the config that has it as --config=FILE, or in Python as config=."
        )
    return Corpus(entry)


def _shared_roles(
    config: DataConfig, corpora: Iterable[Corpus], *, settled: bool, may_lack: bool
) -> dict[str, Any]:
    """Returns the corpora's columns, which must agree with each other and with any that are named.

    Single targets may have different names, and then they have none. If a model has ``settled``
    the roles, a corpus adds no covariate or static column to them. With ``may_lack``, a corpus may
    also have no covariates at all.
    """
    first = "the model" if settled else "data"
    roles, where = roles_of(config), first
    for corpus in corpora:
        lacks = may_lack and not (corpus.roles["past"] or corpus.roles["future"])
        for role in (role for role in ROLES if not (lacks and role in ("past", "future"))):
            own = corpus.roles[role]
            if where == first and not roles[role] and (role == "targets" or not settled):
                roles[role] = own
            elif folded(own) == folded(roles[role]):
                continue
            elif role == "targets" and max(len(own), len(roles[role])) == 1 and not config.targets:
                roles[role] = []
            else:
                raise UserError(
                    f"{corpus.path} has {own or 'no columns'} as {role}, and {where} has"
                    f" {roles[role] or 'none'}. A corpus keeps the roles that it was built with,"
                    " and all that are mixed need the same."
                )
        where = corpus.path
    return roles
