"""What the adapters of timm's and transformers' models share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch

_PYRAMID_STRIDES = (4, 8, 16, 32)


@dataclass(frozen=True)
class ModelContext:
    """Describes the task and its data."""

    output: Literal["features", "feature_maps", "boxes", "masks"]
    channel_count: int
    height: int
    width: int
    class_names: list[str]


@dataclass(frozen=True)
class ModelSpec:
    config: dict[str, Any]  # The model's config.json.
    context: ModelContext
    options: dict[str, Any]  # The recipe's other keys, such as drop_path_rate.


class NetworkAdapter(torch.nn.Module):
    """Gives a network another `forward`, and keeps the names of its tensors."""

    network: Any

    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.__dict__["network"] = network
        for name in ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set"):
            self.__dict__[name] = network.__dict__[name]

    def train(self, mode: bool = True) -> NetworkAdapter:
        self.training = mode
        self.network.train(mode)
        return self


def resize_to_multiple(images: torch.Tensor, patch_size: int) -> torch.Tensor:
    """Resizes `images` to the next multiples of `patch_size`, so that the patches cover them exactly."""
    if patch_size == 1:
        return images
    return _resize(images, [(side + patch_size - 1) // patch_size * patch_size for side in images.shape[2:]])


def make_pyramid(feature_maps: Sequence[torch.Tensor], images: torch.Tensor) -> list[torch.Tensor]:
    """Returns four of a network's `feature_maps`, at the strides 4, 8, 16 and 32.

    A transformer's maps all have one size, so evenly spaced ones are resized.
    """
    level_count = len(_PYRAMID_STRIDES)
    stages = list({tuple(map(int, item.shape[2:])): item for item in feature_maps}.values())
    if len(stages) == 1:
        stages = [
            feature_maps[(level * len(feature_maps) - 1) // level_count]
            for level in range(1, level_count + 1)
        ]
    stages = (stages[:1] * level_count + stages)[-level_count:]
    return [
        _resize(stage, [(side + stride - 1) // stride for side in images.shape[2:]])
        for stage, stride in zip(stages, _PYRAMID_STRIDES, strict=True)
    ]


def _resize(images: torch.Tensor, size: list[int]) -> torch.Tensor:
    # A trace must be valid for other sizes too.
    if not torch._C._get_tracing_state() and list(images.shape[2:]) == size:
        return images
    resized_images: torch.Tensor = torch.nn.functional.interpolate(images, size, mode="bilinear")
    return resized_images
