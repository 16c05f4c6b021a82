"""Adapts a transformers image encoder as a backbone."""

from __future__ import annotations

import inspect
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModel

from .._native import InputError
from .base import ModelSpec, NetworkAdapter, make_pyramid, resize_to_multiple
from .transformers_loading import create_config, create_network, load_network


class EncoderAdapter(NetworkAdapter):
    def __init__(self, network: Any) -> None:
        if network.main_input_name != "pixel_values":
            raise InputError(f"{type(network).__name__} does not take images; use an image model")
        # The pooler of a classifier's encoder has weights that were never trained.
        if isinstance(getattr(getattr(network, "pooler", None), "dense", None), torch.nn.Linear):
            network.pooler = None
        for name, parameter in network.named_parameters():
            if name.endswith("mask_token"):
                parameter.requires_grad = False
        super().__init__(network)
        has_fixed_positions = "interpolate_pos_encoding" in inspect.signature(network.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if has_fixed_positions else {}

    def forward(self, images: torch.Tensor) -> Any:
        outputs = self.network(images, **self._options)
        if (features := getattr(outputs, "pooler_output", None)) is not None:
            return features.flatten(1)
        hidden_state = outputs.last_hidden_state
        if hidden_state.ndim == 4:
            return hidden_state.mean((2, 3))
        return (
            hidden_state[:, 0]
            if hasattr(getattr(self.network, "embeddings", None), "cls_token")
            else hidden_state.mean(1)
        )


class FeatureMapAdapter(EncoderAdapter):
    def forward(self, images: torch.Tensor) -> Any:
        patch_size = getattr(self.network.config, "patch_size", 1)
        pixels = resize_to_multiple(images, patch_size)
        outputs = self.network(pixels, output_hidden_states=True, **self._options)
        feature_maps = getattr(outputs, "reshaped_hidden_states", None) or outputs.hidden_states
        if feature_maps[-1].ndim == 3:
            rows, columns = (side // patch_size for side in pixels.shape[2:])
            # The last hidden state includes the final norm. The patches follow any class and register tokens.
            feature_maps = [
                tokens[:, -rows * columns :].transpose(1, 2).reshape(-1, tokens.shape[2], rows, columns)
                for tokens in (*feature_maps[1:-1], outputs.last_hidden_state)
            ]
        return make_pyramid(feature_maps, images)


def create_model(spec: ModelSpec) -> torch.nn.Module:
    adapter_class = EncoderAdapter if spec.context.output == "features" else FeatureMapAdapter
    return adapter_class(create_network(AutoModel, create_config(spec), spec.context.channel_count))


def load_weights(spec: ModelSpec, directory: Path) -> dict[str, torch.Tensor]:
    return dict(EncoderAdapter(load_network(AutoModel, directory, config=create_config(spec))).state_dict())
