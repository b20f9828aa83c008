"""Compares the models on four synthetic series, with the recipe of configs/small.py.

python -m experiments.studies
"""

import dataclasses
import itertools
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from autoformer_jax.cli import main

if TYPE_CHECKING:
    from autoformer_jax import Config

CONTEXTS = {"sines": 192, "jump": 96, "slope_change": 96, "random_walk": 96}
_RECIPE = Path(__file__).parent / "configs" / "small.py"
_ROWS, _HEADS = 2000, 4
_STEPS_SINCE_JUMP = (6, 24, 48, 96)


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Run the synthetic studies. The same command resumes them."""

    data: tuple[str, ...] = tuple(CONTEXTS)
    models: tuple[str, ...] = ("autoformer", "transformer", "informer", "dlinear")
    seeds: tuple[int, ...] = (0, 1, 2)
    workdir: Path = Path("runs/studies")


def study(name: str, model: str) -> "Config":
    """The recipe, for that series and that model."""
    from autoformer_jax.errors import require_choice
    from autoformer_jax.models.registry import as_model
    from autoformer_jax.runs.config import load_config, with_settings

    require_choice("--data", name, CONTEXTS)
    recipe = load_config(_RECIPE)
    recipe = dataclasses.replace(recipe, model=as_model(model, recipe.model))
    changes = {"data.name": name, "data.rows": _ROWS, "data.context": CONTEXTS[name]}
    heads = {"model.heads": _HEADS} if model in ("transformer", "informer") else {}
    return with_settings(recipe, changes | heads)


def probe(config: "Config", workdir: Path) -> dict[str, Any]:
    """The MSE in original units, on the test windows that a study is about."""
    import jax

    import autoformer_jax as af
    from autoformer_jax.data import benchmarks

    if config.data.name not in ("jump", "slope_change"):
        return {}
    model = af.runs.load_model(workdir)
    dataset = af.data.load_dataset(config.data, marks=config.model.marks)
    origins, context = np.asarray(dataset.splits.test), dataset.shapes.context
    inputs, forecast = dataset.windows(origins).inputs, jax.jit(lambda x: model(x).forecast)

    def errors(steps_since_jump: int) -> np.ndarray:
        """Of each window, had the level jumped so many steps before its origin."""
        jump = benchmarks.JUMP * (steps_since_jump > 0)
        raised = jump * (np.arange(context) >= context - steps_since_jump)[:, None]
        history = inputs.history + np.float32(raised / dataset.scales(origins)[1])
        found = dataset.unscale(forecast(dataclasses.replace(inputs, history=history)), origins)
        return np.asarray(np.square(found - dataset.truth(origins) - jump).mean(axis=(1, 2)))

    plain = errors(0)
    if config.data.name == "jump":
        parts = {"No jump": plain} | {f"{n} steps after": errors(n) for n in _STEPS_SINCE_JUMP}
    else:
        change = benchmarks.slope_doubles_at(len(dataset.table))
        before = origins + dataset.shapes.horizon <= change
        parts = {"Before it": plain[before], "After it": plain[origins >= change]}
    return {"probe": {name: float(part.mean()) for name, part in parts.items()}}


def command(argv: Sequence[str], prog: str) -> None:
    import autoformer_jax as af
    from autoformer_jax.cli.flags import parse_flags
    from autoformer_jax.runs.config import with_settings

    arguments = parse_flags(Arguments, argv, prog)
    for name, model, seed in itertools.product(arguments.data, arguments.models, arguments.seeds):
        config = with_settings(study(name, model), {"train.seed": seed})
        af.runs.train(config, folder := arguments.workdir / f"{name}-{model}-{seed}")
        print(json.dumps({"run": folder.name} | probe(config, folder)), flush=True)
    print(af.runs.compare(arguments.workdir, metrics=["mse"], original_units=True))


if __name__ == "__main__":
    sys.exit(main.run(command, sys.argv[1:], "python -m experiments.studies"))
