"""Time and memory by length: of one block beside softmax attention, and of a whole step.

python -m experiments.length_speed --plot=docs/length.png
"""

import argparse
import dataclasses
import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd
from flax import nnx

import autoformer_jax as af
from autoformer_jax.analysis.plots import new_figure, save_figure
from autoformer_jax.ops.attention import attention
from autoformer_jax.ops.folded import Projections, folded_auto_correlation
from autoformer_jax.ops.lags import Selection
from autoformer_jax.ops.layout import channels_first

_BLOCK_LENGTHS = [12 * 2**doublings for doublings in range(11)]
_STEP_LENGTHS = [96, 960, 1228, 12_288]
_WIDTH, _HEADS, _STEP_BATCH = 64, 4, 8


def _noise(*shape: int) -> jax.Array:
    return jax.numpy.asarray(np.random.default_rng(0).normal(0, 0.1, shape), np.float32)


def _correlation(x: jax.Array, maps: Projections) -> jax.Array:
    return folded_auto_correlation(x, x, maps, Selection(factor=3, share_lags=True)).values


def _attention(x: jax.Array, maps: Projections) -> jax.Array:
    q, k, v = (
        (x @ matrix[:-1] + matrix[-1]).reshape(*x.shape[:2], _HEADS, -1).swapaxes(1, 2)
        for matrix in (maps.query, maps.key, maps.value)
    )
    return attention(q, k, v).swapaxes(1, 2).reshape(x.shape) @ maps.out[:-1] + maps.out[-1]


def _cost(function: Callable[..., Any], *arguments: Any) -> dict[str, float]:
    """The median time, and the working memory that XLA plans."""
    compiled = jax.jit(function).lower(*arguments).compile()
    times: list[float] = []
    while len(times) < 4 or sum(times) < 1:
        start = time.perf_counter()
        jax.block_until_ready(compiled(*arguments))
        times.append(time.perf_counter() - start)
    memory: Any = compiled.memory_analysis()
    return {"ms": 1000 * statistics.median(times[1:]), "MiB": memory.temp_size_in_bytes / 2**20}


def block_costs(length: int) -> list[dict[str, Any]]:
    """Forward and backward, with the four projections, for one window."""
    maps = Projections(**dict.fromkeys(("query", "key", "value", "out"), _noise(65, _WIDTH)))
    x = _noise(1, length, _WIDTH)
    forms = {
        "auto-correlation": (_correlation, channels_first(x)),
        "softmax attention": (_attention, x),
    }

    def loss(block: Callable[..., jax.Array], *arrays: Any) -> jax.Array:
        return (block(*arrays) ** 2).sum()

    return [
        {"block": name, "length": length}
        | _cost(jax.grad(functools.partial(loss, block), argnums=(0, 1)), given, maps)
        for name, (block, given) in forms.items()
    ]


def update_cost(config: af.Config) -> dict[str, float]:
    """Of one training step, on one device."""
    dataset = af.data.load_dataset(config.data, marks=config.model.marks)
    model = config.model.build(dataset.shapes, rngs=nnx.Rngs(0))
    return _cost(
        af.training.make_update(model, config.train, steps_per_epoch=1),
        af.training.initial_state(model),
        dataset.windows(dataset.splits.train[: config.train.batch_size]),
        af.training.Hyperparams.from_configs(config.model, config.train),
    )


def step_cost(length: int) -> dict[str, float]:
    """With that context and that horizon."""
    config = af.Config(
        data=af.DataConfig(rows=12 * length, context=length, horizon=length),
        model=af.AutoformerConfig.paper(d_model=_WIDTH, d_ff=4 * _WIDTH),
        train=dataclasses.replace(af.Config.paper("sines").train, batch_size=_STEP_BATCH),
    )
    return {"length": length} | update_cost(config)


def plot(blocks: pd.DataFrame, path: str) -> None:
    figure = new_figure(9, 3.6)
    for axes, unit in zip(figure.subplots(1, 2), ("ms", "MiB"), strict=True):
        for name, rows in blocks.groupby("block"):
            axes.loglog(rows["length"], rows[unit], marker="o", label=name)
        axes.set_xticks(_BLOCK_LENGTHS[::2], map(str, _BLOCK_LENGTHS[::2]))
        axes.set(xlabel="length", ylabel="time, ms" if unit == "ms" else "working memory, MiB")
        axes.minorticks_off()
        axes.legend(frameon=False)
    save_figure(figure, path, f"One block of width {_WIDTH}, forward and backward")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", help="a .png, .svg or .pdf file")
    path = parser.parse_args().plot
    blocks = pd.DataFrame([row for length in _BLOCK_LENGTHS for row in block_costs(length)])
    print(blocks.pivot(index="length", columns="block").round(2), flush=True)
    if path:
        plot(blocks, path)
    print(pd.DataFrame(map(step_cost, _STEP_LENGTHS)).round(1).to_string(index=False))


if __name__ == "__main__":
    main()
