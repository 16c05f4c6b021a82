"""Converts the items or the collated batch of a user's dataset to the inputs of a built-in task."""

from __future__ import annotations

import numbers
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ._native import InputError
from ._python_dataset import IMAGE_KEYS, TARGET_KEYS
from ._sample_conversion import convert_boxes, convert_text, get_default_ignore_index

Allocator = Callable[[Sequence[int], torch.dtype], torch.Tensor]
"""Returns an uninitialized, contiguous tensor."""

_EXPECTED_STRUCTURES = {
    "": "views or (views, label), where views is a float image [C, H, W] or a list of them",
    "label": "(float image [C, H, W], integer label)",
    "mask": "(float image [C, H, W], integer mask [H, W])",
    "boxes": '(float image [C, H, W], {"boxes": [M, 4], "labels": [M]})',
    "text": "(float image [C, H, W], str)",
}
_MAX_DESCRIBED_COUNT = 4


class StructureError(Exception):
    """The data does not have the structure that the task expects. The message may be empty."""


@dataclass
class TaskBatch:
    """The fields of a native batch, which python/trainer/collated_source.cpp reads."""

    views: list[torch.Tensor]
    """float32 [N, H, W, C]"""
    labels: torch.Tensor | None = None
    """int64 [N], or float32 [N, classes]"""
    masks: torch.Tensor | None = None
    widths: torch.Tensor | None = None
    boxes: list[list[list[float]]] | None = None
    """For each sample, the rows of `convert_boxes`."""
    texts: list[str] | None = None


@dataclass
class TaskBatchParser:
    required_target: str
    """The kind of target that the task needs, or an empty string if it uses labels only if there are any."""
    ignore_index: int | None = None
    has_labels: bool = True
    """Whether optional labels are read."""
    class_count: int = 0
    """If positive, the targets are checked against it."""

    def parse_batch(self, batch: Any, allocate: Allocator) -> TaskBatch:
        """Takes a collated batch, or a result of `transpose_items`. Raises StructureError or InputError."""
        views, target = self._split_batch(batch)
        result = TaskBatch([_stack_images(images, allocate) for images in views])
        sample_count, height, width, _ = result.views[0].shape
        if self.required_target == "mask":
            result.masks = self._convert_masks(target, (sample_count, height, width), allocate)
        elif self.required_target == "boxes":
            rows = [convert_boxes(boxes) for boxes in _require_sequence(target, sample_count)]
            self._check_labels(torch.from_numpy(np.concatenate(rows)[:, 4]).long(), "box label")
            result.boxes = [sample_rows.tolist() for sample_rows in rows]
        elif self.required_target == "text":
            texts = _require_sequence(target, sample_count)
            result.texts = [unicodedata.normalize("NFC", convert_text(text)) for text in texts]
            result.widths = torch.full((sample_count,), width)
        elif self.required_target == "label" or (self.has_labels and target is not None):
            result.labels = self._convert_labels(target, sample_count)
        return result

    def describe_expected_structure(self) -> str:
        return _EXPECTED_STRUCTURES[self.required_target]

    def _split_batch(self, batch: Any) -> tuple[list[Any], Any]:
        """Returns the images of each view, and the targets or None."""
        if isinstance(batch, Mapping):
            image_keys = [key for key in (*IMAGE_KEYS, "images", "pixel_values") if key in batch]
            target_keys = [key for key in TARGET_KEYS if key in batch]
            target_keys = [self.required_target] if self.required_target in batch else target_keys
            if self.required_target == "boxes" and "boxes" in batch and "labels" in batch:
                names = [name for name in ("boxes", "labels", "iscrowd") if name in batch]
                columns = zip(*(batch[name] for name in names), strict=True)
                targets = [[dict(zip(names, values, strict=True)) for values in columns]]
            else:
                targets = [batch[key] for key in target_keys]
            if len(image_keys) != 1 or len(targets) > 1:
                raise StructureError
            batch = [batch[image_keys[0]], *targets]
        parts = [batch] if _is_image_batch(batch) or not isinstance(batch, list | tuple) else list(batch)
        if self.required_target:
            views, remainder = parts[:1], parts[1:]
        else:
            view_count = next((i for i, part in enumerate(parts) if not _is_image_batch(part)), len(parts))
            views, remainder = parts[: max(view_count, 1)], parts[max(view_count, 1) :]
        if len(views) == 1 and isinstance(views[0], list | tuple) and not _is_image_batch(views[0]):
            views = list(views[0])
        if (
            not views
            or not all(map(_is_image_batch, views))
            or (self.required_target and len(remainder) != 1)
        ):
            raise StructureError
        return views, remainder[0] if remainder else None

    def _convert_labels(self, target: Any, sample_count: int) -> torch.Tensor:
        labels = _stack_values(target)
        if labels.shape == (sample_count, 1):
            labels = labels[:, 0]
        if labels.ndim == 2 and len(labels) == sample_count and labels.is_floating_point():
            if self.class_count not in (0, labels.shape[1]):
                raise InputError(
                    f"a soft label has {labels.shape[1]} values, but there are {self.class_count} classes"
                )
            return labels.float().contiguous()
        if labels.shape != (sample_count,) or labels.is_floating_point():
            raise StructureError
        self._check_labels(labels.long(), "label")
        return labels.long().contiguous()

    def _convert_masks(self, target: Any, shape: tuple[int, int, int], allocate: Allocator) -> torch.Tensor:
        values = _stack_values(target)
        if values.shape not in (shape, (shape[0], 1, *shape[1:])):
            raise StructureError
        masks = allocate(shape, torch.int64).copy_(values.view(shape))
        if values.is_floating_point() and not torch.equal(masks.to(values.dtype), values.view(shape)):
            raise StructureError("a mask has fractional values, as from ToTensor or a bilinear resize")
        default_index = get_default_ignore_index(self.class_count)
        is_ignored = masks == (default_index if self.ignore_index is None else self.ignore_index)
        self._check_labels(masks.masked_fill(is_ignored, 0), "mask label")
        return masks.masked_fill_(is_ignored, default_index if self.class_count > 0 else -1)

    def _check_labels(self, labels: torch.Tensor, noun: str) -> None:
        if self.class_count == 0 or labels.numel() == 0:
            return
        for label in map(int, torch.aminmax(labels)):
            if not 0 <= label < self.class_count:
                raise InputError(
                    f"a {noun} is {label}, but there are {self.class_count} classes; use labels from 0 to "
                    f"{self.class_count - 1}, or list all class names in the training set's `classes`"
                )


