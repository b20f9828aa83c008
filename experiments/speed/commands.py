"""The parts that time whole processes, with an empty compilation cache or a full one."""

from experiments.speed.setup import Arguments, Figures, Workplace

# The rows, the step, the horizon and the future covariates of two tables.
_FIRST, _SECOND = (3000, "h", 24, 2), (700, "D", 14, 3)
_SWEEP = "model.window=13,49", "model.lags=4,8", "train.learning_rate=1e-3,3e-3", "train.seed=0,1"
_SWEEP_STEPS, _PANEL, _CORPUS_MILLIONS = 100, (10_000, 1000), (2, 20)


def _table(place: Workplace, rows: int, step: str, horizon: int, future: int) -> tuple[str, ...]:
    """Writes one, and returns its path, its horizon and its covariates."""
    path = place.folder / f"{rows}.csv"
    place.program("write_table", str(path), rows, step, horizon, future)
    return str(path), str(horizon), *(f"x{number}" for number in range(future))


def _forecast(place: Workplace, path: str, horizon: str, *future: str) -> Figures:
    return place.command("forecast", path, f"--horizon={horizon}", "--data.future", *future)


def _fastest(runs: list[Figures]) -> Figures:
    return min(runs, key=lambda run: run["cpu_seconds"])


def waiting(arguments: Arguments, place: Workplace) -> Figures:
    """The pretrained model's first forecast, a second table's, its warm speed and its gradient."""
    first, second, rounds = _table(place, *_FIRST), _table(place, *_SECOND), range(arguments.rounds)
    imports = [place.timed("-c", "import jax.numpy, pandas, flax.nnx") for _ in rounds]
    figures: Figures = {"imports": _fastest(imports)}
    for side, checkout in arguments.checkouts.items():
        command = place.within(f"{side} command", checkout=checkout)
        python = place.within(f"{side} python", checkout=checkout)
        figures[side] = {
            "command, first": _forecast(command, *first),
            "command, second": _forecast(command, *second),
            "python, first": python.program("forecast", *first),
            "python, second": python.program("forecast", *second),
            "warm": python.program("warm", "ours")["ms"],
            "gradient": python.program("gradient")["gradient"],
        }
    if arguments.peer_python:
        peer = place.within("peer", python=arguments.peer_python)
        figures["chronos"] = {
            "python, first": _fastest([peer.program("chronos", *first) for _ in rounds]),
            "warm": peer.program("warm", "chronos")["ms"],
        }
    return figures


def fit(arguments: Arguments, place: Workplace) -> Figures:
    """The default fit of a table without covariates, and then its forecast."""
    figures, (path, horizon) = {}, _table(place, *_FIRST[:3], 0)
    for side, checkout in arguments.checkouts.items():
        own, flags = place.within(side, checkout=checkout), [f"--data.horizon={horizon}"]
        figures[side] = {
            "fit": own.command("train", f"--data.path={path}", *flags, "--workdir=run"),
            "forecast": own.command("forecast", "run", path),
        }
    return figures


def sweep(_: Arguments, place: Workplace) -> Figures:
    """A sweep of the demo with 16 members, and one run of it with an empty cache and a full one."""
    steps = f"--train.max_steps={_SWEEP_STEPS}"
    return {
        "sweep": place.command("sweep", steps, "--workdir=sweep", "--sweep.over", *_SWEEP),
        "first run": place.command("train", steps, "--workdir=first"),
        "later run": place.command("train", steps, "--workdir=later", "--train.seed=1"),
    }


def panel(_: Arguments, place: Workplace) -> Figures:
    """The pretrained model's forecast of many series, and their totals."""
    return place.program("panel", *_PANEL)


def length(arguments: Arguments, place: Workplace) -> Figures:
    """Auto-correlation beside attention."""
    plots = [arguments.plot.resolve()] if arguments.plot else []
    return dict(place.timed("-m", "experiments.speed.length", *plots)["ms"])


def corpus(_: Arguments, place: Workplace) -> Figures:
    """Building a small corpus and a large one, 1,000 steps on each, and the reader on one core."""
    place.program("write_millions", max(_CORPUS_MILLIONS))
    figures, tables = {}, sorted(place.folder.glob("*.parquet"))
    for millions in _CORPUS_MILLIONS:
        own, flags = place.within(str(millions)), ["--data.horizon=24", "--train.epochs=2"]
        figures[f"{millions} million rows"] = {
            "building": own.command("corpus", "corpus", *tables[:millions]),
            "training": own.command("train", "--data.corpus=corpus", *flags, "--workdir=run"),
        }
    return figures | {"reader": own.program("reader", "corpus")["windows_a_second"]}
