"""The settings of training."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, get_args

import optax

from autoformer_jax.config_fields import use_plain_values
from autoformer_jax.data.splits import batches_per_epoch
from autoformer_jax.errors import (
    UserError,
    require_boolean,
    require_choice,
    require_integer,
    require_number,
)

Optimizer = Literal["adam", "adamw"]
Schedule = Literal["cosine", "halving", "constant"]
Loss = Literal["mse", "mae", "pinball"]
Function = Callable[..., Any]

# The settings that take a name or the user's own code, and their names.
OWN_PARTS = {"loss": Loss, "select_by": Loss, "optimizer": Optimizer, "schedule": Schedule}


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """The settings of training: the optimiser, the loss, the length and the checkpoints.

    Attributes:
        learning_rate: The initial learning rate of a named schedule.
        schedule: The learning rate schedule: cosine, halving or constant. Cosine decays to 0 over
            all epochs. Halving, which the paper uses, halves the rate in each epoch after the
            second. In Python it may also be an optax schedule, which maps the step to the learning
            rate.
        warmup_steps: The number of first steps over which a named schedule's rate rises from 0.
        optimizer: The optimiser: adam or adamw. AdamW adds decoupled weight decay. In Python it may
            also be a function from the learning rate to an optax optimiser, such as optax.lion, or
            an optax optimiser that has its own learning rate.
        weight_decay: The weight decay of AdamW. None means 0.01.
        clip_norm: The global norm at which gradients are clipped. None turns clipping off.
        loss: The training loss: mse, mae or pinball. In Python it may also be a function (outputs,
            batch), which gets each window as a batch of one.
        spectrum_weight: The weight of a term that is added to the mse and mae losses. The term is
            the mean magnitude of the error's Fourier spectrum.
        select_by: The validation score that selects the best weights and ranks a sweep: mse, mae or
            pinball. Lower is better. In Python it may also be a function (outputs, batch), which
            gets all validation windows at once.
        average: The decay of a moving average of the weights, such as 0.99. The average is what is
            validated and kept. None uses the weights themselves.
        sign_flips: Whether to negate the history and the target of a random half of the training
            windows, so that the model learns no drift.
        batch_size: The number of windows in each training step.
        microbatches: The number of parts in which each batch is processed. Their gradients are
            accumulated, which saves memory.
        remat: Whether to recompute each layer in the backward pass. This saves memory, and changes
            no result.
        epochs: The largest number of epochs. The model is validated after each epoch.
        steps_per_epoch: The number of steps in an epoch. None means one pass over the training
            windows.
        patience: Stop early after this many epochs without a better validation score. None runs all
            epochs, which suits the cosine schedule because its gains come late.
        max_steps: Stop at this step. The schedule does not depend on it, so you can raise it later
            to continue the same run.
        seed: The random seed of the initial weights, the order of the windows and dropout.
        steps_per_dispatch: The number of steps in one call to the device. Metrics are logged and
            callbacks are called after each such call.
        checkpoint_every: The number of steps between checkpoints. A checkpoint is also saved at the
            end of each epoch.
        reader_processes: The number of processes on each host that prefetch from a corpus. With 0,
            one thread does it.

    Example:
        >>> import optax
        >>> import autoformer_jax as af
        >>> def huber(outputs, batch):
        ...     return optax.huber_loss(outputs.forecast, batch.target)
        >>> config = af.TrainConfig(loss=huber, optimizer=optax.lion, epochs=2)
        >>> config.epochs * config.steps_per_epoch
        1000
    """

    learning_rate: float = 3e-3
    schedule: Schedule | Function = "cosine"
    warmup_steps: int = 0
    optimizer: Optimizer | Function | optax.GradientTransformation = "adam"
    weight_decay: float | None = None
    clip_norm: float | None = 1.0
    loss: Loss | Function = "mae"
    spectrum_weight: float = 1.0
    select_by: Loss | Function = "mse"
    average: float | None = None
    sign_flips: bool = False
    batch_size: int = 32
    microbatches: int = 1
    remat: bool = False
    epochs: int = 8
    steps_per_epoch: int | None = 500
    patience: int | None = None
    max_steps: int | None = None
    seed: int = 0
    steps_per_dispatch: int = 16
    checkpoint_every: int = 1000
    reader_processes: int = 0

    def __post_init__(self) -> None:
        use_plain_values(self)
        if callable(self.learning_rate):
            raise UserError("train.learning_rate is a function. Give a schedule as train.schedule.")
        require_number("train.learning_rate", self.learning_rate)
        for field in OWN_PARTS.keys() - self.own_parts():
            names, remedy = get_args(OWN_PARTS[field]), "A config file may give a function."
            require_choice(f"train.{field}", getattr(self, field), names, remedy)
        require_number("train.spectrum_weight", self.spectrum_weight, allow_zero=True)
        if self.weight_decay is not None:
            require_number("train.weight_decay", self.weight_decay, allow_zero=True)
        if self.weight_decay and self.optimizer != "adamw":
            raise UserError(
                f"train.weight_decay is {self.weight_decay}, and only AdamW takes it. Set"
                " train.optimizer to adamw, or give an optimiser of your own its decay directly."
            )
        if self.clip_norm is not None:
            require_number("train.clip_norm", self.clip_norm)
        if self.average is not None:
            require_number("train.average", self.average, below=1)
        require_integer("train.warmup_steps", self.warmup_steps, 0)
        require_boolean("train.sign_flips", self.sign_flips)
        for field in ("batch_size", "checkpoint_every"):
            require_integer(f"train.{field}", getattr(self, field), 1)
        require_integer("train.microbatches", self.microbatches, 1, self.batch_size)
        for field in ("epochs", "steps_per_dispatch"):
            require_integer(f"train.{field}", getattr(self, field), 1, 10_000)
        for field in ("max_steps", "patience"):
            if (value := getattr(self, field)) is not None:
                require_integer(f"train.{field}", value, 1)
        if self.steps_per_epoch is not None:
            require_integer("train.steps_per_epoch", self.steps_per_epoch, 1, 200_000)
        require_integer("train.reader_processes", self.reader_processes, 0, 256)
        require_integer("train.seed", self.seed, 0)

    def epoch_length(self, windows: int) -> int:
        """Returns the steps in an epoch over so many training windows."""
        steps = self.steps_per_epoch or batches_per_epoch(windows, self.batch_size)
        if steps * self.epochs >= 2**31:
            raise UserError(
                f"A pass over the data takes {steps:,} steps, too many for {self.epochs} epochs."
                " Set train.steps_per_epoch."
            )
        return steps

    def own_parts(self) -> dict[str, Any]:
        """Returns the settings that hold the user's own code in place of a name."""
        parts = {name: getattr(self, name) for name in OWN_PARTS}
        return {
            name: part
            for name, part in parts.items()
            if callable(part) or (name == "optimizer" and self._has_whole_optimizer)
        }

    def unused_settings(self) -> dict[str, str]:
        """Returns the settings that the other choices leave without effect, each with the cause."""
        unused = {}
        if self._has_whole_optimizer:
            cause = "the optimiser has a rate of its own (give a function of the rate to use ours)"
            unused = dict.fromkeys(("learning_rate", "schedule"), cause)
        elif callable(self.schedule):
            unused["learning_rate"] = "the schedule gives the learning rate itself"
        if self.loss not in ("mse", "mae"):
            unused["spectrum_weight"] = "it is a term of the losses mse and mae alone"
        return unused

    @property
    def _has_whole_optimizer(self) -> bool:
        return isinstance(self.optimizer, optax.GradientTransformation)
