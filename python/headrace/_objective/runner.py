"""The part that a user's task has in common with a user's loss and metrics."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Mapping
from typing import Any

import torch

from .._module_runner import ModuleRunner
from .._native import InputError
from .context import SeedStream, TrainerContext
from .loss_terms import parse_loss_terms
from .metric_accumulator import MetricAccumulator

_MINIMIZED_WORDS = re.compile(r"loss|error|err|cer|wer|mae|mse|rmse|nll|distance|perplexity|penalty")
# Words such as "dice", "iou" and "ssim" are absent, because they also name losses.
_MAXIMIZED_WORDS = re.compile(r"acc|accuracy|top\d+|f1|precision|recall|miou|map\d*|auc|auroc|psnr|correct")


class ObjectiveRunner(ModuleRunner):
    """Mirrors `CustomObjective`. `function_name` identifies the loss function in error messages."""

    def __init__(self, context: TrainerContext, module: torch.nn.Module, function_name: str) -> None:
        super().__init__(module)
        self.context = context
        self.function_name = function_name
        self._accumulator = MetricAccumulator(context)
        self._term_names: list[str] = []
        self._result_names: list[str] = []
        self._restore_tensors: Callable[[], None] = lambda: None

    def start_training(self) -> None:
        pass

    def save_state(self) -> bytes:
        return b""

    def load_state(self, state: bytes) -> None:
        pass

    def snapshot_tensors(self) -> Callable[[], None]:
        """Returns a function that restores the current buffers and frozen parameters."""
        tensors = [buffer for _, _, buffer in self._buffers]
        tensors += [parameter for parameter in self.module.parameters() if not parameter.requires_grad]
        copies = [tensor.clone() for tensor in tensors]

        def restore_tensors() -> None:
            self.restore_buffers()
            for tensor, copy in zip(tensors, copies, strict=True):
                tensor.detach().copy_(copy)

        return restore_tensors

    def parse_training_loss(self, result: Any) -> dict[str, torch.Tensor]:
        terms = parse_loss_terms(result, self.function_name)
        if not terms["loss"].requires_grad:
            raise InputError(
                f"{self.function_name} returned a loss without a gradient; compute it from the model's "
                "outputs, without detach, item or no_grad"
            )
        self._term_names = self._term_names or list(terms)
        if list(terms) != self._term_names:
            raise InputError(
                f"{self.function_name} returned the terms {list(terms)}, but {self._term_names} before; "
                "return the same keys at every step"
            )
        return terms

    def begin_evaluation(self) -> None:
        self.set_training(False)
        self._accumulator.reset_states()
        # Ranks evaluate different batches, so an update of a buffer would make their models differ.
        self._restore_tensors = self.snapshot_tensors()

    def finish_evaluation(self, built_in_metrics: list[tuple[str, float]]) -> list[tuple[str, float]]:
        self._restore_tensors = lambda: None
        self.context.seed_stream(SeedStream.EVALUATION)
        results = self._accumulator.compute_results()
        self._result_names = list(results)
        built_in_names = {name.partition("/")[0] for name, _ in built_in_metrics} - {"loss"}
        for name in built_in_names & {name.partition("/")[0] for name in results}:
            raise InputError(f"the task already reports val/{name}; use another name for your metric")
        return list((dict(built_in_metrics) | results).items())

    def is_metric_maximized(self, logged_name: str) -> bool | None:
        """Returns None for a metric of a built-in task."""
        split, _, name = logged_name.partition("/")
        if split == "val" and name not in self._result_names:
            return None
        metric_name = name.partition("/")[0]
        declared_directions = getattr(self.module, "higher_is_better", None)
        if isinstance(declared_directions, Mapping) and metric_name in declared_directions:
            return bool(declared_directions[metric_name])
        metric = self._accumulator.metrics.get(metric_name)
        if (is_maximized := getattr(metric, "higher_is_better", None)) is not None:
            return bool(is_maximized)
        words = re.split(r"[^a-z0-9]+", name.lower())
        if any(map(_MINIMIZED_WORDS.fullmatch, words)):
            return False
        if any(map(_MAXIMIZED_WORDS.fullmatch, words)):
            return True
        raise InputError(
            f"monitor is {logged_name}, whose name does not imply a direction; set monitor_mode to min or "
            "max, or declare higher_is_better on the task or the metric"
        )

    def _add_evaluation_loss(self, result: Any, sample_count: int, metric_names: Container[str] = ()) -> None:
        """Adds the loss terms whose names no metric has."""
        for name, mean in parse_loss_terms(result, self.function_name).items():
            if name not in metric_names and name not in self._accumulator.metrics:
                self._accumulator.add_mean(name, mean, sample_count)
