"""Runs a `headrace.Task`, or a module whose `forward` returns its loss."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch

from .._compile import CompilableFunction
from .._module_runner import iterate_output_tensors
from .._native import InputError
from .._task import Task
from .._worker import describe_exception
from ..distributed import _use_collectives
from .context import ProbeContext, RankCollectives, SeedStream, TrainerContext
from .hook_attributes import HookAttributes
from .loss_terms import describe_value, is_loss
from .runner import ObjectiveRunner
from .task_probe import TaskProbe

# An optional parameter of `forward` receives the targets only under one of these names.
_TARGET_PARAMETER_NAMES = {"label", "labels", "mask", "masks", "target", "targets", "y"}


class TaskRunner(ObjectiveRunner):
    def __init__(self, context: TrainerContext) -> None:
        assert context.load_module is not None
        context.seed_stream(SeedStream.INITIALIZATION)
        module = context.load_module()
        if not isinstance(module, torch.nn.Module):
            raise InputError(
                f"task is {describe_value(module)}; expected a headrace.Task or a torch.nn.Module"
            )
        compute_loss = _find_method(module, "compute_loss")
        class_name = type(module).__name__
        super().__init__(context, module, f"{class_name}.{'compute_loss' if compute_loss else 'forward'}")
        self.loss_function: Callable[[Any], Any] = compute_loss or _make_forward_call(module)
        self._compilable_loss_function = CompilableFunction(self.loss_function)
        self._has_outputs = compute_loss is not None and type(module).forward is not torch.nn.Module.forward
        if self._accumulator.metrics and not self._has_outputs:
            raise InputError(
                f"metrics needs the model's outputs, but {class_name} is not a headrace.Task with a "
                "forward(images); define that, or return per-sample values from compute_metrics"
            )
        self._collectives = RankCollectives(context) if context.world_size > 1 else None
        self._parameters = [(name, value, value.requires_grad) for name, value in module.named_parameters()]
        self.hook_attributes = HookAttributes(module)
        self._started_epoch_count = 0
        self._step_count = 0

    def probe_task(self, probe_context: ProbeContext) -> None:
        """Checks a second instance of the task on a few training samples."""
        runner = TaskRunner(self.context)
        self.context.prepare_runner(runner)
        shared_layer_names = TaskProbe(runner, probe_context).run_checks()
        # Every rank has the entire input of these layers, so they need no statistics from other ranks.
        for name in shared_layer_names if probe_context.sync_batch_norm else ():
            layer = self.module.get_submodule(name)
            layer.register_forward_pre_hook(lambda *_: probe_context.set_sync_batch_norm(False))
            layer.register_forward_hook(lambda *_: probe_context.set_sync_batch_norm(True))

    def set_training(self, is_training: bool) -> None:
        if self._is_training and not is_training:
            # A hook may have changed the mode of a layer.
            self._frozen_modules = [layer for layer in self.module.modules() if not layer.training]
        super().set_training(is_training)

    def compute_loss(self, batch: Any) -> dict[str, torch.Tensor]:
        self.set_training(True)
        with _use_collectives(self._collectives):
            return self.parse_training_loss(self._compilable_loss_function(batch))

    def add_evaluation_batch(self, batch: Any, sample_count: int, computes_loss: bool) -> None:
        self.context.seed_stream(SeedStream.EVALUATION)
        results = {}
        if compute_metrics := _find_method(self.module, "compute_metrics"):
            function_name = f"{type(self.module).__name__}.compute_metrics"
            results = compute_metrics(batch)
            if not isinstance(results, Mapping):
                raise InputError(f"{function_name} returned {describe_value(results)}; expected a dict")
            for name, values in results.items():
                self._accumulator.add_sample_values(str(name), values, sample_count, function_name)
        for name in results.keys() & self._accumulator.metrics.keys():
            raise InputError(f"compute_metrics and metrics both have the name {name!r}; rename one")
        if self._accumulator.metrics:
            if not isinstance(batch, list | tuple) or len(batch) < 2:
                raise InputError(
                    f"metrics needs batches of (images, targets), but got {describe_value(batch)}"
                )
            self._accumulator.update_metrics(self.module(*batch[:-1]), batch[-1], sample_count)
        # Many modules return predictions instead of a loss in eval mode.
        if computes_loss and "loss" not in results and is_loss(result := self.loss_function(batch)):
            self._add_evaluation_loss(result, sample_count, results)
        self._restore_tensors()

    def _call_image_forward(self, images: torch.Tensor, advice: str) -> Any:
        if not self._has_outputs:
            raise InputError(f"{type(self.module).__name__} makes no predictions; {advice}")
        self.set_training(False)
        try:
            return self.module(images)
        except Exception as error:
            raise InputError(f"forward(images) fails; {advice}: {describe_exception(error)}") from None

    def compute_exported_outputs(self, images: torch.Tensor) -> list[torch.Tensor]:
        advice = "to export to ONNX, define a headrace.Task whose forward(images) returns tensors"
        outputs = self._call_image_forward(images, advice)
        if not (tensors := list(iterate_output_tensors(outputs))):
            raise InputError(f"forward(images) returned {describe_value(outputs)}; {advice}")
        return tensors

    def predict_images(self, images: torch.Tensor) -> torch.Tensor:
        advice = "define a headrace.Task whose forward(images) returns logits or embeddings [N, D]"
        outputs = self._call_image_forward(images, advice)
        if not isinstance(outputs, torch.Tensor) or outputs.ndim != 2:
            raise InputError(f"forward(images) returned {describe_value(outputs)}; to predict, {advice}")
        return outputs

    def start_training(self) -> None:
        self.start_epoch(0)

    def start_epoch(self, epoch: int) -> None:
        """Calls `on_epoch_start` for each epoch up to `epoch` that has not started."""
        while self._started_epoch_count <= epoch:
            self._call_hook("on_epoch_start", SeedStream.EPOCH_HOOK, self._started_epoch_count)
            self._started_epoch_count += 1

    def finish_optimizer_step(self) -> None:
        self._step_count += 1
        self._call_hook("on_optimizer_step", SeedStream.STEP_HOOK, self._step_count)

    def save_state(self) -> bytes:
        self.set_training(True)
        return self.hook_attributes.serialize_state(
            {"started_epoch_count": self._started_epoch_count, "step_count": self._step_count}
        )

    def load_state(self, state: bytes) -> None:
        counters = HookAttributes.read_counters(state)
        # The replay restores what cannot be saved, such as a list or a function that the hook assigns.
        self.start_epoch(counters["started_epoch_count"] - 1)
        self._step_count = counters["step_count"]
        self.hook_attributes.restore_attributes(state, self.context.device)

    def _call_hook(self, name: str, stream: SeedStream, index: int) -> None:
        if (hook := _find_method(self.module, name)) is None:
            return
        self.set_training(True)
        self.context.seed_stream(stream, index)
        with torch.no_grad(), self.hook_attributes.track_assignments():
            hook(index)
        self.restore_buffers()
        parameters = dict(self.module.named_parameters())
        for parameter_name, parameter, requires_grad in self._parameters:
            if parameters.get(parameter_name) is not parameter:
                raise InputError(
                    f"{name} replaces the parameter {parameter_name}, which the optimizer would miss; modify "
                    "it in place"
                )
            if parameter.requires_grad != requires_grad:
                raise InputError(
                    f"{name} changes requires_grad of {parameter_name}, but the optimizer's parameters are "
                    "fixed; detach the layer's output in compute_loss instead"
                )


def _find_method(module: torch.nn.Module, name: str) -> Any:
    """Returns None unless `module` is a `Task` that overrides the method."""
    method = getattr(module, name) if isinstance(module, Task) else None
    return None if getattr(method, "__func__", None) is getattr(Task, name) else method


def _make_forward_call(module: torch.nn.Module) -> Callable[[Any], Any]:
    """Returns a function that passes a batch's views and targets, as far as `forward` takes them."""
    if type(module).forward is torch.nn.Module.forward:
        raise InputError(
            f"{type(module).__name__} has no loss; define compute_loss(batch) in a subclass of "
            "headrace.Task, or a forward that returns the loss"
        )
    parameters = list(inspect.signature(module.forward).parameters.values())
    names = [
        parameter.name
        for parameter in parameters
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
        and parameter.default is parameter.empty
    ]
    target_name = next(
        (item.name for item in parameters[len(names) :] if item.name in _TARGET_PARAMETER_NAMES), None
    )
    takes_all = any(parameter.kind == parameter.VAR_POSITIONAL for parameter in parameters)

    def call_forward(batch: Any) -> Any:
        if isinstance(batch, Mapping):
            return module(batch) if len(names) == 1 and names[0] not in batch else module(**batch)
        views, *targets = batch if isinstance(batch, list | tuple) else [batch]
        views = list(views) if isinstance(views, list | tuple) and len(names) != 1 else [views]
        arguments = views + targets
        if takes_all:
            return module(*arguments)
        if not len(views) <= len(names) <= len(arguments):
            raise InputError(
                f"{type(module).__name__}.forward takes ({', '.join(names)}), but a batch has {len(views)} "
                "view(s); take one argument for each view, and optionally the targets"
            )
        keywords = {target_name: arguments[-1]} if target_name and len(names) < len(arguments) else {}
        return module(*arguments[: len(names)], **keywords)

    return call_forward
