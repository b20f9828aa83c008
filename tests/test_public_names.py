import dataclasses
import doctest
import importlib
import inspect
import pydoc
import re

import pytest

import autoformer_jax as af
from experiments import reference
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


def test_every_public_name_and_member_has_a_docstring_and_a_row_in_the_manual():
    page = reference.PAGE.read_text(encoding="utf-8")
    assert page == reference.page()
    lacking = []
    for name, found in PUBLIC.items():
        own = dict(members(found)) if inspect.isclass(found) else {}
        lacking += [f"{name} {inner}" for inner, x in ({"": found} | own).items() if not x.__doc__]
        if not (inspect.ismodule(found) or re.search(rf"[`.]{name.split('.')[-1]}`", page)):
            lacking.append(f"{name} in api.md")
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
    for path in sorted((ROOT / "autoformer_jax").rglob("*.py")):
        if ">>> " in path.read_text(encoding="utf-8"):
            yield ".".join(path.relative_to(ROOT).with_suffix("").parts)


@pytest.mark.parametrize("name", list(modules_with_examples()))
def test_the_docstrings_examples_give_what_they_show(name):
    failed, attempted = doctest.testmod(importlib.import_module(name))
    assert (failed, attempted > 0) == (0, True)
