"""A model as a program that runs without this package."""

from collections.abc import Sequence

import jax

from autoformer_jax.batch import Inputs
from autoformer_jax.models import Model


def export(model: Model) -> jax.export.Exported:
    """Exports a model as a `jax.export` program, which runs without this package.

    The program runs the model in evaluation mode, for any batch size, and is lowered for CPU, GPU
    and TPU. Its matrix products have the model's precision on each of them. JAX promises only that
    its releases of the next six months can read a serialized program. Keep the model too, so that
    you can export it again.

    Args:
        model: The model. Its weights and buffers become constants of the program.

    Returns:
        A program whose ``call`` takes the fields of `Inputs` as positional arrays. The first three
        are ``history``, ``history_marks`` and ``future_marks``, in float32. Any other fields that
        the model uses follow in their order. The result is a dict with ``forecast``, ``trend``,
        ``seasonal``, and any quantiles under names such as ``q_0.1``. All values are scaled.

    Example:
        >>> import jax, numpy as np
        >>> from flax import nnx
        >>> import autoformer_jax as af
        >>> shapes = af.Shapes(context=48, horizon=12, channels=1, marks=0)
        >>> model = af.models.DLinearConfig().build(shapes, rngs=nnx.Rngs(0))
        >>> program = jax.export.deserialize(af.interop.export(model).serialize())
        >>> arrays = [np.ones(shape, np.float32) for shape in [(5, 48, 1), (5, 48, 0), (5, 12, 0)]]
        >>> program.call(*arrays)["forecast"].shape
        (5, 12, 1)
    """
    return _exported(model, input_names(model), "batch", ("cpu", "cuda", "tpu"))


def input_names(model: Model) -> list[str]:
    """Returns the fields of `Inputs` that a model's export takes, in order."""
    names = list(_forms(model))
    if model.reads_nan or _takes_any_batch(model):
        used: Sequence[int] = ()
    elif model.config.needs.least_history:
        return names
    else:
        used = _exported(model, names, "1", ("cpu",)).module_kept_var_idx
    return [name for i, name in enumerate(names) if name != "observed" or i in used]


def _forms(model: Model) -> dict[str, tuple[tuple[int, ...], type]]:
    return model.shapes.of_inputs() | model.shapes.of_extra_inputs(model.config.needs)


def _takes_any_batch(model: Model) -> bool:
    """Says whether its code is known to work on a batch of symbolic size, and to read no mask."""
    return model.config.is_built_in and not model.config.needs.least_history


def _exported(
    model: Model, names: list[str], size: str, platforms: Sequence[str]
) -> jax.export.Exported:
    def forecast(*arrays: jax.Array) -> dict[str, jax.Array]:
        # A window at a time, a model never meets the symbolic size of the batch.
        call = model if _takes_any_batch(model) else jax.vmap(model)
        out = call(Inputs(**dict(zip(names, arrays, strict=True))))
        parts = {"forecast": out.forecast, "trend": out.trend, "seasonal": out.seasonal}
        return parts | {f"q_{level:g}": x for level, x in out.quantiles.items()}

    (batch,), forms = jax.export.symbolic_shape(size), _forms(model)
    arguments = [jax.ShapeDtypeStruct((batch, *forms[name][0]), forms[name][1]) for name in names]
    return jax.export.export(jax.jit(forecast), platforms=platforms)(*arguments)
