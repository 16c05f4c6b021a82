"""Implements the recipe key `compile`: decides which calls of a user's code go through `torch.compile`."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from . import _trainer

# The number of input shapes and attribute values for which a function is compiled. Others run eagerly.
_MAX_VARIANT_COUNT = 64


class CompilableFunction:
    """Calls `function` through `torch.compile` in compiled training steps, and otherwise eagerly."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._compiled_function: Callable[..., Any] | None = None

    def __call__(self, *arguments: Any) -> Any:
        if not _trainer.is_compiled_step():
            # The user's own `torch.compile` would bypass the operator overrides.
            if "torch._dynamo" in sys.modules:
                _make_eager_mode_default()
            return self._function(*arguments)
        if self._compiled_function is None:
            # With dynamic shapes, the kernels would depend on the first shapes, which differ after a resume.
            self._compiled_function = torch.compile(self._function, backend=_load_backend(), dynamic=False)
        with torch.compiler.set_stance("default"):
            return self._compiled_function(*arguments)


@contextlib.contextmanager
def mark_compilation() -> Iterator[None]:
    """Suspends the operator overrides and the watchdog's stall timeout."""
    _trainer.set_compiling(True)
    try:
        yield
    finally:
        _trainer.set_compiling(False)


@functools.cache
def _make_eager_mode_default() -> None:
    torch.compiler.set_stance("force_eager")


@functools.cache
def _load_backend() -> Callable[..., Any]:
    """Imports and configures the compiler, which takes seconds."""
    with mark_compilation():
        from torch._dynamo.callback import on_compile_end, on_compile_start

        from ._compile_backend import compile_graph
        from ._objective.context import RankCollectives
    # The collectives end a graph. A decorator on them would import Dynamo in every run.
    for name in ("all_gather", "all_reduce"):
        method = torch.compiler.disable(getattr(RankCollectives, name))  # type: ignore[no-untyped-call]
        setattr(RankCollectives, name, method)
    on_compile_start(lambda _: _trainer.set_compiling(True))
    on_compile_end(lambda _: _trainer.set_compiling(False))
    torch._dynamo.config.recompile_limit = _MAX_VARIANT_COUNT
    return compile_graph
