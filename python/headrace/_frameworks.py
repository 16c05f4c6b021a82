"""Exposes a batch's memory as tensors of the user's framework, which is imported on demand."""

import functools
import importlib
import importlib.util
import re
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._native import Array
from ._validation import raise_input_error, require_choice

HOST_DEVICE = -1


class NumPyAdapter:
    """Converts native arrays to NumPy arrays. The adapters of the other frameworks derive from it."""

    supports_cuda = False

    def __init__(self, dtype: str) -> None:
        self._bfloat16 = (
            _import_required("ml_dtypes", "dtype", dtype).bfloat16 if dtype == "bfloat16" else None
        )

    def wrap_array(self, array: Array) -> Any:
        """Returns a zero-copy tensor for a host array, or a framework-owned copy of a GPU array."""
        view: NDArray[Any] = array.numpy()
        return view.view(self._bfloat16) if view.dtype == np.uint16 else view

    def to_device_of(self, tensor: Any, images: Any) -> Any:
        """Returns the host tensor `tensor` on the device of `images`."""
        return tensor

    def convert_numpy(self, array: NDArray[Any], images: Any) -> Any:
        """Returns `array` as a tensor on the device of `images`."""
        return array

    def split_rows(self, rows: NDArray[Any], row_counts: list[int], images: Any) -> Sequence[Any]:
        """Splits `rows` into one tensor per entry of `row_counts`, on the device of `images`."""
        return [
            rows[end - count : end] for count, end in zip(row_counts, accumulate(row_counts), strict=True)
        ]

    def get_current_gpu(self) -> int:
        return 0


@functools.cache
def _get_copy_stream(cuda: Any, device: Any) -> Any:
    """Returns the stream that all loaders share on `device`, because PyTorch caches memory per stream."""
    return cuda.Stream(device, priority=-1)


class TorchAdapter(NumPyAdapter):
    supports_cuda = True

    def __init__(self, dtype: str) -> None:
        self._torch = _import_required("torch", "framework", "torch")

    def wrap_array(self, array: Array) -> Any:
        # A bare capsule skips DLPack's stream negotiation, which costs more than the rest of a small batch.
        tensor = self._torch.from_dlpack(array.__dlpack__())
        return tensor if array.is_on_host else self._copy_to_gpu(tensor, tensor.device)

    def to_device_of(self, tensor: Any, images: Any) -> Any:
        return tensor if tensor.device == images.device else self._copy_to_gpu(tensor, images.device)

    def _copy_to_gpu(self, tensor: Any, device: Any) -> Any:
        """Returns a completed copy in PyTorch's memory, without waiting for the caller's queued work."""
        cuda = self._torch.cuda
        stream = _get_copy_stream(cuda, device)
        with cuda.stream(stream):
            copy = tensor.to(device, non_blocking=True, copy=True)
        stream.synchronize()
        # A batch that is fetched on a side stream is usually read on the default one.
        copy.record_stream(cuda.current_stream(device))
        copy.record_stream(cuda.default_stream(device))
        return copy

    def convert_numpy(self, array: NDArray[Any], images: Any) -> Any:
        return self.to_device_of(self._torch.from_numpy(array), images)

    def split_rows(self, rows: NDArray[Any], row_counts: list[int], images: Any) -> Sequence[Any]:
        return list(self.convert_numpy(rows, images).split(row_counts))

    def get_current_gpu(self) -> int:
        # Initializing CUDA here would break a later fork.
        return int(self._torch.cuda.current_device()) if self._torch.cuda.is_initialized() else 0


class JaxAdapter(NumPyAdapter):
    supports_cuda = True

    def __init__(self, dtype: str) -> None:
        self._jax = _import_required("jax", "framework", "jax")
        super().__init__(dtype)

    def wrap_array(self, array: Array) -> Any:
        # DLPack would commit a host array to the CPU, and every computation on it too.
        if array.is_on_host:
            return self._jax.device_put(super().wrap_array(array), may_alias=True)
        return self._jax.device_put(self._jax.dlpack.from_dlpack(array), may_alias=False).block_until_ready()

    def to_device_of(self, tensor: Any, images: Any) -> Any:
        return self._jax.device_put(tensor, images.sharding).block_until_ready()

    def convert_numpy(self, array: Any, images: Any) -> Any:
        return self._jax.device_put(array, images.sharding if images.committed else None)

    def split_rows(self, rows: NDArray[Any], row_counts: list[int], images: Any) -> Sequence[Any]:
        # Splitting on the device would compile an XLA program for every distinct `row_counts`.
        return list(self.convert_numpy(super().split_rows(rows, row_counts, images), images))


class TensorFlowAdapter(NumPyAdapter):
    def __init__(self, dtype: str) -> None:
        self._tf = _import_required("tensorflow", "framework", "tensorflow")

    def wrap_array(self, array: Array) -> Any:
        return self._tf.experimental.dlpack.from_dlpack(array.__dlpack__())

    def convert_numpy(self, array: NDArray[Any], images: Any) -> Any:
        return self._tf.constant(array)

    def split_rows(self, rows: NDArray[Any], row_counts: list[int], images: Any) -> Sequence[Any]:
        return [self._tf.constant(chunk) for chunk in super().split_rows(rows, row_counts, images)]


FRAMEWORKS = {
    "torch": TorchAdapter,
    "numpy": NumPyAdapter,
    "jax": JaxAdapter,
    "tensorflow": TensorFlowAdapter,
}


def _import_required(module_name: str, option: str, value: str) -> Any:
    if importlib.util.find_spec(module_name) is None:
        raise_input_error(option, value, f"install {module_name}, or choose another {option}")
    return importlib.import_module(module_name)


def resolve_framework(framework: str | None) -> str:
    if framework is None:
        return "torch" if importlib.util.find_spec("torch") else "numpy"
    return require_choice("framework", framework, FRAMEWORKS)


def parse_dtype(dtype: Any) -> str:
    """Returns the name of `dtype`, which is a string or a dtype of any framework."""
    name = getattr(dtype, "name", None) or getattr(dtype, "__name__", None) or str(dtype)
    return require_choice("dtype", name.removeprefix("torch."), ("float32", "float16", "bfloat16", "uint8"))


def parse_device(device: Any, framework: str) -> int | None:
    """Returns HOST_DEVICE, a GPU index, or None for the framework's current GPU."""
    match = re.fullmatch(
        r"cpu(?::0)?|(cuda)(?::(\d{1,4}))?", f"cuda:{device}" if type(device) is int else str(device)
    )
    if not match:
        raise_input_error("device", device, 'use "cpu", "cuda" or "cuda:N"')
    if not match[1]:
        return HOST_DEVICE
    if not FRAMEWORKS[framework].supports_cuda:
        raise_input_error(
            "device", device, f'{framework} supports only host batches; use "cpu", torch or jax'
        )
    return int(match[2]) if match[2] else None
