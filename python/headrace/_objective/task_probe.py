"""Runs a throwaway instance of a task on a few training samples, before the first step."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch.utils._pytree import tree_map_only

from .._native import InputError
from ..distributed import _use_collectives
from .context import ProbeContext, SeedStream
from .unsaved_state import list_changed_names, read_unsaved_state, reject_unsaved_state

if TYPE_CHECKING:
    from .task_runner import TaskRunner

_EXAMPLE_PAIR_COUNT = 2
# The multiple of the probes' batch sizes, 2 and 3, to which all_gather repeats its rows.
_GATHERED_SAMPLE_COUNT = 6


class _ProbeCollectives:
    """Simulates ranks with equal slices. A gathered tensor has a constant size, so it counts as shared."""

    def __init__(self, sample_count: int) -> None:
        self._repeat_count = _GATHERED_SAMPLE_COUNT // sample_count
        self.is_used = False

    def all_gather(self, tensor: torch.Tensor) -> torch.Tensor:
        self.is_used = True
        return torch.cat([tensor] * self._repeat_count)

    def all_reduce(self, tensor: torch.Tensor) -> torch.Tensor:
        self.is_used = True
        return tensor * self._repeat_count


@dataclass
class _PassResult:
    loss: torch.Tensor
    buffers: dict[str, torch.Tensor]
    uses_collectives: bool


class TaskProbe:
    def __init__(self, runner: TaskRunner, context: ProbeContext) -> None:
        self._runner = runner
        self._context = context
        runner.start_epoch(0)
        runner.set_training(True)
        self._restore_tensors = runner.snapshot_tensors()
        self._indices = [
            index * (context.sample_count - 1) // (2 * _EXAMPLE_PAIR_COUNT - 1)
            for index in range(2 * _EXAMPLE_PAIR_COUNT)
        ]

    def run_checks(self) -> list[str]:
        """Raises InputError if the task cannot be trained correctly.

        Returns the names of the batch norms that follow an all-gather on several processes.
        """
        runner = self._runner
        row_counts: dict[str, list[int]] = defaultdict(list)
        for name, layer in runner.module.named_modules():
            if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm):
                layer.register_forward_pre_hook(
                    lambda _, inputs, name=name: row_counts[name].extend(map(len, inputs))
                )
        # From these two passes, the keyed RNG infers the batch axis of each random tensor.
        self._run_pass([0, 0, 0])
        three_sample_row_counts = dict(row_counts)
        row_counts.clear()
        uses_collectives = self._run_pass([0, 0]).uses_collectives
        shared_names = [
            name for name, counts in row_counts.items() if counts == three_sample_row_counts.get(name)
        ]

        state = read_unsaved_state(runner.module)
        self._run_pass([0, 0])
        reject_unsaved_state(
            runner.function_name, list_changed_names(state, read_unsaved_state(runner.module))
        )
        is_distributed = runner.context.world_size > 1
        if is_distributed and self._context.sync_batch_norm and not uses_collectives:
            for pair_index in range(_EXAMPLE_PAIR_COUNT):
                self._require_independent_samples(pair_index, pair_index + _EXAMPLE_PAIR_COUNT)
        state = read_unsaved_state(runner.module)
        runner.finish_optimizer_step()
        changed_names = list_changed_names(state, read_unsaved_state(runner.module))
        reject_unsaved_state("on_optimizer_step", sorted(set(changed_names) - runner.hook_attributes.names))
        return shared_names if is_distributed else []

    def _run_pass(self, rows: list[int]) -> _PassResult:
        runner = self._runner
        self._restore_tensors()
        # The probe runs without autocast, whose rounding would hide a weak dependence between samples.
        batch: Any = tree_map_only(
            torch.Tensor,
            lambda tensor: tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor,
            self._context.make_example_batch(self._indices, rows),
        )
        collectives = _ProbeCollectives(len(rows))
        runner.context.seed_stream(SeedStream.INITIALIZATION)
        with _use_collectives(collectives):
            result = self._context.run_pass(len(rows), lambda: runner.loss_function(batch))
        buffers = {name: buffer.detach().clone() for name, buffer in runner.module.named_buffers()}
        return _PassResult(runner.parse_training_loss(result)["loss"], buffers, collectives.is_used)

    def _require_independent_samples(self, first: int, second: int) -> None:
        """For a mean over samples, the batches [a, b] and [b, a] have the same total as [a, a] and [b, b].

        An untrained model gives similar losses for all samples, so the gradients are compared as well.
        """
        parameters = [parameter for parameter in self._runner.module.parameters() if parameter.requires_grad]
        residuals: list[torch.Tensor] = []
        loss_scale = gradient_scale = 0.0
        buffers = None
        for rows in ([first, second], [second, first], [first, first], [second, second]):
            result = self._run_pass(rows)
            buffers = buffers or result.buffers
            for name in list_changed_names(buffers, result.buffers):
                self._reject_task(f"updates the buffer {name} from this process's samples only")
            gradients = torch.autograd.grad(result.loss, parameters, materialize_grads=True)
            values = [result.loss.detach(), *gradients]
            loss_scale = max(loss_scale, _compute_norm(values[:1]))
            gradient_scale = max(gradient_scale, _compute_norm(values[1:]))
            residuals = residuals or [torch.zeros_like(value) for value in values]
            for residual, value in zip(residuals, values, strict=True):
                residual.add_(value, alpha=1 if rows[0] == rows[1] else -1)
        # The absolute tolerances cover a loss or a gradient that is zero except for rounding.
        if (
            _compute_norm(residuals[:1]) > 1e-4 * loss_scale + 1e-6
            or _compute_norm(residuals[1:]) > 1e-3 * gradient_scale + 1e-7
        ):
            self._reject_task("is not a plain mean over the samples")

    def _reject_task(self, cause: str) -> None:
        raise InputError(
            f"{self._runner.function_name} {cause}, so the result would depend on the number of processes; "
            "combine the samples with headrace.distributed.all_gather or all_reduce, use one process, or set "
            "sync_batch_norm=false to accept that"
        )


def _compute_norm(tensors: list[torch.Tensor]) -> float:
    return float(torch.stack([tensor.double().norm() for tensor in tensors]).norm())
