"""Hashes the code and configuration of a user's object, so that a resumed run can detect a change."""

from __future__ import annotations

import functools
import hashlib
import site
import sys
import sysconfig
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

_INSTALLED_DIRECTORIES = tuple(
    f"{directory}/"
    for directory in (
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
        Path(__file__).parent,
    )
)
# These differ between equivalent objects. `training` changes if a script evaluates its module.
_IGNORED_ATTRIBUTES = {"training", "__doc__", "__firstlineno__", "__module__", "__slotnames__", "_abc_impl"}


def is_local_module(module: Any) -> bool:
    """Returns whether `module` is a source file of the user's, and not part of an installed package."""
    path = vars(module).get("__file__") if type(module) is types.ModuleType else None
    return (
        isinstance(path, str)
        and path.endswith(".py")
        and Path(path).is_absolute()
        and not path.startswith(_INSTALLED_DIRECTORIES)
        and "/site-packages/" not in path
    )


def compute_fingerprint(value: Any) -> str:
    """Returns a hash that ignores the values of parameters and buffers, and source file names and lines."""
    hasher = _ObjectHasher()
    hasher.add_value(value)
    return hasher.digest.hexdigest()


class _ObjectHasher:
    def __init__(self) -> None:
        self.digest = hashlib.sha256()
        # The values keep the objects alive, so that their ids stay unique.
        self._visited_objects: dict[int, Any] = {}

    def add_value(self, value: Any) -> None:
        if value is None or isinstance(value, int | float | str | bytes | np.generic):
            self.digest.update(f"{value!r};".encode(errors="backslashreplace"))
        elif isinstance(value, tuple) or id(value) not in self._visited_objects:
            self._visited_objects[id(value)] = value
            for part in self._list_parts(value):
                self.add_value(part)

    def _list_parts(self, value: Any) -> list[Any]:
        import torch

        if isinstance(value, torch.nn.Module):
            saved_names = (
                value._parameters.keys() | value._buffers.keys()
            ) - value._non_persistent_buffers_set
            for name, tensor in (value._parameters | value._buffers).items():
                if name in saved_names and tensor is not None and not torch.nn.parameter.is_lazy(tensor):
                    self._visited_objects[id(tensor)] = tensor
                    self.add_value((name, *tensor.shape, tensor.requires_grad))
        if isinstance(value, torch.Tensor):
            is_constant = not value.requires_grad and not torch.nn.parameter.is_lazy(value)
            return [value.detach().cpu().to(torch.float64).numpy()] if is_constant else []
        if isinstance(value, np.ndarray):
            return (
                value.tolist()
                if value.dtype.hasobject
                else [value.shape, hashlib.sha256(value.tobytes()).digest()]
            )
        if isinstance(value, list | tuple):
            return [len(value), *value]
        if isinstance(value, set | frozenset):
            return sorted(map(compute_fingerprint, value))
        if isinstance(value, Mapping):
            # The integer keys of a module's hooks count the hooks of all modules.
            return [
                (key if isinstance(key, str) else None, item)
                for key, item in value.items()
                if key not in _IGNORED_ATTRIBUTES
            ]
        return _list_code_parts(value)


def _list_code_parts(value: Any) -> list[Any]:
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, types.ModuleType):
        return [value.__name__]
    if isinstance(value, types.MethodType | staticmethod | classmethod):
        return [value.__func__, getattr(value, "__self__", None)]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if not isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
        return [type(value), getattr(value, "__dict__", None)]
    module = sys.modules.get(value.__module__)
    if module is not None and value.__module__ != "__main__" and not is_local_module(module):
        return [value.__qualname__]
    if isinstance(value, types.FunctionType):
        used_globals = [value.__globals__.get(name) for name in value.__code__.co_names]
        # Other globals, such as loggers and counters, are rarely part of the computation.
        used_globals = [
            item for item in used_globals if isinstance(item, int | float | type | types.FunctionType)
        ]
        closure = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, used_globals, closure]
    return [value.__bases__, vars(value)] if isinstance(value, type) else [value.__qualname__]
