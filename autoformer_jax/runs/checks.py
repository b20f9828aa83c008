"""Tries what a run needs of a machine. Every process makes the same calls.

Each function returns what it found as a sentence, or raises a `UserError` that gives the remedy.
"""

import collections
import contextlib
import itertools
import secrets
import time
from typing import Any

import jax
import numpy as np
from etils import epath

from autoformer_jax.batch import Inputs
from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.loading import load_dataset
from autoformer_jax.errors import UserError
from autoformer_jax.interop.pytorch import Parity
from autoformer_jax.models import AutoformerConfig, pretrained
from autoformer_jax.runs.preparation import build_model
from autoformer_jax.storage.files import absolute, entries, exists, is_remote, reaching
from autoformer_jax.storage.lock import sole_writer
from autoformer_jax.training.checkpoint import Checkpoint, Checkpoints
from autoformer_jax.training.config import TrainConfig
from autoformer_jax.training.hosts import Hosts
from autoformer_jax.training.prediction import forward_on, windows_at_once
from autoformer_jax.training.sharding import AXIS, DeviceMesh
from autoformer_jax.training.trainer import Slot, Trainer

# On a CPU, float32 differs from the reference by 5e-7, and emulated TensorFloat-32 by 8e-4.
_TOLERANCE = 1e-4
_TIMED_DISPATCHES = 4
# The pretrained model's error may be this multiple of the noise, which nothing can forecast.
_MOST_ERROR, _SERIES = 1.5, 256
_REINSTALL = "Install the build of JAX that suits the driver, or report this with the lines above."


def check_devices(mesh: DeviceMesh) -> str:
    """Names the devices and their hosts, and has them add up a number."""
    names = Hosts(mesh).names()
    counts = collections.Counter(device.process_index for device in mesh.devices)
    if len(set(counts.values())) > 1:
        shares = ", ".join(f"{count} on {names[process]}" for process, count in counts.items())
        raise UserError(
            f"The processes have different numbers of devices: {shares}. Give each the same number."
        )
    total = mesh.jit(lambda x: jax.lax.psum(x.sum(), AXIS), split=[True])
    if (found := mesh.fetch(total(mesh.split(np.ones(len(mesh), np.int32))))) != len(mesh):
        raise UserError(f"A sum of 1 over {mesh} came to {found}. {_REINSTALL}")
    first, hosts = mesh.devices[0], list(dict.fromkeys(names))
    kind = "" if first.platform == "cpu" else f" ({first.device_kind})"
    where = f"{len(hosts)} hosts, with process 0 on {hosts[0]}" if hosts[1:] else hosts[0]
    report = f"{mesh}{kind} on {where}, under jax {jax.__version__}."
    if first.platform == "cpu":
        report += " For an accelerator, install the extra cuda12, cuda13 or tpu."
    return report


def check_parity(mesh: DeviceMesh) -> str:
    """Has every device compute a forecast and a gradient that the authors' code has computed."""
    parity = Parity()
    compare = mesh.jit(
        lambda params: jax.tree.map(lambda x: x[None], parity.differences(params)),
        split=[False],
        split_result=True,
    )
    found = mesh.fetch(compare(mesh.replicate(parity.params)))
    report = (
        f"The forecast differs from the authors' PyTorch code by {found['forecast'].max():.1e}, and"
        f" the gradient by {found['gradient'].max():.1e}. The limit is {_TOLERANCE:.0e}."
    )
    good = np.maximum(found["forecast"], found["gradient"]) <= _TOLERANCE
    if not good.all():
        raise UserError(
            f"{report} {(~good).sum()} of {len(mesh)} devices do not compute in float32. Unset"
            " JAX_DEFAULT_MATMUL_PRECISION and XLA_FLAGS, and check again. If it still fails, do"
            f" not trust results from these devices. {_REINSTALL}"
        )
    return report


def check_storage(mesh: DeviceMesh, workdir: epath.Path) -> str:
    """Has process 0 lock a new folder in ``workdir``, save and restore there, and remove it."""
    hosts, start = Hosts(mesh), time.perf_counter()
    hosts.warn_if_local(workdir)
    hosts.leader(_save_and_restore, workdir)
    seconds = time.perf_counter() - start
    return f"A checkpoint was saved in {workdir}, restored and removed, in {seconds:.1f} s."


