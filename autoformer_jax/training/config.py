"""The settings of training."""

import dataclasses
from typing import Literal, get_args

from autoformer_jax.data.shuffling import batches_per_epoch
from autoformer_jax.errors import UserError, require_choice, require_integer, require_number

Optimizer = Literal["adam", "adamw"]
Schedule = Literal["cosine", "halving", "constant"]
Loss = Literal["mse", "mae"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """How to train."""

    learning_rate: float = 3e-3
    """The rate that the schedule starts from."""
    schedule: Schedule = "cosine"
    """Cosine falls to 0 over all epochs. Halving, the paper's, halves the rate in each epoch
    after the second."""
    optimizer: Optimizer = "adam"
    """AdamW adds decoupled weight decay."""
    weight_decay: float | None = None
    """For AdamW. None: 0.01."""
    clip_norm: float | None = 1.0
    """Largest global norm of a gradient. None: no clipping."""
    loss: Loss = "mae"
    """The loss to train on. The best weights are chosen by validation MSE either way."""
    spectrum_weight: float = 1.0
    """Add this times the mean magnitude of the error's spectrum to the loss."""
    batch_size: int = 32
    """Windows in a step."""
    microbatches: int = 1
    """Take each batch in so many parts, and add their gradients. It saves memory."""
    remat: bool = False
    """Compute each layer again for its gradient. It saves memory, and changes no result."""
    epochs: int = 8
    """Most epochs. Each ends with a validation."""
    steps_per_epoch: int | None = 500
    """The length of an epoch. None: one pass over the training windows."""
    patience: int | None = None
    """Stop after this many epochs without a better validation MSE. None: run them all, as suits
    the cosine schedule, whose gains come late."""
    max_steps: int | None = None
    """Stop at this step. It leaves the schedule alone, so raising it continues the same run."""
    seed: int = 0
    """Seed of the starting weights, the order of the windows and dropout."""
    steps_per_dispatch: int = 16
    """Steps in one call to the device, and so between lines of metrics.jsonl."""
    checkpoint_every: int = 1000
    """Steps between checkpoints, besides the one at each epoch's end."""

    def __post_init__(self) -> None:
        require_number("train.learning_rate", self.learning_rate)
        require_choice("train.schedule", self.schedule, get_args(Schedule))
        require_choice("train.optimizer", self.optimizer, get_args(Optimizer))
        require_choice("train.loss", self.loss, get_args(Loss))
        require_number("train.spectrum_weight", self.spectrum_weight, allow_zero=True)
        if self.weight_decay is not None:
            require_number("train.weight_decay", self.weight_decay, allow_zero=True)
        if self.weight_decay and self.optimizer == "adam":
            raise UserError(
                f"train.weight_decay is {self.weight_decay}, and Adam has none."
                " Set train.optimizer to adamw."
            )
        if self.clip_norm is not None:
            require_number("train.clip_norm", self.clip_norm)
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
        require_integer("train.seed", self.seed, 0)

    def epoch_length(self, windows: int) -> int:
        """The steps in an epoch over so many training windows."""
        return self.steps_per_epoch or batches_per_epoch(windows, self.batch_size)
