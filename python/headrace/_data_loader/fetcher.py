"""Computes the items of a dataset, or whole batches, with the native loader."""

import json
import operator
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch.utils.data import default_collate

from .. import _native
from .._conversion import ImageKind
from .._frameworks import HOST_DEVICE, TorchAdapter
from .sample_list import NotAcceleratedError, SampleList, read_sample_list
from .split_transform import split_transform


@dataclass(frozen=True)
class NativeOptions:
    thread_count: int = 1  # 0 selects this rank's cores.
    pending_count: int = 1  # The number of native batches that are submitted at a time.
    cache_bytes: int | None = 0
    device_index: int = HOST_DEVICE
    world_size: int = 1


class Fetcher:
    """A snapshot of a dataset's samples and transform. It shares the native state of `previous` if it can."""

    def __init__(self, dataset: Any, previous: "Fetcher | None" = None) -> None:
        self._dataset = dataset
        self._samples: SampleList = read_sample_list(dataset)
        self.transform, *other_transforms = map(split_transform, self._samples.transforms)
        if any(other != self.transform for other in other_transforms):
            raise NotAcceleratedError("the datasets in its ConcatDataset have different transforms; use one")
        self._views_json = json.dumps([view.nodes for view in self.transform.views])
        self._adapter = TorchAdapter("float32")
        self._source: _native.Source
        self._loader_entry: tuple[Any, _native.OnDemandLoader] | None = None
        if previous is not None and self._samples.has_same_images(previous._samples):
            self._source, self._loader_entry = previous._source, previous._loader_entry
        else:
            self._source = self._samples.open_source()

    def start_loader(self, options: NativeOptions) -> None:
        """Call it in each process before `submit_batch`. It keeps a loader that has the same settings."""
        key = (os.getpid(), options, self._views_json, self.transform.kind)
        if self._loader_entry is not None and self._loader_entry[0] == key:
            return
        native_options = _native.LoaderOptions()
        native_options.sampler.world_size = options.world_size
        native_options.thread_count, native_options.prefetch_depth = (
            options.thread_count,
            options.pending_count,
        )
        native_options.cache_bytes = options.cache_bytes
        native_options.set_device(options.device_index)
        native_options.dtype = _native.DType.uint8 if self.transform.kind.is_8_bit else _native.DType.float32
        native_options.layout = (
            _native.Layout.nhwc if self.transform.kind == ImageKind.PILLOW else _native.Layout.nchw
        )
        try:
            self._loader_entry = key, _native.OnDemandLoader(self._source, self._views_json, native_options)
        except _native.InputError as error:
            raise NotAcceleratedError(str(error)) from None

    def submit_batch(self, indices: Sequence[Any], key: int) -> _native.PendingBatch | None:
        """Returns None for indices that are not positions in the sample list."""
        assert self._loader_entry is not None
        try:
            positions = list(map(operator.index, indices))
            if min(positions, default=-1) < 0:
                return None
            return self._loader_entry[1].submit_batch(self._samples.rows[positions].tolist(), key)
        except (IndexError, TypeError):
            return None

    def collate_batch(
        self, indices: Sequence[Any], pending_batch: _native.PendingBatch | None
    ) -> list[Any] | None:
        """Returns what `default_collate` would for a fully native transform, or None if a sample fails."""
        if (arrays := _wait_for_views(pending_batch)) is None:
            return None
        views = [self._adapter.wrap_array(array) for array in arrays]
        fields = default_collate([self._samples.get_fields(operator.index(index)) for index in indices])
        return [views if self.transform.returns_list else views[0], *fields]

    def complete_item(self, index: Any, pending_sample: _native.PendingBatch | None) -> Any:
        """Returns the dataset's item, from a batch of only that sample."""
        if (arrays := _wait_for_views(pending_sample)) is None:
            return self._dataset[index]
        images = []
        for array, view in zip(arrays, self.transform.views, strict=True):
            image = _convert_sample(array.numpy()[0], view.kind)
            for step in view.python_steps:
                image = step(image)
            images.append(image)
        return images if self.transform.returns_list else images[0], *self._samples.get_fields(
            operator.index(index)
        )


def _wait_for_views(pending_batch: _native.PendingBatch | None) -> list[_native.Array] | None:
    try:
        return None if pending_batch is None else pending_batch.get_batch().views
    except _native.InputError:
        return None


def _convert_sample(pixels: np.ndarray[Any, Any], kind: ImageKind) -> Any:
    if kind != ImageKind.PILLOW:
        return torch.from_numpy(pixels)
    return PIL.Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def draw_key(generator: torch.Generator | None = None) -> int:
    """Draws as PyTorch's DataLoader draws its base seed. The result leaves room to add a sample count."""
    return int(torch.empty((), dtype=torch.int64).random_(generator=generator).item()) >> 2


class WorkerDataset:
    """Stands for a dataset in PyTorch's worker processes, where its Python steps run in parallel."""

    def __init__(self, dataset: Any, fetcher: Fetcher | None) -> None:
        self._dataset, self._fetcher = dataset, fetcher

    def __reduce__(self) -> tuple[Any, ...]:
        return WorkerDataset, (self._dataset, None)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._dataset, name)

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitems__(self, indices: Sequence[Any]) -> list[Any]:
        fetcher = self._fetcher = self._fetcher or Fetcher(self._dataset)
        fetcher.start_loader(NativeOptions())
        key = draw_key()
        pending_samples = [fetcher.submit_batch([index], key + slot) for slot, index in enumerate(indices)]
        return list(map(fetcher.complete_item, indices, pending_samples))
