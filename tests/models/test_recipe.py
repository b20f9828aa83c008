"""The default recipe's options, against a plain NumPy pass over one sequence at a time."""

import dataclasses
import math

import jax
import numpy as np
import pytest
from flax import nnx

import autoformer_jax as af
from autoformer_jax.training import params_of, with_params
from tests import oracle
from tests.samples import forward, random_inputs, shaken

# Neither length is whole patches, and channel 1 is a covariate.
SHAPES = af.Shapes(context=23, horizon=7, channels=3, marks=2, targets=(2, 0))
CONFIG = af.AutoformerConfig(d_model=4, d_ff=6, patch=3, window=7, factor=1.5)

erf = np.vectorize(math.erf)


def build(shapes=SHAPES, **settings):
    return dataclasses.replace(CONFIG, **settings).build(shapes, rngs=nnx.Rngs(0))


def linear(p, x):
    return x @ p["kernel"] + p.get("bias", 0)


def correlation(c, q, k, v):
    """Values and lags, under the options of the config ``c``."""
    options = {
        name: getattr(c, name) for name in ("lag_zero", "by_magnitude", "smoothing", "memory")
    }
    groups = {"head": c.heads, "channel": c.d_model}.get(c.lag_sharing, 1)
    found = [
        oracle.auto_correlation(*(x[None, :, group] for x in (q, k, v)), 1.5, **options)
        for group in np.arange(c.d_model).reshape(groups, -1)
    ]
    return np.hstack([each[0][0] for each in found]), np.hstack([each[1][0] for each in found])


def layer(c, p, h, *memory):
    """``[tokens, width]`` to its seasonal part, the trend that it shed, and the first lags."""
    level, lags = 0, []
    for name, source in zip(("correlation", "cross_correlation"), (h, *memory), strict=False):
        inputs = zip(("query", "key", "value"), (h, source, source), strict=True)
        found = correlation(c, *(linear(p[name][k], x) for k, x in inputs))
        h = h + linear(p[name]["out"], found[0])
        trend = oracle.moving_average(h[None], 3, c.edges)[0]
        h, level, lags = h - trend, level + trend, [*lags, found[1]]
    hidden = linear(p["feed_forward"]["expand"], h + level)
    h = h + linear(p["feed_forward"]["contract"], hidden * (1 + erf(hidden / np.sqrt(2))) / 2)
    trend = oracle.moving_average(h[None], 3, c.edges)[0]
    return h - trend, level + trend, lags[0]


