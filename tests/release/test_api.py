"""The names and flags of release 0.1.0 are all still there. More may join them."""

import importlib.util

import autoformer_jax as af
from tests.release import surface
from tests.release.stored import RELEASE, read, run

API = read(RELEASE / "api.json")


def changes_of_parameters(then, now):
    for name, was in then.items():
        if (found := now.get(name)) is None:
            yield f"{name} is gone"
            continue
        if found["kind"] not in (was["kind"], "positional_or_keyword"):
            yield f"{name} was {was['kind']}, and is {found['kind']}"
        if "position" in was and found.get("position") != was["position"]:
            yield f"{name} has left position {was['position']}"
        if "default" in was and "default" not in found:
            yield f"{name} has lost its default"
        elif "default" in was and was["default"] not in (surface.OPAQUE, found["default"]):
            yield f"the default of {name} was {was['default']!r}, and is {found['default']!r}"
    for name in now.keys() - then.keys() - {"*", "**"}:
        if "default" not in now[name]:
            yield f"{name} is new, and has no default"


def changes_of_name(then, now):
    if now is None:
        yield "it is gone"
    elif now["is"] != then["is"]:
        yield f"{then['is']} became {now['is']}"
    else:
        yield from (f"it is no {b}" for b in then.get("bases", ()) if b not in now["bases"])
        yield from changes_of_parameters(then.get("parameters", {}), now.get("parameters", {}))


def changes_of_command(then, now):
    if now is None:
        yield "it is gone"
        return
    then, now = (
        {f"argument {i}": facts for i, facts in enumerate(each["positional"], 1)} | each["flags"]
        for each in (then, now)
    )
    yield from (f"{name} is gone" for name in then if name not in now)
    for name, found in now.items():
        was = then.get(name, {})
        if found.get("required") and not was.get("required"):
            yield f"{name} has become required"
        if lost := set(was.get("choices", ())) - set(found.get("choices", ())):
            yield f"{name} has lost the choices {sorted(lost)}"
        if "name" in was and found["name"] != was["name"]:
            yield f"{name} was {was['name']}, and is {found['name']}"


def test_every_name_is_called_as_it_was():
    now = surface.describe_names()
    changes = [
        f"af.{name}: {change}"
        for name, then in API["names"].items()
        for change in changes_of_name(then, now.get(name))
    ]
    changes += [
        f"af.{name}.{attribute}: it is gone"
        for name, instance in surface.instances().items()
        for attribute in API["attributes"][name]
        if attribute not in dir(instance)
    ]
    assert not changes, "\n".join(changes)


def test_every_command_takes_what_it_took(monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")  # No list of choices is wrapped.
    changes = [
        f"autoformer {command}: {change}"
        for command, then in API["commands"].items()
        for change in changes_of_command(then, surface.describe_command(command))
    ]
    assert not changes, "\n".join(changes)
    assert run("--version") == 0


def test_the_data_sets_and_the_scripts_keep_their_names():
    assert [af.DataConfig(name=name).name for name in API["data_sets"]] == API["data_sets"]
    assert [name for name in API["modules"] if not importlib.util.find_spec(name)] == []
