"""Compares variants of the recipe, each alone and averaged with the line, on several folds.

A fold is the whole protocol, moved back in time: it trains, picks its epoch on the next tenth of
the rows, and is scored on the tenth after that. The last fold ends where validation does, so the
test split is never read.

python -m experiments.folds
"""

import dataclasses
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from autoformer_jax.cli import main

if TYPE_CHECKING:
    from autoformer_jax import Config

FOLDS, FOLDER, _HERE = 3, "folds", Path(__file__).parent
PLAIN: dict[str, Any] = {"train.sign_flips": False, "train.average": None, "model.line_share": 0.0}
VARIANTS: dict[str, dict[str, Any]] = {
    "The recipe": {},
    "Sign flips": {"train.sign_flips": True},
    "Averaged weights": {"train.average": 0.99},
}
LINE_SHARES = (0.0, 0.5, 1.0)


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Train each variant on each fold, at the shortest and the longest horizon. It resumes."""

    data: tuple[str, ...] = ("exchange", "illness", "etth2")
    output: Path = _HERE / "results"


def fold_errors(config: "Config", back: int) -> list[float]:
    """Returns the MSE with each share of the line, on the fold that is so many tenths back."""
    import numpy as np

    from autoformer_jax.data import load_dataset
    from autoformer_jax.data.dataset import make_dataset
    from autoformer_jax.data.splits import split
    from autoformer_jax.ops.ridge import line_forecast
    from autoformer_jax.runs.procedure import steps_in_memory
    from autoformer_jax.runs.run import set_up
    from autoformer_jax.training.prediction import all_forecasts
    from autoformer_jax.training.sharding import DeviceMesh

    whole, mesh = load_dataset(config.data), DeviceMesh.of()
    _, end, rows = whole.splits.ends[0]
    counts = np.array([[end - (back + 2) * (rows // 10), rows // 10, rows // 10]])
    splits = split(whole.panel, whole.config, counts)
    dataset = make_dataset(whole.panel, whole.config, whole.needs, splits)
    run = set_up(config, dataset, mesh, None)
    model = steps_in_memory(run, quiet=True).chosen_model(run.model)
    batch = dataset.host_windows(np.asarray(splits.test))
    own = all_forecasts(model, dataset, splits.test, config.train.batch_size, mesh).forecast
    line = line_forecast(dataset.line, np.asarray(batch.inputs.history))
    return [float(np.mean((own + s * (line - own) - batch.target) ** 2)) for s in LINE_SHARES]


def command(argv: Sequence[str], prog: str) -> None:
    from autoformer_jax.cli.flags import parse_flags
    from autoformer_jax.runs.config import load_config, with_settings
    from autoformer_jax.storage.files import as_path, write_json

    arguments = parse_flags(Arguments, argv, prog)
    for name in arguments.data:
        config = with_settings(load_config(_HERE / "configs" / f"{name}.py"), PLAIN)
        path = arguments.output / FOLDER / f"{config.data.label}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        kept = json.loads(path.read_text()) if path.exists() else {}
        horizons = (24, 60) if name == "illness" else (96, 720)
        for variant, change in VARIANTS.items():
            if variant not in kept:
                kept[variant] = [
                    fold_errors(with_settings(config, change | {"data.horizon": horizon}), back)
                    for horizon in horizons
                    for back in range(FOLDS)
                ]
                write_json(as_path(path), kept)
            print(f"{name}, {variant}: {kept[variant]}", flush=True)


if __name__ == "__main__":
    sys.exit(main.run(command, sys.argv[1:], "python -m experiments.folds"))
