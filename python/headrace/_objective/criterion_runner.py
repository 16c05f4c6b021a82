"""Runs the `loss` and the `metrics` that a user gives to a built-in task."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from .._native import InputError
from .context import SeedStream, TrainerContext
from .loss_terms import describe_value
from .runner import ObjectiveRunner
from .unsaved_state import list_changed_names, read_unsaved_state, reject_unsaved_state


class CriterionRunner(ObjectiveRunner):
    """Mirrors `CustomCriterion`."""

    def __init__(self, context: TrainerContext) -> None:
        super().__init__(context, _load_loss(context), "loss")

    def compute_loss(self, outputs: torch.Tensor, targets: torch.Tensor) -> dict[str, torch.Tensor]:
        self.set_training(True)
        outputs, targets = _prepare_arguments(outputs, targets)
        is_first_call = not self._term_names
        # The loss may modify its arguments in place.
        probe_arguments = (outputs.detach().clone(), targets.clone()) if is_first_call else None
        terms = self.parse_training_loss(self.module(outputs, targets))
        if probe_arguments:
            self._require_saved_state(*probe_arguments)
        return terms

    def add_evaluation_batch(self, outputs: torch.Tensor, targets: torch.Tensor) -> None:
        self.context.seed_stream(SeedStream.EVALUATION)
        outputs, targets = _prepare_arguments(outputs, targets)
        if self.context.load_module:
            self._add_evaluation_loss(self.module(outputs.clone(), targets.clone()), len(outputs))
            self._restore_tensors()
        self._accumulator.update_metrics(outputs, targets, len(outputs))

    def _require_saved_state(self, outputs: torch.Tensor, targets: torch.Tensor) -> None:
        """Calls a second instance of the loss twice on equal arguments, and compares its attributes."""
        module = _load_loss(self.context).train()
        runner = ObjectiveRunner(self.context, module, self.function_name)
        self.context.prepare_runner(runner)
        restore_tensors = runner.snapshot_tensors()
        states = []
        for _ in range(2):
            self.context.seed_stream(SeedStream.INITIALIZATION)
            restore_tensors()
            module(outputs.detach().requires_grad_().clone(), targets.clone())
            states.append(read_unsaved_state(module))
        reject_unsaved_state("loss", list_changed_names(*states))


class _FunctionModule(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, outputs: torch.Tensor, targets: torch.Tensor) -> Any:
        return self.function(outputs, targets)


def _load_loss(context: TrainerContext) -> torch.nn.Module:
    if context.load_module is None:
        return torch.nn.Module()
    context.seed_stream(SeedStream.INITIALIZATION)
    loss = context.load_module()
    if not callable(loss) or isinstance(loss, type):
        raise InputError(
            f"loss is {describe_value(loss)}; expected a function or a module instance that takes the "
            "outputs and the targets"
        )
    return loss if isinstance(loss, torch.nn.Module) else _FunctionModule(loss)


def _prepare_arguments(outputs: torch.Tensor, targets: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns contiguous tensors in full precision. The targets are copied out of the batch."""
    dtype = torch.promote_types(outputs.dtype, torch.float32)
    return outputs.to(dtype).contiguous(), targets.to(
        dtype if targets.is_floating_point() else targets.dtype, copy=True
    )
