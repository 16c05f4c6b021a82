"""Seeds the random generators that a user's dataset draws from."""

from __future__ import annotations

import pickle
import random
import types
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch

_GENERATOR_TYPES = (np.random.Generator, np.random.RandomState, random.Random, torch.Generator)
_MAX_SEARCH_DEPTH = 12
# A longer container holds samples, and not transforms.
_MAX_SEARCHED_LENGTH = 256
_SEED_INCREMENT = 0x9E3779B97F4A7C15


class ItemGenerators:
    """The global generators of torch, NumPy and `random`, and those in the attributes of `owners`.

    A pipeline of Albumentations has such generators, of which every worker would otherwise use equal copies.
    """

    def __init__(self, *owners: Any) -> None:
        self._generators: list[Any] = [torch.default_generator, np.random, random]
        self._generators += _find_generators(owners, {id(torch.default_generator)}, _MAX_SEARCH_DEPTH)

    def set_seed(self, seed: int) -> None:
        for generator in self._generators:
            # Several of them are Mersenne Twisters, which equal seeds would correlate.
            seed = (seed + _SEED_INCREMENT) % 2**64
            if isinstance(generator, torch.Generator):
                generator.manual_seed(seed)
            elif isinstance(generator, np.random.Generator):
                generator.bit_generator.state = type(generator.bit_generator)(seed).state
            else:
                generator.seed(seed >> 32)

    def serialize_state(self) -> bytes:
        return pickle.dumps([_get_state(generator) for generator in self._generators])


@contextmanager
def preserve_global_generators() -> Iterator[None]:
    states = torch.get_rng_state(), np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        torch.set_rng_state(states[0])
        np.random.set_state(states[1])
        random.setstate(states[2])


def _get_state(generator: Any) -> Any:
    if isinstance(generator, torch.Generator):
        return generator.get_state().numpy()
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if hasattr(generator, "getstate") else generator.get_state()


def _find_generators(value: Any, visited_ids: set[int], depth: int) -> Iterator[Any]:
    if depth == 0 or id(value) in visited_ids or isinstance(value, types.ModuleType | random.SystemRandom):
        return
    visited_ids.add(id(value))
    if isinstance(value, _GENERATOR_TYPES):
        yield value
        return
    parts: list[Any]
    if isinstance(value, types.FunctionType):
        parts = [value.__globals__.get(name) for name in value.__code__.co_names]
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # The variable is unbound.
                parts.append(cell.cell_contents)
    elif isinstance(value, types.MethodType):
        parts = [value.__self__]
    elif isinstance(value, list | tuple | dict):
        is_short = len(value) <= _MAX_SEARCHED_LENGTH
        parts = list(value.values() if isinstance(value, Mapping) else value) if is_short else []
    elif isinstance(value, type):
        parts = []
    else:
        # The methods lead to the generators and pipelines that are global variables of the user's script.
        methods = [getattr(type(value), name, None) for name in ("__getitem__", "__call__")]
        parts = [*getattr(value, "__dict__", {}).values(), *methods]
    for part in parts:
        yield from _find_generators(part, visited_ids, depth - 1)