def by_hand(c, p, place, history, history_marks, future_marks):
    """The start, the forecast and the encoder's lags of one target in one window."""

    def embed(q, values, marks, padding):
        def tokens(x):
            x = np.pad(x, [padding, (0, 0)], mode="edge")
            return np.stack([x[t : t + 3].T.ravel() for t in range(0, len(x), 3)])

        places = q["places"]["sequence"][:, place, 0] + q["places"]["token"][:, 0].T
        return linear(q["values"], tokens(values)) + linear(q["marks"], tokens(marks)) + places

    effect = p["start"]["effects"]["kernel"][:, place]
    own = history[:, SHAPES.targets[place]] - history_marks @ effect
    mean, scale = own.mean(), np.sqrt(own.var() + 0.3)
    values = np.stack([(own - mean) / scale, history[:, 1]], axis=1)
    start = linear(p["start"]["line"], values[:, 0])

    h = embed(p["encoder_embedding"], values, history_marks, (1, 0))
    memory, level, lags = layer(c, p["encoder"][0], h)
    # Half the context is 11 steps, which hold three whole tokens.
    values = np.concatenate([values[-9:], np.stack([start, np.zeros(7)], axis=1)])
    marks = np.concatenate([history_marks[-9:], future_marks])
    h = embed(p["decoder_embedding"], values, marks, (0, 2))
    h[3:] += linear(p["bridge"], (memory + level).T).T
    h, level, _ = layer(c, p["decoder"][0], h, memory)
    added = linear(p["projection"], h) + linear(p["decoder"][0]["trend_projection"], level)
    base = mean + future_marks @ effect
    return start * scale + base, (start + added[3:].ravel()[:7]) * scale + base, 3 * lags


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"edges": "inside", "lag_zero": False, "smoothing": 1, "memory": "newest"},
        {"edges": "zeros", "lag_sharing": "head", "heads": 2, "by_magnitude": True},
        {"lag_sharing": "channel", "memory": "newest"},
    ],
    ids=str,
)
def test_the_forecast_its_trend_and_its_lags_are_those_of_a_direct_computation(options):
    model, inputs = shaken(build(**options)), random_inputs(SHAPES)
    params = jax.tree.map(np.float64, params_of(model))
    without = with_params(build(network=False), {"start": params_of(model)["start"]})
    out, started = forward(model, inputs), forward(without, inputs)
    for window, place in np.ndindex(3, 2):
        own = (x[window] for x in vars(inputs).values())
        start, forecast, lags = by_hand(model.config, params, place, *own)
        np.testing.assert_allclose(started.forecast[window, :, place], start, atol=1e-4)
        np.testing.assert_allclose(out.forecast[window, :, place], forecast, atol=1e-4)
        assert out.lags[0][window, place].ravel().tolist() == lags.tolist()
    whole = np.concatenate([inputs.history[..., [2, 0]], out.forecast], axis=1)
    trend = oracle.moving_average(whole, 7, model.config.edges)
    np.testing.assert_allclose(out.trend, trend[:, 23:], atol=1e-5)
    assert started.lags == ()


def test_before_training_it_forecasts_the_mean_even_of_a_constant():
    inputs = random_inputs(SHAPES)
    inputs.history[0] = 5
    means = inputs.history.mean(axis=1, keepdims=True)[..., [2, 0]]
    np.testing.assert_allclose(forward(build(), inputs).forecast, means.repeat(7, 1), atol=1e-5)


def test_only_mixed_channels_let_one_target_inform_another():
    inputs = random_inputs(SHAPES)
    other = dataclasses.replace(inputs, history=inputs.history * np.float32([-1, 1, 1]))

    def moved(channels):
        model = shaken(build(channels=channels))
        return np.abs(forward(model, other).forecast - forward(model, inputs).forecast)[..., 0]

    assert moved("separate").max() < 1e-6
    assert moved("mixed").max() > 0.01


def test_a_covariates_level_reaches_the_feed_forward_blocks_only_if_levels_are_kept():
    inputs = random_inputs(SHAPES)

    def bend(keep_levels):
        """The second difference of the forecast in a constant that is added to the marks."""
        params = params_of(model := shaken(build(keep_levels=keep_levels)))
        for stack in ("encoder", "decoder"):  # Without them the level meets no other nonlinearity.
            for name in {"correlation", "cross_correlation"} & set(params[stack][0]):
                params[stack][0][name]["out"]["kernel"] *= 0
        low, middle, high = (
            forward(
                with_params(model, params),
                dataclasses.replace(
                    inputs,
                    history_marks=inputs.history_marks + shift,
                    future_marks=inputs.future_marks + shift,
                ),
            ).forecast
            for shift in (-2, 0, 2)
        )
        return np.abs(low - 2 * middle + high).max()

    assert bend(False) < 1e-3
    assert bend(True) > 0.1


@pytest.mark.parametrize(
    ("context", "patch"), [(96, 12), (336, 12), (56, 7), (36, 4), (97, 12), (100, 10), (5, 1)]
)
def test_the_patch_divides_the_context_where_it_can(context, patch):
    shapes = dataclasses.replace(SHAPES, context=context)
    assert af.AutoformerConfig().tokens_for(shapes).patch == patch


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"patch": 24}, "patch is 24, but the context is 23"),
        ({"bridge": "false"}, "True or False"),
        ({"network": False, "linear_start": False}, "both off"),
    ],
)
def test_impossible_settings_are_refused(settings, message):
    with pytest.raises(af.UserError, match=message):
        build(**settings)
