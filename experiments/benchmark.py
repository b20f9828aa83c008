"""Trains data sets by horizons by models by seeds, and keeps each result with its config.

python -m experiments.benchmark --config=experiments/configs/illness_paper.py --seeds 0 1 2
"""

import dataclasses
import itertools
import json
import logging
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from autoformer_jax.cli import main
from autoformer_jax.errors import UserError, name_differences
from autoformer_jax.messages import log_validation

if TYPE_CHECKING:  # JAX must not load before the command has set it up.
    from autoformer_jax import Config

RESULTS = Path(__file__).parent / "results"

_log = logging.getLogger("autoformer_jax")


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Run a grid of runs. The same command resumes it. An empty list keeps the config's value."""

    config: Path
    """A Python file with get_config(). The results go into a folder of its name."""
    data: tuple[str, ...] = ()
    """Names of data sets. A context that the config sets holds for all of them."""
    horizons: tuple[int, ...] = ()
    """Steps to forecast."""
    models: tuple[str, ...] = ()
    """Each takes over the settings that it shares with the config's model."""
    seeds: tuple[int, ...] = ()
    """Values of train.seed."""
    output: Path = RESULTS
    """Where the results are kept."""
    workdir: Path = Path("runs/benchmark")
    """Where the work folders are kept."""


def grid(base: "Config", arguments: Arguments) -> Iterator[tuple[str, "Config"]]:
    """The runs by name. Seeds change slowest, so that a grid that is cut short is still broad."""
    from autoformer_jax.models.registry import as_model

    for seed, name, horizon, model in itertools.product(
        arguments.seeds or [base.train.seed],
        arguments.data or [base.data.name],
        arguments.horizons or [base.data.horizon],
        arguments.models or [base.model.name],
    ):
        data = dataclasses.replace(base.data, name=name, horizon=horizon).with_standards()
        train = dataclasses.replace(base.train, seed=seed)
        config = dataclasses.replace(
            base, data=data, model=as_model(model, base.model), train=train
        )
        yield f"{data.label}-{data.horizon}-{model}-{seed}", config


def run(config: "Config", workdir: Path) -> dict[str, Any]:
    """Trains, from the shipped weights if the model has any. A run that was resumed has no time."""
    import autoformer_jax as af
    from autoformer_jax.models.weights import params_of
    from autoformer_jax.runs.stored_config import to_json

    fresh, start = not workdir.exists(), time.perf_counter()
    stored = to_json(config)
    stored["data"]["path"] = config.data.path and config.data.label  # Its folder is private.
    weights = params_of(af.models.pretrained()) if config.model.name == "pretrained" else None
    results = af.runs.train(config, workdir, weights=weights, on_metrics=log_validation)
    rows = map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines())
    return {
        "config": stored,
        "seconds": round(time.perf_counter() - start, 1) if fresh else None,
        "validation_by_epoch": [row["validation_mse"] for row in rows if "validation_mse" in row],
        **{name: results[name] for name in ("steps", "best_step", "stopped_by")},
        **{
            split: {k: v for k, v in results[split].items() if k != "by_target"}
            for split in ("validation", "test")
        },
    }


def run_grid(
    base: "Config", arguments: Arguments, probe: Callable[["Config", Path], dict[str, Any]] | None
) -> None:
    """Runs what has no result yet. ``probe`` adds figures of its own, from the work folder."""
    from autoformer_jax.runs.stored_config import from_json, identity
    from autoformer_jax.storage.files import as_path, write_json

    suite = arguments.config.stem
    for name, config in list(grid(base, arguments)):
        path = arguments.output / suite / f"{name}.json"
        if not path.exists():
            _log.info("Running %s.", name)
            workdir = arguments.workdir / suite / name
            kept = run(config, workdir) | (probe(config, workdir) if probe else {})
            path.parent.mkdir(parents=True, exist_ok=True)
            write_json(as_path(path), kept)
        kept = json.loads(path.read_text())
        there = identity(from_json(kept["config"]))
        if changes := name_differences(there, identity(config), "there", "here"):
            raise UserError(
                f"{path} has other settings: {changes}. Give another --output and --workdir."
            )
        test = kept["test"]
        print(
            f"{name}: scaled test MSE {test['mse']:.4f} and MAE {test['mae']:.4f};"
            f" MSE {test['original_units']['mse']:.4g} in original units",
            flush=True,
        )


def command(argv: Sequence[str], prog: str) -> None:
    from autoformer_jax.cli.flags import parse_flags
    from autoformer_jax.runs.config_file import load_config

    arguments = parse_flags(Arguments, argv, prog)
    run_grid(load_config(arguments.config), arguments, probe=None)


if __name__ == "__main__":
    sys.exit(main.run(command, sys.argv[1:], "python -m experiments.benchmark"))
