"""The registry of converters, and the conversions of arguments that several libraries share."""

import enum
import json
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

from .. import _native

Node: TypeAlias = dict[str, Any]


class ImageKind(enum.Enum):
    """The type of an image between two transforms, which determines what their arguments mean."""

    NATIVE = "the loader's own 8-bit pixels"  # Stands for a Pillow image or a tensor, as the next step needs.
    PILLOW = "a Pillow image"
    UINT8_TENSOR = "a uint8 tensor"
    FLOAT_TENSOR = "a float tensor"
    NORMALIZED_TENSOR = "a normalized tensor"

    @property
    def is_8_bit(self) -> bool:
        return self not in (ImageKind.FLOAT_TENSOR, ImageKind.NORMALIZED_TENSOR)


class NotConvertibleError(Exception):
    """The message completes the sentence "<class name> is not native, because ..."."""


class Conversion(NamedTuple):
    nodes: list[Node]
    kind: ImageKind  # The kind of the result.


Converter: TypeAlias = Callable[[Any, ImageKind], Conversion]

# The keys are results of `get_class_key`. A subclass may override anything, so it has no entry.
CONVERTERS: dict[str, Converter] = {}
# Each function returns the steps that a container applies in order.
STEP_GETTERS: dict[str, Callable[[Any], Iterable[Any]]] = {}


def get_class_key(definition: Any) -> str:
    """Returns the top-level package and the name of a class or function, such as "torchvision.Resize"."""
    package = str(getattr(definition, "__module__", "")).partition(".")[0]
    return f"{package}.{getattr(definition, '__qualname__', '')}"


def register_converter(package: str, *class_names: str) -> Callable[[Converter], Converter]:
    def register_function(converter: Converter) -> Converter:
        CONVERTERS.update({f"{package}.{name}": converter for name in class_names})
        return converter

    return register_function


def is_convertible_class(transform: Any) -> bool:
    key = get_class_key(type(transform))
    return key in CONVERTERS or key in STEP_GETTERS


def expand_steps(transform: Any) -> list[Any]:
    """Returns the steps of `transform`, with nested containers such as Compose flattened."""
    get_steps = STEP_GETTERS.get(get_class_key(type(transform)))
    if get_steps is None:
        return [transform]
    return [step for child in get_steps(transform) for step in expand_steps(child)]


def convert_transform(transform: Any, kind: ImageKind) -> Conversion:
    """Raises NotConvertibleError unless all of `transform` has a native equivalent for an input of `kind`."""
    nodes = []
    for step in expand_steps(transform):
        if (converter := CONVERTERS.get(get_class_key(type(step)))) is None:
            raise NotConvertibleError(f"headrace has no equivalent of {get_name(step)}")
        step_nodes, kind = converter(step, kind)
        nodes += step_nodes
    try:
        _native.validate_view(json.dumps(nodes))
    except (_native.InputError, TypeError) as error:
        raise NotConvertibleError(f"its arguments are not supported ({error})") from None
    return Conversion(nodes, kind)


def convert_branch(transforms: Iterable[Any], kind: ImageKind) -> list[Node]:
    """Converts steps that run only for some samples."""
    nodes = []
    for transform in transforms:
        step_nodes, output_kind = convert_transform(transform, kind)
        if output_kind != kind:
            raise NotConvertibleError("only some samples get its change of the image's type")
        nodes += step_nodes
    return nodes


def get_name(transform: Any) -> str:
    return str(getattr(transform, "__name__", type(transform).__name__))


def require_kind(kind: ImageKind, *accepted_kinds: ImageKind) -> None:
    if kind != ImageKind.NATIVE and kind not in accepted_kinds:
        raise NotConvertibleError(f"it receives {kind.value}")


def require_intensities(kind: ImageKind) -> None:
    require_kind(kind, ImageKind.PILLOW, ImageKind.UINT8_TENSOR, ImageKind.FLOAT_TENSOR)


def to_plain_value(value: Any) -> Any:
    """Replaces arrays and tuples with lists, and an enumeration with its name in recipes."""
    if isinstance(value, enum.Enum):
        # torchvision's modes have their names as values, and Pillow's have numbers.
        return value.value if isinstance(value.value, str) else value.name.lower()
    value = value.tolist() if hasattr(value, "tolist") else value
    return [to_plain_value(item) for item in value] if isinstance(value, list | tuple) else value


def make_node(name: str, **arguments: Any) -> Node:
    return {"name": name} | {
        key: to_plain_value(value) for key, value in arguments.items() if value is not None
    }


def make_optional(nodes: list[Node], probability: float) -> list[Node]:
    if probability <= 0:
        return []
    return nodes if probability >= 1 else [make_node("RandomApply", transforms=nodes, p=probability)]


def make_choice(branches: Iterable[list[Node]], weights: Any = None) -> Node:
    nodes = [
        branch[0] if len(branch) == 1 else make_node("Compose", transforms=branch) for branch in branches
    ]
    return make_node("RandomChoice", transforms=nodes, p=weights)


def get_interpolation_name(interpolation: Any) -> Any:
    """Takes a mode of torchvision or Pillow, or Pillow's integer constant."""
    name = to_plain_value(interpolation)
    return {0: "nearest", 2: "bilinear", 3: "bicubic"}.get(name, name)


def convert_resize_arguments(interpolation: Any, antialias: Any, kind: ImageKind) -> dict[str, Any]:
    """Pillow always antialiases, and its nearest neighbor is torchvision's "nearest-exact"."""
    name = get_interpolation_name(interpolation)
    if kind == ImageKind.PILLOW or (kind == ImageKind.NATIVE and antialias is not False):
        return {"interpolation": "nearest-exact" if name == "nearest" else name, "antialias": True}
    return {"interpolation": name, "antialias": bool(antialias)}


def convert_color(color: Any, kind: ImageKind) -> list[float] | None:
    """Converts a fill color. Natively, integers are 8-bit levels and floats up to 1 are fractions."""
    if (color := to_plain_value(color)) is None:
        return None
    values = color if isinstance(color, list) else [color]
    if not all(isinstance(value, int | float) for value in values):
        raise NotConvertibleError("its fill is not a number or a list of numbers")
    if kind != ImageKind.NORMALIZED_TENSOR and not all(
        0 <= value <= (255 if kind.is_8_bit else 1) for value in values
    ):
        raise NotConvertibleError("its fill is outside the range of the image")
    return [int(value) if kind.is_8_bit else float(value) for value in values]
