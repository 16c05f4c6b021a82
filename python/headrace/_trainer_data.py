"""Opens a user's dataset or transform function in the trainer's process."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch

from . import _request_workers
from ._collated_dataset import CollatedDataset, allocate_tensor, map_tensors
from ._dataset_argument import parse_dataset_argument
from ._item_generators import preserve_global_generators
from ._native import InputError
from ._python_dataset import IMAGE_KEYS, PythonDataset
from ._sources import Source
from ._task_batch import TaskBatch, TaskBatchParser, describe_structure, is_float_array
from ._worker import describe_exception

_PROBE_COUNT = 8
_MAX_CLASS_COUNT = 10_000_000

_request_workers.describe_traceback = describe_exception


@dataclass
class DatasetRequest:
    """What src/train/python_data.cpp knows about a dataset before it is opened."""

    key: str
    """The recipe's key, such as "data.train"."""
    required_target: str
    accepts_python_batches: bool
    class_names: list[str]
    """Those of the training set, if this is another split."""
    mask_class_count: int
    ignore_index: int | None
    worker_count: int
    """The value of `data.threads`."""
    scan_worker_count: int


@dataclass
class NativeDataset:
    """A dataset of raw images, which the native loader reads."""

    source: Source
    warnings: Sequence[str]

    def export_capsule(self) -> Any:
        return self.source._native.export_capsule()


@dataclass
class CollatedSource:
    """A `CollatedDataset` with the properties of a native source."""

    dataset: CollatedDataset
    request: DatasetRequest
    warnings: list[str]
    sample_count: int
    target_kind: str = ""
    class_names: list[str] = field(default_factory=list)
    channel_count: int = 3
    fingerprint: int = 0
    depends_on_batch: bool = False

    @cached_property
    def scanned_targets(self) -> list[Any]:
        """For each sample its text, its label, or the largest label of its mask or boxes."""
        summaries = self.dataset.scan_batches(_summarize_targets, self.request.scan_worker_count)
        return [target for summary in summaries for target in summary]


def open_dataset(value: Any, request_json: str) -> NativeDataset | CollatedSource:
    request = DatasetRequest(**json.loads(request_json))
    argument = parse_dataset_argument(value, request.key)
    if isinstance(argument.dataset, Source):
        _require_native_targets(argument.dataset)
        return NativeDataset(argument.dataset, argument.warnings)
    parser = TaskBatchParser(request.required_target, request.ignore_index)
    dataset = CollatedDataset(
        argument,
        None if request.accepts_python_batches else parser,
        request.worker_count or argument.worker_count,
    )
    with preserve_global_generators():
        if argument.collate_function is None and (native_source := _wrap_raw_images(dataset, request)):
            return NativeDataset(native_source, argument.warnings)
        source = CollatedSource(dataset, request, list(argument.warnings), len(argument.dataset))
        _probe_batches(source)
    return source


def _wrap_raw_images(dataset: CollatedDataset, request: DatasetRequest) -> Source | None:
    """Returns a native source if the items are raw images, which the recipe's views then transform."""
    dataset.generators.set_seed(0)
    initial_state = dataset.generators.serialize_state()
    image = item = dataset.fetch_item(0, 0)
    is_random = dataset.generators.serialize_state() != initial_state
    if isinstance(item, list | tuple) and item:
        image = item[0]
    elif isinstance(item, Mapping) and "bytes" not in item:
        image = next((item[key] for key in IMAGE_KEYS if key in item), None)
    is_array = isinstance(image, torch.Tensor | np.ndarray)
    if is_array:
        is_raw = str(image.dtype).endswith(("uint8", "uint16")) and image.ndim <= 3
    elif isinstance(image, str) and request.accepts_python_batches:
        is_raw = os.path.isfile(image)
    else:
        is_encoded = isinstance(image, bytes | bytearray | memoryview | str | os.PathLike)
        is_raw = is_encoded or hasattr(image, "getbands") or (isinstance(image, Mapping) and "bytes" in image)
    # A Python task can take any arrays, so it receives those that the native loader cannot.
    has_fallback = is_array and request.accepts_python_batches
    if not is_raw or (is_random and has_fallback):
        return None
    if is_random:
        raise InputError(
            f"{request.key} draws random numbers, but its items are raw images, "
            f"{describe_structure(item)}; move the augmentation to data.views, or return float tensors"
        )
    own_names = _find_class_names(dataset.dataset)
    class_names = [] if request.required_target == "text" else own_names or request.class_names or None
    try:
        source = PythonDataset(dataset.dataset, classes=class_names, ignore_index=request.ignore_index)
        _require_native_targets(source)
        return source
    except InputError as error:
        if has_fallback:
            return None
        raise InputError(f"{request.key}: {error}") from None


def _require_native_targets(source: Source) -> None:
    source._require_native_targets(
        "training on raw images",
        "select one with PythonDataset(target=...), or transform the images to float tensors in the dataset",
    )


def _find_class_names(dataset: Any) -> list[str]:
    if isinstance(dataset, torch.utils.data.Subset):
        return _find_class_names(dataset.dataset)
    if isinstance(dataset, torch.utils.data.ConcatDataset):
        name_lists = [_find_class_names(part) for part in dataset.datasets]
        return name_lists[0] if all(names == name_lists[0] for names in name_lists) else []
    names = getattr(dataset, "classes", None)
    return [str(name) for name in names] if isinstance(names, list | tuple | np.ndarray) else []


