"""Differentiable collectives for `Task.compute_loss`.

All processes must make the same calls in the same order. In evaluation, in hooks and outside a run, both
functions return their argument.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import torch

__all__ = ["all_gather", "all_reduce"]


class _Collectives(Protocol):
    def all_gather(self, tensor: torch.Tensor) -> torch.Tensor: ...
    def all_reduce(self, tensor: torch.Tensor) -> torch.Tensor: ...


_active_collectives: _Collectives | None = None


def all_gather(tensor: torch.Tensor) -> torch.Tensor:
    """Concatenates all processes' tensors along axis 0, in rank order. Their row counts may differ."""
    _require_tensor("all_gather", tensor)
    if tensor.ndim == 0:
        raise ValueError("all_gather received a scalar; pass a tensor with a batch axis, or use all_reduce")
    return tensor if _active_collectives is None else _active_collectives.all_gather(tensor)


def all_reduce(tensor: torch.Tensor) -> torch.Tensor:
    """Returns the elementwise sum of all processes' tensors. `tensor` is not modified."""
    _require_tensor("all_reduce", tensor)
    return tensor if _active_collectives is None else _active_collectives.all_reduce(tensor)


def _require_tensor(function_name: str, value: object) -> None:
    import torch

    if not isinstance(value, torch.Tensor):
        raise TypeError(f"{function_name} expected a tensor, but got a {type(value).__name__}")


@contextmanager
def _use_collectives(collectives: _Collectives | None) -> Iterator[None]:
    global _active_collectives
    previous_collectives, _active_collectives = _active_collectives, collectives
    try:
        yield
    finally:
        _active_collectives = previous_collectives
