"""Undoes each part of the default recipe in turn. It never scores the test split.

python -m experiments.ablation --victoria=vic_electricity.csv
"""

import dataclasses
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from autoformer_jax.cli import main
from experiments import benchmark, recipe

if TYPE_CHECKING:
    from autoformer_jax import Config

CHANGES: tuple[dict[str, Any], ...] = (
    {"model.keep_levels": False},
    {"model.bridge": False},
    {"model.linear_start": False},
    {"model.mark_effects": False},
    {"model.normalize": False},
    {"model.positions": False},
    {"model.embedding": "timeF"},
    {"model.circular": True},
    {"model.lag_sharing": "batch"},
    {"model.lags": 1},
    {"train.spectrum_weight": 0.0},
    {"train.loss": "mse", "train.spectrum_weight": 0.0},
)
FOLDER = "ablation"


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Train once for each change, at the shortest horizon. The same command resumes."""

    data: tuple[str, ...] = ("victoria", "etth1", "etth2", "weather", "illness")
    victoria: Path = recipe.Arguments.victoria
    """The table of half-hourly demand in Victoria."""
    output: Path = benchmark.RESULTS


def label(change: dict[str, Any]) -> str:
    return ", ".join(f"{name.partition('.')[2]}={value}" for name, value in change.items())


def best_validation_mse(config: "Config") -> float:
    from autoformer_jax.runs.run import set_up
    from autoformer_jax.runs.stepping import steps_in_memory
    from autoformer_jax.training.sharding import DeviceMesh

    run = set_up(config, None, DeviceMesh.of(), None)
    return steps_in_memory(run, quiet=True).progress.chosen_score


def command(argv: Sequence[str], prog: str) -> None:
    from autoformer_jax.cli.flags import parse_flags
    from autoformer_jax.runs.config import with_settings
    from autoformer_jax.storage.files import as_path, write_json

    arguments = parse_flags(Arguments, argv, prog)
    for name in arguments.data:
        config = recipe.recipe_for(name, arguments.victoria)
        path = arguments.output / FOLDER / f"{config.data.label}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        kept = json.loads(path.read_text()) if path.exists() else {}
        for change in CHANGES:
            if label(change) not in kept:
                kept[label(change)] = best_validation_mse(with_settings(config, change))
                write_json(as_path(path), kept)
            print(f"{name}, {label(change)}: validation MSE {kept[label(change)]:.4f}", flush=True)


if __name__ == "__main__":
    sys.exit(main.run(command, sys.argv[1:], "python -m experiments.ablation"))
