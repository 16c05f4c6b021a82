"""Converts the targets of a Python dataset that have no native kind: numbers, arrays, tuples and dicts.

They stay in Python as an attachment of the sample. `_attachments.py` transforms and collates them.
"""

import numbers
from collections.abc import Callable, Iterable, Mapping, Sized
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._native import InputError
from ._sample_conversion import decode_array, is_encoded_mask, is_pillow_image

_KEYPOINT_KEYS = ("keypoints", "landmarks")
_BOX_KEYS = ("bbox", "bboxes", "box", "boxes")
_MASK_KEY_PARTS = ("mask", "seg", "label", "annotation")
# The keys of torchvision's detection targets that have one row per box.
_PER_BOX_KEYS = ("area", "iscrowd", "keypoints", "masks")
_MAX_PROBED_ITEM_COUNT = 16


@dataclass(frozen=True)
class Keypoints:
    """An array whose last axis is x and y, or x, y and visibility."""

    array: NDArray[Any]


@dataclass
class Attachment:
    """A converted target. Its containers are dicts and tuples, and all other values are leaves."""

    target: Any = None
    keypoint_arrays: list[NDArray[Any]] = field(default_factory=list)  # In the order of the leaves.

    def get_points(self) -> NDArray[np.float32]:
        """Returns all keypoints as [K, 2], measured from pixel edges rather than from pixel centers."""
        arrays = [array[..., :2].reshape(-1, 2) + 0.5 for array in self.keypoint_arrays]
        return np.concatenate([np.empty((0, 2)), *arrays]).astype(np.float32)


@dataclass(frozen=True)
class AttachmentLayout:
    """What the first items tell about a dataset's attachments."""

    first_target: Any = None  # None if the attachments are the other keys of detection targets.
    per_box_keys: frozenset[str] = frozenset()


def is_mask_key(key: str) -> bool:
    """Returns whether an integer map under `key`, which is empty outside a dict, holds class indices."""
    return not key or any(part in key.lower() for part in _MASK_KEY_PARTS)


def map_leaves(function: Callable[[Any, str], Any], target: Any, key: str = "") -> Any:
    """Calls `function` with each leaf and its innermost key, and keeps the structure of `target`."""
    if isinstance(target, Mapping):
        return {name: map_leaves(function, value, str(name)) for name, value in target.items()}
    if isinstance(target, tuple):
        return rebuild_tuple(target, (map_leaves(function, value, key) for value in target))
    return function(target, key)


def rebuild_tuple(template: tuple[Any, ...], values: Iterable[Any]) -> tuple[Any, ...]:
    """Returns `values` as a tuple, which is a named tuple if `template` is one."""
    return type(template)(*values) if hasattr(template, "_fields") else tuple(values)


def _copy_numbers(value: Any) -> NDArray[Any] | None:
    """Returns a copy of `value` in native byte order, or None unless it is a regular array of numbers."""
    if not isinstance(value, numbers.Real | list) and not hasattr(value, "__array__"):
        return None
    try:
        array = np.asarray(value)
    except ValueError:
        return None
    return array.astype(array.dtype.newbyteorder("="), order="C") if array.dtype.kind in "buif" else None


def make_attachment(target: Any) -> Attachment:
    attachment = Attachment()

    def convert_leaf(value: Any, key: str) -> Any:
        if key in _BOX_KEYS or type(value).__name__ == "BoundingBoxes":
            raise InputError(
                f"the target has boxes{f' under the key {key!r}' if key else ''}, which would not be "
                'transformed; return {"boxes": [N, 4] of x1, y1, x2, y2 in pixels, "labels": [N]}'
            )
        if is_pillow_image(value) or (key and is_mask_key(key) and is_encoded_mask(value)):
            value = decode_array(value)
        if (array := _copy_numbers(value)) is None:
            has_arrays = isinstance(value, list) and any(getattr(part, "ndim", 0) > 1 for part in value)
            return map_leaves(convert_leaf, tuple(value), key) if has_arrays else value
        if key not in _KEYPOINT_KEYS and type(value).__name__ != "KeyPoints":
            return array
        if array.size and (array.ndim == 0 or array.shape[-1] not in (2, 3)):
            raise InputError(
                f"the keypoints have the shape {array.shape}; use [..., 2] for x and y, or [..., 3] with "
                "a visibility"
            )
        if array.size:
            attachment.keypoint_arrays.append(array)
        return Keypoints(array)

    attachment.target = map_leaves(convert_leaf, target)
    return attachment


def find_per_box_keys(get_target: Callable[[int], Any], first_target: Any, item_count: int) -> frozenset[str]:
    """Returns the keys of a detection target that have one row per box.

    A key such as "size" may have as many values as there are boxes by chance, so for an unknown key, items
    are read until one has another number of boxes.
    """

    def list_matching_keys(target: Any) -> set[str]:
        return {
            key
            for key, value in target.items()
            if isinstance(value, Sized)
            and not isinstance(value, str | bytes | Mapping)
            and getattr(value, "ndim", 1) > 0
            and len(value) == len(target["boxes"])
        }

    matching_keys = list_matching_keys(first_target) - {"boxes", "labels"}
    known_keys, box_count = matching_keys & set(_PER_BOX_KEYS), len(first_target["boxes"])
    for index in range(1, min(item_count, _MAX_PROBED_ITEM_COUNT) if matching_keys != known_keys else 0):
        target = get_target(index)
        if len(target["boxes"]) != box_count:
            return frozenset(known_keys | (matching_keys & list_matching_keys(target)))
    return frozenset(matching_keys if box_count > 2 else known_keys)
