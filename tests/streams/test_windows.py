"""What a stream gives, against plain loops over the tables."""

import collections
import tempfile
import types
from pathlib import Path

import chex
import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import autoformer_jax as af
from autoformer_jax.cli.report import print_results
from autoformer_jax.data.streams import dataset as streamed
from autoformer_jax.data.streams import shards
from autoformer_jax.data.streams.sampling import Sampler
from autoformer_jax.data.streams.shards import ShardReader
from tests.streams.samples import (
    CONTEXT,
    HORIZON,
    borders,
    corpus_of,
    data_of,
    flat,
    mixed_tables,
    scaled,
    table,
    window,
)


def series_of(*tables):
    return [own["load"].to_numpy() for frame in tables for _, own in frame.groupby("unique_id")]


def matches(found, masks, expected):
    """For each window, the position of one that equals it."""
    values, observed = map(np.array, zip(*expected, strict=True))
    same = (np.abs(found[:, None] - values) < 1e-4).all(axis=2) & (masks[:, None] == observed).all(
        2
    )
    assert same.any(axis=1).all()
    return same.argmax(axis=1)


@given(
    lengths=st.lists(st.integers(1, 150), max_size=5),
    context=st.integers(1, 40),
    horizon=st.integers(1, 12),
    gaps=st.sampled_from([0, 0.3]),
    as_arrays=st.booleans(),
)
def test_windows_are_rows_of_their_own_split(lengths, context, horizon, gaps, as_arrays):
    frame = table([120, *lengths], gaps=gaps)
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(shards, "rows_per_record", lambda columns: 16)
        source = af.data.SeriesSource(series_of(frame))
        source = source if as_arrays else corpus_of(Path(folder), {"t": frame})
        dataset = af.data.load_dataset(data_of(source, context=context, horizon=horizon))
        batch = dataset.batches(64, seed=3)[5]

    expected = collections.defaultdict(list)
    for raw in series_of(frame):
        values, (training, validation) = scaled(raw, horizon, as_arrays), borders(len(raw), horizon)
        expected["train"] += [
            window(values, t, training, context, horizon) for t in range(1, training + 1)
        ]
        for split, first, end in (
            ("validation", training, validation),
            ("test", validation, len(raw)),
        ):
            own = [
                window(values, t, end, context, horizon) for t in range(first, end - horizon + 1)
            ]
            expected[split] += [x for x in own if x[1][:context].any() and x[1][context:].any()]
    matches(*flat(batch), expected["train"])
    for split in ("validation", "test"):
        origins = getattr(dataset.splits, split)
        matches(*flat(dataset.host_windows(origins)), expected[split])
        assert len(origins) == len(expected[split])


@pytest.mark.parametrize("marks", ["cycles", "features"])
def test_covariates_static_columns_and_marks_are_those_of_the_same_table_in_memory(marks, tmp_path):
    frame = table([200] * 3, gaps=0.1)
    frame["time"] = frame["time"].dt.tz_localize("UTC") + pd.Timedelta(days=83)  # Clocks change.
    frame = frame.assign(
        flow=np.cos(np.arange(600)),
        price=np.arange(600) % 5,
        heat=np.arange(600) % 11,
        area=frame["unique_id"].map({"s0": 1, "s1": 5, "s2": np.nan}),
        region=frame["unique_id"].map({"s0": "West", "s1": "east", "s2": "west"}),
    )
    roles = {"targets": ["flow", "load"], "past": "price", "future": "heat"}
    roles |= {"static": ["area", "region"], "timezone": "Europe/Paris"}
    corpus = corpus_of(tmp_path, {"t": frame}, **roles)
    sizes = {"context": CONTEXT, "horizon": HORIZON, "calendar": ["day", "week"]}
    resident = af.DataConfig(
        path=tmp_path / "tables" / "t.parquet", common_split=False, **roles, **sizes
    )
    datasets = [af.data.load_dataset(x, marks=marks) for x in (resident, data_of(corpus, **sizes))]

    assert datasets[0].shapes == datasets[1].shapes
    there, here = (dataset.windows(dataset.splits.test) for dataset in datasets)
    chex.assert_trees_all_close(there, here, atol=1e-5)
    assert np.unique(here.inputs.static).tolist() == [-1, 0, 1]
    assert here.inputs.categories[::33, 0].tolist() == [1, 0, 1]


