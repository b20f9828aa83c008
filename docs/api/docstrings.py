"""Gives the API reference the docstrings that `help` shows. mkdocs.yml loads this file."""

from typing import Any

import griffe


class RuntimeDocstrings(griffe.Extension):
    """Documents each field of a dataclass, inherited or not, with its type and its default."""

    def on_object(self, *, obj: griffe.Object, **_: Any) -> None:
        if not obj.docstring:
            return
        text = obj.docstring.value
        if isinstance(obj, griffe.Class) and "dataclass" in obj.labels:
            # `document_inherited_fields` adds the parents' fields when the class is defined.
            text = griffe.Docstring(griffe.dynamic_import(obj.path).__doc__).value
            if any(parameter.name.startswith("_") for parameter in obj.parameters):
                obj.del_member("__init__")  # Only the package creates such a result.
            else:
                text = text.replace("\nAttributes:\n", "\nArgs:\n")  # Arguments show defaults.
        # Griffe shows a doctest as code only under the plural heading.
        obj.docstring.value = text.replace("\nExample:\n", "\nExamples:\n")
