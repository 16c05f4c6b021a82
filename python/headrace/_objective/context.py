"""The values and functions that the trainer provides to the runners."""

from __future__ import annotations

import enum
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from .._native import InputError


class SeedStream(enum.IntEnum):
    INITIALIZATION = 0
    EVALUATION = 1
    EPOCH_HOOK = 2
    STEP_HOOK = 3


@dataclass(frozen=True)
class TrainerContext:
    rank: int
    world_size: int
    device: str
    class_names: list[str]
    load_module: Callable[[], Any] | None  # Creates a new instance of the task or the loss.
    load_metrics: Callable[[], Any] | None
    all_reduce: Callable[[torch.Tensor], torch.Tensor]
    all_gather_bytes: Callable[[bytes], list[bytes]]
    seed_generators: Callable[[int], None]  # The seed depends on the run's seed and on this key.
    prepare_runner: Callable[[Any], None]  # Moves a runner's tensors to the model's device and dtype.

    def seed_stream(self, stream: SeedStream, index: int = 0) -> None:
        """Seeds the generators of torch, NumPy and `random` identically on all ranks."""
        self.seed_generators(index * len(SeedStream) + stream)


@dataclass(frozen=True)
class ProbeContext:
    sample_count: int  # A lower bound on the size of the training set.
    sync_batch_norm: bool
    run_pass: Callable[[int, Callable[[], Any]], Any]  # Calls a function on a batch of that many rows.
    make_example_batch: Callable[[list[int], list[int]], Any]  # Returns the samples `indices[rows]`.
    set_sync_batch_norm: Callable[[bool], None]  # Applies to the rest of the current forward pass.


class RankCollectives:
    """Implements `headrace.distributed` in a training step on several processes."""

    def __init__(self, context: TrainerContext) -> None:
        self._context = context

    def all_gather(self, tensor: torch.Tensor) -> torch.Tensor:
        row_counts = self._exchange_row_counts(tensor)
        rank = self._context.rank
        # Adding zeros is exact, and the gradient of an all-reduce covers unequal slices.
        before, after = (
            tensor.new_zeros((sum(counts), *tensor.shape[1:]))
            for counts in (row_counts[:rank], row_counts[rank + 1 :])
        )
        return self._context.all_reduce(torch.cat([before, tensor, after]).to(_get_sum_dtype(tensor))).to(
            tensor.dtype
        )

    def all_reduce(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.dtype == torch.bool:
            raise TypeError("all_reduce received a tensor of torch.bool; convert it to a numeric dtype")
        self._exchange_row_counts(tensor[None], "all_reduce", "shape")
        return self._context.all_reduce(tensor.to(_get_sum_dtype(tensor))).to(tensor.dtype)

    def _exchange_row_counts(
        self, tensor: torch.Tensor, function_name: str = "all_gather", shape_name: str = "row shape"
    ) -> list[int]:
        """Also checks that the ranks' calls match, since a mismatch would corrupt the result or hang."""
        call = f"{function_name} with {tensor.dtype} and the {shape_name} {list(tensor.shape[1:])}"
        messages = self._context.all_gather_bytes(json.dumps([len(tensor), call]).encode())
        row_counts, calls = zip(*map(json.loads, messages), strict=True)
        for rank, rank_call in enumerate(calls):
            if rank_call != calls[0]:
                raise InputError(
                    f"rank 0 calls {calls[0]}, but rank {rank} calls {rank_call}; make the same calls on all "
                    "ranks"
                )
        return list(row_counts)


def _get_sum_dtype(tensor: torch.Tensor) -> torch.dtype:
    """Returns a dtype that holds the values of `tensor`, and that all backends can sum."""
    return tensor.dtype if tensor.is_floating_point() else torch.promote_types(tensor.dtype, torch.int64)
