"""Trains the members that share a compiled step, as many at once as fit."""

import contextlib
import functools
import logging
from collections.abc import Iterator, Sequence

import jax
from flax import nnx

from autoformer_jax.data.dataset import Dataset
from autoformer_jax.errors import UserError
from autoformer_jax.runs.parts import start_of
from autoformer_jax.runs.signals import StopRequests
from autoformer_jax.runs.writer import Writer
from autoformer_jax.sweeps.folder import SweepFolder
from autoformer_jax.sweeps.leaderboard import Leaderboard
from autoformer_jax.sweeps.members import Member, shared_model
from autoformer_jax.training.sharding import DeviceMesh
from autoformer_jax.training.sweep import Chunk, Seat, bytes_per_member

_log = logging.getLogger(__name__)

# A CPU gains nothing from a wider chunk, and its memory is not the sweep's alone.
_CPU_BYTES = 2**29


def chunk_width(members: int, devices: int, most: int) -> int:
    """The width of the fewest, evenest chunks of ``most`` or fewer, rounded up for the devices."""
    rows = -(-members // devices)
    chunks = -(-rows // max(most // devices, 1))
    return -(-rows // chunks) * devices


def train_group(
    group: Sequence[Member],
    dataset: Dataset,
    leaderboard: Leaderboard,
    folder: SweepFolder,
    writer: Writer,
    mesh: DeviceMesh,
    chunk_size: int | None,
) -> None:
    """Trains each member that has not ended to its end, with a checkpoint after each round."""
    model_config, hyperparams = shared_model(group, dataset.shapes)
    model = model_config.build(dataset.shapes, rngs=nnx.Rngs(0))
    batch_size = group[0].config.train.batch_size
    per_epoch = group[0].config.train.epoch_length(len(dataset.splits.train))
    if chunk_size is None:
        room = memory // 2 if (memory := mesh.memory()) else _CPU_BYTES
        fit = len(mesh) * (room // bytes_per_member(model, dataset, batch_size))
        chunk_size = int(writer.hosts.from_leader(fit))
    # From the whole group, so that a resumed sweep compiles the program that it had.
    width = chunk_width(len(group), len(mesh), chunk_size)
    _log.info(
        "Compiling one step for %d members, %d at a time.", len(group), min(width, len(group))
    )

    def seated(before: dict[int, Seat]) -> dict[int, Seat]:
        waiting = [member for member in group if not leaderboard[member.number].stopped_by]
        return {
            member.number: before.get(member.number)
            or Seat(
                config=member.config.train,
                hyperparams=hyperparams[member.number],
                snapshot=leaderboard.snapshot(
                    member.number, start_of(member.config, dataset.shapes)[1]
                ),
            )
            for member in waiting[:width]
        }

    seats = seated({})
    with _memory_errors(width):
        chunk = Chunk(model, dataset, next(iter(seats.values())), mesh, width=width)
        with StopRequests(writer.hosts) as stop:
            while seats:
                numbers = list(seats)
                for reports in writer.watch(chunk.run(list(seats.values()), stop.requested)):
                    writer.log([{"member": numbers[i], **r.metrics} for i, r in reports.items()])
                _take_stock(seats, leaderboard, per_epoch)
                writer.log(
                    [], functools.partial(folder.checkpoints.save, leaderboard.next_checkpoint())
                )
                stop.answer("The sweep is saved.")
                seats = seated(seats)


def _take_stock(seats: dict[int, Seat], leaderboard: Leaderboard, per_epoch: int) -> None:
    for number, seat in seats.items():
        if seat.divergence:
            leaderboard.diverged(number, seat.divergence)
            _log.info("Member %d diverged. %s", number, seat.divergence)
        else:
            stopped_by = seat.snapshot.progress.stop_reason(seat.config, per_epoch)
            leaderboard.update(number, seat.snapshot, stopped_by)
    measured = {
        number: progress
        for number in seats
        if (progress := leaderboard[number].progress).validation_mse is not None
    }
    if measured:
        best = min(measured, key=lambda number: measured[number].chosen_mse)
        _log.info(
            f"step {measured[best].step}  best validation MSE in this chunk"
            f" {measured[best].chosen_mse:.4f} (member {best})"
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
