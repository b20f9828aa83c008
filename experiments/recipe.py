"""Scores the default recipe, with its network and without, on six benchmarks and on real load.

python -m experiments.recipe --victoria=vic_electricity.csv
"""

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from autoformer_jax.cli import main
from experiments import benchmark

if TYPE_CHECKING:
    from autoformer_jax import Config

BENCHMARKS = ("etth1", "etth2", "ettm2", "weather", "exchange", "illness")
SEEDS = (0, 1, 2)
# The folders of the results, by whether the network is on.
SUITES = {True: "recipe", False: "recipe_without_network"}
_CONFIGS = Path(__file__).parent / "configs"


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Run four horizons, the shortest with three seeds. The same command resumes them."""

    data: tuple[str, ...] = (*BENCHMARKS, "victoria")
    victoria: Path = Path("vic_electricity.csv")
    """The table of half-hourly demand in Victoria."""
    output: Path = benchmark.RESULTS
    workdir: Path = benchmark.Arguments.workdir


def recipe_for(name: str, victoria: Path) -> "Config":
    """A benchmark's config. The table gets the defaults, as it does in `af.Forecaster`."""
    import autoformer_jax as af
    from autoformer_jax.errors import require_choice
    from autoformer_jax.runs.config_file import load_config

    require_choice("--data", name, Arguments.data)
    if name != "victoria":
        return load_config(_CONFIGS / f"{name}.py")
    return af.Config(
        data=af.DataConfig(
            path=str(victoria),
            horizon=48,
            targets=("Demand",),
            future=("Temperature", "Holiday"),
            timezone="Australia/Melbourne",
        )
    )


def command(argv: Sequence[str], prog: str) -> None:
    from autoformer_jax.cli.flags import parse_flags
    from autoformer_jax.runs.config import with_settings

    arguments = parse_flags(Arguments, argv, prog)
    for name, recipe in [(name, recipe_for(name, arguments.victoria)) for name in arguments.data]:
        longer = {"illness": (36, 48, 60), "victoria": ()}.get(name, (192, 336, 720))
        for network, suite in SUITES.items():
            config = with_settings(recipe, {"model.network": network})
            grid = benchmark.Arguments(
                config=Path(suite), output=arguments.output, workdir=arguments.workdir
            )
            benchmark.run_grid(config, dataclasses.replace(grid, seeds=SEEDS), probe=None)
            benchmark.run_grid(config, dataclasses.replace(grid, horizons=longer), probe=None)


if __name__ == "__main__":
    sys.exit(main.run(command, sys.argv[1:], "python -m experiments.recipe"))
