"""Trains the members that share a compiled step, as many at once as fit, rung by rung."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from autoformer_jax.data.dataset import Dataset
from autoformer_jax.errors import UserError
from autoformer_jax.models import Model
from autoformer_jax.models.weights import Params, params_of, with_params
from autoformer_jax.runs.preparation import build_model
from autoformer_jax.runs.procedure import StopRequests
from autoformer_jax.runs.sweep_config import SweepConfig
from autoformer_jax.runs.writer import Writer
from autoformer_jax.sweeps.leaderboard import Leaderboard
from autoformer_jax.sweeps.members import Member
from autoformer_jax.training.progress import StepSchedule
from autoformer_jax.training.sharding import DeviceMesh
from autoformer_jax.training.trainer import Callbacks, Slot, Trainer

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Rung:
    """Each member trains for ``share`` of its epochs, and then the best ``kept`` settings go on."""

    share: float
    kept: int

    def step(self, schedule: StepSchedule) -> int:
        """Returns the end of the epoch at which a run pauses."""
        return max(int(self.share * _epochs(schedule) + 0.5), 1) * schedule.per_epoch


def rungs(prune: int | None, settings: int, schedules: Sequence[StepSchedule]) -> list[Rung]:
    """Returns as many rungs as the settings and the epochs allow, and a last for the whole run."""
    count, epochs = 0, min(map(_epochs, schedules))
    while prune and epochs > 1 and prune ** (count + 1) <= min(settings, epochs + 1):
        count += 1
    if prune and not count:
        raise UserError(
            f"sweep.prune is {prune}, which needs {prune} settings and {max(prune - 1, 2)} epochs."
            f" There are {settings} and {epochs}, counting those within train.max_steps."
            " Lower it, or give more and shorter epochs."
        )
    factor = prune or 1
    early = [Rung(factor ** (i - count), -(-settings // factor ** (i + 1))) for i in range(count)]
    return [*early, Rung(1, settings)]


def _epochs(schedule: StepSchedule) -> int:
    return -(-schedule.last_step // schedule.per_epoch)


# A CPU gains nothing from a wider chunk, and its memory is not the sweep's alone.
_CPU_BYTES = 2**29


def chunk_width(members: int, devices: int, most: int) -> int:
    """Returns the width of the fewest, evenest chunks of up to ``most``, for so many devices."""
    rows = -(-members // devices)
    chunks = -(-rows // max(most // devices, 1))
    return -(-rows // chunks) * devices


def shared_model(group: Sequence[Member], dataset: Dataset) -> tuple[Model, list[dict[str, Any]]]:
    """Returns the model to compile for a group, and the settings that make it each member's."""
    configs = [member.config.model for member in group]
    config, settings = configs[0]._shared_by(configs, dataset.shapes)
    return build_model(config, dataset.shapes), settings


def slot_of(member: Member, dataset: Dataset, settings: dict[str, Any]) -> Slot:
    """Returns a member's slot before its first step."""
    train = member.config.train
    model = build_model(member.config.model, dataset.shapes, train.seed)
    model = model.solved(lambda: dataset.line)
    slot = Slot.of(model, dataset, train)
    hyperparams = dataclasses.replace(slot.hyperparams, settings=settings)
    return dataclasses.replace(slot, member=member.number, hyperparams=hyperparams)


@dataclasses.dataclass(frozen=True)
class Group:
    """Members that share a compiled step."""

    members: Sequence[Member]
    sweep: SweepConfig
    mesh: DeviceMesh

    def train(
        self,
        dataset: Dataset,
        rung: Rung,
        leaderboard: Leaderboard,
        writer: Writer,
        callbacks: Callbacks,
    ) -> None:
        """Trains each member that has not ended up to the rung, and saves when one is due to."""
        model, settings = shared_model(self.members, dataset)

        def waiting() -> Iterator[Slot]:
            for member, own in zip(self.members, settings, strict=True):
                standing = leaderboard[member.number]
                pause = rung.step(StepSchedule(member.config.train, dataset.training_windows))
                if not standing.stopped_by and standing.progress.step < pause:
                    slot = slot_of(member, dataset, own)
                    slot.snapshot = leaderboard.snapshot(member.number, slot.snapshot)
                    yield dataclasses.replace(slot, pause=pause)

        if (example := next(waiting(), None)) is None:
            return
        # Members that have ended count, so that a resumed sweep compiles the program that it had.
        count = sum(leaderboard[member.number].stopped_by != "pruned" for member in self.members)
        width = chunk_width(count, len(self.mesh), self._most(model, dataset, writer))
        _log.info("Compiling one step for %d members, %d at a time.", count, min(width, count))
        with _memory_errors(width):
            trainer = Trainer(model, dataset, example, self.mesh, width=width)
            with StopRequests(writer.hosts) as stop:
                for dispatch in writer.watch(trainer.train(waiting(), callbacks, stop.requested)):
                    writer.log(dispatch.metrics)
                    if dispatch.to_save:
                        _take_stock(dispatch.to_save, leaderboard)
                        save, saved = writer.folder.checkpoints.save, leaderboard.next_checkpoint()
                        writer.log([], functools.partial(save, saved))
                        stop.answer("The sweep is saved.")

    def _most(self, model: Model, dataset: Dataset, writer: Writer) -> int:
        """Returns how many members may train at once."""
        total, train = self.mesh.bytes_per_device(), self.members[0].config.train
        # On a CPU, one member for each device lets one program serve every rung.
        if self.sweep.chunk_size or (self.sweep.prune and not total):
            return self.sweep.chunk_size or len(self.mesh)
        # A dispatch's batches are on the device and on the host, and the next ones are being read.
        streamed = 3 * train.steps_per_dispatch if dataset.config.corpus else 0
        each = bytes_per_member(model, dataset, train.batch_size, streamed)
        room = total // 2 if total else _CPU_BYTES
        return int(writer.hosts.from_leader(len(self.mesh) * (room // each)))


def bytes_per_member(model: Model, dataset: Dataset, batch_size: int, streamed: int = 0) -> int:
    """Estimates a member's memory: what the backward pass keeps, and so many streamed batches."""

    def kept(params: Params, inputs: Any) -> Any:
        def forecast(params: Params) -> jax.Array:
            return with_params(model, params)(inputs, training=True, key=jax.random.key(0)).forecast

        # The weights, their gradient and two moments, before and after a step.
        return jax.vjp(forecast, params), [params] * 8

    batch = dataset.host_windows(np.zeros(batch_size, np.int64))
    shapes = [jax.eval_shape(kept, params_of(model), batch.inputs), [batch] * streamed]
    return max(sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes)), 1)


def _take_stock(slots: Sequence[Slot], leaderboard: Leaderboard) -> None:
    for slot in slots:
        assert slot.member is not None
        leaderboard.update(slot.member, slot)
        if slot.divergence:
            _log.info("Member %d diverged. %s", slot.member, slot.divergence)
    measured = [s for s in slots if not s.divergence and s.snapshot.progress.validation_mse]
    if best := min(measured, key=lambda slot: slot.snapshot.progress.chosen_score, default=None):
        progress = best.snapshot.progress
        _log.info(
            f"step {progress.step}  validation MSE of the best in this chunk"
            f" {progress.chosen_mse:.4f} (member {best.member})"
            f"  {leaderboard.ended()}/{len(leaderboard.members)} members ended"
        )


@contextlib.contextmanager
def _memory_errors(width: int) -> Iterator[None]:
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise UserError(
            f"{width} members do not fit in memory at once. Give a lower --sweep.chunk_size: the"
            " sweep goes on from its last checkpoint."
        ) from error
