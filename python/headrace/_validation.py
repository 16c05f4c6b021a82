"""Validates user arguments. Each error message states the name, the value and the fix."""

import numbers
import reprlib
from collections.abc import Collection
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from ._native import InputError


def raise_input_error(name: str, value: object, hint: str) -> NoReturn:
    raise InputError(f"{name} is {reprlib.repr(value)}; {hint}")


def require_int(name: str, value: Any, minimum: int = 0, maximum: int = 2**31 - 1) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or int(value) < minimum:
        raise_input_error(name, value, f"use an integer of {minimum} or more")
    if int(value) > maximum:
        raise_input_error(name, value, f"use an integer of at most {maximum}")
    return int(value)


def require_fraction(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise_input_error(name, value, "use a value from 0 to 1")
    return float(value)


def require_bool(name: str, value: Any) -> bool:
    if value not in (True, False, None):
        raise_input_error(name, value, "use True or False")
    return bool(value)


def require_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise_input_error(name, value, f"use one of {', '.join(choices)}")
    return value


def require_int_array(name: str, values: Any) -> NDArray[np.int64]:
    array = np.asarray(values)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise InputError(
            f"{name} has the dtype {array.dtype} and the shape {array.shape}; use a list of integers"
        )
    return np.ascontiguousarray(array, np.int64)
