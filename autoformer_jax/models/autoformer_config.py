"""The settings of Autoformer: the paper's, and each addition of the default recipe."""

import dataclasses
from typing import TYPE_CHECKING, Any, Literal, get_args

from flax import nnx

from autoformer_jax.data.windows import Shapes
from autoformer_jax.errors import (
    UserError,
    require_boolean,
    require_choice,
    require_integer,
    require_number,
)
from autoformer_jax.models.network import NetworkConfig, require_heads
from autoformer_jax.models.tokens import Tokens
from autoformer_jax.ops.autocorrelation import Memory
from autoformer_jax.ops.decomposition import Edges
from autoformer_jax.ops.lags import lag_count

if TYPE_CHECKING:
    from autoformer_jax.models.autoformer import Autoformer

Channels = Literal["auto", "separate", "mixed"]
LagSharing = Literal["batch", "window", "head", "channel"]

# A step's cost grows with the number of separate targets.
_MOST_SEPARATE = 16
_LONGEST_PATCH, _FEWEST_TOKENS = 12, 8
_SIZED_BY_CONTEXT = ("linear_start", "positions", "bridge")

_PAPER: dict[str, Any] = {
    **{"d_model": 512, "d_ff": 2048, "encoder_layers": 2, "decoder_layers": 1, "window": 25},
    **{"factor": 3.0, "dropout": 0.05, "activation": "gelu", "embedding": "timeF"},
    **{"lag_sharing": "batch", "channels": "mixed", "patch": 1, "circular": True},
    **{"edges": "repeat", "lag_zero": True, "by_magnitude": False, "smoothing": 0},
    **{"memory": "oldest", "heads": 8},
    **dict.fromkeys(("mark_effects", "normalize", "linear_start"), False),
    **dict.fromkeys(("positions", "keep_levels", "bridge"), False),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class AutoformerConfig(NetworkConfig):
    """The network. The defaults are our recipe, and `paper` gives the paper's model."""

    name: str = "autoformer"
    """Or a baseline, which has flags of its own: transformer, informer, dlinear or line."""
    window: int = 25
    """Steps in the moving average that splits trend from season."""
    edges: Edges = "repeat"
    """Past an end, that average repeats the end value, takes only what is inside, or has zeros."""
    factor: float = 1.5
    """A block of L tokens keeps floor(factor * ln L) lags."""
    lags: int | None = None
    """A fixed number of lags for every block, in place of the factor's."""
    lag_sharing: LagSharing = "window"
    """Who shares a set of lags: the whole batch in training, a window, a head or a channel."""
    heads: int = 8
    """For lags by head. They must divide d_model."""
    lag_zero: bool = True
    """Whether lag 0 may be kept."""
    by_magnitude: bool = False
    """Rank lags by their absolute scores, and subtract those whose score is negative."""
    smoothing: int = 0
    """Smooth the scores' spectrum over so many frequencies on either side."""
    memory: Memory = "oldest"
    """Which tokens of the encoder's output a shorter decoder correlates with."""
    mark_effects: bool = True
    """Take a linear map of the marks from the targets' history, and add it to their forecast."""
    normalize: bool = True
    """Scale each target by its own mean and deviation in the window, and undo that at the end."""
    linear_start: bool = True
    """Start the decoder from a linear map of the history, in place of its mean."""
    channels: Channels = "auto"
    """Give each target a separate pass through the same weights, or mix all in one. Auto:
    separate, for up to 16 targets."""
    patch: int | None = None
    """Steps in a token. None: up to 12, as leave the context 8 tokens or more."""
    circular: bool = False
    """Embed values and project trends by three taps that wrap round, not token by token."""
    positions: bool = True
    """Add a learned vector for each token's place, and for each separate target."""
    keep_levels: bool = True
    """Show each feed-forward block the trend as well as the seasonal part, and use no norms."""
    bridge: bool = True
    """Add a linear map over time of the encoder's output to the decoder's input."""
    network: bool = True
    """Without it there is no encoder or decoder, and the start is the forecast."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_integer("model.window", self.window, 1, 100_000)
        require_number("model.factor", self.factor)
        for name in ("lags", "patch"):
            if (value := getattr(self, name)) is not None:
                require_integer(f"model.{name}", value, 1)
        require_choice("model.lag_sharing", self.lag_sharing, get_args(LagSharing))
        require_choice("model.edges", self.edges, get_args(Edges))
        require_choice("model.memory", self.memory, get_args(Memory))
        require_integer("model.smoothing", self.smoothing, 0, 10_000)
        require_integer("model.heads", self.heads, 1)
        if self.lag_sharing == "head":
            require_heads(self.heads, self.d_model)
        require_choice("model.channels", self.channels, get_args(Channels))
        for field in dataclasses.fields(self):
            if field.type is bool:
                require_boolean(f"model.{field.name}", getattr(self, field.name))
        if not (self.network or self.linear_start):
            raise UserError("model.network and model.linear_start are both off. Keep one on.")

    @classmethod
    def paper(cls, **changes: Any) -> "AutoformerConfig":
        """The paper's model at the paper's size, but for these settings."""
        return cls(**_PAPER | changes)

    def build(self, shapes: Shapes, *, rngs: nnx.Rngs) -> "Autoformer":
        from autoformer_jax.models.autoformer import Autoformer  # It imports this module.

        return Autoformer(self, shapes, rngs=rngs)

    def for_other_contexts(self, shapes: Shapes) -> "AutoformerConfig":
        sized = [name for name in _SIZED_BY_CONTEXT if getattr(self, name)]
        if sized:
            raise UserError(
                f"The model takes only its own context of {shapes.context:,} steps, because of"
                f" {', '.join(f'model.{name}' for name in sized)}, whose weights have that length."
                f" To use others, train it with {' '.join(f'--model.no_{name}' for name in sized)}."
            )
        return dataclasses.replace(self, patch=self.tokens_for(shapes).patch)

    def tokens_for(self, shapes: Shapes) -> Tokens:
        """The layout of its sequences."""
        if (patch := self.patch or _patch_for(shapes.context)) > shapes.context:
            raise UserError(
                f"model.patch is {patch:,}, but the context is {shapes.context:,}. Lower"
                " model.patch or raise data.context."
            )
        few = self.channels == "auto" and len(shapes.targets) <= _MOST_SEPARATE
        return Tokens(
            shapes=shapes,
            patch=patch,
            overlap=self.overlap_for(shapes) // patch,
            separate=few or self.channels == "separate",
        )

    def lags_for(self, shapes: Shapes) -> tuple[int, int]:
        """The number of lags in the encoder's blocks, and in the decoder's."""
        tokens = self.tokens_for(shapes)
        return (
            lag_count(tokens.context, self.factor, self.lags),
            lag_count(tokens.overlap + tokens.horizon, self.factor, self.lags),
        )


def _patch_for(context: int) -> int:
    """A divisor of the context if one is near, since contexts tend to be whole periods."""
    most = min(max(context // _FEWEST_TOKENS, 1), _LONGEST_PATCH)
    return next((patch for patch in range(most, most // 2, -1) if context % patch == 0), most)
