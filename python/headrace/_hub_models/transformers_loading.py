"""Creates and loads transformers' networks."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
import transformers

from .._native import InputError
from .base import ModelSpec


def create_config(spec: ModelSpec) -> Any:
    """Returns the configuration of `spec`, or of its image encoder if it also has one for text."""
    try:
        config: Any = transformers.AutoConfig.for_model(**spec.config)
    except ValueError:
        raise InputError(
            f"transformers {transformers.__version__} cannot configure {spec.config['model_type']}; "
            "upgrade it, or pass the model as a module if it comes with its own code"
        ) from None
    config = getattr(config, "vision_config", config)
    for key, value in spec.options.items():
        if not hasattr(config, key):
            raise InputError(f"{key} is set, but {type(config).__name__} has no such option; remove it")
        setattr(config, key, value)
    return config


def create_network(auto_class: Any, config: Any, channel_count: int) -> Any:
    for section in (config, getattr(config, "backbone_config", None)):
        if hasattr(section, "num_channels"):
            section.num_channels = channel_count  # type: ignore[union-attr]
    try:
        return auto_class.from_config(config, dtype=torch.float32)
    except ValueError as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"the model type {config.model_type} does not suit this task: {cause}") from None


def load_network(auto_class: Any, directory: Path, **options: Any) -> Any:
    """Raises InputError if the file lacks a tensor, which transformers would leave random."""
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    network, loading_info = auto_class.from_pretrained(
        directory, dtype=torch.float32, output_loading_info=True, **options
    )
    unused_parts = ("pooler", "mask_token", "num_batches_tracked")
    missing_names = sorted(
        name for name in loading_info["missing_keys"] if not any(part in name for part in unused_parts)
    )
    if missing_names:
        raise InputError(
            f"the weights in {directory} lack {len(missing_names)} tensors of {type(network).__name__}, "
            f"such as {missing_names[0]}; use a model that was trained for this task"
        )
    return network
