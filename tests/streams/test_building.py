import json
import resource
import shutil
import sys

import numpy as np
import pytest

import autoformer_jax as af
from autoformer_jax.cli.main import main
from autoformer_jax.data.streams import building
from autoformer_jax.data.streams.shards import ShardWriter
from tests.samples import FIXTURES
from tests.streams.samples import corpus_of, data_of, table, written

pytestmark = pytest.mark.usefixtures("shard_a_table")


@pytest.fixture
def tables(tmp_path):
    return written(tmp_path / "tables", **{f"t{i}": table([90, 60], seed=i) for i in range(3)})


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".lock"}


@pytest.fixture
def whole(tables, tmp_path):
    af.data.build_corpus(tmp_path / "whole", tables)
    return contents(tmp_path / "whole")


@pytest.fixture
def reads(monkeypatch):
    names, read = [], building.read_series
    monkeypatch.setattr(
        building,
        "read_series",
        lambda file, config: names.append(file.stem) or read(file, config),
    )
    return names


def test_the_corpus_records_what_it_holds_and_each_column_is_a_series(tmp_path, capsys):
    written(tmp_path / "in", a=table([50, 70], gaps=0.2).assign(flow=1.0))
    (tmp_path / "in" / "b.csv").write_text("Sales\n\nDay;Units\n31.01.2024;1,5\n01.02.2024;2\n")
    assert main(["corpus", str(tmp_path / "out"), str(tmp_path / "in")]) == 0
    stored = json.loads((tmp_path / "out" / "corpus.json").read_text())
    found = [
        (x["frequency"], x["lengths"], x["counts"]) for s in stored["shards"] for x in s["tables"]
    ]
    assert found == [("1h", [50, 70], [2, 2]), ("1D", [2], [1])]
    gaps = table([50, 70], gaps=0.2)["load"].isna().sum()
    summary = f"Series: 5, at steps of 1h, 1D. Rows: 242. Missing values: {gaps}. Tables: 2."
    assert summary in capsys.readouterr().err


def test_small_tables_share_a_shard_and_give_the_same_windows(tables, whole, tmp_path, monkeypatch):
    monkeypatch.setattr(building, "LEAST_SHARD_ROWS", 200)
    af.data.build_corpus(tmp_path / "packed", tables)
    assert (len(whole), len(contents(tmp_path / "packed"))) == (4, 3)
    one, other = (af.data.load_dataset(data_of(tmp_path / x)) for x in ("whole", "packed"))
    np.testing.assert_array_equal(one.batches(32)[0].target, other.batches(32)[0].target)


def test_a_stopped_build_goes_on_to_the_same_bytes(tables, whole, reads, tmp_path, monkeypatch):
    def finish(writer):  # The second shard's own manifest is written by then.
        if reads[1:]:
            raise KeyboardInterrupt
        really_finish(writer)

    really_finish = ShardWriter.finish
    with monkeypatch.context() as patch:
        patch.setattr(ShardWriter, "finish", finish)
        with pytest.raises(KeyboardInterrupt):
            af.data.build_corpus(tmp_path / "out", tables)
    with pytest.raises(af.UserError, match="was stopped, run it again"):
        af.data.load_dataset(data_of(tmp_path / "out"))
    (tmp_path / "out" / ".shard.partial").write_text("What a kill may leave.")
    for _ in range(2):
        af.data.build_corpus(tmp_path / "out", tables)
    assert reads == ["t0", "t1", "t1", "t2"]
    assert contents(tmp_path / "out") == whole


def test_bad_files_are_named_and_the_others_are_kept(tables, reads, tmp_path, capsys):
    bad, absent = tmp_path / "bad.csv", tmp_path / "absent.csv"
    bad.write_text("day,load\n2024-01-01,1\n2024-01-02,oops\n2024-01-03,3\n")
    command = ["corpus", *map(str, [tmp_path / "out", tables[0], bad, tables[1]])]
    assert main([*command, str(absent)]) == 2
    errors = capsys.readouterr().err.partition("error: ")[2]
    assert f"{bad}: bad.csv, line 3, column 'load' has 'oops'" in errors
    assert f"{absent}: " in errors
    assert main([*command, "--data.missing=oops"]) == 0
    assert reads == ["t0", "bad", "t1", "bad"]
    assert "Series: 5," in capsys.readouterr().err


def test_a_full_disk_names_the_shard_and_loses_nothing(tables, tmp_path):
    tables.insert(1, written(tmp_path / "tables", large=table([30_000]))[0])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, limits[1]))  # Writes then fail part way.
    try:
        with pytest.raises(af.UserError, match=r"shard-000001\.arrayrecord could not be written"):
            af.data.build_corpus(tmp_path / "out", tables)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    kept = [name for name in contents(tmp_path / "out") if not name.endswith(".json")]
    assert kept == ["shard-000000.arrayrecord"]
    for name in ("out", "whole"):
        af.data.build_corpus(tmp_path / name, tables)
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")


