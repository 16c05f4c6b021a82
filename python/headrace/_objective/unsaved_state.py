"""Finds the attributes of a module that are neither parameters nor persistent buffers."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Mapping

import numpy as np
import torch

from .._native import InputError


def join_name(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def read_unsaved_state(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Returns a copy of each number, array and plain tensor, and the length of each container."""
    state = {}
    for prefix, layer in module.named_modules():
        buffers = {name: layer._buffers.get(name) for name in layer._non_persistent_buffers_set}
        for name, value in (vars(layer) | buffers).items():
            is_array = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf"
            if isinstance(value, torch.Tensor):
                state[join_name(prefix, name)] = value.detach().clone()
            elif is_array or isinstance(value, int | float):
                state[join_name(prefix, name)] = torch.from_numpy(np.array(value, np.float64))
            elif isinstance(value, list | dict | deque | set):
                state[join_name(prefix, name)] = torch.tensor(len(value))
    return state


def list_changed_names(
    previous_state: Mapping[str, torch.Tensor], state: Mapping[str, torch.Tensor]
) -> list[str]:
    # GPU kernels need not be deterministic, so equal computations may differ by rounding.
    return [
        name
        for name, value in state.items()
        if name in previous_state
        and (
            value.shape != previous_state[name].shape
            or not torch.allclose(
                value, previous_state[name].to(value), 0 if value.is_cpu else 1e-4, 0, equal_nan=True
            )
        )
    ]


def reject_unsaved_state(function_name: str, changed_names: Iterable[str]) -> None:
    for name in changed_names:
        raise InputError(
            f"{function_name} updates self.{name}, which checkpoints would not save; make it a buffer, with "
            "register_buffer"
        )
