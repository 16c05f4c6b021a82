"""Saves the plain attributes that a task's hooks assign."""

from __future__ import annotations

import json
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import safetensors.torch
import torch

from .unsaved_state import join_name

_JSON_KEY = "#json"


class HookAttributes:
    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module
        self._namespaces = [(prefix, vars(layer)) for prefix, layer in module.named_modules()]
        self.names: set[str] = set()

    @contextmanager
    def track_assignments(self) -> Iterator[None]:
        copies = [namespace.copy() for _, namespace in self._namespaces]
        yield
        for (prefix, namespace), copy in zip(self._namespaces, copies, strict=True):
            if len(namespace) != len(copy) or not all(map(operator.is_, namespace.values(), copy.values())):
                self.names.update(
                    join_name(prefix, name)
                    for name, value in namespace.items()
                    if _is_savable(value) and (name not in copy or copy[name] is not value)
                )

    def serialize_state(self, counters: dict[str, int]) -> bytes:
        """Returns the attributes and `counters` in the safetensors format."""
        tensors, scalars, host_names = {}, {}, []
        for name in sorted(self.names):
            value = vars(self._get_owner(name)).get(name.rpartition(".")[2])
            if isinstance(value, torch.Tensor):
                tensors[name] = value.detach().cpu().clone(memory_format=torch.contiguous_format)
                if value.is_cpu:
                    host_names.append(name)
            elif _is_savable(value):
                scalars[name] = value.item() if isinstance(value, np.generic) else value
        text = json.dumps({"counters": counters, "scalars": scalars, "host_names": host_names})
        tensors[_JSON_KEY] = torch.tensor(list(text.encode()), dtype=torch.uint8)
        return safetensors.torch.save(tensors)

    @staticmethod
    def read_counters(state: bytes) -> dict[str, int]:
        return dict(_parse_state(state)[1]["counters"])

    def restore_attributes(self, state: bytes, device: str) -> None:
        tensors, contents = _parse_state(state)
        values = {
            name: tensor.to("cpu" if name in contents["host_names"] else device, copy=True)
            for name, tensor in tensors.items()
        } | contents["scalars"]
        self.names = set(values)
        for name, value in values.items():
            setattr(self._get_owner(name), name.rpartition(".")[2], value)

    def _get_owner(self, name: str) -> torch.nn.Module:
        return self._module.get_submodule(name.rpartition(".")[0])


def _is_savable(value: Any) -> bool:
    return value is None or isinstance(value, int | float | str | np.integer | np.floating | torch.Tensor)


def _parse_state(state: bytes) -> tuple[dict[str, torch.Tensor], Any]:
    tensors = safetensors.torch.load(state)
    contents = json.loads(tensors.pop(_JSON_KEY).numpy().tobytes())
    return tensors, contents
