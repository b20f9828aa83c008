"""Describes today's public names and commands, in the form of api.json."""

import contextlib
import dataclasses
import inspect
import io
import json
import re
import typing

import autoformer_jax as af
from tests.release.stored import run

POSITIONAL = ("positional_only", "positional_or_keyword")
# Stands for a default that JSON cannot hold.
OPAQUE = "<object>"


def public_names():
    found = {name: getattr(af, name) for name in af.__all__}
    for prefix, package in list(found.items()):
        if inspect.ismodule(package):
            found |= {f"{prefix}.{name}": getattr(package, name) for name in package.__all__}
    return found


def describe_names():
    """An entry for each public name and each member of a public class, by dotted name."""
    public, entries = public_names(), {}
    for name, value in public.items():
        if inspect.ismodule(value):
            entries[name] = {"is": "module"}
        elif inspect.isclass(value):
            entries[name] = {"is": "class", "bases": _bases(value, public)} | _constructor(value)
            entries |= _members(name, value)
        elif callable(value):
            entries[name] = {"is": "function", "parameters": _parameters(value)}
        else:
            entries[name] = {"is": "attribute"}
    change, _ = typing.get_args(typing.get_type_hints(af.find_change)["return"])  # Or None.
    inspection = typing.get_type_hints(af.runs.inspect)["return"]
    entries |= _members("find_change()", change)
    return entries | _members("runs.inspect()", inspection)


def instances():
    """Objects of which only the names of the attributes are promised."""
    dataset = af.data.load_dataset(af.DataConfig(rows=600, context=28, horizon=8))
    parts = ("splits", "scaler", "series", "panel")
    return {f"data.Dataset().{name}": getattr(dataset, name) for name in parts} | {
        "Forecaster()": af.Forecaster(8),
        "Stopped()": af.Stopped("Stopped.", 15),
    }


def describe_command(command):
    """Its arguments as --help lists them. None if it has no help."""
    printed = io.TextIOWrapper(io.BytesIO(), encoding="utf-8")  # Boxes are drawn only in UTF-8.
    with contextlib.redirect_stdout(printed):
        if run(f"{command} --help"):
            return None
    printed.seek(0)
    text = re.sub(r"\x1b\[[\d;]*m", "", printed.read())
    positional, flags = [], {}
    # An entry starts at the box's edge, and its description goes on in indented lines.
    for heading, box in re.findall(r"^╭─ (.*?) ─.*\n((?:│.*\n)*)", text, re.MULTILINE):
        for entry in re.findall(r"^│ (\S.*\n(?:│  .*\n)*)", box, re.MULTILINE):
            spelling = re.split(r"  | │", entry)[0]
            choices = [c for some in re.findall(r"{([\w,]+)}", spelling) for c in some.split(",")]
            choices += ["None"] * ("|None" in spelling)
            facts = {"choices": choices} if choices else {}
            facts |= {"required": True} if "(required)" in entry else {}
            if heading == "positional arguments":
                # One argument may stand for several paths, of which the first is optional.
                several = re.fullmatch(r"\[(\w+)\] (\w+)", spelling.strip())
                names = several.groups() if several else spelling.split()[:1]
                positional += [{"name": name} | facts for name in names]
            elif spelling.startswith("-"):
                flags |= dict.fromkeys(re.findall(r"(?:^|, )(--?[\w.-]+)", spelling), facts)
    return {"positional": positional, "flags": flags}


def _bases(cls, public):
    builtin = [base.__name__ for base in cls.__mro__[1:-1] if base.__module__ == "builtins"]
    return builtin + [name for name, value in public.items() if value in cls.__mro__[1:]]


def _own_classes(cls):
    return [base for base in cls.__mro__ if base.__module__.startswith("autoformer_jax")]


def _constructor(cls):
    for method in ("__init__", "__new__"):
        if any(method in vars(base) for base in _own_classes(cls)):
            return {"parameters": _parameters(getattr(cls, method), skip=1)}
    return {}


def _members(prefix, cls):
    """A field and a property are read alike, so each is an attribute."""
    names = [n for base in _own_classes(cls) for n in (*inspect.get_annotations(base), *vars(base))]
    fields = {f.name for f in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else ()
    entries = {}
    for name in sorted({n for n in names if n == "__call__" or not n.startswith("_")}):
        member = getattr(cls, name, None)
        if name in fields or not callable(member):
            entries[f"{prefix}.{name}"] = {"is": "attribute"}
        else:
            bound = isinstance(inspect.getattr_static(cls, name), classmethod | staticmethod)
            entries[f"{prefix}.{name}"] = {
                "is": "class method" if bound else "method",
                "parameters": _parameters(member, skip=int(not bound)),
            }
    return entries


def _parameters(function, skip=0):
    described = {}
    for position, parameter in enumerate([*inspect.signature(function).parameters.values()][skip:]):
        kind = parameter.kind.name.lower()
        facts = {"kind": kind} | ({"position": position} if kind in POSITIONAL else {})
        if parameter.default is not parameter.empty:
            facts["default"] = _simple(parameter.default)
        # No caller spells the name of *args or **kwargs.
        described[{"var_positional": "*", "var_keyword": "**"}.get(kind, parameter.name)] = facts
    return described


def _simple(value):
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError):
        return OPAQUE
