"""Coordinates several processes, so that they start, decide and fail together."""

import json
import logging
import os
import socket
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
import numpy as np
from etils import epath
from jax.experimental import multihost_utils
from jax.experimental.compilation_cache import compilation_cache

from autoformer_jax.errors import UserError, name_differences, require_integer
from autoformer_jax.storage.files import is_remote
from autoformer_jax.training.sharding import DeviceMesh

T = TypeVar("T")

_log = logging.getLogger(__name__)


def connect(coordinator: str | None, num_processes: int | None, process_id: int | None) -> None:
    """Starts `jax.distributed`. If all arguments are None, JAX gets them from the pod or Slurm."""
    options: dict[str, Any] = {}
    if coordinator is not None and num_processes is not None and process_id is not None:
        host, _, port = coordinator.rpartition(":")
        if not (host and port.isdecimal() and 0 < int(port) < 2**16):
            raise UserError(f"--coordinator is {coordinator!r}. Give HOST:PORT of process 0.")
        require_integer("--num_processes", num_processes, 1)
        if not 0 <= process_id < num_processes:
            raise UserError(f"--process_id is {process_id}. Give one of 0..{num_processes - 1}.")
        options["cluster_detection_method"] = "deactivate"
        loopback = host in ("localhost", "127.0.0.1")
        if loopback:  # JAX would listen on every interface.
            options["coordinator_bind_address"] = coordinator
        if process_id == 0:
            _require_free(host if loopback else "", int(port))
    elif (coordinator, num_processes, process_id) != (None, None, None):
        raise UserError(
            "Give all of --coordinator, --num_processes and --process_id, or none of them on a"
            " TPU pod or under Slurm."
        )
    elif gpus := _gpus_of_sole_task():
        options["local_device_ids"] = gpus
    # The preemption service would swallow a SIGTERM that comes before training has a handler.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(coordinator, num_processes, process_id, **options)
    except (ValueError, RuntimeError) as error:
        raise UserError(
            f"--distributed could not start: {error} Outside a TPU pod or a Slurm job, give"
            " --coordinator, --num_processes and --process_id. A config file must not use a device."
        ) from error


def _gpus_of_sole_task() -> list[int]:
    """Returns all its GPUs if Slurm runs one task on each node. JAX would take only the first."""
    tasks, visible = os.environ.get("SLURM_NTASKS"), os.environ.get("CUDA_VISIBLE_DEVICES")
    alone = tasks and tasks == os.environ.get("SLURM_STEP_NUM_NODES")
    if alone and visible and not os.environ.get("JAX_LOCAL_DEVICE_IDS"):
        return list(range(len(visible.split(","))))
    return []


def _cache_can_hang(platform: str) -> bool:
    """Says whether several processes must do without JAX's persistent compilation cache.

    On GPUs they share out the autotuning of a program, and only process 0 writes the cache. If it
    alone finds the program there, the others wait for its share. On CPUs, from jax 0.11 on, a step
    that is loaded from the cache hangs.
    """
    return platform == "gpu" or (platform == "cpu" and jax.__version_info__ > (0, 11))


def _require_free(host: str, port: int) -> None:
    """Raises a `UserError` if the port cannot be bound, because JAX would crash on it."""
    try:
        socket.create_server((host, port)).close()
    except OSError as error:
        raise UserError(
            f"Process 0 cannot listen on port {port} ({error}). End the earlier run that holds it,"
            " or give --coordinator another port."
        ) from error


class Hosts:
    """The processes that share a device mesh. All must make the same calls in the same order.

    Process 0 is the leader. Only it opens the work folder, so the others need no access to it.

    Attributes:
        leads: Whether this process is the leader.
    """

    def __init__(self, mesh: DeviceMesh) -> None:
        self._alone = mesh.processes == 1
        self.leads = self._alone or jax.process_index() == 0
        if not self._alone and _cache_can_hang(mesh.devices[0].platform):
            jax.config.update("jax_enable_compilation_cache", False)
            compilation_cache.reset_cache()

    def each(self, action: Callable[..., T], *arguments: Any) -> T:
        """Calls ``action(*arguments)`` in every process, and returns this process's result.

        If it fails in any process, all of them raise, so that none is left waiting.
        """
        try:
            result = action(*arguments)
        except Exception as error:
            self._gather(str(error) if isinstance(error, UserError) else repr(error))
            raise
        for process, failure in enumerate(self._gather(None)):
            if failure is not None:
                raise UserError(f"Process {process} failed: {failure}")
        return result

    def leader(self, action: Callable[..., T], *arguments: Any) -> T | None:
        """Calls ``action`` in the leader only. The others return None, or raise if it fails."""
        return self.each(lambda: action(*arguments) if self.leads else None)

    def ask_leader(self, question: Callable[[], T]) -> T:
        """Calls ``question`` in the leader, and returns its JSON-serialisable result in all."""
        answer: T = self.from_leader(self.leader(question))
        return answer

    def from_leader(self, value: Any) -> Any:
        """Returns the leader's value, which must be JSON-serialisable, in every process."""
        return self._gather(value if self.leads else None)[0]

    def arrays_from_leader(self, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Returns the leader's arrays in every process. The others' arguments are ignored."""
        if self._alone:
            return dict(arrays)
        specs = self.from_leader({name: [x.shape, x.dtype.name] for name, x in arrays.items()})
        local = dict(arrays) if self.leads else {name: np.zeros(*specs[name]) for name in specs}
        return dict(multihost_utils.broadcast_one_to_all(local)) if local else {}

    def largest(self, number: int) -> int:
        """Returns the largest of the numbers that the processes pass."""
        if self._alone:
            return number
        return int(multihost_utils.process_allgather(np.int32(number)).max())

    def require_same(self, settings: Mapping[str, Any], fingerprint: str) -> None:
        """Raises a `UserError` if the processes differ in their settings or their data.

        Otherwise the gradients of different runs would be mixed silently.
        """
        first, *others = self._gather({**settings, "the data's fingerprint": fingerprint})
        for process, other in enumerate(others, start=1):
            if changes := name_differences(first, other, "in process 0", f"in process {process}"):
                raise UserError(
                    f"The processes differ: {changes}. Give each the same command and data."
                )

    def names(self) -> list[str]:
        """Returns the name of each process's host, in process order."""
        return self._gather(socket.gethostname())

    def warn_if_local(self, folder: epath.Path) -> None:
        """Warns if there are several hosts, and the folder is not in a bucket."""
        if not is_remote(folder) and len(set(names := self.names())) > 1 and self.leads:
            _log.warning(
                "%s is written by process 0, on the host %s. At the next start another host may be"
                " process 0, and unless it sees the same disk, it will train from the beginning."
                " On a pod, give --workdir=gs://BUCKET/FOLDER.",
                folder,
                names[0],
            )

    def _gather(self, value: Any) -> list[Any]:
        """Returns every process's JSON-serialisable value, in process order."""
        if self._alone:
            return [value]
        text = b"" if value is None else json.dumps(value).encode()
        if not (longest := self.largest(len(text))):
            return [None] * jax.process_count()
        padded = text.ljust(1 << longest.bit_length())  # Each new length costs a compilation.
        rows = multihost_utils.process_allgather(np.frombuffer(padded, np.uint8))
        return [json.loads(row.tobytes().strip() or "null") for row in rows]
