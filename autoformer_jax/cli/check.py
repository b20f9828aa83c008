"""`autoformer check`."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import jax

from autoformer_jax.cli.flags import parse_flags
from autoformer_jax.cli.launch import Processes, join_processes
from autoformer_jax.errors import UserError
from autoformer_jax.runs import checks
from autoformer_jax.storage.files import as_path
from autoformer_jax.training.sharding import DeviceMesh


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments(Processes):
    """Test a new accelerator or pod: its devices and numbers, a folder, speed and a forecast."""

    workdir: str = "runs"
    """A folder or a gs:// path in which to test a checkpoint. The checkpoint is then deleted."""


def command(argv: Sequence[str], prog: str) -> None:
    arguments = parse_flags(Arguments, argv, prog)
    workdir, speaks = as_path(arguments.workdir), join_processes(arguments)
    try:
        mesh = DeviceMesh.of()
    except RuntimeError as error:
        raise UserError(
            f"JAX could not start its devices ({error}). Check the driver, and install the extra"
            " that suits it: cuda12, cuda13 or tpu."
        ) from error
    parts: dict[str, Callable[[DeviceMesh], str]] = {
        "devices": checks.check_devices,
        "parity": checks.check_parity,
        "storage": functools.partial(checks.check_storage, workdir=workdir),
        "speed": checks.check_speed,
        "forecast": checks.check_forecast,
    }
    failed = []
    for name, part in parts.items():
        try:
            verdict, report = "ok", part(mesh)
        except UserError as error:
            verdict, report = "FAILED", str(error)
        except jax.errors.JaxRuntimeError as error:
            verdict = "FAILED"
            report = f"JAX failed ({error}). Check the driver, and that the devices are free."
        if speaks:
            print(f"{name:<8} {verdict:<6} {report}", flush=True)
        if verdict != "ok":
            failed.append(name)
            if name == "devices":  # The other parts would fail or wait on them.
                break
    if failed:
        raise UserError(f"The check failed in: {', '.join(failed)}. The report gives the remedy.")