def test_scores_are_in_each_series_units_with_each_ones_season(corpus):
    errors = collections.defaultdict(list)
    for frame, season in zip(mixed_tables().values(), (24, 7), strict=True):
        for raw in series_of(frame):
            values = scaled(raw)
            filled = pd.Series(values).ffill().to_numpy()
            for origin in range(borders(len(raw))[1], len(raw) - HORIZON + 1):
                for name, lag in ("repeat_last", 1), ("seasonal_naive", season):
                    naive = np.resize(filled[origin - lag : origin], HORIZON)
                    errors[name].append(naive - values[origin : origin + HORIZON])
    dataset = af.data.load_dataset(data_of(corpus))
    model = af.runs.preparation.build_model(af.models.LineConfig(), dataset.shapes)
    scores = af.training.score(model, dataset, dataset.splits.test)
    assert scores["windows"] == len(errors["repeat_last"])
    for name, own in errors.items():
        assert scores["baselines"][name]["mse"] == pytest.approx(np.nanmean(np.square(own)), 1e-5)
    assert scores["baselines"]["line"]["mse"] < 0.5 * scores["baselines"]["repeat_last"]["mse"]


def test_the_sample_is_capped_and_the_same_for_any_context(corpus, monkeypatch):
    monkeypatch.setattr(streamed, "MOST_SCORED", 300)
    short, long = (af.data.load_dataset(data_of(corpus, context=n)) for n in (10, 50))
    assert 290 < len(short.splits.test) <= 300
    np.testing.assert_array_equal(short.truth(short.splits.test), long.truth(long.splits.test))


def test_held_out_rows_change_no_training_batch(tmp_path):
    def batch(row):
        frame = table([100, 200])
        share = frame.groupby("unique_id").cumcount() / frame.groupby("unique_id")[
            "load"
        ].transform(len)
        (tmp_path / str(row)).mkdir()
        spoilt = frame.assign(load=frame["load"].mask(share >= row / 100, 1e9))
        corpus = corpus_of(tmp_path / str(row), {"t": spoilt})
        return af.data.load_dataset(data_of(corpus)).batches(512)[0]

    clean, spoilt, one_row_more = map(batch, (100, 70, 69))
    chex.assert_trees_all_equal(clean, spoilt)
    assert not np.array_equal(clean.target, one_row_more.target)


def test_hosts_read_disjoint_records_of_many_series_and_together_make_the_batch(
    corpus, monkeypatch
):
    stream, read, seen = af.data.load_dataset(data_of(corpus)).stream, ShardReader.read, []

    def spy(reader, path, count, digest, numbers):
        seen[-1] += [(path, number) for number in numbers]
        return read(reader, path, count, digest, numbers)

    def block(positions, steps=160, number=0):
        seen.append([])
        return stream.blocks(seed=1, batch_size=32, positions=positions, steps=steps)[number]

    monkeypatch.setattr(ShardReader, "read", spy)
    halves = [block(positions) for positions in np.split(np.arange(32), 2)]
    assert not set(seen[0]) & set(seen[1])
    assert len(set(seen[0] + seen[1])) >= 81  # One of the 82 series has nine rows.
    step_7 = jax.tree.map(lambda *x: np.concatenate(x)[:, 7:8], *halves)
    chex.assert_trees_all_equal(block(np.arange(32), steps=1, number=7), step_7)
    assert len(set(seen[2])) == 32


