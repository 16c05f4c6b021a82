"""The base class of the transforms, and their serialization to JSON for the native loader."""

import inspect
import json
import re
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias

from . import _native
from ._conversion import (
    ImageKind,
    NotConvertibleError,
    convert_transform,
    expand_steps,
    get_view_transforms,
    is_convertible_class,
)
from ._conversion.base import get_name, to_plain_value
from ._conversion.python_step import PythonStep, takes_only_image
from ._function_transform import FunctionHandler
from ._read_only import ReadOnlyAttributes
from ._validation import require_int


class Transform(ReadOnlyAttributes):
    """The specification of one transform. The loader executes it, so it cannot be called on an image."""

    __signature__: ClassVar[inspect.Signature]
    _assignment_hint = "pass the value to the constructor of a new transform"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        name = next(base.__name__ for base in type(self).__mro__ if "__signature__" in vars(base))
        try:
            arguments = self.__signature__.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{name}{self.__signature__}: {error}") from None
        self._arguments = dict(arguments)
        self._node: dict[str, Any] = {"name": name} | {
            key: flatten_transforms(value) if key == "transforms" else _to_json_value(value, f"{name}.{key}")
            for key, value in arguments.items()
        }
        try:
            _native.validate_view(to_json([self._node]))
        except _native.InputError as error:
            raise _native.InputError(re.sub(r"^\[0]", name, str(error))) from None

    def __repr__(self) -> str:
        arguments = ", ".join(f"{key}={value!r}" for key, value in self._arguments.items())
        return f"{type(self).__name__}({arguments})"


class Function(Transform):
    """Runs a Python function as a transform. A list of transforms also accepts the bare function.

    Args:
        function: `f(image, generator)` returns an image, and `f(image, target, generator)` also the mask or
            the boxes. Images are uint8 [H, W, C]. The `numpy.random.Generator` depends only on the seed, the
            epoch, the position and the view.
        threads: The number of threads that call `function` concurrently. More than 1 requires thread safety.
    """

    def __init__(self, function: Callable[..., Any], threads: int = 1) -> None:
        self._arguments = {"function": function, "threads": threads}
        self._node = {"function": FunctionHandler(function, require_int("threads", threads, 1, 1024))}


TransformLike: TypeAlias = Transform | Callable[..., Any]
Views: TypeAlias = (
    TransformLike | Sequence[TransformLike] | Sequence[Sequence[TransformLike] | TransformLike] | None
)
TransformNodes: TypeAlias = list[dict[str, Any]]


def to_json(nodes: TransformNodes | list[TransformNodes]) -> str:
    """Serializes `nodes`. The function ids are valid only in this process, while `nodes` is referenced."""
    return json.dumps(nodes, default=lambda handler: handler.function_id)


def _to_json_value(value: Any, name: str) -> Any:
    value = to_plain_value(value)
    if isinstance(value, list):
        return [_to_json_value(item, name) for item in value]
    if value is None or isinstance(value, int | float | str):
        return value
    raise TypeError(f"{name} is a {type(value).__name__}; use numbers, strings, or a list of them")


def is_compose(value: Any) -> bool:
    """Returns whether `value` is a Compose of headrace or of another library."""
    return type(value).__name__ == "Compose"


def _list_steps(view: Any) -> list[Any]:
    if isinstance(view, list | tuple):
        return [step for transform in view for step in _list_steps(transform)]
    if is_compose(view) and not isinstance(view, Transform) and not is_convertible_class(view):
        return _list_steps(view.transforms)
    return expand_steps(view)


def flatten_transforms(view: Any) -> TransformNodes:
    nodes: TransformNodes = []
    kind = ImageKind.NATIVE
    for step in _list_steps(view):
        if isinstance(step, type) and issubclass(step, Transform):
            raise TypeError(f"{step.__name__} is a class; write {step.__name__}()")
        reason = "headrace has no equivalent"
        if is_convertible_class(step):
            try:
                step_nodes, kind = convert_transform(step, kind)
                nodes += step_nodes
                continue
            except NotConvertibleError as error:
                reason = str(error)
        if isinstance(step, Transform):
            nodes.append(step._node)
        elif not is_convertible_class(step) and not takes_only_image(step):
            nodes.append(Function(step)._node)
        elif kind.is_8_bit:
            nodes.append(Function(PythonStep(step, kind))._node)
        else:
            raise TypeError(
                f"{get_name(step)} cannot run natively, because {reason}, and Python steps receive only "
                "8-bit images; put it before ToTensor and Normalize, or use headrace.DataLoader"
            )
        if nodes[-1].get("name") == "Normalize":
            kind = ImageKind.NORMALIZED_TENSOR
    return nodes


def contains_target_function(nodes: TransformNodes) -> bool:
    """Returns whether any function in `nodes` receives the target."""
    return any(
        node["function"].accepts_target
        if "function" in node
        else contains_target_function(node.get("transforms", []))
        for node in nodes
    )


def _expand_five_crop(nodes: TransformNodes) -> list[TransformNodes]:
    """Returns one view for each crop of the first FiveCrop without an index, or else `nodes` alone."""
    for position, node in enumerate(nodes):
        if node.get("name") == "FiveCrop" and node.get("index") is None:
            return [
                [*nodes[:position], node | {"index": index}, *nodes[position + 1 :]] for index in range(5)
            ]
    return [nodes]


def expand_compose(nodes: TransformNodes) -> TransformNodes:
    return [
        child
        for node in nodes
        for child in (expand_compose(node["transforms"]) if node.get("name") == "Compose" else [node])
    ]


def parse_views(transforms: Views) -> tuple[list[TransformNodes], bool]:
    """Returns a list of transforms for each view, and whether batches hold a tuple of views."""
    if (view_transforms := get_view_transforms(transforms)) is not None:
        return [flatten_transforms(view) for view in view_transforms], True
    items = list(transforms) if isinstance(transforms, list | tuple) else []
    if any(isinstance(item, list | tuple) for item in items):
        if not all(isinstance(item, list | tuple) or is_compose(item) for item in items):
            raise TypeError(
                "transforms mixes lists and single transforms; pass one list, or one list per view"
            )
        returns_tuple = True
    else:
        returns_tuple = len(items) > 1 and all(map(is_compose, items))
    views = items if returns_tuple else [[] if transforms is None else transforms]
    node_lists = [
        nodes for view in views for nodes in _expand_five_crop(expand_compose(flatten_transforms(view)))
    ]
    return node_lists, returns_tuple or len(node_lists) > 1
