"""Loads a transform function in the trainer's process."""

from typing import Any

from . import _request_workers
from ._function_transform import FunctionHandler, FunctionSpecification
from ._item_generators import ItemGenerators, preserve_global_generators
from ._native import InputError
from ._transform_base import Function
from ._worker import describe_exception

_request_workers.describe_traceback = describe_exception

# A handler serves requests only while it is referenced.
_loaded_handlers: list[FunctionHandler] = []


def load_transform(value: Any, name: str) -> FunctionHandler:
    """Takes a function, a `Function` or a `FunctionSpecification`."""
    try:
        value = Function(*value) if isinstance(value, FunctionSpecification) else value
        handler: FunctionHandler = (value if isinstance(value, Function) else Function(value))._node[
            "function"
        ]
    except TypeError as error:
        raise InputError(f"{name}: {error}") from None
    with preserve_global_generators():
        generators = ItemGenerators(handler.function)
        initial_state = generators.serialize_state()
        handler.probe_randomness()
        if generators.serialize_state() != initial_state:
            raise InputError(
                f"the transform {handler.name} uses its own or a global random generator, so the run "
                "could not resume exactly; use a function of (image, generator), or a dataset with its own "
                "transforms"
            )
    _loaded_handlers.append(handler)
    return handler
