"""Reads the sample lists of known dataset classes, so that their images can be decoded natively."""

import bisect
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._conversion.base import get_class_key

_PILLOW_LOADERS = {
    f"{package}.{name}" for package in ("torchvision", "lightly") for name in ("default_loader", "pil_loader")
}


class NotAcceleratedError(Exception):
    """The message says why PyTorch's DataLoader must load a dataset, and what to change."""


@dataclass(frozen=True)
class SampleList:
    """Describes a dataset whose items are (transform(image), *fields)."""

    # Each part is a list of paths, or the dataset's array of uint8 images.
    parts: list[Any]
    transforms: list[Any]  # The transform of each part.
    rows: NDArray[np.int64]  # For each dataset index, the image's position in the concatenated parts.
    get_fields: Callable[[int], tuple[Any, ...]]

    def has_same_images(self, other: "SampleList") -> bool:
        return len(self.parts) == len(other.parts) and all(
            part is other_part or (type(part) is type(other_part) is list and part == other_part)
            for part, other_part in zip(self.parts, other.parts, strict=True)
        )

    def open_source(self) -> _native.Source:
        no_labels = np.empty(0, np.int64)
        if all(isinstance(part, list) for part in self.parts):
            return _native.Source.from_files([path for part in self.parts for path in part], no_labels)
        arrays = [np.asarray(part) for part in self.parts]
        if any(
            array.dtype != np.uint8
            or array.shape[1:] != arrays[0].shape[1:]
            or array.shape[3:] not in ((), (3,))
            for array in arrays
        ):
            raise NotAcceleratedError("its images are not all files, or all uint8 arrays of one shape")
        pixels = np.ascontiguousarray(arrays[0]) if len(arrays) == 1 else np.concatenate(arrays)
        return _native.Source.from_arrays(pixels.reshape(*pixels.shape[:3], -1), no_labels, None)


def _make_sample_list(dataset: Any, images: Any, get_target: Callable[[int], Any]) -> SampleList:
    def get_fields(index: int) -> tuple[Any, ...]:
        target = get_target(index)
        return (target if dataset.target_transform is None else dataset.target_transform(target),)

    return SampleList([images], [dataset.transform], np.arange(len(images), dtype=np.int64), get_fields)


def _list_paths(samples: Any) -> list[Any]:
    paths = [path for path, _ in samples]
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise NotAcceleratedError("its samples are not file paths")
    return paths


def _read_image_directory(dataset: Any) -> SampleList:
    if (
        get_class_key(dataset.loader) not in _PILLOW_LOADERS
        or sys.modules["torchvision"].get_image_backend() != "PIL"
    ):
        raise NotAcceleratedError("it has its own loader; use the default one")
    return _make_sample_list(dataset, _list_paths(dataset.samples), lambda index: dataset.samples[index][1])


def _read_timm_dataset(dataset: Any) -> SampleList:
    if get_class_key(type(dataset.reader).__getitem__) != "timm.ReaderImageFolder.__getitem__":
        raise NotAcceleratedError("its reader is not for a directory of images")
    if (
        dataset.load_bytes
        or dataset.input_img_mode != "RGB"
        or getattr(dataset, "additional_features", None) is not None
    ):
        raise NotAcceleratedError(
            'it sets load_bytes, additional_features, or an input_img_mode other than "RGB"'
        )
    samples = dataset.reader.samples
    if any(target is None for _, target in samples):
        raise NotAcceleratedError("some of its samples have no target")
    return _make_sample_list(dataset, _list_paths(samples), lambda index: samples[index][1])


def _read_lightly_dataset(dataset: Any) -> SampleList:
    inner = read_sample_list(dataset.dataset)
    return replace(
        inner,
        get_fields=lambda index: (
            *inner.get_fields(index),
            dataset.index_to_filename(dataset.dataset, index),
        ),
    )


def _read_subset(subset: Any) -> SampleList:
    inner = read_sample_list(subset.dataset)
    try:
        indices = np.arange(len(inner.rows))[np.asarray(subset.indices, np.int64)]
    except (IndexError, TypeError, ValueError):
        raise NotAcceleratedError("the indices of its Subset are not positions in the dataset") from None
    return replace(
        inner, rows=inner.rows[indices], get_fields=lambda index: inner.get_fields(int(indices[index]))
    )


def _read_concatenation(dataset: Any) -> SampleList:
    children = [read_sample_list(child) for child in dataset.datasets]
    start_indices = [0, *dataset.cumulative_sizes]
    start_rows = np.cumsum([0, *(sum(map(len, child.parts)) for child in children)])
    if np.diff(start_indices).tolist() != [len(child.rows) for child in children]:
        raise NotAcceleratedError("a dataset in its ConcatDataset has another length than its sample list")

    def get_fields(index: int) -> tuple[Any, ...]:
        child_index = bisect.bisect_right(start_indices, index) - 1
        return children[child_index].get_fields(index - start_indices[child_index])

    return SampleList(
        [part for child in children for part in child.parts],
        [transform for child in children for transform in child.transforms],
        np.concatenate([child.rows + start for child, start in zip(children, start_rows, strict=False)]),
        get_fields,
    )


# The key is the class that defines `__getitem__`, so a subclass matches unless it overrides that method.
_READERS: dict[str, Callable[[Any], SampleList]] = {
    "lightly.DatasetFolder": _read_image_directory,
    "lightly.LightlyDataset": _read_lightly_dataset,
    "timm.ImageDataset": _read_timm_dataset,
    "torch.ConcatDataset": _read_concatenation,
    "torch.Subset": _read_subset,
    "torchvision.CIFAR10": lambda dataset: _make_sample_list(
        dataset, dataset.data, dataset.targets.__getitem__
    ),
    "torchvision.DatasetFolder": _read_image_directory,
    "torchvision.MNIST": lambda dataset: _make_sample_list(
        dataset, dataset.data, lambda index: int(dataset.targets[index])
    ),
}


def read_sample_list(dataset: Any) -> SampleList:
    """Raises NotAcceleratedError for a dataset of any other class."""
    method_names = {"__getitem__", "__getitems__"}
    owner = next((base for base in type(dataset).__mro__ if method_names & vars(base).keys()), None)
    if (read_dataset := _READERS.get(get_class_key(owner))) is None:
        raise NotAcceleratedError(
            f"{type(dataset).__name__} loads its own items; use torchvision's ImageFolder with transform and "
            "target_transform, or pass the image paths or bytes to headrace.Loader"
        )
    return read_dataset(dataset)
