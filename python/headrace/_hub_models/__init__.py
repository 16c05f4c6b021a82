"""Builds the timm and transformers models that a recipe names as `hf-hub:OWNER/NAME`."""

from __future__ import annotations

import importlib
import json
from pathlib import Path
from typing import Any

import torch

from .._native import InputError
from .base import ModelContext, ModelSpec


def create_model(name: str, arguments_json: str) -> torch.nn.Module:
    """Returns the architecture with random weights. It needs no download if the arguments have `config`."""
    arguments = json.loads(arguments_json)
    if "config" not in arguments:
        from .._hub import fetch_weights

        arguments["config"] = fetch_weights(name.removeprefix("hf-hub:")).with_name("config.json").read_text()
    spec = _parse_arguments(arguments)
    model: torch.nn.Module = _import_implementation(spec).create_model(spec)
    return model.train()


def load_weights(arguments_json: str, directory: str) -> dict[str, torch.Tensor]:
    """Returns the pretrained tensors in `directory`, under the names that `create_model`'s result has."""
    spec = _parse_arguments(json.loads(arguments_json))
    tensors: dict[str, torch.Tensor] = _import_implementation(spec).load_weights(spec, Path(directory))
    return tensors


def _parse_arguments(arguments: dict[str, Any]) -> ModelSpec:
    return ModelSpec(json.loads(arguments.pop("config")), ModelContext(**arguments.pop("context")), arguments)


def _import_implementation(spec: ModelSpec) -> Any:
    is_backbone = spec.context.output in ("features", "feature_maps")
    if "model_type" in spec.config:
        package, module_name = (
            "transformers",
            "transformers_backbone" if is_backbone else "transformers_model",
        )
    elif is_backbone:
        package, module_name = "timm", "timm_backbone"
    else:
        raise InputError(
            "model names a timm model, which is only a backbone; set backbone.weights to it instead"
        )
    try:
        importlib.import_module(package)
    except ModuleNotFoundError as error:
        raise InputError(
            f"this model needs {error.name}; install it with `pip install 'headrace[hub]'`"
        ) from None
    return importlib.import_module(f".{module_name}", __name__)