def _load_probe_batches(dataset: CollatedDataset, indices: list[int]) -> list[Any]:
    # Evaluation images may differ in size, and some collate functions need an even number of items.
    return [dataset.load_batch([index, index], [index, index]) for index in indices]


def _probe_batches(source: CollatedSource) -> None:
    """Completes `source` from a few samples."""
    dataset, request = source.dataset, source.request
    probe_count = min(_PROBE_COUNT, source.sample_count)
    indices = [index * source.sample_count // probe_count for index in range(probe_count)]
    source.class_names = _find_class_names(dataset.dataset)
    if dataset.parser is not None:
        if not request.required_target:
            dataset.parser.has_labels = _has_class_labels(dataset, indices)
        batches = _load_probe_batches(dataset, indices)
        source.channel_count = batches[0].views[0].shape[3]
        source.target_kind = request.required_target or ("label" if dataset.parser.has_labels else "")
        source.class_names = _resolve_class_names(source, batches, indices) if source.target_kind else []
        dataset.parser.class_count = len(source.class_names)

    batches = _load_probe_batches(dataset, indices)
    summary = list(map(_summarize_contents, batches))
    if summary != list(map(_summarize_contents, _load_probe_batches(dataset, indices))):
        summary = []
        source.warnings.append(
            f"{dataset.name} returns different items for the same seed, so the run is not reproducible; draw "
            "from the global generators of torch, NumPy or random, or from one that is an attribute"
        )
    digest = hashlib.sha256(repr((source.sample_count, source.class_names, summary)).encode()).digest()
    source.fingerprint = int.from_bytes(digest[:8], "little")
    source.depends_on_batch = dataset.collate_function is not None and _depends_on_batch(dataset, batches)


def _has_class_labels(dataset: CollatedDataset, indices: list[int]) -> bool:
    """Returns whether the targets are class indices. Unlabeled datasets often return -1 or a name."""
    try:
        label_tensors = [batch.labels for batch in _load_probe_batches(dataset, indices)]
    except InputError:
        return False
    return all(labels is not None and labels.ndim == 1 and labels.min() >= 0 for labels in label_tensors)


def _resolve_class_names(source: CollatedSource, batches: list[TaskBatch], indices: list[int]) -> list[str]:
    request, own_names, labels = source.request, source.class_names, batches[0].labels
    soft_label_length = labels.shape[1] if labels is not None and labels.ndim == 2 else 0
    if soft_label_length and request.key != "data.train":
        raise InputError(f"{request.key} has soft labels, but evaluation needs class indices; return those")
    if request.class_names and (not own_names or source.target_kind == "text"):
        return request.class_names
    if source.target_kind == "text":
        return sorted(set("".join(source.scanned_targets)))
    if own_names and request.mask_class_count in (0, len(own_names)):
        return own_names
    if source.target_kind == "mask":
        class_count = request.mask_class_count or max(max(source.scanned_targets) + 1, 2)
    else:
        probed_labels = {
            index: _summarize_targets(batch)[0] for index, batch in zip(indices, batches, strict=True)
        }
        known_labels = [] if labels is None else _find_labels(source.dataset.dataset, probed_labels)
        class_count = soft_label_length or max(known_labels or source.scanned_targets) + 1
    if class_count > _MAX_CLASS_COUNT:
        raise InputError(f"{request.key} has the label {class_count - 1}; use class indices from 0")
    return [str(label) for label in range(max(class_count, 1))]


def _find_labels(dataset: Any, probed_labels: Mapping[int, int]) -> list[int]:
    """Returns the dataset's `targets` if they agree with `probed_labels`, and otherwise nothing."""
    targets = getattr(dataset, "targets", None)
    if not isinstance(targets, list | np.ndarray | torch.Tensor) or len(targets) != len(dataset):
        return []
    labels = list(targets if isinstance(targets, list) else targets.tolist())
    is_consistent = all(np.array_equal(labels[index], label) for index, label in probed_labels.items())
    return list(map(int, labels)) if is_consistent else []


def _summarize_targets(batch: TaskBatch) -> list[Any]:
    if batch.labels is not None:
        return (batch.labels if batch.labels.ndim == 1 else batch.labels.argmax(1)).tolist()
    if batch.masks is not None:
        return batch.masks.amax((1, 2)).tolist()
    if batch.boxes is not None:
        return [int(max((row[4] for row in rows), default=0)) for rows in batch.boxes]
    return batch.texts or []


def _list_tensors(batch: Any) -> list[torch.Tensor]:
    tensors: list[torch.Tensor] = []
    map_tensors(batch, tensors.append)
    return tensors


def _summarize_contents(batch: Any) -> list[Any]:
    """Returns values that identify `batch`. Floats are rounded, because their last bits depend on the CPU."""
    return [
        (
            tuple(tensor.shape),
            f"{tensor.double().abs().mean():.3g}"
            if is_float_array(tensor)
            else hashlib.sha256(tensor.numpy().tobytes()).hexdigest(),
        )
        for tensor in _list_tensors(batch)
    ] + [getattr(batch, "texts", None)]


def _depends_on_batch(dataset: CollatedDataset, probe_batches: list[Any]) -> bool:
    """Returns whether the collate function draws random numbers, or pads images to its batch's largest."""
    items = [dataset.fetch_item(0, 0), dataset.fetch_item(0, 0)]
    initial_state = dataset.generators.serialize_state()
    dataset.collate_items(items, allocate_tensor)
    image_shapes = {
        tuple(tensor.shape for tensor in _list_tensors(batch) if tensor.ndim >= 4) for batch in probe_batches
    }
    return dataset.generators.serialize_state() != initial_state or len(image_shapes) > 1
