"""The blend's config, and its forward pass."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax

from autoformer_jax.batch import Inputs, Marks, Outputs, Shapes
from autoformer_jax.config_fields import document_inherited_fields
from autoformer_jax.errors import UserError, require_choice
from autoformer_jax.layers import ForwardOptions
from autoformer_jax.layers.initial import filled
from autoformer_jax.models.base import Model, ModelConfig
from autoformer_jax.models.blend import gaps
from autoformer_jax.models.blend.recent import linear_quantiles
from autoformer_jax.models.blend.tuned import Tuned, TunedConfig
from autoformer_jax.models.recipe import Autoformer, AutoformerConfig
from autoformer_jax.models.zero_shot.model import Prepared
from autoformer_jax.models.zero_shot.network import MEDIAN, QUANTILES, offsets_of
from autoformer_jax.models.zero_shot.regression import Covariates
from autoformer_jax.ops.limits import limited

CANDIDATES = ("pretrained", "tuned", "recipe", "linear")
# The gaps between quantiles that lie outside the 80% band.
_IS_OUTER = np.array([not 0.1 <= level < 0.9 for level in QUANTILES[:-1]])
# The recipe is trusted with windows whose deviation is within these multiples of its training's.
_FAMILIAR = (0.03, 10.0)
# It forecasts up to so many targets and rows at once. More would only pad a single forecast.
_SERIES_AT_ONCE, _ROWS_AT_ONCE = 8, 2048


@document_inherited_fields
@dataclasses.dataclass(frozen=True, kw_only=True)
class BlendConfig(AutoformerConfig):
    """The default for a table. The settings that `AutoformerConfig` has too are its recipe's.

    Attributes:
        candidates: Those to choose among: pretrained, which is always one, tuned, recipe and
            linear. Empty: those that the table has the rows for.
        recipe_context: The steps of history that the recipe sees. This and the next four are
            taken from the table.
        step: The days from one row to the next, or 0 without dates.
        season: The steps in the table's main period.
        future: How many of the last marks are future covariates.
        day_mark: The position of the sine of the time of day among the marks, if they have it.
    """

    name: str = "blend"
    candidates: tuple[str, ...] = ()
    recipe_context: int | None = None
    step: float = 0.0
    season: int = 1
    future: int = 0
    day_mark: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        given = (self.candidates,) if isinstance(self.candidates, str) else self.candidates
        for name in given:
            require_choice("A name in model.candidates", name, CANDIDATES)
        named = [name for name in CANDIDATES if name in given or name == "pretrained"]
        object.__setattr__(self, "candidates", tuple(named) if given else ())
        if not (self.normalize and self.network and self.embedding == "cycles") or self.line_share:
            raise UserError(
                "The blend's recipe needs model.normalize, model.network, the embedding cycles and"
                " no line_share. For others, train af.AutoformerConfig (--model.name=autoformer)."
            )

    @property
    def marks(self) -> Marks:
        """The kind of calendar marks that the model takes, for `data.load_dataset`."""
        return "blend"

    @property
    def recipe(self) -> AutoformerConfig:
        """The config of the candidate of that name."""
        shared = {field.name for field in dataclasses.fields(AutoformerConfig)} - {"name"}
        settings: dict[str, Any] = {name: getattr(self, name) for name in shared}
        return dataclasses.replace(AutoformerConfig(**settings), quantiles=QUANTILES)

    def build(self, shapes: Shapes, *, rngs: nnx.Rngs) -> "Blend":  # type: ignore[override]
        """Returns the blend with the shipped weights, an untrained recipe and equal shares."""
        return Blend(self, shapes, rngs=rngs)

    def for_other_contexts(self, shapes: Shapes) -> ModelConfig:
        """Refuses, since it takes any shorter history as it is."""
        raise UserError(
            f"The blend reads the last {shapes.context:,} steps, or as many as there are. Leave"
            " context out. To use fewer, give since."
        )


class Blend(Model):
    """Averages its candidates' quantiles, and widens or narrows the bands.

    Its targets are scaled but not centred, and NaN marks a gap as ``observed`` does. Where the
    recipe or the linear fit would meet many gaps, or the recipe a scale that it does not know, the
    pretrained model stands in.

    Attributes:
        shares: Of each of its config's candidates. One of 0 is not computed.
        stretch: ``[horizon, 2]``, the factors on the 80% band and on the tails beyond it.
        hourly: ``[24]``, a further factor on both at each hour of the day, if steps are shorter.
    """

    config: BlendConfig

    def __init__(self, config: BlendConfig, shapes: Shapes, *, rngs: nnx.Rngs) -> None:
        self.config, self.shapes, names = config, shapes, config.candidates or ("pretrained",)
        tuned = TunedConfig(step=config.step, future=config.future, sampled_steps=16)
        self.pretrained = Tuned(dataclasses.replace(tuned, adapts=False), shapes, rngs=rngs)
        self.tuned = Tuned(tuned, shapes, rngs=rngs) if "tuned" in names else None
        own = dataclasses.replace(shapes, context=config.recipe_context or shapes.context)
        self.recipe = Autoformer(config.recipe, own, rngs=rngs) if "recipe" in names else None
        self.shares = nnx.Variable(filled((len(names),), 1 / len(names)))
        self.stretch = nnx.Variable(filled((shapes.horizon, 2), 1))
        is_hourly = config.day_mark is not None
        self.hourly = nnx.Variable(filled((24,), 1)) if is_hourly else None

    @property
    def chosen(self) -> dict[str, float]:
        """The share of each candidate."""
        shares = [round(share, 4) for share in self.shares[...].tolist()]
        return dict(zip(self.config.candidates or ("pretrained",), shares, strict=True))

    @property
    def windows_at_once(self) -> int:
        """The largest batch that is worth forecasting at once."""
        series = min(_SERIES_AT_ONCE, _ROWS_AT_ONCE // self.shapes.context)
        return max(series // len(self.shapes.targets), 1)

    def forward(self, inputs: Inputs, options: ForwardOptions) -> Outputs:
        if options.training:
            raise UserError(
                "The blend's candidates are trained one by one, by af.Forecaster.fit or"
                " af.runs.train. For a sweep or your own loop, use af.AutoformerConfig."
            )
        names, prepared = self.config.candidates, self.pretrained.prepare(inputs, options)
        base = self.pretrained.answer(inputs, prepared)
        shares = self.shares[...].astype(base.forecast.dtype)

        def of(name: str, compute: Callable[[], Any], otherwise: Any) -> Any:
            return lax.cond(shares[names.index(name)] > 0, compute, lambda: otherwise)

        each = {"pretrained": (stand_in := _stacked(base))}
        if (tuned := self.tuned) is not None:
            each["tuned"] = of("tuned", lambda: _stacked(tuned.answer(inputs, prepared)), stand_in)
            stand_in = jnp.where(shares[1] > shares[0], each["tuned"], stand_in)

        def mixed(name: str) -> jax.Array:
            own, trust = (
                self._recipe(inputs, prepared) if name == "recipe" else self._linear(prepared)
            )
            return gaps.mixed(own, stand_in, trust)

        for name in ("recipe", "linear"):
            if name in names:
                each[name] = of(name, functools.partial(mixed, name), stand_in)
        candidates = jnp.stack(list(each.values()), axis=-1)
        quantiles = self._stretched(candidates @ shares, inputs.future_marks)
        is_positive = self._by_window(prepared.reading.series.scale.low >= 0)[:, None, :, None]
        quantiles = jnp.where(is_positive, quantiles.clip(0), quantiles)
        return Outputs(
            forecast=quantiles[..., MEDIAN],
            trend=base.trend,
            quantiles={level: quantiles[..., i] for i, level in enumerate(QUANTILES)},
            extras=base.extras | {"candidates": candidates},
            lags=base.lags,
            weights=base.weights,
        )

    def _recipe(self, inputs: Inputs, prepared: Prepared) -> tuple[jax.Array, jax.Array]:
        """Returns the recipe's quantiles, and the ``[batch, targets]`` trust in them."""
        assert self.recipe is not None
        context, targets = self.recipe.shapes.context, np.array(self.shapes.targets)
        observed = jnp.isfinite(inputs.history)
        if inputs.observed is not None:
            observed &= inputs.observed
        trust = gaps.trust_in(
            self._by_window(prepared.observed)[..., -context:], prepared.values.dtype
        )
        history = gaps.forward_filled(inputs.history[:, -context:], observed[:, -context:])
        values = history[..., targets]
        given = dataclasses.replace(
            inputs,
            history=limited(history).at[..., targets].set(values),
            history_marks=limited(inputs.history_marks[:, -context:]),
            future_marks=limited(inputs.future_marks),
            observed=None,
        )
        deviation = values.std(axis=1)
        is_familiar = (_FAMILIAR[0] < deviation) & (deviation < _FAMILIAR[1])
        return _stacked(self.recipe(given)), jnp.where(is_familiar, trust, 0)

    def _linear(self, prepared: Prepared) -> tuple[jax.Array, jax.Array]:
        """Returns the linear fit's quantiles, and the ``[batch, targets]`` trust in them."""
        season = self.config.season
        cycles = _seasons_in_a_cycle(season, self.config.step)
        rows = prepared.observed[:, -linear_rows(season, self.shapes.horizon) :]
        trust = gaps.trust_in(rows, prepared.values.dtype)

        def of_one(series: tuple[jax.Array, jax.Array, Covariates]) -> jax.Array:
            return linear_quantiles(*series, season, cycles)

        quantiles = lax.map(of_one, (prepared.values, prepared.observed, prepared.covariates))
        return self._by_window(quantiles).swapaxes(1, 2), self._by_window(trust)

    def _stretched(self, quantiles: jax.Array, marks: jax.Array) -> jax.Array:
        factors = self.stretch[...].astype(quantiles.dtype)[None, :, None, _IS_OUTER.astype(int)]
        if self.hourly is not None and (at := self.config.day_mark) is not None:
            hours = jnp.arctan2(marks[..., at], marks[..., at + 1]) * (12 / np.pi) % 24
            hourly = self.hourly[...].astype(hours.dtype)[np.arange(25) % 24]
            factors *= jnp.interp(hours, jnp.arange(25, dtype=hours.dtype), hourly)[..., None, None]
        return quantiles[..., MEDIAN, None] + offsets_of(jnp.diff(quantiles).clip(0) * factors)

    def _by_window(self, x: jax.Array) -> jax.Array:
        return x.reshape(-1, len(self.shapes.targets), *x.shape[1:])


def linear_rows(season: int, horizon: int) -> int:
    """Returns the history that the linear candidate needs to be trusted."""
    return max(8 * season, 3 * horizon, 200)


def _seasons_in_a_cycle(season: int, step: float) -> int:
    """Returns the days of a week that are open, if steps are shorter than a day, and else 3."""
    if not 0 < step < 1:
        return 3
    days = 7 / (step * season)
    return round(days) if 4 <= round(days) <= 6 and abs(days - round(days)) < 0.2 else 7


def _stacked(outputs: Outputs) -> jax.Array:
    return jnp.stack([outputs.quantiles[level] for level in QUANTILES], axis=-1)
