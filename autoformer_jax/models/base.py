"""What all models share: a config that builds them, and one way to be called."""

import dataclasses
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import ArrayLike

from autoformer_jax import ops
from autoformer_jax.batch import Inputs, Marks, Needs, Outputs, Shapes
from autoformer_jax.config_fields import use_plain_values
from autoformer_jax.errors import UserError, require_choice
from autoformer_jax.layers.options import ForwardOptions, Settings, dropout_stream
from autoformer_jax.models.weights import BUFFER, prepared_for
from autoformer_jax.ops.precision import full_precision
from autoformer_jax.ops.shard import on_each_part

# Every config class that this process has defined, the newest first.
DEFINED: list[type["ModelConfig"]] = []


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """The base class of all models' configs.

    To add a model, subclass this class as a frozen dataclass and implement `build`. The rest of the
    package learns about a model only through its config's properties. You can override any of them
    with a property or with a plain class attribute. `register` has an example.

    Attributes:
        name: The model's name on the command line, in reports and in stored folders.
    """

    name: str = ""

    # False: it has no weights, or `Model.solved` gives them all.
    takes_steps: ClassVar[bool] = True
    # True: it starts from trained weights, so a blend gives it only a few small steps.
    is_fine_tuned: ClassVar[bool] = False
    # True: it does many small operations on each series by itself, so a CPU gains nothing from a
    # batch, and little from the compiler's efforts.
    works_by_series: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        DEFINED.insert(0, cls)

    def __post_init__(self) -> None:
        use_plain_values(self)
        if not isinstance(self.needs, Needs):
            raise UserError(f"needs is {self.needs!r}. Give af.models.Needs(...).")
        if self.name != type(self).name:
            raise UserError(
                f"model.name is {self.name!r} in a {type(self).__name__}, whose name is"
                f" {type(self).name!r}. Leave the name out. A config class of your own needs"
                ' @dataclasses.dataclass(frozen=True, kw_only=True), and name: str = "...".'
            )

    def build(self, shapes: Shapes, *, rngs: nnx.Rngs) -> "Model":
        """Returns the model for windows of these shapes, with weights drawn from ``rngs``."""
        raise NotImplementedError(f"{type(self).__name__} needs a method build(shapes, *, rngs).")

    @property
    def needs(self) -> Needs:
        """How the data must be prepared for the model."""
        kinds: dict[str, Marks] = {"timeF": "features", "learned": "indices", "fixed": "indices"}
        return Needs(marks=kinds.get(getattr(self, "embedding", ""), "cycles"))

    @property
    def marks(self) -> Needs:
        """The argument ``marks`` of `data.load_dataset` that prepares the data for the model."""
        return self.needs

    @property
    def ignores(self) -> tuple[str, ...]:
        """The inputs that the model ignores, out of ``covariates`` and ``static``.

        A run warns if the data has such columns.
        """
        return ()

    @property
    def usual_training(self) -> dict[str, Any]:
        """The settings of `TrainConfig` that suit the model better than the defaults do."""
        return {}

    @property
    def is_trained(self) -> bool:
        """Whether `build` returns trained weights. An ensemble does not train such a model."""
        return False

    @property
    def inner_configs(self) -> tuple["ModelConfig", ...]:
        """The configs of the submodels, such as the candidates of an ensemble."""
        fields = [field.name for field in dataclasses.fields(self) if field.metadata.get("models")]
        return tuple(x for name in fields for x in getattr(self, name) if not isinstance(x, str))

    @property
    def is_built_in(self) -> bool:
        """Whether all of the model's code is this package's, and none is a user's."""
        is_ours = type(self).__module__.startswith("autoformer_jax.")
        return is_ours and all(config.is_built_in for config in self.inner_configs)

    @property
    def dropout_rate(self) -> float:
        """The value of the field ``dropout``, or 0 if the config has no such field."""
        return float(getattr(self, "dropout", 0))

    def for_other_contexts(self, shapes: Shapes) -> "ModelConfig":
        """Returns a config with which weights trained on ``shapes`` accept any context length.

        Raises:
            UserError: The model's weights depend on the length of the context.
        """
        if not self.needs.any_size:
            raise UserError(f"The {self.name} model takes only the context that it was trained on.")
        return self

    def for_tables(self) -> "ModelConfig":
        """Returns the config to use when `Forecaster.pretrained` is given the trained model."""
        return self

    def traced_settings(self) -> dict[str, Any]:
        """Returns the value of each setting that is declared with `traced`."""
        fields = [field for field in dataclasses.fields(self) if field.metadata.get("traced")]
        return {field.name: getattr(self, field.name) for field in fields}

    def _sweepable(self) -> set[str]:
        """Returns the settings in which the members of one compiled step may differ."""
        return set(self.traced_settings())

    def _shared_by(
        self, configs: Sequence[Any], shapes: Shapes
    ) -> tuple["ModelConfig", list[dict[str, Any]]]:
        """Returns the config to compile for these members, and the settings to trace for each.

        A setting is traced only where it differs, since a traced window costs more.
        """
        every = [config.traced_settings() for config in configs]
        varied = [name for name in every[0] if any(own[name] != every[0][name] for own in every)]
        columns = {name: np.array([own[name] for own in every]) for name in varied}
        for name in (name for name in varied if isinstance(getattr(type(self), name), float)):
            columns[name] = columns[name].astype(float)
        return self, [{name: x[i] for name, x in columns.items()} for i in range(len(every))]


