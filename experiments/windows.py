"""Sweeps the moving average's window from a quarter of the day to two days, on validation.

python -m experiments.windows --victoria=vic_electricity.csv
"""

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path

from autoformer_jax.cli import main
from experiments import recipe

SHARES = (0.25, 0.5, 1, 2)
# The data, the steps in its day, and whether the model is the paper's.
CASES = (("etth1", 24, True), ("ettm2", 96, True), ("ettm2", 96, False), ("victoria", 48, False))


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Train two seeds for 400 steps at each window. The same command resumes."""

    victoria: Path = recipe.Arguments.victoria
    """The table of half-hourly demand in Victoria."""
    workdir: Path = Path("runs/windows")


def command(argv: Sequence[str], prog: str) -> None:
    import autoformer_jax as af
    from autoformer_jax.cli.flags import parse_flags

    arguments = parse_flags(Arguments, argv, prog)
    for name, day, paper in CASES:
        windows = [int(share * day) + 1 for share in SHARES]
        config = af.Config(
            data=recipe.recipe_for(name, arguments.victoria).data,
            model=af.AutoformerConfig.paper(d_model=16, d_ff=32)
            if paper
            else af.AutoformerConfig(),
            train=af.TrainConfig(epochs=1, steps_per_epoch=400),
            sweep=af.SweepConfig(over={"model.window": windows, "train.seed": [0, 1]}),
        )
        label = f"{name}-{'paper' if paper else 'recipe'}"
        table = af.sweeps.run(config, arguments.workdir / label)
        errors = table.pivot_table("validation_mse", "train.seed", "model.window")
        print(f"{label}: validation MSE\n{errors.round(4)}", flush=True)


if __name__ == "__main__":
    sys.exit(main.run(command, sys.argv[1:], "python -m experiments.windows"))
