import dataclasses
import doctest
import importlib
import inspect
import json
import pydoc
import re
import subprocess
import sys
from unittest import mock

import pytest

import autoformer_jax as af
from autoformer_jax.cli.main import main
from autoformer_jax.models.registry import CONFIGS
from tests.samples import ROOT


def public_names():
    for name in af.__all__:
        found = getattr(af, name)
        yield name, found
        if inspect.ismodule(found):
            yield from ((f"{name}.{inner}", getattr(found, inner)) for inner in found.__all__)


PUBLIC = dict(public_names())


def members(cls):
    for name, member in inspect.getmembers(cls):
        function = getattr(member, "fget", None) or getattr(member, "func", member)
        ours = str(getattr(function, "__module__", "")).startswith("autoformer_jax")
        if callable(function) and ours and not name.startswith("_"):
            yield name, function


def test_every_public_name_and_member_has_a_docstring():
    lacking = []
    for name, found in PUBLIC.items():
        own = dict(members(found)) if inspect.isclass(found) else {}
        lacking += [f"{name} {inner}" for inner, x in ({"": found} | own).items() if not x.__doc__]
    assert lacking == []


def test_help_on_a_dataclass_describes_each_of_its_fields():
    lacking = [
        f"{name}.{field.name}"
        for name, found in PUBLIC.items()
        if dataclasses.is_dataclass(found)
        for field in dataclasses.fields(found)
        if field.name[0] != "_" and not re.search(rf"  {field.name}: [A-Z`]", pydoc.getdoc(found))
    ]
    assert lacking == []


def modules_with_examples():
    slow = ("forecaster.forecaster", "zero_shot.model", "runs.run", "sweeps.driver")
    for path in sorted((ROOT / "autoformer_jax").rglob("*.py")):
        if ">>> " in path.read_text(encoding="utf-8"):
            name = ".".join(path.relative_to(ROOT).with_suffix("").parts)
            yield pytest.param(name, marks=[pytest.mark.slow] if name.endswith(slow) else [])


@pytest.mark.parametrize("name", list(modules_with_examples()))
def test_the_docstrings_examples_give_what_they_show(name, tmp_path, monkeypatch):
    """An example starts with no names, but a method's continues from that of its class."""
    monkeypatch.chdir(tmp_path)
    runner, names = doctest.DocTestRunner(), {}
    with mock.patch.dict(CONFIGS):  # An example registers a model.
        for test in doctest.DocTestFinder().find(importlib.import_module(name)):
            test.globs = names[test.name] = dict(names.get(test.name.rpartition(".")[0], {}))
            runner.run(test, clear_globs=False)
    assert (runner.failures, runner.tries > 0) == (0, True)


def test_the_reference_lists_every_command(capsys):
    with pytest.raises(SystemExit):
        main(["--help"])
    commands = re.search(r"{(.*)}", capsys.readouterr().out)[1].split(",")
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert sorted(re.findall(r"^\| `([a-z]+)` \|", page, re.MULTILINE)) == sorted(commands)


def build_site(project, site):
    pytest.importorskip("mkdocs", reason="It needs the extra `docs`.")
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", site]
    return subprocess.run(command, cwd=project, capture_output=True, text=True)


@pytest.mark.slow
def test_the_sites_search_finds_every_public_name_with_its_arguments(tmp_path):
    built = build_site(ROOT, tmp_path)
    assert built.returncode == 0, built.stderr
    index = json.loads((tmp_path / "search" / "search_index.json").read_text(encoding="utf-8"))
    entries = {
        entry["location"].rpartition(".")[2]: entry["text"]
        for entry in index["docs"]
        if re.search(r"#autoformer_jax(\.[a-z_]+)*\.\w+$", entry["location"])
    }
    lacking = []
    for name, found in PUBLIC.items():
        if inspect.ismodule(found):
            continue
        if (text := entries.get(found.__name__)) is None:
            lacking.append(name)
        elif dataclasses.is_dataclass(found) or inspect.isfunction(found):
            arguments = [x for x in inspect.signature(found).parameters if x[0] != "_"]
            # A field has an item with its description. Other arguments are in the signature.
            form = r"<code>{}</code>\s+\(" if dataclasses.is_dataclass(found) else r"\b{}:"
            lacking += [f"{name} {x}" for x in arguments if not re.search(form.format(x), text)]
    assert lacking == []


@pytest.mark.slow
def test_a_broken_link_and_a_broken_anchor_each_fail_the_sites_build(tmp_path):
    settings = (ROOT / "mkdocs.yml").read_text(encoding="utf-8")
    (tmp_path / "mkdocs.yml").write_text(re.sub(r"(?m)^nav:\n( .*\n)+", "", settings))
    (docs := tmp_path / "docs").mkdir()
    (docs / "other.md").write_text("# Other\n\n## The `line`, what-ifs & the paper's model\n")
    as_on_github = "other.md#the-line-what-ifs--the-papers-model"
    for link, status in {as_on_github: 0, "absent.md": 1, "other.md#absent": 1}.items():
        (docs / "index.md").write_text(f"# Home\n\n[A link]({link})\n")
        built = build_site(tmp_path, tmp_path / "site")
        assert (built.returncode, f"contains a link '{link}'" in built.stderr) == (status, status)
