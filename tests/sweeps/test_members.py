import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import autoformer_jax as af
from autoformer_jax.sweeps.group import chunk_width, shared_model
from autoformer_jax.sweeps.members import members_of
from tests.samples import TINY_RUN, changed


def members(over, **options):
    return members_of(dataclasses.replace(TINY_RUN, sweep=af.SweepConfig(over=over, **options)))


def test_a_grid_forms_a_group_for_each_shape():
    grid = members({"train.seed": np.arange(2), "model.d_model": [4, 8], "model.window": (3, 9)})
    assert [member.group for member in grid] == [0, 0, 1, 1, 0, 0, 1, 1]
    assert grid[6].config == changed(TINY_RUN, train={"seed": 1}, model={"d_model": 8, "window": 3})


def test_a_group_is_compiled_for_its_most_lags():
    dataset = af.data.load_dataset(af.DataConfig(context=28, horizon=100), marks="features")
    model, settings = shared_model(members({"model.factor": [1, 10]}), dataset)
    # ln 28 is 3.33 and ln 114 is 4.74. The encoder has only 28 lags to keep.
    assert [own["lags"].tolist() for own in settings] == [[3, 4], [28, 47]]
    assert (model.config.lags_for(dataset.shapes), list(settings[0])) == ((28, 47), ["lags"])


RANGES = {
    "train.learning_rate": af.Range(1e-5, 1e-1, log=True),
    "model.dropout": af.Range(0, 0.5),
    "model.factor": af.Range(1, 3),
    "model.window": af.Range(3, 5),
    "model.activation": ["gelu", "relu"],
}


def test_draws_are_seeded_and_cover_their_ranges_evenly():
    drawn = members(RANGES, draws=600)
    assert drawn[:5] == members(RANGES, draws=5) != members(RANGES, draws=5, seed=1)
    column = {name: np.array([member.values[name] for member in drawn]) for name in RANGES}
    decades = np.histogram(np.log10(column["train.learning_rate"]), bins=4, range=(-5, -1))[0]
    assert decades.sum() == 600
    np.testing.assert_allclose(decades, 150, atol=35)
    np.testing.assert_allclose(np.bincount(column["model.window"])[3:], 200, atol=40)
    assert column["model.dropout"].mean() == pytest.approx(0.25, abs=0.02)
    assert len(set(column["model.factor"])) > 400
    assert set(column["model.activation"]) == {"gelu", "relu"}


def test_no_member_is_drawn_twice(caplog):
    assert sorted(m.values["train.seed"] for m in members({"train.seed": [4, 5]}, draws=9)) == [
        4,
        5,
    ]
    assert "only 2 distinct" in caplog.text


@pytest.mark.parametrize(
    ("over", "words"),
    [
        ({}, "nothing to sweep"),
        ({"model.windw": [3]}, "Did you mean 'model.window'"),
        ({"model.window": 3}, "Give a list"),
        ({"model.window": []}, "1 to 10,000 values"),
        ({"model.window": [3, 3]}, "3 twice"),
        ({"model.window": [3, 2.5]}, "model.window is 2.5"),
        ({"model.window": af.Range(3, 9)}, "Set sweep.draws"),
        ({"train.max_steps": [4, 8]}, "all members share"),
        ({"data.season": [4, 8]}, "data.context can vary"),
        ({"train.weight_decay": [0, 0.1]}, "adamw"),
        ({"model.lags": [2], "model.factor": [1, 2]}, "overrides"),
        ({"train.seed": range(10**12)}, "10,000 values"),
        ({"train.seed": range(999), "model.window": range(1, 999)}, "997,002 members"),
    ],
)
def test_a_mistake_is_named(over, words):
    with pytest.raises(af.UserError, match=words):
        members(over)


@given(count=st.integers(1, 200), devices=st.integers(1, 8), most=st.integers(0, 64))
def test_chunks_fit_and_are_as_few_and_as_narrow_as_can_be(count, devices, most):
    allowed = range(devices, max(most, devices) + 1, devices)
    assert chunk_width(count, devices, most) == min(allowed, key=lambda w: (-(-count // w), w))
