"""Stores a user's Python object in a file, with the code that is not installed as a package."""

from __future__ import annotations

import importlib
import io
import json
import marshal
import os
import sys
import types
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any

from ._code_fingerprint import compute_fingerprint, is_local_module
from ._native import InputError

# src/serialization/code_file.hpp reads this, followed by the fingerprint and a line break.
_MAGIC = b"headrace-pickle 1 "


def save_object(value: Any, path: str | os.PathLike[str], has_fingerprint: bool = True) -> None:
    """Writes `value` to `path`. Raises ValueError, naming the part of it that cannot be pickled.

    A resumed run rejects a file whose fingerprint differs from its copy's. Without `has_fingerprint`, all
    files count as equal.
    """
    with _pickle_local_modules_by_value():
        try:
            payload = _serialize_object(value)
        except Exception as error:
            name, part = _find_unpicklable_part(
                getattr(value, "__name__", type(value).__name__), value, set()
            )
            raise ValueError(
                f"{name}, a {type(part).__name__}, cannot be pickled for the trainer ({error}); "
                "create it on first use, or exclude it in __getstate__"
            ) from None
    fingerprint = compute_fingerprint(value) if has_fingerprint else "-"
    Path(path).expanduser().write_bytes(_MAGIC + fingerprint.encode() + b"\n" + payload)


def load_object(contents: bytes, name: str) -> Any:
    import torch

    if not contents.startswith(_MAGIC):
        raise InputError(f"{name} is not a file of Python code; write one with headrace.save_module")
    stream = io.BytesIO(contents)
    stream.readline()
    try:
        return torch.load(io.BytesIO(stream.read()), map_location="cpu", weights_only=False)
    except Exception as error:
        raise InputError(
            f"{name} cannot be loaded ({type(error).__name__}: {error}); it must be complete, and needs "
            "the Python version and the packages that it was saved with"
        ) from error


def call_factory(name: str, arguments_json: str) -> Any:
    """Calls `package.module:factory`. The module may be in the working directory."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    module_name, _, attribute_path = name.partition(":")
    try:
        factory: Any = reduce(getattr, attribute_path.split("."), importlib.import_module(module_name))
    except (ImportError, AttributeError) as error:
        raise InputError(f"{name} cannot be imported ({error}); check the name and PYTHONPATH") from error
    return factory(**json.loads(arguments_json))


def _serialize_object(value: Any) -> bytes:
    import cloudpickle  # type: ignore[import-untyped]
    import torch

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, item: Any) -> Any:
            # cloudpickle would erase the source file's name, which tracebacks need.
            if isinstance(item, types.CodeType):
                return marshal.loads, (marshal.dumps(item),)
            return super().reducer_override(item)

    buffer = io.BytesIO()
    pickle_module = types.SimpleNamespace(__name__="cloudpickle", Pickler=Pickler)
    torch.save(value, buffer, pickle_module=pickle_module, pickle_protocol=4)
    return buffer.getvalue()


@contextmanager
def _pickle_local_modules_by_value() -> Iterator[None]:
    """Makes the file independent of the user's source files, as it already is of the main script."""
    import cloudpickle

    registered_names = cloudpickle.list_registry_pickle_by_value()
    modules = [
        module
        for name, module in list(sys.modules.items())
        if is_local_module(module) and module.__name__ == name and name not in registered_names
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _iterate_parts(value: Any) -> Iterator[tuple[str, Any]]:
    """Yields the suffix that selects each part of `value`, and that part."""
    if isinstance(value, types.FunctionType):
        yield from ((f"'s global {name}", value.__globals__.get(name)) for name in value.__code__.co_names)
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            yield f"'s variable {name}", cell.cell_contents
    elif isinstance(value, Mapping):
        yield from ((f"[{key!r}]", item) for key, item in value.items())
    elif isinstance(value, list | tuple):
        yield from ((f"[{index}]", item) for index, item in enumerate(value))
    else:
        attributes = dict(getattr(value, "__dict__", {}))
        yield from (
            (f".{name}", item) for name, item in (attributes.pop("_modules", {}) | attributes).items()
        )
        if not isinstance(value, type):
            yield "", type(value)


def _find_unpicklable_part(name: str, value: Any, visited_ids: set[int]) -> tuple[str, Any]:
    visited_ids.add(id(value))
    for suffix, part in _iterate_parts(value):
        try:
            if id(part) not in visited_ids:
                _serialize_object(part)
        except Exception:
            return _find_unpicklable_part(name + suffix, part, visited_ids)
    return name, value