def test_sources_mix_by_weight_in_every_batch_and_at_every_position(corpus):
    flat_line = af.data.SeriesSource([np.full(100, 7.0)])
    dataset = af.data.load_dataset(data_of([corpus, flat_line], corpus_weights=[3, 1]))
    batches = [dataset.batches(8)[step] for step in range(0, 160, 4)]
    is_flat = np.array([~batch.inputs.history.any(axis=(1, 2)) for batch in batches])
    assert (is_flat.sum(axis=1) == 2).all()
    assert is_flat.any(axis=0).all()
    marked = batches[0].inputs.history_marks.any(axis=(1, 2))
    assert (marked == ~is_flat[0]).all()  # An undated series has no calendar.


def test_every_training_window_is_drawn_equally_often(tmp_path):
    frame = table([300, 400])
    dataset = af.data.load_dataset(data_of(corpus_of(tmp_path, {"t": frame})))
    block = dataset.stream.blocks(seed=0, batch_size=1, positions=np.arange(1), steps=40_000)[0]
    _, counts = np.unique(block.target[0, :, 0, 0], return_counts=True)
    assert len(counts) == (210 + 280) - 2 * (CONTEXT + HORIZON - 1)
    assert counts.std() < 1.3 * np.sqrt(counts.mean())  # A Poisson count's.


@given(lengths=st.lists(st.integers(2, 3000), min_size=1, max_size=12), count=st.integers(1, 9))
@example(lengths=[1000, 60, 1000], count=3)
def test_lanes_cover_the_windows_and_none_is_under_half_its_share(lengths, count):
    sizes = {"counts": np.ones(len(lengths), int), "lengths": np.array(lengths)}
    source = types.SimpleNamespace(contents=types.SimpleNamespace(**sizes))
    sampler = Sampler(source, "train", data_of("any"))
    partitions = sampler.partitions(count)
    assert (partitions[0], partitions[-1]) == (0, sampler.size)
    assert np.diff(partitions).min() >= 0.4999 * sampler.size / count


def test_a_window_in_a_long_gap_is_drawn_again():
    values = np.arange(2000.0)
    values[400:800] = np.nan
    dataset = af.data.load_dataset(data_of(af.data.SeriesSource([values] * 64)))
    assert dataset.batches(64)[0].observed.any(axis=(1, 2)).mean() > 0.95


def test_a_resident_table_keeps_a_few_bytes_of_calendar_for_a_row():
    dataset = af.data.load_dataset(af.DataConfig(rows=20_000, calendar=["day", "week"]))
    assert dataset.shapes.marks == 27
    assert sum(x.nbytes for x in jax.tree.leaves(dataset.series)) < 8 * 20_000
    origins = af.data.shuffled_origins(dataset.splits.train, batch_size=4, epochs=1, seed=2)[3]
    on_device = jax.jit(af.data.cut_windows, static_argnums=2)(
        dataset.series, origins, dataset.shapes
    )
    chex.assert_trees_all_equal(on_device, dataset.batches(4, seed=2)[3])
    hours = (origins[:, None] + np.arange(48)) % 24
    sines = on_device.inputs.future_marks[..., 0]
    np.testing.assert_allclose(sines, np.sin(2 * np.pi * hours / 24), atol=1e-6)


def test_a_mixture_has_a_score_for_each_corpus(tmp_path, capsys, no_run_plots):
    lines = [af.data.SeriesSource(np.arange(200.0)[None] ** power) for power in (0, 1)]
    data = af.DataConfig(corpus=lines, corpus_weights=[3, 1], context=10, horizon=4)
    results = af.runs.train(af.Config(data=data, model=af.models.LineConfig()), tmp_path)
    flat, rising = results["test"]["by_corpus"].values()
    assert flat["windows"] + rising["windows"] == results["test"]["windows"]
    maes = [x["baselines"]["repeat_last"]["original_units"]["mae"] for x in (flat, rising)]
    assert maes == pytest.approx([0, np.mean([1, 2, 3, 4])])
    print_results(results)
    assert "test on series (2)" in capsys.readouterr().out
