"""One side of `step`, in a process of its own.

The peer's Python runs this file too, so it imports neither side at the top. It takes the work as
JSON, and answers each line of standard input with a line of JSON.
"""

import functools
import importlib.metadata
import json
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

BATCH, MARKS, DROPOUT, FACTOR, LEARNING_RATE = 32, 4, 0.05, 3, 1e-4
MATRIX = 2048

# Each function waits for its results, and returns the count of steps that it took.
Tasks = dict[str, Callable[[], int]]


def ours(work: dict[str, Any]) -> tuple[Tasks, dict[str, Any]]:
    """The loop and the forecasts of `experiments.train`, set up as that command does."""
    from autoformer_jax.cli.process import prepare_jax

    prepare_jax()
    import jax
    import numpy as np

    import autoformer_jax as af
    from autoformer_jax.runs.preparation import build_model
    from autoformer_jax.training.prediction import all_forecasts
    from autoformer_jax.training.sharding import DeviceMesh
    from autoformer_jax.training.trainer import Slot, Trainer

    jax.config.update("jax_enable_compilation_cache", False)  # Compile times are cold ones.
    config = af.Config(
        data=af.DataConfig(rows=100_000, context=work["context"], horizon=work["horizon"]),
        model=af.AutoformerConfig.paper(
            d_model=work["d_model"],
            d_ff=work["d_ff"],
            factor=FACTOR,
            dropout=DROPOUT,
            precision="bfloat16" if "bfloat16" in work["setting"] else "float32",
        ),
        train=af.TrainConfig(
            batch_size=BATCH,
            learning_rate=LEARNING_RATE,
            clip_norm=None,
            loss="mse",
            spectrum_weight=0.0,
            steps_per_epoch=100_000,
        ),
    )
    dataset, mesh = af.data.load_dataset(config.data, marks="features"), DeviceMesh.of()
    assert (dataset.shapes.channels, dataset.shapes.marks) == (1, MARKS)
    model = build_model(config.model, dataset.shapes)
    slot = Slot.of(model, dataset, config.train)
    before = time.perf_counter()
    dispatches = Trainer(model, dataset, slot, mesh).train([slot])
    metadata = {"compile_seconds": time.perf_counter() - before, "jax": jax.__version__}
    metadata |= {"devices": f"{len(mesh)} {mesh.devices[0].device_kind}"}
    square = mesh.jit(lambda x: x[0] @ x[0], split=[True], split_result=True)

    @functools.cache  # Made when first needed, so that they are no part of the step's memory.
    def matrices() -> Any:
        return mesh.split(np.ones((len(mesh), MATRIX, MATRIX), np.float32))

    def train() -> int:
        next(dispatches)
        return config.train.steps_per_dispatch

    def infer() -> int:
        batches = 1 if work["d_model"] > 64 else 8
        all_forecasts(model, dataset, dataset.splits.test[: batches * BATCH], BATCH, mesh)
        return batches

    def multiply() -> int:
        square(matrices()).block_until_ready()
        return len(mesh)

    return {"train": train, "infer": infer, "multiply": multiply}, metadata


def peer(work: dict[str, Any]) -> tuple[Tasks, dict[str, Any]]:
    """neuralforecast's network under Adam, on one batch, without its trainer's overhead."""
    torch, models = map(importlib.import_module, ("torch", "neuralforecast.models"))
    context, horizon = work["context"], work["horizon"]
    device = "cuda" if torch.cuda.is_available() else "cpu"
    network = models.Autoformer(
        h=horizon,
        input_size=context,
        futr_exog_list=[f"mark{i}" for i in range(MARKS)],
        hidden_size=work["d_model"],
        conv_hidden_size=work["d_ff"],
        factor=FACTOR,
        dropout=DROPOUT,
    ).to(device)
    optimizer = torch.optim.Adam(network.parameters(), lr=LEARNING_RATE)
    forward = torch.compile(network.forward) if "compile" in work["setting"] else network.forward
    batch = {
        "insample_y": torch.randn(BATCH, context, 1, device=device),
        "futr_exog": torch.randn(BATCH, context + horizon, MARKS, device=device),
    }
    target = torch.randn(BATCH, horizon, 1, device=device)

    def forecast() -> Any:
        with torch.autocast(device, torch.bfloat16, enabled="bfloat16" in work["setting"]):
            return forward(batch).float()

    def train() -> int:
        network.train()
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(forecast(), target)
        loss.backward()
        optimizer.step()
        loss.item()
        return 1

    def infer() -> int:
        network.eval()
        with torch.no_grad():
            forecast().cpu()
        return 1

    versions = {name: importlib.metadata.version(name) for name in ("torch", "neuralforecast")}
    return {"train": train, "infer": infer}, versions | {
        "threads": torch.get_num_threads(),
        "device": device,
    }


def _timed(task: Callable[[], int], least_seconds: float) -> dict[str, float]:
    start, steps = time.perf_counter(), task()
    while time.perf_counter() - start < least_seconds:
        steps += task()
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # Linux counts in KiB.
    return {"ms": 1000 * seconds / steps, "peak_mib": peak}


if __name__ == "__main__":
    answers, sys.stdout = sys.stdout, sys.stderr  # Libraries print too.
    given = json.loads(sys.argv[1])
    tasks, metadata = (peer if given["side"] == "peer" else ours)(given)
    print(json.dumps(metadata), file=answers, flush=True)
    for line in sys.stdin:
        name, least = json.loads(line)
        print(json.dumps(_timed(tasks[name], least)), file=answers, flush=True)