def transpose_items(items: Sequence[Any], is_image_part: bool = True) -> Any:
    """Returns the structure of one item, with a list of all items' values in place of each value.

    Only the item itself and its first element, which may hold several views, are transposed.
    """
    first_item = items[0]
    if any(type(item) is not type(first_item) for item in items) or not is_image_part:
        return list(items)
    if isinstance(first_item, Mapping):
        if any(item.keys() != first_item.keys() for item in items):
            raise StructureError("the items have different keys")
        return {key: transpose_items([item[key] for item in items], key in IMAGE_KEYS) for key in first_item}
    if isinstance(first_item, list | tuple):
        if any(len(item) != len(first_item) for item in items):
            raise StructureError("the items have different lengths")
        columns = zip(*items, strict=True)
        return [transpose_items(column, index == 0) for index, column in enumerate(columns)]
    return list(items)


def describe_structure(value: Any) -> str:
    """Returns text such as "(float32 [3, 8, 8], int)"."""
    if isinstance(value, torch.Tensor | np.ndarray):
        return f"{str(value.dtype).removeprefix('torch.')} {list(value.shape)}"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key!r}: {describe_structure(part)}" for key, part in value.items()) + "}"
    if isinstance(value, list | tuple):
        parts = [describe_structure(part) for part in value[:_MAX_DESCRIBED_COUNT]]
        return "(" + ", ".join(parts + ["..."] * (len(value) > _MAX_DESCRIBED_COUNT)) + ")"
    return type(value).__name__


def is_float_array(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return value.is_floating_point()
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def _is_image_batch(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return len(value) > 0 and all(is_float_array(image) and image.ndim == 3 for image in value)
    return is_float_array(value) and value.ndim == 4


def _to_tensor(value: Any) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        return value.detach().as_subclass(torch.Tensor)
    if not isinstance(value, numbers.Number | np.ndarray | np.generic | list) and not hasattr(value, "mode"):
        raise StructureError
    # A flipped array has negative strides, and that of a Pillow image is read-only.
    array = np.require(value, requirements=("C", "W"))
    if array.dtype.kind not in "buif":
        raise StructureError
    return torch.from_numpy(array)


def _require_same_shape(tensors: Sequence[torch.Tensor]) -> None:
    for tensor in tensors:
        if tensor.shape != tensors[0].shape:
            raise StructureError(
                f"one batch has the shapes {list(tensors[0].shape)} and {list(tensor.shape)}, so resize or "
                "pad the items to one size"
            )


def _stack_values(values: Any) -> torch.Tensor:
    if not isinstance(values, list | tuple):
        return _to_tensor(values).contiguous()
    tensors = [_to_tensor(value) for value in values]
    _require_same_shape(tensors)
    return torch.stack(tensors)


def _stack_images(images: Any, allocate: Allocator) -> torch.Tensor:
    tensors = [_to_tensor(image) for image in images]
    _require_same_shape(tensors)
    channel_count, height, width = tensors[0].shape
    if width in (1, 3, 4) and channel_count > 4:
        raise StructureError("the channels are on the last axis; wrap raw images in headrace.PythonDataset")
    batch = allocate((len(tensors), height, width, channel_count), torch.float32)
    for destination, image in zip(batch, tensors, strict=True):
        destination.copy_(image.permute(1, 2, 0))
    return batch


def _require_sequence(values: Any, sample_count: int) -> Sequence[Any]:
    if not isinstance(values, list | tuple) or len(values) != sample_count:
        raise StructureError
    return values