def _save_and_restore(workdir: epath.Path) -> None:
    folder = absolute(workdir) / f".check-{secrets.token_hex(4)}"
    weights = np.random.default_rng(0).normal(size=2**18).astype(np.float32)
    saved = Checkpoint(number=1, arrays={"weights": weights}, metadata={})
    new = [] if is_remote(folder) else [path for path in folder.parents if not exists(path)]
    try:
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(_remove, folder, new)
            with sole_writer(folder):
                Checkpoints(folder / "checkpoints").save(saved)
                restored = Checkpoints(folder / "checkpoints").newest()
    except OSError as error:
        raise UserError(
            f"Writing in {workdir} failed ({error}). Check the free space and the permissions, or"
            " give another --workdir."
        ) from error
    if restored is None or restored.checksum() != saved.checksum():
        raise UserError(f"{workdir} did not give back what was saved. Give another --workdir.")


def _remove(folder: epath.Path, new_parents: list[epath.Path]) -> None:
    with reaching(folder):
        if folder.exists():
            folder.rmtree()
    for parent in new_parents:
        if parent.exists() and not entries(parent):
            parent.rmdir()


def check_speed(mesh: DeviceMesh) -> str:
    """Trains the default model on the demo's data for a few dispatches, and times its steps."""
    size = -(-TrainConfig.batch_size // len(mesh)) * len(mesh)
    config, train = AutoformerConfig(), TrainConfig(batch_size=size, steps_per_epoch=10_000)
    dataset = load_dataset(DataConfig(), marks=config.marks)
    model = build_model(config, dataset.shapes)
    slot, start = Slot.of(model, dataset, train), time.perf_counter()
    dispatches = Trainer(model, dataset, slot, mesh).train([slot])
    compiling = time.perf_counter() - start
    next(dispatches)  # The first one also places the state, and connects the devices.
    first_step, start = slot.progress.step, time.perf_counter()
    list(itertools.islice(dispatches, _TIMED_DISPATCHES))
    if slot.divergence:
        raise UserError(f"{slot.divergence} It does not on a sound device. {_REINSTALL}")
    seconds = (time.perf_counter() - start) / (slot.progress.step - first_step)
    return (
        f"A training step of the default model on {size} windows takes {1000 * seconds:.1f} ms,"
        f" which is {size / seconds:,.0f} windows a second. Compiling took {compiling:.0f} s."
    )


def check_forecast(mesh: DeviceMesh) -> str:
    """Has the pretrained model forecast hourly series of a daily wave, a covariate and noise."""
    model = pretrained(24, context=1024, future=1, dated=True)
    shapes, local = model.shapes, DeviceMesh.local()
    each, hours = (
        windows_at_once(local, shapes, _SERIES),
        np.arange(shapes.context + shapes.horizon),
    )
    count, random = each * len(local), np.random.default_rng(0)
    covariate, noise = random.normal(size=(2, count, len(hours), 1)).astype(np.float32)
    values = (
        100 + 10 * np.sin(hours * np.pi / 12, dtype=np.float32)[:, None] + 5 * covariate + noise
    )
    marks = np.concatenate([np.full_like(covariate, 1 / 24), covariate], axis=2)
    (history, truth), own = (
        np.split(values, [shapes.context], 1),
        np.split(marks, [shapes.context], 1),
    )
    inputs: Any = {"history": history, "history_marks": own[0], "future_marks": own[1]}
    forward, seconds = forward_on(local, model, shapes, each, "small"), []
    for _ in range(2):
        start, forecast = time.perf_counter(), forward(Inputs(**inputs)).forecast
        seconds.append(time.perf_counter() - start)
    error = abs(forecast - truth).mean() / abs(noise[:, shapes.context :]).mean()
    report = f"The pretrained model's error on made-up series is {error:.2f} times their noise."
    if Hosts(mesh).largest(not error <= _MOST_ERROR):
        raise UserError(f"{report} No host may have more than {_MOST_ERROR}. {_REINSTALL}")
    return (
        f"{report} It forecasts {count / seconds[1]:,.0f} series a second on this host. Compiling"
        f" took {seconds[0] - seconds[1]:.0f} s."
    )
