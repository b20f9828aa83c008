"""Many runs in one compiled program: the step, vmapped over members that the devices share out."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.windows import Series, cut_windows
from autoformer_jax.errors import DivergenceError
from autoformer_jax.models import Model
from autoformer_jax.training.config import TrainConfig
from autoformer_jax.training.prediction import padded_batches
from autoformer_jax.training.schedule import Report, StepSchedule
from autoformer_jax.training.sharding import DeviceMesh
from autoformer_jax.training.snapshot import Snapshot
from autoformer_jax.training.state import Hyperparams, Params, params_of, with_params
from autoformer_jax.training.step import PADDING, make_dispatch, make_update


@dataclasses.dataclass(kw_only=True)
class Seat:
    """A member in a `Chunk`, which updates the last two fields.

    Attributes:
        config: Gives its order of windows and its patience.
        hyperparams: Its traced settings.
        snapshot: The last one taken.
        divergence: What went wrong, if it diverged.
    """

    config: TrainConfig
    hyperparams: Hyperparams
    snapshot: Snapshot
    divergence: str | None = None


class Chunk:
    """``width`` seats that step together. Making one compiles the step, for any members.

    Each member has its own step count, so a seat that falls free takes a new member while the
    others go on. Members never exchange a number, so neither do the devices.

    Args:
        model: Gives the architecture, and the most lags of any member.
        dataset: The data of all members.
        example: Any one of them.
        mesh: The devices, which must divide ``width``.
    """

    def __init__(
        self, model: Model, dataset: Dataset, example: Seat, mesh: DeviceMesh, *, width: int
    ) -> None:
        self.width = width
        self._mesh, self._splits, self._config = mesh, dataset.splits, example.config
        self._series = mesh.replicate(dataset.series)
        per_epoch = example.config.epoch_length(len(dataset.splits.train))
        update = make_update(model, example.config, steps_per_epoch=per_epoch)
        dispatch = self._over_members(
            make_dispatch(update, dataset.shapes), (True, False, True, True, True), donate=[0]
        )
        origins, _ = StepSchedule(example.config, dataset.splits.train).next_origins(0)
        state, *rest = self._seated([(example.snapshot.state, origins, 0, example.hyperparams)])
        self.compiled = dispatch.lower(state, self._series, *rest).compile()
        self._errors = self._over_members(
            functools.partial(_member_errors, model), (True, True, False, False)
        )

    def run(
        self, seats: Sequence[Seat], stop: Callable[[], bool] = bool
    ) -> Iterator[dict[int, Report]]:
        """Trains until a checkpoint is due or ``stop`` says so, then takes the seats' snapshots.

        Yields:
            After each dispatch, the reports by seat. A member that has diverged has none.
        """
        courses = [StepSchedule(seat.config, self._splits.train) for seat in seats]
        progress = [seat.snapshot.progress for seat in seats]
        state, hyperparams = self._seated([(s.snapshot.state, s.hyperparams) for s in seats])
        due = False
        while not due:
            origins, counts = zip(
                *(c.next_origins(p.step) for c, p in zip(courses, progress, strict=True)),
                strict=True,
            )
            placed = self._seated(list(zip(origins, counts, strict=True)))
            state, *outcome = self.compiled(state, self._series, *placed, hyperparams)
            losses, finite = self._mesh.fetch(outcome)
            mse = functools.cache(functools.partial(self._validate, state.params, hyperparams))
            reports = {}
            for i, seat in enumerate(seats):
                if seat.divergence:
                    continue
                own = functools.partial(lambda mse, i: float(mse()[i]), mse, i)
                try:
                    reports[i] = courses[i].report(
                        progress[i], losses[i, : counts[i]], finite[i], own
                    )
                    progress[i] = reports[i].progress
                except DivergenceError as error:
                    seat.divergence = str(error)
            due = stop() or not reports or any(r.checkpoint_due for r in reports.values())
            yield reports

        states = self._mesh.fetch(state)
        for i, seat in enumerate(seats):
            if not seat.divergence:
                own_state = jax.tree.map(lambda x, i=i: x[i].copy(), states)
                seat.snapshot = seat.snapshot.advanced(own_state, progress[i])

    def _over_members(
        self, function: Callable[..., Any], stacked: Sequence[bool], donate: Sequence[int] = ()
    ) -> Any:
        mapped = jax.vmap(function, in_axes=tuple(0 if flag else None for flag in stacked))
        return self._mesh.jit(mapped, split=stacked, split_result=True, donate=donate)

    def _seated(self, trees: Sequence[Any]) -> Any:
        """Stacks a tree for each member on the devices. Free seats repeat the first member."""
        trees = [*trees, *[trees[0]] * (self.width - len(trees))]
        return self._mesh.split(jax.tree.map(lambda *xs: _narrowed(np.stack(xs)), *trees))

    def _validate(self, params: Params, hyperparams: Hyperparams) -> np.ndarray:
        sums = [
            self._errors(params, hyperparams, self._series, self._mesh.replicate(origins))
            for origins in padded_batches(self._splits.validation, self._config.batch_size)
        ]
        squares, counts = np.asarray(self._mesh.fetch(sums), np.float64).sum(axis=0)
        return np.asarray(squares / counts)


def bytes_per_member(model: Model, dataset: Dataset, batch_size: int) -> int:
    """An estimate, from the shapes of all that the backward pass keeps. It compiles nothing."""

    def kept(params: Params, origins: jax.Array) -> Any:
        inputs, key = cut_windows(dataset.series, origins, dataset.shapes).inputs, jax.random.key(0)
        forecast = lambda p: with_params(model, p)(inputs, training=True, key=key).forecast  # noqa: E731
        # The weights, their gradient and two moments, before and after a step.
        return jax.vjp(forecast, params), [params] * 8

    shapes = jax.eval_shape(kept, params_of(model), np.zeros(batch_size, np.int32))
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


def _member_errors(
    model: Model, params: Params, hyperparams: Hyperparams, series: Series, origins: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The sum of the squared errors, and their count."""
    batch = cut_windows(series, origins, model.shapes)
    member = with_params(model, params)
    outputs = member(batch.inputs, window=hyperparams.window, lags=hyperparams.lags)
    counted = jnp.broadcast_to((origins != PADDING)[:, None, None], batch.target.shape)
    counted = counted if batch.observed is None else counted & batch.observed
    error = outputs.forecast - batch.target.astype(outputs.forecast.dtype)
    return (error**2).sum(where=counted), counted.sum()


def _narrowed(x: np.ndarray) -> np.ndarray:
    """Python's numbers stack to 64 bits, and a run alone has them in 32."""
    return x.astype(f"{x.dtype.kind}4") if x.dtype.itemsize == 8 else x
