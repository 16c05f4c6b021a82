"""The training workloads of the GPU benchmark, each as a headrace recipe and as a PyTorch model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import timm
import torch
import yaml
from headrace_cli import ROOT
from torch.nn import functional
from torch.utils._pytree import tree_leaves

# isort: split
import reference_models

CLASS_COUNT = 256
MASK_CLASS_COUNT = 12
BOX_CLASS_COUNT = 3
CLASSIFY_VIEWS_OVERRIDE = (
    "data.views=[{name: RandomResizedCrop, size: 224}, RandomHorizontalFlip, "
    "{name: Normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}]"
)


class LossModule(torch.nn.Module):
    """Returns the loss of `model`, so that torch.compile sees the network and the loss as one graph."""

    def __init__(self, model: torch.nn.Module, compute_loss: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self.model, self.compute_loss = model, compute_loss

    def forward(self, views: list[torch.Tensor], targets: torch.Tensor) -> torch.Tensor:
        return self.compute_loss(self.model, views, targets)


def load_recipe(name: str) -> dict[str, Any]:
    return yaml.safe_load((ROOT / f"recipes/{name}.yaml").read_text())


def sum_losses(model: torch.nn.Module, views: list[torch.Tensor], targets: torch.Tensor) -> torch.Tensor:
    return sum(model(views, targets).values())


def build_simclr(workload: "Workload") -> LossModule:
    return LossModule(
        reference_models.build_reference_model(load_recipe(workload.recipe), 3, CLASS_COUNT), sum_losses
    )


def build_classifier(workload: "Workload") -> LossModule:
    return LossModule(
        timm.create_model(workload.timm_name, num_classes=CLASS_COUNT),
        lambda model, views, labels: functional.cross_entropy(model(views[0]), labels),
    )


def build_segmenter(workload: "Workload") -> LossModule:
    recipe = load_recipe(workload.recipe)
    recipe["task"]["classes"] = MASK_CLASS_COUNT
    model = reference_models.build_reference_model(recipe, 3, 0)
    model.compute_loss = functional.cross_entropy
    return LossModule(model, sum_losses)


def build_detector(workload: "Workload") -> LossModule:
    """Builds the network without assignment and loss, whose dynamic shapes a CUDA graph cannot hold."""
    return LossModule(
        reference_models.build_reference_model(load_recipe(workload.recipe), 3, BOX_CLASS_COUNT),
        lambda model, views, _: sum(
            level.float().mean() for level in tree_leaves(model.compute_levels(views[0]))
        ),
    )


@dataclass(frozen=True)
class Workload:
    recipe: str
    overrides: tuple[str, ...]
    dataset: str  # The command-line option that names the data.
    batch_size: int
    image_size: int
    build_baseline: Callable[["Workload"], LossModule]
    speedup_target: float  # The minimum speedup over torch.compile in a CUDA graph, on a resident batch.
    uses_adamw: bool = False
    view_count: int = 1
    timm_name: str = ""
    is_python_module: bool = False  # Whether headrace trains timm's module in place of a built-in backbone.
    times_end_to_end: bool = True


def make_classifier_workload(
    backbone: str, timm_name: str, speedup_target: float, uses_adamw: bool
) -> Workload:
    """Returns a classification workload. `backbone` is empty for a Python module."""
    optimizer = "{name: adamw, lr: 5.0e-4}" if uses_adamw else "{name: sgd, lr: 0.1}"
    overrides = (
        f"optimizer={optimizer}",
        CLASSIFY_VIEWS_OVERRIDE,
        f"backbone={{name: {backbone or 'resnet18'}}}",
    )
    return Workload(
        "finetune-imagenet100",
        overrides,
        "photos",
        256,
        224,
        build_classifier,
        speedup_target,
        uses_adamw,
        timm_name=timm_name,
        is_python_module=not backbone,
        times_end_to_end=backbone == "resnet50",
    )


WORKLOADS = {
    "simclr": Workload("simclr-imagenet100", (), "photos", 256, 224, build_simclr, 1.3, view_count=2),
    "resnet50": make_classifier_workload("resnet50", "resnet50", 1.3, uses_adamw=False),
    "deeplab": Workload(
        "deeplabv3plus-lite-512",
        (f"task.classes={MASK_CLASS_COUNT}",),
        "masks",
        32,
        512,
        build_segmenter,
        1.3,
    ),
    "yolo": Workload("detect-yolo-nas-s", (), "boxes", 32, 640, build_detector, 1.3, uses_adamw=True),
    "vit": make_classifier_workload("vit_small", "vit_small_patch16_224", 1.0, uses_adamw=True),
    "convnext": make_classifier_workload("convnext_tiny", "convnext_tiny", 1.0, uses_adamw=True),
    "module": make_classifier_workload("", "efficientnet_b0", 1.0, uses_adamw=False),
}
