"""Passes a batch from a worker process to the trainer through reusable shared memory."""

from __future__ import annotations

import io
import math
import mmap
import os
import pickle
import weakref
from collections.abc import Sequence
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import numpy as np
import torch

_ALIGNMENT_BYTES = 64
# Smaller tensors are copied out, so that labels which a metric retains do not keep their slot in use.
_MIN_SHARED_BYTES = 1 << 16


class BatchSlot:
    """Shared memory for one batch, which grows on demand. Forked processes inherit it."""

    def __init__(self) -> None:
        self._descriptor = os.memfd_create("headrace-batch")
        weakref.finalize(self, os.close, self._descriptor)
        self._mapping: mmap.mmap | None = None
        self._shared_bytes_ref: weakref.ref[Any] | None = None

    def map_bytes(self, min_size_bytes: int) -> Any:
        """Returns a new uint8 array over the memory. Arrays from earlier calls stay valid."""
        if self._mapping is None or len(self._mapping) < min_size_bytes:
            if os.fstat(self._descriptor).st_size < min_size_bytes:
                os.ftruncate(self._descriptor, 2 * min_size_bytes)
            self._mapping = mmap.mmap(self._descriptor, 0)
        return np.frombuffer(self._mapping, np.uint8)

    def is_in_use(self) -> bool:
        """Returns whether a tensor from `read_batch` still refers to the memory."""
        return self._shared_bytes_ref is not None and self._shared_bytes_ref() is not None

    def read_batch(self, start: int, end: int, copies_tensors: bool) -> Any:
        """Returns the batch whose pickle is at the byte range that `BatchWriter.write_batch` returned."""
        shared_bytes = self.map_bytes(end)
        self._shared_bytes_ref = weakref.ref(shared_bytes)
        return _BatchUnpickler(shared_bytes, start, end, copies_tensors).load()


class _BatchUnpickler(pickle.Unpickler):
    def __init__(self, shared_bytes: Any, start: int, end: int, copies_tensors: bool) -> None:
        super().__init__(io.BytesIO(shared_bytes[start:end]))
        self._shared_bytes, self._copies_tensors = shared_bytes, copies_tensors

    def persistent_load(self, location: Any) -> torch.Tensor:
        offset, size_bytes, dtype, shape = location
        tensor = torch.from_numpy(self._shared_bytes[offset : offset + size_bytes]).view(dtype).view(shape)
        return tensor.clone() if self._copies_tensors or size_bytes < _MIN_SHARED_BYTES else tensor


class BatchWriter(cloudpickle.Pickler):  # type: ignore[misc]
    """Writes one batch into a slot. The tensors from `allocate_tensor` need no further copy."""

    def __init__(self, slot: BatchSlot) -> None:
        self._stream = io.BytesIO()
        super().__init__(self._stream, protocol=5)
        self._slot = slot
        self._used_bytes = 0
        # The entries keep the tensors alive, so that their ids stay unique.
        self._offsets: dict[int, tuple[int, torch.Tensor]] = {}

    def allocate_tensor(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        size_bytes = math.prod(shape) * dtype.itemsize
        if size_bytes == 0:
            return torch.empty(tuple(shape), dtype=dtype)
        offset, destination = self._allocate_bytes(size_bytes)
        tensor = torch.from_numpy(destination).view(dtype).view(tuple(shape))
        self._offsets[id(tensor)] = offset, tensor
        return tensor

    def write_batch(self, batch: Any) -> tuple[int, int]:
        """Returns the start and the end of the batch's pickle in the slot."""
        self.dump(batch)
        payload = np.frombuffer(self._stream.getvalue(), np.uint8)
        offset, destination = self._allocate_bytes(len(payload))
        destination[:] = payload
        return offset, offset + len(payload)

    def persistent_id(self, value: Any) -> Any:
        if type(value) is not torch.Tensor or value.layout != torch.strided or value.numel() == 0:
            return None
        if id(value) not in self._offsets:
            value = self.allocate_tensor(value.shape, value.dtype).copy_(value.detach())
        return self._offsets[id(value)][0], value.nbytes, value.dtype, tuple(value.shape)

    def _allocate_bytes(self, size_bytes: int) -> tuple[int, Any]:
        offset = -(-self._used_bytes // _ALIGNMENT_BYTES) * _ALIGNMENT_BYTES
        self._used_bytes = offset + size_bytes
        return offset, self._slot.map_bytes(self._used_bytes)[offset : self._used_bytes]
