"""Gives the trainer access to the tensors and the `forward` of a user's module."""

from __future__ import annotations

import dataclasses
import enum
import inspect
import io
import pickle
import random
import uuid
from collections.abc import Iterator, Mapping
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import numpy as np
import torch

from ._compile import CompilableFunction
from ._hub_models.base import NetworkAdapter
from ._native import InputError


class TensorKind(enum.IntEnum):
    """Mirrors `ModuleTensor::Kind`."""

    PARAMETER = 0
    BUFFER = 1
    CONSTANT = 2


class ModuleRunner:
    """Owns one instance of a module. The trainer shares its tensors, and converts them in place."""

    def __init__(self, module: Any, available_input_count: int = 0) -> None:
        if not isinstance(module, torch.nn.Module):
            raise InputError(f"the code gives a {type(module).__name__}; return a torch.nn.Module")
        self.module = module
        self._forward = CompilableFunction(module)
        self._input_count = _count_inputs(module, available_input_count) if available_input_count else 0
        # A layer in eval mode inside a module in training mode is intentionally frozen.
        self._frozen_modules = [layer for layer in module.modules() if module.training and not layer.training]
        self._is_training: bool | None = None
        self._buffers = [
            (layer._buffers, name, buffer)
            for layer in module.modules()
            for name, buffer in layer._buffers.items()
            if buffer is not None and name not in layer._non_persistent_buffers_set
        ]

    def list_tensors(self) -> list[tuple[int, list[str], torch.Tensor]]:
        """Returns the kind, the `state_dict` keys and the value of each distinct tensor."""
        entries: dict[int, tuple[int, list[str], torch.Tensor]] = {}
        for kind, name, tensor in self._iterate_tensors():
            if torch.nn.parameter.is_lazy(tensor):
                raise InputError(f"{name} is uninitialized; call the module once before you train it")
            _, names, _ = entries.setdefault(id(tensor), (kind.value, [], tensor))
            if kind != TensorKind.CONSTANT:
                names.append(name)
        return list(entries.values())

    def _iterate_tensors(self) -> Iterator[tuple[TensorKind, str, torch.Tensor]]:
        for name, parameter in self.module.named_parameters(remove_duplicate=False):
            yield TensorKind.PARAMETER, name, parameter
        persistent_ids = {id(buffer) for _, _, buffer in self._buffers}
        for name, buffer in self.module.named_buffers(remove_duplicate=False):
            yield TensorKind.BUFFER if id(buffer) in persistent_ids else TensorKind.CONSTANT, name, buffer
        for layer in self.module.modules():
            for name, value in vars(layer).items():
                for item in value if isinstance(value, list | tuple) else [value]:
                    if isinstance(item, torch.Tensor) and not item.requires_grad:
                        yield TensorKind.CONSTANT, name, item

    def set_training(self, is_training: bool) -> None:
        if is_training != self._is_training:
            self._is_training = is_training
            self.module.train(is_training)
            for layer in self._frozen_modules:
                layer.training = False

    def call_forward(self, is_training: bool, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
        self.set_training(is_training)
        return list(iterate_output_tensors(self._forward(*inputs[: self._input_count])))

    def has_loss(self) -> bool:
        return isinstance(self.module, NetworkAdapter) and hasattr(self.module, "compute_loss_sums")

    def call_loss(self, inputs: list[torch.Tensor]) -> Any:
        self.set_training(True)
        # A loss creates its constants in the default dtype.
        torch.set_default_dtype(torch.promote_types(inputs[0].dtype, torch.float32))
        return self.module.compute_loss_sums(*inputs)  # type: ignore[operator]

    def freeze_batch_norms(self, parameter_names: list[str]) -> None:
        self._is_training = None
        self._frozen_modules += [
            layer
            for name, layer in self.module.named_modules()
            if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm)
            and f"{name}.weight" in parameter_names
        ]

    def restore_buffers(self) -> None:
        """Copies each reassigned buffer into the tensor that the trainer saves, and registers that again."""
        for buffers, name, buffer in self._buffers:
            if (value := buffers[name]) is not buffer:
                if value is None or value.shape != buffer.shape:
                    raise InputError(
                        f"the buffer {name} has the shape {list(buffer.shape)}, but the module assigned "
                        f"{None if value is None else list(value.shape)} to it; keep its shape constant"
                    )
                buffers[name] = buffer
                buffer.detach().copy_(value.detach())

    def read_numeric_attributes(self) -> dict[str, float]:
        return {
            f"{prefix}.{name}".lstrip("."): float(value)
            for prefix, layer in self.module.named_modules()
            for name, value in vars(layer).items()
            if isinstance(value, int | float)
        }

    def serialize_attributes(self) -> bytes:
        """Returns bytes that change whenever an attribute does, and at every call if pickling fails."""
        buffer = io.BytesIO()
        try:
            _AttributePickler(buffer).dump(self.module)
        except Exception:
            return uuid.uuid4().bytes
        return buffer.getvalue()

    @staticmethod
    def serialize_generators() -> bytes:
        return pickle.dumps((random.getstate(), np.random.get_state()))


class _AttributePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Represents a CPU tensor by its values, and any other tensor by its address."""

    def persistent_id(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return None
        return value.tolist() if value.is_cpu else (value.data_ptr(), *value.shape)


def iterate_output_tensors(value: Any) -> Iterator[torch.Tensor]:
    """Yields the tensors of a nested tuple, list, mapping or dataclass, in order."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, Mapping):
        yield from iterate_output_tensors(list(value.values()))
    elif dataclasses.is_dataclass(value):
        yield from iterate_output_tensors(list(vars(value).values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from iterate_output_tensors(item)


def _count_inputs(module: torch.nn.Module, available_input_count: int) -> int:
    """Returns how many of the task's tensors `forward` takes: the images, and for text their widths."""
    parameters = [
        parameter
        for parameter in list(inspect.signature(module.forward).parameters.values())[1:]
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    input_count = 1
    for index, parameter in enumerate(parameters, 1):
        is_required = parameter.default is parameter.empty
        if index == input_count < available_input_count and (is_required or parameter.name == "widths"):
            input_count += 1
        elif is_required:
            raise InputError(
                f"the forward of {type(module).__name__} needs the argument {parameter.name}, which this "
                "task does not pass; give it a default, or call the module from a headrace.Task"
            )
    return input_count