def test_a_missing_shard_is_named_and_made_again(tables, whole, tmp_path):
    folder = tmp_path / "whole"
    (folder / "shard-000001.arrayrecord").unlink()
    with pytest.raises(af.UserError, match=r"whole/shard-000001\.arrayrecord is missing\. Restore"):
        af.data.load_dataset(data_of(folder))
    with pytest.raises(af.UserError, match=r"Give those that it had, as they were: .*t1\.parquet"):
        af.data.build_corpus(folder, tables[0])
    af.data.build_corpus(folder, shutil.move(tmp_path / "tables", tmp_path / "moved"))
    assert contents(folder) == whole


@pytest.mark.parametrize(
    "damage",
    [
        lambda own, other: own[:900] + bytes([own[900] ^ 1]) + own[901:],
        lambda own, other: own[: len(own) // 2],
        lambda own, other: b"",
        lambda own, other: other,
    ],
    ids=["a flipped bit", "cut short", "empty", "another shard"],
)
def test_a_damaged_shard_is_named(damage, whole, tmp_path):
    name = "shard-000001.arrayrecord"
    (tmp_path / "whole" / name).write_bytes(damage(whole[name], whole["shard-000002.arrayrecord"]))
    with pytest.raises(af.UserError, match=f"whole/{name} cannot be read"):
        af.data.load_dataset(data_of(tmp_path / "whole"))


def test_what_would_spoil_a_corpus_or_other_files_is_refused(tables, whole, tmp_path):
    folder = tmp_path / "whole"
    with pytest.raises(af.UserError, match=r"data\.past is '' there and 'price' here"):
        af.data.build_corpus(folder, tables, past="price")
    with pytest.raises(af.UserError, match="holds other files than a corpus's"):
        af.data.build_corpus(tables[0], tables[1:])
    with pytest.raises(af.UserError, match="holds other files than a corpus's"):
        af.data.build_corpus(tmp_path / "tables", tables)
    with pytest.raises(af.UserError, match="keeps the roles that it was built with"):
        af.data.load_dataset(data_of(folder, future="heat"))
    table([70]).to_parquet(tables[1])
    with pytest.raises(af.UserError, match=r"t1\.parquet: It has changed since it was added"):
        af.data.build_corpus(folder, tables)
    assert contents(folder) == whole
    (folder / "corpus.json").unlink()
    with pytest.raises(af.UserError, match=r"which no corpus\.json lists"):
        af.data.build_corpus(folder, tables)


def test_a_folders_other_files_are_named_and_its_links_are_followed(tables, tmp_path, caplog):
    folder = tmp_path / "all"
    (folder / ".cache").mkdir(parents=True)
    for name in ("load.csv.gz", ".cache/old.csv"):
        (folder / name).touch()
    (folder / "linked").symlink_to(tables[0].parent)
    for _ in range(2):
        af.data.build_corpus(folder / "corpus", folder)
    assert caplog.text.count("passed over: 1, the first of them load.csv.gz") == 2
    assert "Tables: 3." in (folder / "corpus" / "corpus.json").read_text()


def test_a_whole_number_is_one_category_however_it_is_written(tmp_path):
    tables = {str(i): table([60]).assign(kind=x) for i, x in enumerate([2, 2.0, "2.0", "2,0", 20])}
    corpus = corpus_of(tmp_path, tables, static="kind", categorical="kind")
    assert af.data.load_dataset(data_of(corpus)).static.columns == [{"categories": ["2", "20"]}]


def test_static_columns_are_encoded_over_all_tables(tmp_path):
    def shops(sizes, region):
        frame = table([60] * len(sizes))
        return frame.assign(size=np.repeat(sizes, 60), region=region)

    tables = {"a": shops([1, 2, 3], "x"), "b": shops([10], "07"), "c": shops(["big"], "y")}
    with pytest.raises(af.UserError, match=r"c\.parquet: 'size' holds text"):
        corpus_of(tmp_path, tables, static=["size", "region"])
    dataset = af.data.load_dataset(data_of(tmp_path / "corpus"))
    inputs, sizes = dataset.windows(dataset.splits.validation).inputs, np.array([1, 2, 3, 10])
    np.testing.assert_allclose(inputs.static[:, 0], (sizes - 4) / sizes.std(), rtol=1e-6)
    assert inputs.categories[:, 0].tolist() == [1, 1, 1, 0]


def test_a_corpus_of_format_version_1_gives_the_batch_that_it_gave():
    folder = FIXTURES / "corpus_v1"
    dataset = af.data.load_dataset(data_of(folder))
    stored = json.loads((folder / "expected.json").read_text())
    assert dataset.fingerprint() == stored["fingerprint"]
    np.testing.assert_allclose(dataset.batches(4, seed=1)[9].target, stored["target"], atol=1e-6)


def test_a_machine_without_array_record_is_told_so(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "array_record.python.array_record_module", None)
    with pytest.raises(af.UserError, match="no build for Windows or Intel Macs"):
        corpus_of(tmp_path, {"t": table([200])})
    with pytest.raises(af.UserError, match="no build for Windows or Intel Macs"):
        af.data.load_dataset(af.DataConfig(corpus=FIXTURES / "corpus_v1", context=8, horizon=4))
