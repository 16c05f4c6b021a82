"""Prints python/headrace/transforms.pyi, from the transforms' declarations in C++."""

import inspect
import subprocess
import sys
import textwrap

from headrace import _native, transforms

HEADER = """# Written by scripts/stubs.py.

import enum
from collections.abc import Sequence
from typing import Any

from ._transform_base import Function as Function
from ._transform_base import Transform as Transform
from ._transform_base import TransformLike

class InterpolationMode(enum.Enum):
"""
ANNOTATIONS = {"ints": "int | Sequence[int]", "floats": "float | Sequence[float]", "any": "Any"}


def format_parameter(parameter: inspect.Parameter, field: _native.OptionSchema) -> str:
    annotation = (
        "Sequence[TransformLike]" if field.key == "transforms" else ANNOTATIONS.get(field.type, field.type)
    )
    if field.key == "interpolation":
        annotation = "str | enum.Enum"
    if field.is_required:
        return f"{field.key}: {annotation}"
    optional_suffix = " | None" if parameter.default is None and annotation != "Any" else ""
    return f"{field.key}: {annotation}{optional_suffix} = {parameter.default!r}"


def main() -> None:
    text = HEADER + "".join(f"    {mode.name} = {mode.value!r}\n" for mode in transforms.InterpolationMode)
    for schema in _native.get_transform_schemas():
        transform = getattr(transforms, schema.name)
        parameters = map(
            format_parameter, inspect.signature(transform).parameters.values(), schema.option_schemas
        )
        docstring_suffix = "\n" if schema.option_schemas else ""
        signature = ", ".join(["self", *parameters])
        body = f'"""{transform.__doc__}{docstring_suffix}"""\ndef __init__({signature}) -> None: ...\n'
        text += f"\nclass {schema.name}(Transform):\n{textwrap.indent(body, '    ')}"
    command = [sys.executable, "-m", "ruff", "format", "--stdin-filename", "python/headrace/transforms.pyi"]
    subprocess.run(command, input=text, text=True, check=True)


if __name__ == "__main__":
    main()
