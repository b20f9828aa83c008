"""The table of means and spreads, from work folders whose scores are set by hand."""

import dataclasses
import json
import re

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import autoformer_jax as af
from autoformer_jax.cli.main import main
from autoformer_jax.runs.stored_config import to_json
from autoformer_jax.tables.writing import latex, markdown
from tests.samples import LINEAR_RUN, changed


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
        "| sines | 4 | 1235 | **0.250** |  |\n"
        "| sines | 8 | **0.200 ± 0.100** | 0.250 | 0.300 |\n"
    )


def test_a_tables_name_stays_text_in_each_form(tmp_path):
    data = af.DataConfig(path="=a|b_&%.csv", horizon=8)
    finished(tmp_path / "run", dataclasses.replace(LINEAR_RUN, data=data), 0.5)
    paths = [tmp_path / f"table.{ending}" for ending in ("csv", "md", "tex")]
    assert main(["table", str(tmp_path), "--metrics", "mse", "--output", *map(str, paths)]) == 0
    assert pd.read_csv(paths[0])["data"][0] == "'=a|b_&%.csv"
    assert r"| =a\|b\_\&%.csv | 8 | **0.500** |" in paths[1].read_text()
    assert r"=a\textbar{}b\_\&\%.csv & 8 & \textbf{0.500} \\" in paths[2].read_text()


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
