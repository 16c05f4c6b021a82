"""A user's dataset with its own transforms or collate function, as the trainer runs it."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import closing, contextmanager
from typing import Any

import torch
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from ._batch_workers import BatchWorkers, DatasetError
from ._dataset_argument import DatasetArgument
from ._item_generators import ItemGenerators, preserve_global_generators
from ._native import InputError
from ._task_batch import (
    Allocator,
    StructureError,
    TaskBatch,
    TaskBatchParser,
    describe_structure,
    transpose_items,
)
from ._worker import describe_exception

_SCAN_BATCH_SIZE = 32


class CollatedDataset:
    """Builds batches from sample indices and seeds.

    With a `parser`, a batch is a `TaskBatch`. Otherwise it is the result of the collate function.
    """

    def __init__(self, argument: DatasetArgument, parser: TaskBatchParser | None, worker_count: int) -> None:
        self.dataset, self.collate_function = argument.dataset, argument.collate_function
        self.name = type(argument.dataset).__name__
        self.parser = parser
        self.generators = ItemGenerators(self.dataset, self.collate_function)
        self._worker_count = worker_count

    def fetch_item(self, index: int, seed: int) -> Any:
        self.generators.set_seed(seed)
        with _report_user_exception(f"{self.name}[{index}]"):
            return self.dataset[index]

    def collate_items(self, items: list[Any], allocate: Allocator) -> Any:
        if self.collate_function is None and self.parser is None:
            with _report_user_exception(f"the default collation of {self.name}'s items"):
                return _collate_by_default(items, allocate)
        batch = None
        if self.collate_function is not None:
            with _report_user_exception("collate_fn"):
                batch = self.collate_function(items)
        if self.parser is None:
            return batch
        try:
            result = self.parser.parse_batch(
                batch if self.collate_function else transpose_items(items), allocate
            )
            if any(len(view) != len(items) for view in result.views):
                raise StructureError(f"the batch must have all of its {len(items)} samples")
        except StructureError as error:
            actual = (
                f"collate_fn returns {describe_structure(batch)}"
                if self.collate_function
                else f"an item of {self.name} is {describe_structure(items[0])}"
            )
            raise InputError(
                f"{actual}, but the task expects {'a batch of ' if self.collate_function else ''}"
                f"{self.parser.describe_expected_structure()}; "
                f"{str(error) or 'return that, or train with a headrace.Task'}"
            ) from None
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None
        return result

    def build_batch(self, indices: list[int], seeds: list[int], allocate: Allocator) -> Any:
        # A worker inherits the modes of the thread that forks it, which may be evaluating a model.
        with torch.autocast("cpu", enabled=False), torch.enable_grad():
            items = [self.fetch_item(index, seed) for index, seed in zip(indices, seeds, strict=True)]
            return self.collate_items(items, allocate)

    def load_batch(self, indices: list[int], seeds: list[int]) -> Any:
        """Builds a batch in this process."""
        with preserve_global_generators():
            return self.build_batch(indices, seeds, allocate_tensor)

    def start_workers(self, default_count: int) -> BatchWorkers:
        return BatchWorkers(self.build_batch, self._worker_count or default_count, self.name)

    def scan_batches(self, summarize_batch: Callable[[TaskBatch], Any], worker_count: int) -> Iterator[Any]:
        """Yields `summarize_batch` of all samples in index order, which it calls in worker processes."""

        def build_summary(indices: list[int], seeds: list[int], allocate: Allocator) -> Any:
            return summarize_batch(self.build_batch(indices, seeds, allocate_tensor))

        all_indices = range(len(self.dataset))
        starts = all_indices[::_SCAN_BATCH_SIZE]
        with closing(BatchWorkers(build_summary, self._worker_count or worker_count, self.name)) as workers:
            for batch_index in range(len(starts) + workers.capacity):
                if batch_index >= workers.capacity:
                    yield workers.receive_batch()
                if batch_index < len(starts):
                    indices = list(all_indices[starts[batch_index] :][:_SCAN_BATCH_SIZE])
                    workers.submit_request(indices, indices)


def allocate_tensor(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty(tuple(shape), dtype=dtype)


def upload_batch(batch: Any, device: str, dtype_name: str) -> Any:
    """Returns `batch` with its tensors on `device`, and its floats in the compute dtype.

    In half precision only images are converted to it, since it would round targets such as box coordinates.
    """
    image_dtype = getattr(torch, dtype_name)
    target_dtype = torch.promote_types(image_dtype, torch.float32)

    def upload_tensor(tensor: torch.Tensor) -> torch.Tensor:
        float_dtype = image_dtype if tensor.ndim >= 4 else target_dtype
        return tensor.to(device, float_dtype if tensor.is_floating_point() else tensor.dtype)

    return map_tensors(batch, upload_tensor)


def map_tensors(value: Any, function: Callable[[torch.Tensor], Any]) -> Any:
    """Returns a copy of the containers in `value`, with `function` of each tensor."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, list | tuple):
        parts = [map_tensors(part, function) for part in value]
        return getattr(value, "_make", type(value))(parts)
    if isinstance(value, Mapping):
        mapping = copy.copy(value) if isinstance(value, MutableMapping) else {}
        mapping.update({key: map_tensors(part, function) for key, part in value.items()})
        return mapping
    is_record = dataclasses.is_dataclass(value) and not isinstance(value, type)
    attributes = dict(getattr(value, "__dict__", {}))
    if is_record:
        attributes = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if not is_record and not any(isinstance(part, torch.Tensor) for part in attributes.values()):
        return value
    record = copy.copy(value)
    for name, part in attributes.items():
        object.__setattr__(record, name, map_tensors(part, function))
    return record


def _collate_by_default(items: list[Any], allocate: Allocator) -> Any:
    """Works like `default_collate`, but stacks into tensors from `allocate`."""

    def stack_tensors(tensors: Sequence[torch.Tensor], collate_fn_map: Any = None) -> torch.Tensor:
        first = tensors[0]
        is_uniform = all(
            (tensor.shape, tensor.dtype, tensor.requires_grad) == (first.shape, first.dtype, False)
            for tensor in tensors
        )
        destination = allocate((len(tensors), *first.shape), first.dtype) if is_uniform else None
        return torch.stack([tensor.as_subclass(torch.Tensor) for tensor in tensors], out=destination)

    return collate(items, collate_fn_map=default_collate_fn_map | {torch.Tensor: stack_tensors})


@contextmanager
def _report_user_exception(location: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise DatasetError(f"{location} raised {describe_exception(error)}") from None
