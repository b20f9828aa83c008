"""Makes the weights of a finished pretraining run the ones that the package ships.

python -m experiments.ship_weights WORKDIR COMMIT
"""

import argparse
import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np

import autoformer_jax as af
from autoformer_jax.models.zero_shot.network import WEIGHTS
from autoformer_jax.runs.folder import WorkFolder
from autoformer_jax.training.snapshot import by_name

_RECORDED = {
    "data": ("corpus", "context", "horizon", "past", "future"),
    "train": ("learning_rate", "optimizer", "batch_size", "seed"),
}


def ship(workdir: Path, commit: str, target: Path) -> None:
    """Writes the weights into ``target``, and the runs that made them into JSON beside it."""
    folder = WorkFolder(workdir)
    record = folder.read_record()
    shipped = json.loads(Path(str(WEIGHTS)).with_suffix(".json").read_text())
    earlier = shipped["stages"] if record["model"]["weights"] == "shipped" else []
    arrays: dict[str, Any] = by_name(af.training.params_of(af.runs.load_model(workdir)))
    np.savez(target, **arrays)
    config = {part: {x: record[part][x] for x in names} for part, names in _RECORDED.items()}
    stage = {
        "commit": commit,
        "steps": folder.read_results()["best_step"],
        "config": config | {"model": record["model"]},
    }
    made = {"stages": [*earlier, stage], "sha256": hashlib.sha256(target.read_bytes()).hexdigest()}
    target.with_suffix(".json").write_text(json.dumps(made, indent=2) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdir", type=Path)
    parser.add_argument("commit", help="The commit whose code the run used.")
    arguments = parser.parse_args()
    ship(arguments.workdir, arguments.commit, Path(str(WEIGHTS)))
