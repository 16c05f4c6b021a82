"""A subclass of PyTorch's DataLoader that decodes and transforms natively."""

import copy
import math
import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.utils import data
from torch.utils._pytree import tree_map_only
from torch.utils.data._utils.pin_memory import pin_memory

from .._distributed import resolve_rank_and_world_size
from .._frameworks import HOST_DEVICE, parse_device
from .._validation import require_int
from .fetcher import Fetcher, NativeOptions, WorkerDataset, draw_key
from .iterators import MappedIterator, NativeIterator
from .sample_list import NotAcceleratedError

# Each epoch of persistent workers gets this many keys of its own.
_KEY_STRIDE = 2**36


class DataLoader(data.DataLoader[Any]):
    """`torch.utils.data.DataLoader`, with native decoding and transforms for the datasets that it knows.

    It takes the same arguments and yields the same samples in the same order. Any other dataset is loaded by
    PyTorch's implementation, with one warning. `explain` lists what runs natively.

    Args:
        device: The device of the tensors in each batch. By default they stay on the CPU.
        cache: Whether to cache decoded images in up to a quarter of the memory per local rank, or the cache
            size in bytes.
    """

    def __init__(
        self, dataset: Any, *args: Any, device: Any = None, cache: bool | int = True, **kwargs: Any
    ) -> None:
        self.device = None if device is None else torch.device(device)
        self.cache = cache if isinstance(cache, bool) else require_int("cache", cache, 0, 2**62)
        self._state = _NativeState()
        super().__init__(dataset, *args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_state": _NativeState()}

    def explain(self) -> str:
        """Returns a description of the steps that run natively and in Python, and why."""
        try:
            fetcher = self._update_fetcher()
        except NotAcceleratedError as error:
            return _describe_fallback(error)
        views = fetcher.transform.views
        lines = [f"view {index}: " * (len(views) > 1) + view.describe() for index, view in enumerate(views)]
        if self.collate_fn is not data.default_collate:
            lines.append("Python: collate_fn")
        if not self._collates_natively(fetcher):
            location = f"{self.num_workers} worker processes" if self.num_workers else "this process"
            lines.append(f"Python steps run in {location}")
        return "\n".join(lines)

    def __iter__(self) -> Any:
        fetcher: Fetcher | None
        try:
            fetcher = self._update_fetcher()
        except NotAcceleratedError as error:
            self._warn_once(error)
            fetcher = None
        if fetcher is None:
            return self._wrap_iterator(super().__iter__())
        if self._uses_worker_processes(fetcher):
            if self._state.worker_loader is None or not self.persistent_workers:
                self._state.worker_loader = self._copy_with(dataset=WorkerDataset(self.dataset, fetcher))
            return self._wrap_iterator(data.DataLoader.__iter__(self._state.worker_loader))
        assert self.batch_sampler is not None
        iterator = NativeIterator(
            fetcher,
            iter(self.batch_sampler),
            self._draw_first_key(),
            self._get_prefetch_count(),
            None if self._collates_natively(fetcher) else self.collate_fn,
            lambda indices: self.collate_fn([self.dataset[index] for index in indices]),
            self._start_fallback,
        )
        # This is when PyTorch first uses the sampler, which may draw from the global generator.
        if self.num_workers > 0:
            iterator.submit_batches()
        return self._wrap_iterator(iterator, self.pin_memory and torch.cuda.is_available())

    def _collates_natively(self, fetcher: Fetcher) -> bool:
        return fetcher.transform.is_fully_native and self.collate_fn is data.default_collate

    def _uses_worker_processes(self, fetcher: Fetcher) -> bool:
        return self.num_workers > 0 and not self._collates_natively(fetcher)

    def _get_prefetch_count(self) -> int:
        """Small batches need a longer queue to keep all threads busy."""
        thread_count = self.num_workers or len(os.sched_getaffinity(0))
        batch_size = getattr(self.batch_sampler, "batch_size", None) or thread_count
        return max(self.prefetch_factor or 2, math.ceil(2 * thread_count / batch_size))

    def _update_fetcher(self) -> Fetcher:
        """Reads the dataset again, because a script may change its transform or samples between epochs."""
        if self._state.permanent_error is not None:
            raise self._state.permanent_error
        if self.batch_sampler is None:
            raise NotAcceleratedError("batch_size is None; set it")
        fetcher = self._state.fetcher = Fetcher(self.dataset, self._state.fetcher)
        if self._uses_worker_processes(fetcher):
            fetcher.start_loader(NativeOptions())
            return fetcher
        is_batched = self._collates_natively(fetcher)
        is_on_gpu = is_batched and self.device is not None and self.device.type == "cuda"
        device_index = parse_device(self.device, "torch") if is_on_gpu else HOST_DEVICE
        fetcher.start_loader(
            NativeOptions(
                thread_count=self.num_workers,
                pending_count=self._get_prefetch_count() * (1 if is_batched else self.batch_size or 1),
                cache_bytes=None if self.cache is True else int(self.cache),
                device_index=torch.cuda.current_device() if device_index is None else device_index,
                world_size=resolve_rank_and_world_size(None, None)[1],
            )
        )
        return fetcher

    def _draw_first_key(self) -> int:
        """Draws from the generator exactly when PyTorch does, so that a sampler gets the same numbers."""
        if self.persistent_workers and self._state.first_key is not None:
            self._state.first_key += _KEY_STRIDE
        else:
            # Ranks often have the same seed, but must not have the same augmentation.
            rank = resolve_rank_and_world_size(None, None)[0]
            self._state.first_key = hash((draw_key(self.generator), rank)) % 2**61
        return self._state.first_key

    def _copy_with(self, **attributes: Any) -> "DataLoader":
        loader = copy.copy(self)
        vars(loader).update(attributes, _iterator=None)
        return loader

    def _start_fallback(self, index_batches: Iterator[Sequence[Any]]) -> Iterator[Any]:
        self._state.permanent_error = NotAcceleratedError(
            "many of its batches cannot be loaded natively; use integer indices, and 8-bit JPEG, PNG, WebP, "
            "BMP or TIFF files"
        )
        self._warn_once(self._state.permanent_error)
        return data.DataLoader.__iter__(
            self._copy_with(batch_sampler=index_batches, persistent_workers=False)
        )

    def _warn_once(self, error: NotAcceleratedError) -> None:
        if not self._state.has_warned:
            self._state.has_warned = True
            warnings.warn(_describe_fallback(error), stacklevel=3)

    def _wrap_iterator(self, batches: Iterator[Any], should_pin: bool = False) -> MappedIterator:
        def transfer_batch(batch: Any) -> Any:
            if self.device is not None and self.device.type != "cpu":
                return tree_map_only(
                    torch.Tensor, lambda tensor: tensor.to(self.device, non_blocking=True), batch
                )
            return pin_memory(batch) if should_pin else batch  # type: ignore[no-untyped-call]

        return MappedIterator(batches, transfer_batch, self.__len__)


class _NativeState:
    """What a DataLoader keeps between epochs. It is not pickled."""

    fetcher: Fetcher | None = None
    worker_loader: DataLoader | None = None
    first_key: int | None = None
    permanent_error: NotAcceleratedError | None = None
    has_warned = False


def _describe_fallback(error: NotAcceleratedError) -> str:
    return f"headrace.DataLoader uses PyTorch's slower loader for this dataset: {error}"
