"""The table of means and spreads, from work folders whose scores are set by hand."""

import dataclasses
import json
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import autoformer_jax as af
from autoformer_jax.cli.main import main
from autoformer_jax.runs.stored_config import to_json
from autoformer_jax.tables.writing import latex, markdown
from tests.samples import LINEAR_RUN, changed, noise
from tests.tables import hourly


def finished(folder, config, mse):
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps({"format_version": 2} | to_json(config)))
    test = {"mse": mse, "baselines": {"line": {"mse": 0.25}}}
    (folder / "results.json").write_text(json.dumps({"test": test}))


def test_seeds_are_averaged_and_other_settings_are_told_apart(tmp_path):
    for seed, mse in enumerate([0.1, 0.2, 0.3]):
        finished(tmp_path / "a" / str(seed), changed(LINEAR_RUN, train={"seed": seed}), mse)
    finished(tmp_path / "b", changed(LINEAR_RUN, model={"window": 7}), 0.3)
    finished(tmp_path / "c", changed(LINEAR_RUN, data={"horizon": 4}), 1234.56)
    assert af.runs.compare(
        tmp_path, tmp_path / "a", metrics="mse", baselines="line"
    ).markdown() == (
        "| Data | Horizon | dlinear (window=5) | line | dlinear (window=7) |\n"
        "|---|---|---|---|---|\n"
        "| sines | 4 | 1235 | 0.250 |  |\n"
        "| sines | 8 | 0.200 ± 0.100 | 0.250 | 0.300 |\n"
        "| sines | Mean | 617.4 | 0.250 |  |\n"
        "| Lowest |  | 1 | 1 | 0 |\n"
    )


def with_windows(folder, window, mses, horizon=8):
    """Writes a run for each error. All share one hard stretch, and their own noise is small."""
    for seed, mse in enumerate(mses):
        own = {"model": {"window": window}, "train": {"seed": seed}, "data": {"horizon": horizon}}
        finished(place := folder / f"{window}-{horizon}-{seed}", changed(LINEAR_RUN, **own), mse)
        results = json.loads((place / "results.json").read_text()) | {"weights": 500 * horizon}
        (place / "results.json").write_text(json.dumps(results))
        starts, own_noise = np.arange(400), noise(400, seed=10 * window + seed)
        errors = mse + np.sin(starts * np.pi / 200) + 0.01 * (own_noise - own_noise.mean())
        windows = {"series": "", "start": starts, "end": starts + horizon - 1, "values": horizon}
        pd.DataFrame({"method": "model", **windows, "mse": errors}).to_parquet(
            place / "errors.parquet"
        )


def test_a_lead_within_the_seeds_noise_is_not_bold_and_a_steady_one_is(tmp_path):
    with_windows(tmp_path, 5, [2.33, 2.5, 2.67])
    with_windows(tmp_path, 7, [2.56, 2.56, 2.56])
    with_windows(tmp_path, 5, [2.49, 2.5, 2.51], horizon=4)
    with_windows(tmp_path, 7, [2.56, 2.56, 2.56], horizon=4)
    table = af.runs.compare(tmp_path, metrics="mse")
    assert table.markdown().splitlines()[2:] == [
        "| sines | 4 | **2.500 ± 0.010** | 2.560 ± 0.000 |",
        "| sines | 8 | 2.500 ± 0.170 | 2.560 ± 0.000 |",
        "| sines | Mean | 2.500 ± 0.090 | 2.560 ± 0.000 |",
        "| Lowest |  | 2 | 0 |",
        "| Wins |  | 1 | 0 |",
        "| Weights |  | 2,000 to 4,000 | 2,000 to 4,000 |",
    ]
    assert r"\textbf{2.500 $\pm$ 0.010}" in table.latex()
    assert "Not all could be tested" not in repr(table)
    assert not af.runs.compare(tmp_path, metrics="mse", level=0.001).frame["mse_best"].any()


def test_runs_with_other_covariates_and_contexts_share_a_row(tmp_path, no_run_plots):
    hourly().assign(price=lambda x: noise(len(x))).to_csv(path := tmp_path / "t.csv", index=False)
    for context, future in (24, ()), (48, ("price",)):
        data = af.DataConfig(path=path, targets="load", future=future, context=context, horizon=4)
        af.runs.train(af.Config(data=data, model=af.models.LineConfig()), tmp_path / str(context))
    frame = af.runs.compare(tmp_path, baselines="line").frame
    assert frame["data"].tolist() == ["t.csv", "t.csv"]
    assert "price" in frame["model"][1]
    assert frame["mse_p"].between(0, 1).all()


def test_one_seed_proves_nothing(tmp_path):
    with_windows(tmp_path, 5, [2.0])
    with_windows(tmp_path, 7, [3.0, 3.01])
    table = af.runs.compare(tmp_path, metrics="mse")
    assert "**" not in repr(table)
    assert "two seeds" in repr(table)


def test_a_tables_name_stays_text_in_each_form(tmp_path):
    data = af.DataConfig(path="=a|b_&%.csv", horizon=8)
    finished(tmp_path / "run", dataclasses.replace(LINEAR_RUN, data=data), 0.5)
    paths = [tmp_path / f"table.{ending}" for ending in ("csv", "md", "tex")]
    assert main(["table", str(tmp_path), "--metrics", "mse", "--output", *map(str, paths)]) == 0
    assert pd.read_csv(paths[0])["data"][0] == "'=a|b_&%.csv"
    assert r"| =a\|b\_\&%.csv | 8 | 0.500 |" in paths[1].read_text()
    assert r"=a\textbar{}b\_\&\%.csv & 8 & 0.500 \\" in paths[2].read_text()


@given(st.text("a |\\&%\n{}*_$", max_size=8))
def test_no_text_adds_a_cell_or_a_row(text):
    grid = [[(text, False), ("b", False)]] * 2
    assert re.sub(r"\\.", "", markdown(grid)).count("|") == 9
    bare = re.sub(r"\\.", "", latex(grid))
    assert (bare.count("&"), bare.count("\n"), bare.count("%")) == (2, 7, 0)
    assert bare.count("{") == bare.count("}")


def test_an_unfinished_run_or_an_empty_folder_is_named(tmp_path):
    with pytest.raises(af.UserError, match="holds no work folder"):
        af.runs.compare(tmp_path)
    finished(tmp_path / "run", LINEAR_RUN, 0.5)
    (tmp_path / "run" / "results.json").unlink()
    with pytest.raises(af.UserError, match="run has not finished"):
        af.runs.compare(tmp_path)


def test_the_line_is_shown_at_its_best_and_tables_of_one_name_by_their_folders(tmp_path):
    for number, (place, line) in enumerate([("north", 0.4), ("north", 0.3), ("south", 0.2)]):
        data = af.DataConfig(path=f"{place}/load.csv", horizon=8, context=10 + number)
        finished(folder := tmp_path / str(number), dataclasses.replace(LINEAR_RUN, data=data), 0.5)
        for name, old, new in [
            ("results.json", "0.25", str(line)),
            ("config.json", '"format_version"', f'"data_fingerprint": "{place}", "format_version"'),
        ]:
            (folder / name).write_text((folder / name).read_text().replace(old, new))
    frame = af.runs.compare([tmp_path], baselines="line").frame.query("model == 'line'")
    assert frame[["data", "mse_mean"]].to_numpy().tolist() == [
        ["load.csv (folder=north)", 0.3],
        ["load.csv (folder=south)", 0.2],
    ]
