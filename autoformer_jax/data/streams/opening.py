"""Opens the sources that a config names, and chooses what it leaves open."""

import dataclasses
import logging
import math
from collections.abc import Iterable
from typing import Any

from autoformer_jax.batch import Needs
from autoformer_jax.data.config import SYNTHETIC, DataConfig
from autoformer_jax.data.defaults import context_for, cycles_for
from autoformer_jax.data.marks import CYCLES
from autoformer_jax.data.preprocessor import Preprocessor
from autoformer_jax.data.splits import training_share
from autoformer_jax.data.static import StaticEncoding
from autoformer_jax.data.streams.corpus import Corpus
from autoformer_jax.data.streams.dataset import StreamedDataset
from autoformer_jax.data.streams.own_series import OwnSeries
from autoformer_jax.data.streams.records import PARTS
from autoformer_jax.data.streams.source import ROLES, Source, roles_of
from autoformer_jax.data.streams.stream import Stream
from autoformer_jax.data.streams.synthetic import SyntheticSeries, WithEmptyCovariates
from autoformer_jax.errors import MissingCodeError, UserError
from autoformer_jax.tables.panel import folded

_log = logging.getLogger(__name__)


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
