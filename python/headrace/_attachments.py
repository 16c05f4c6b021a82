"""Applies a batch's geometry to the attachments of its samples, and collates them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._native import InputError
from ._request_workers import get_attachment
from ._structured_targets import AttachmentLayout, Keypoints, is_mask_key, map_leaves, rebuild_tuple

# An array with shorter sides is not taken for a map of the wrong size.
_MIN_MAP_SIDE = 16


@dataclass(frozen=True)
class AttachmentCollator:
    """Builds the targets of one batch. `convert_array` makes a tensor of the user's framework."""

    batch: _native.Batch
    convert_array: Callable[[NDArray[Any]], Any]
    ignore_index: int
    # Whether the first view has a function that receives the target, and may therefore move the pixels.
    has_target_function: bool

    def collate_batch(self, layout: AttachmentLayout, sample_count: int, box_targets: Any) -> Any:
        """Returns the batch's targets. `box_targets` are the native ones of a detection dataset."""
        if layout.first_target is None:
            return [
                target | self._collate_box_attributes(slot, layout.per_box_keys)
                for slot, target in enumerate(box_targets)
            ]
        if sample_count == 0:
            return map_leaves(self._make_empty_leaf, layout.first_target)
        return self._collate_values([self._transform_targets(slot)[0] for slot in range(sample_count)])

    def _collate_box_attributes(self, slot: int, per_box_keys: frozenset[str]) -> dict[str, Any]:
        """Returns the other keys of a detection target. After Mosaic, they come from several images."""
        targets = self._transform_targets(slot, per_box_keys if self.has_target_function else frozenset())
        rows = _native.get_source_rows(self.batch, slot)
        attributes = dict(targets[0])
        for key in per_box_keys & attributes.keys():
            columns = [target[key] for target in targets if len(target[key])] or [targets[0][key]]
            if isinstance(columns[0], np.ndarray):
                attributes[key] = np.concatenate(columns)[rows]
            else:
                values = [value for column in columns for value in column]
                attributes[key] = [values[row] for row in rows]
        return dict(map_leaves(lambda value, _: self._convert_leaf(value), attributes))

    def _convert_leaf(self, value: Any) -> Any:
        return self.convert_array(value) if isinstance(value, np.ndarray) else value

    def _make_empty_leaf(self, value: Any, _: str) -> Any:
        array = value.array if isinstance(value, Keypoints) else value
        return self.convert_array(array[None][:0]) if isinstance(array, np.ndarray) else []

    def _collate_values(self, values: list[Any]) -> Any:
        first = values[0]
        structures = [_describe_container(value) for value in values]
        if (other := next((item for item in structures if item != structures[0]), None)) is not None:
            raise InputError(
                f"one target in a batch has {structures[0]} where another has {other}; "
                "return the same structure for every item"
            )
        if isinstance(first, dict):
            return {key: self._collate_values([value[key] for value in values]) for key in first}
        if isinstance(first, tuple):
            return rebuild_tuple(
                first, (self._collate_values(list(row)) for row in zip(*values, strict=True))
            )
        if all(isinstance(value, np.ndarray) and value.shape == first.shape for value in values):
            return self.convert_array(np.stack(values))
        return [self._convert_leaf(value) for value in values]

    def _transform_targets(self, slot: int, omitted_keys: frozenset[str] = frozenset()) -> list[Any]:
        """Returns the transformed target of each image that the sample in `slot` contains."""
        attachments = [get_attachment(key) for key in _native.get_attachment_ids(self.batch, slot)]
        points = _native.get_keypoints(self.batch, slot)
        image_shape = _native.get_original_shape(self.batch, slot)

        def transform_leaf(value: Any, key: str) -> Any:
            nonlocal points
            is_keypoints = isinstance(value, Keypoints)
            if not is_keypoints and not _is_map(value, key, image_shape):
                return value
            if self.has_target_function:
                raise InputError(
                    f"the target's {key or 'map'} cannot follow a transform function that accepts a target; "
                    "accept (image, generator) instead, and keep the geometry"
                )
            if is_keypoints:
                array, points = _move_keypoints(value.array, points)
                return array
            if len(attachments) > 1:
                raise InputError(
                    f"Mosaic and BoxMixUp cannot combine the target's {key}; remove them, or select the "
                    'keys with PythonDataset(target=["boxes", "labels"])'
                )
            return self._transform_map(slot, value, key, image_shape)

        targets = [attachment.target for attachment in attachments]
        if omitted_keys:
            targets = [{key: target[key] for key in target if key not in omitted_keys} for target in targets]
        return [map_leaves(transform_leaf, target) for target in targets]

    def _transform_map(
        self, slot: int, array: NDArray[Any], key: str, image_shape: tuple[int, int]
    ) -> NDArray[Any]:
        if array.shape[-2:] != image_shape:
            return np.moveaxis(self._transform_planes(slot, np.moveaxis(array, -1, 0)), 0, -1).copy()
        result = self._transform_planes(slot, array)
        if array.ndim == 2 and array.dtype.kind in "iu" and is_mask_key(key):
            result = result.astype(np.int64)
            result[self._transform_planes(slot, np.zeros(image_shape, bool), fill_byte=1)] = self.ignore_index
        return result

    def _transform_planes(self, slot: int, array: NDArray[Any], fill_byte: int = 0) -> NDArray[Any]:
        def view_bytes(planes: NDArray[Any]) -> NDArray[np.uint8]:
            return planes.reshape(-1, *planes.shape[-2:], 1).view(np.uint8)

        result = np.empty((*array.shape[:-2], *_native.get_view_shape(self.batch, slot)), array.dtype)
        if result.size:
            planes = view_bytes(np.ascontiguousarray(array))
            _native.transform_planes(self.batch, slot, planes, fill_byte, view_bytes(result))
        return result


def _describe_container(value: Any) -> str:
    if isinstance(value, dict):
        return f"the keys {sorted(map(str, value))}"
    return f"a tuple of {len(value)}" if isinstance(value, tuple) else "a single value"


def _is_map(value: Any, key: str, image_shape: tuple[int, int]) -> bool:
    """Returns whether `value` has a value for each pixel. It rejects a map of another resolution."""
    if not isinstance(value, np.ndarray) or value.ndim not in (2, 3):
        return False
    shapes = (value.shape[-2:], value.shape[:2])
    if image_shape in shapes:
        return True
    height, width = image_shape
    for rows, columns in shapes:
        has_aspect_ratio = abs(rows * width - columns * height) <= max(height, width)
        if min(rows, columns) >= _MIN_MAP_SIDE and (
            has_aspect_ratio or (columns, rows) == image_shape or key in ("depth", "mask", "masks")
        ):
            raise InputError(
                f"the target's {key or 'array'} has the shape {value.shape}, but its image has {height} rows "
                f"and {width} columns; give it the image's size, or flatten it if it is not a map"
            )
    return False


def _move_keypoints(array: NDArray[Any], points: NDArray[np.float32]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Returns `array` at the first of the transformed `points`, and the remaining points."""
    result = array.astype(array.dtype if array.dtype.kind == "f" else np.float32)
    if array.size == 0:
        return result, points
    rows = result.reshape(-1, array.shape[-1])
    rows[:, :2] = points[: len(rows), :2] - 0.5
    rows[:, 2:] *= points[: len(rows), 2:]
    return result, points[len(rows) :]
