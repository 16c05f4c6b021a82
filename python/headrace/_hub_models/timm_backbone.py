"""Adapts a timm model as a backbone."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any

import timm
import torch

from .._native import InputError
from .base import ModelSpec, NetworkAdapter, make_pyramid, resize_to_multiple


class FeatureMapAdapter(NetworkAdapter):
    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        if not hasattr(self.network, "forward_intermediates"):
            return make_pyramid(self.network(images), images)
        patch_size = getattr(getattr(self.network, "patch_embed", None), "patch_size", (1,))[0]
        pixels = resize_to_multiple(images, patch_size)
        return make_pyramid(
            self.network.forward_intermediates(pixels, norm=True, intermediates_only=True), images
        )


def create_model(spec: ModelSpec) -> torch.nn.Module:
    architecture = spec.config["architecture"]
    if not timm.is_model(architecture):
        raise InputError(f"timm {timm.__version__} has no architecture {architecture}; upgrade timm")
    return _adapt_network(spec, architecture, {"in_chans": spec.context.channel_count})[0]


def load_weights(spec: ModelSpec, directory: Path) -> dict[str, torch.Tensor]:
    backbone, classifier = _adapt_network(spec, f"local-dir:{directory}", {"pretrained": True})
    classifier_tensors = classifier.state_dict() if isinstance(classifier, torch.nn.Module) else {}
    # A classifier may be a 1x1 convolution.
    return dict(backbone.state_dict()) | {
        f"fc.{name}": value.flatten(1) if value.ndim > 1 else value
        for name, value in classifier_tensors.items()
    }


def _adapt_network(spec: ModelSpec, name: str, options: dict[str, Any]) -> tuple[torch.nn.Module, Any]:
    """Returns the backbone, and the classifier that is removed from it, if the task can use that."""
    network = _create_network(spec, name, options)
    if spec.context.output == "features":
        classifier = network.get_classifier()
        network.reset_classifier(0)
        return network, classifier
    if hasattr(network, "forward_intermediates"):
        network.prune_intermediate_layers(1, prune_norm=False, prune_head=True)
    else:
        network = _create_network(spec, name, options | {"features_only": True})
    return FeatureMapAdapter(network), None


def _create_network(spec: ModelSpec, name: str, options: dict[str, Any]) -> Any:
    stored_options = spec.config.get("model_args", {})
    options = options | spec.options
    size = (spec.context.height, spec.context.width)
    # A model with position embeddings accepts other sizes through one of these sets of options.
    if timm.get_pretrained_cfg_value(spec.config["architecture"], "fixed_input_size"):
        for size_options in (
            {"dynamic_img_size": True, "dynamic_img_pad": True},
            {"img_size": size, "strict_img_size": False},
            {"img_size": size},
        ):
            with contextlib.suppress(TypeError):
                return timm.create_model(name, **(stored_options | size_options | options))
    try:
        return timm.create_model(name, **(stored_options | options))
    except TypeError as error:
        raise InputError(
            f"timm cannot create {spec.config['architecture']} ({error}); check the keys under backbone"
        ) from None