class Model(nnx.Module):
    """The base class of all models: a Flax NNX module that maps `Inputs` to `Outputs`.

    To write a model, subclass this class and implement `forward`. Training changes the `nnx.Param`
    variables. All other variables and arrays, such as batch statistics, are called buffers.
    `forward` may update buffers in training, and they are saved with the weights.

    A model computes in the dtype of its weights or of the history, whichever is wider. Matrix
    products in `forward` keep that precision on every device, unless the config has a field
    ``precision`` with the value ``"tensorfloat32"``.

    Attributes:
        config: The config that built the model. Your ``__init__`` must set it.
        shapes: The shapes that the model was built for. Your ``__init__`` must set it.

    Example:
        >>> import jax.numpy as jnp
        >>> import autoformer_jax as af
        >>> class RepeatLast(af.models.Model):
        ...     def __init__(self, config, shapes):
        ...         self.config, self.shapes = config, shapes
        ...     def forward(self, inputs, options):
        ...         last = self.shapes.select_targets(inputs.history[:, -1:])
        ...         return af.Outputs(forecast=last.repeat(self.shapes.horizon, axis=1))
        >>> shapes = af.Shapes(context=3, horizon=2, channels=1, marks=0)
        >>> window = af.Inputs(
        ...     history=jnp.array([[1.0], [2.0], [3.0]]),
        ...     history_marks=jnp.zeros((3, 0)),
        ...     future_marks=jnp.zeros((2, 0)),
        ... )
        >>> RepeatLast(af.models.ModelConfig(), shapes)(window).forecast.tolist()
        [[3.0], [3.0]]
    """

    config: ModelConfig
    shapes: Shapes

    # Whether NaN in the history marks a gap as `Inputs.observed` does. An export then has no mask.
    reads_nan: ClassVar[bool] = False

    @property
    def parts(self) -> Mapping[str, "Model"]:
        """The submodels that are trained separately, by name. By default, just this model."""
        return {self.config.name: self}

    @property
    def summary(self) -> str:
        """The model's name in messages and reports."""
        return self.config.name

    def standard_sizes(self, shapes: Shapes, series: int) -> Shapes | None:
        """Returns larger shapes to pad the inputs to, or None (the default) for no padding.

        Override it so that tables of all sizes share a few compiled programs. The padding consists
        of missing values before the history, extra steps after the horizon, and constant
        covariates. It must not change the forecast.

        Args:
            shapes: The shapes of the windows to forecast.
            series: The number of series to forecast.

        Returns:
            The padded shapes, for a single target.
        """
        return None

    def solved(self, line: Callable[[], np.ndarray], share: float = 1.0) -> "Model":
        """Returns the model with its least-squares weights set. By default a model has none.

        Args:
            line: A function that returns the least-squares map from the history to the horizon.
            share: How far to move the weights towards that map, from 0 to 1.
        """
        return self

    def forward(self, inputs: Inputs, options: ForwardOptions) -> Outputs:
        """Computes the outputs for a batch. Implement this method in your subclass.

        To run a model, call the model itself, which checks the shapes and then calls this method.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method forward(inputs, options).")

    def __call__(
        self,
        inputs: Inputs,
        *,
        training: bool = False,
        key: jax.Array | None = None,
        dropout: ArrayLike | None = None,
        window: ArrayLike | None = None,
        lags: ArrayLike | None = None,
        settings: Mapping[str, ArrayLike] | None = None,
        shard: ops.Shard | None = None,
        remat: bool = False,
    ) -> Outputs:
        """Forecasts the horizon of each window. A model ignores the options that it does not use.

        Args:
            inputs: A batch of windows of the model's `Shapes`, or one window without a batch axis.
            training: Whether to apply dropout, update the buffers, and share lags across the batch
                if the config says so. If false, a window's forecast does not depend on its batch.
            key: The random key for dropout. Training needs one unless the dropout rate is 0.
            dropout: A dropout rate that overrides the config's. It may be a JAX tracer.
            window: A moving average's window that overrides the config's. It may be a JAX tracer.
            lags: A number of lags, or a pair of numbers for the encoder and the decoder. It may be
                a JAX tracer. A number above the config's gives NaN, because the model is compiled
                for the config's number.
            settings: Values that override the fields that the config declares with `traced`.
            shard: Describes this device's part of a batch that is padded or split over devices.
                Training then uses the same lags and dropout masks as on one device.
            remat: Whether to recompute each layer in the backward pass, which saves memory.

        Returns:
            The `Outputs` of `forward`, with the trend and the seasonal part filled in.
        """
        if not isinstance(inputs, Inputs):
            raise UserError(
                f"A model takes af.Inputs, such as batch.inputs, and got a {type(inputs).__name__}."
            )
        values = self.config.traced_settings()
        for name in settings or ():
            require_choice("A name in settings", name, values)
        window = None if window is None else jnp.asarray(window)
        given = {"dropout": dropout, "window": window, "lags": lags}
        values |= {name: x for name, x in given.items() if x is not None} | dict(settings or {})
        inputs = jax.tree.map(jnp.asarray, inputs)
        single = inputs.history.ndim == 2
        inputs = self._checked(jax.tree.map(lambda x: x[None], inputs) if single else inputs)

        def of_part(inputs: Inputs, shared: Any, shard: ops.Shard) -> tuple[Outputs, Any]:
            model, key, values = shared
            rate = values.get("dropout", self.config.dropout_rate)
            options = ForwardOptions(
                training=training,
                key=key if training else None,
                settings=Settings(values),
                dropout=dropout_stream(key, rate if training else 0.0, shard),
                shard=shard,
                remat=remat,
            )
            copy = prepared_for(model, options)
            outputs = self._completed(copy.forward(inputs, options), inputs.history.shape[0])
            if not training:
                return outputs, None
            before, after = nnx.state(model, BUFFER), nnx.state(copy, BUFFER)
            if all(map(operator.is_, jax.tree.leaves(before), jax.tree.leaves(after))):
                return outputs, None
            return outputs, after if model is self else jax.tree.map(shard.agreed, before, after)

        fast = getattr(self.config, "precision", None) == "tensorfloat32"
        with jax.default_matmul_precision("tensorfloat32") if fast else full_precision():
            outputs, buffers = on_each_part(of_part, inputs, (self, key, values), shard)
        if buffers is not None:
            nnx.update(self, buffers)
        result: Outputs = jax.tree.map(lambda x: x[0], outputs) if single else outputs
        return result

    def _checked(self, inputs: Inputs) -> Inputs:
        """Asserts the shapes, and brings the numbers to the dtype to compute in."""
        forms, batch = self.shapes.of_inputs(), inputs.history.shape[0]
        extra = self.shapes.of_extra_inputs(self.config.needs)
        unwanted = (
            self.shapes.of_extra_inputs(Needs(calendar=True, peers=True)).keys() - extra.keys()
        )
        given = {name: x for name, x in vars(inputs).items() if name not in unwanted}
        if unmatched := (given.keys() ^ forms.keys()) - {"observed", *extra}:
            raise UserError(
                f"Give inputs.{min(unmatched)} if the model's Shapes has {min(unmatched)}, and only"
                f" then. The model is built for {self.shapes}."
            )
        weights = jax.tree.leaves(nnx.state(self, nnx.Param))
        with jax.numpy_dtype_promotion("standard"):
            dtype = jnp.result_type(float, inputs.history, *weights[-1:])
        ready = {}
        for name, x in given.items():
            shape, kind = (forms | extra)[name]
            chex.assert_shape(x, (batch, *shape), custom_message=f"inputs.{name}")
            ready[name] = x.astype(dtype if jnp.issubdtype(kind, jnp.floating) else kind)
        return Inputs(**ready)

    def _completed(self, outputs: Outputs, batch: int) -> Outputs:
        """Checks what `forward` returned, and fills in the parts that it left out."""
        name = f"{type(self).__name__}.forward"
        if not isinstance(outputs, Outputs):
            raise UserError(f"{name} must return af.Outputs(forecast=...).")
        if not all(isinstance(level, float) and 0 < level < 1 for level in outputs.quantiles):
            raise UserError(f"{name} must give its quantiles by levels between 0 and 1, as floats.")
        forecast, trend, seasonal = outputs.forecast, outputs.trend, outputs.seasonal
        shape = batch, self.shapes.horizon, len(self.shapes.targets)
        for x in jax.tree.leaves([forecast, trend, seasonal, outputs.quantiles]):
            if x.shape != shape:
                raise UserError(
                    f"{name} returned an array of shape {x.shape}, where [batch, horizon, targets]"
                    f" is {shape}. Shapes.select_targets picks the targets from all channels."
                )
        for label, x in outputs.extras.items():
            if any(jnp.shape(leaf)[:1] != (batch,) for leaf in jax.tree.leaves(x)):
                raise UserError(
                    f"{name} returned extras[{label!r}], which does not start with the batch axis."
                    " Give a value for each window, as jnp.full(len(inputs.history), value) does."
                )
        if trend is None:
            trend = forecast if seasonal is None else forecast - seasonal
        return dataclasses.replace(outputs, trend=trend, seasonal=forecast - trend)


def built(config: ModelConfig, shapes: Shapes, rngs: nnx.Rngs) -> Model:
    """Returns what the config builds, and refuses what does not keep to the contract."""
    model = config.build(shapes, rngs=rngs)
    if not (isinstance(model, Model) and hasattr(model, "config") and hasattr(model, "shapes")):
        raise UserError(
            f"{type(config).__name__}.build must return a subclass of af.models.Model, which"
            " keeps its arguments as self.config and self.shapes."
        )
    if type(model).forward is Model.forward:
        raise UserError(
            f"{type(model).__name__} needs a method forward(self, inputs, options), in place of"
            " __call__."
        )
    return model
