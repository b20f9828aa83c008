"""`autoformer train`, which is also `python -m experiments.train`."""

import argparse
import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path

from autoformer_jax import runs
from autoformer_jax.cli.config_file import load_config
from autoformer_jax.cli.flags import parse_flags
from autoformer_jax.cli.report import print_results
from autoformer_jax.cli.terminal import progress_bar
from autoformer_jax.runs.config import Config, run_name

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments(Config):
    """Train a model, and score it beside the naive forecasts. With no flags, run the demo."""

    config: Path | None = None
    """A Python file with get_config(). The other flags override what it sets."""
    workdir: Path | None = None
    """Where the run is kept. The same command resumes it. None: a folder under runs/ that is
    named after the settings."""


def command(argv: Sequence[str], prog: str) -> None:
    """Train a model and score it. With no flags, run the demo."""
    # The file is read first, because it gives the other flags their defaults.
    first = argparse.ArgumentParser(prog=prog, add_help=False, allow_abbrev=False)
    first.add_argument("--config", type=Path)
    path = first.parse_known_args(argv)[0].config
    base = Config() if path is None else load_config(path)
    defaults = Arguments(data=base.data, model=base.model, train=base.train)
    arguments = parse_flags(Arguments, argv, prog, default=defaults)

    workdir = arguments.workdir or Path("runs", run_name(arguments))
    with progress_bar() as advance:
        results = runs.train(arguments, workdir, on_metrics=advance)
    print_results(results)
    _log.info("The results, the checkpoints and forecast.png are in %s.", workdir)
