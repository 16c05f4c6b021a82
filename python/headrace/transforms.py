"""Transforms with the names, arguments and results of torchvision v2.

The classes are generated from the declarations in C++. `scripts/stubs.py` writes their type stubs.
"""

import enum
import inspect
import json
import textwrap
from typing import Any

from . import _native
from ._transform_base import Function, Transform


class InterpolationMode(enum.Enum):
    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"


def _make_parameter(option: _native.OptionSchema) -> inspect.Parameter:
    values = [text if option.type == "str" else json.loads(text) for text in option.default]
    default = tuple(values) if len(values) > 1 else values[0] if values else None
    return inspect.Parameter(
        option.key,
        inspect.Parameter.POSITIONAL_OR_KEYWORD,
        default=inspect.Parameter.empty if option.is_required else default,
    )


def _make_transform_class(schema: _native.TransformSchema) -> type[Transform]:
    lines = [schema.help, "", "Args:"] if schema.option_schemas else [schema.help]
    for option in schema.option_schemas:
        choices = f" ({', '.join(option.choices)})" if option.choices else ""
        lines += textwrap.wrap(
            f"{option.key}: {option.help}{choices}", 106, initial_indent=4 * " ", subsequent_indent=8 * " "
        )
    signature = inspect.Signature([_make_parameter(option) for option in schema.option_schemas])
    members = {"__doc__": "\n".join(lines), "__signature__": signature, "__module__": __name__}
    return type(schema.name, (Transform,), members)


_CLASSES = {schema.name: _make_transform_class(schema) for schema in _native.get_transform_schemas()}
globals().update(_CLASSES)
__all__ = ["Function", "InterpolationMode", "Transform"]
__all__ += _CLASSES


def __getattr__(name: str) -> Any:
    if name in ("ToTensor", "ToImage", "ToDtype", "PILToTensor", "ConvertImageDtype", "ToPureTensor"):
        raise AttributeError(f"{name} is not needed: remove it, because Loader returns tensors of its dtype")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
