"""Validates the result of a user's loss function."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any

import torch

from .._native import InputError


def describe_value(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"a tensor of shape {list(value.shape)}"
    if isinstance(value, Mapping):
        return f"a dict with the keys {list(value)}"
    return "None" if value is None else f"a {type(value).__name__}"


def is_loss(result: Any) -> bool:
    loss = result.get("loss") if isinstance(result, Mapping) else result
    return isinstance(loss, torch.Tensor) and loss.shape in ((), (1,))


def parse_loss_terms(result: Any, function_name: str) -> dict[str, torch.Tensor]:
    """Returns the scalars of `result`, on one device. "loss" is first, and the others are sorted by name."""
    if not is_loss(result):
        actual = describe_value(result)
        if isinstance(result, Mapping) and "loss" in result:
            actual = f'{describe_value(result["loss"])} as "loss"'
        raise InputError(
            f"{function_name} returned {actual}; expected a scalar tensor, the mean over the batch, or a "
            'dict of scalars with the key "loss"'
        )
    if not isinstance(result, Mapping):
        return {"loss": result.reshape(())}
    terms = {"loss": result["loss"].reshape(())}
    for name in sorted(result.keys() - {"loss"}, key=str):
        value = result[name]
        if not isinstance(value, Real) and not (isinstance(value, torch.Tensor) and value.numel() == 1):
            raise InputError(
                f"{function_name} returned {describe_value(value)} as {name!r}; expected a scalar"
            )
        terms[str(name)] = (
            torch.as_tensor(value, dtype=torch.float64).detach().reshape(()).to(terms["loss"].device)
        )
    return terms
