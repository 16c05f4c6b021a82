"""Prepares torch in a worker, so that the trainer can trace a user's module for ONNX export."""

from __future__ import annotations

import warnings
from typing import Any

import torch
from torch.autograd.function import Function, FunctionCtx, _SingleLevelFunction
from torch.jit._trace import TracerWarning


def prepare_tracing() -> None:
    """Call this before the user's code is loaded, because that code may bind `Function.apply` to a name."""
    # The trainer rejects the cases in which such a warning means a wrong trace.
    warnings.filterwarnings("ignore", category=TracerWarning)
    # ONNX has no equivalent of the fused transformer operators.
    torch.backends.mha.set_fastpath_enabled(False)
    # A pickled `Function.apply` may be a copy of that method, which calls the base class's.
    for function_class in (Function, _SingleLevelFunction):
        function_class.apply = classmethod(_call_function_forward)  # type: ignore[attr-defined]


@torch.no_grad()
def _call_function_forward(function: type[Function], *arguments: Any, **options: Any) -> Any:
    """Replaces `Function.apply`, which the tracer records as a Python call that cannot be serialized."""
    if function.setup_context is not Function.setup_context:
        return function.forward(*arguments, **options)
    context = FunctionCtx()
    context.needs_input_grad = (False,) * len(arguments)  # type: ignore[attr-defined]
    return function.forward(context, *arguments, **options)
