"""Writes tiny timm and transformers models with random weights, laid out as on Hugging Face."""

import json

import timm
import torch
import transformers
from safetensors.torch import save_file

MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.25, 0.3]
STORED_CLASS_NAMES = ["zebra", "Green", "horse", "red"]
TIMM_ARGUMENTS = {
    "test_efficientnet": {},
    "test_vit": {"img_size": 32, "patch_size": 8, "depth": 4},
    "swin_tiny_patch4_window7_224": {
        "img_size": 32,
        "embed_dim": 8,
        "depths": [1, 1, 1, 1],
        "num_heads": [1, 1, 1, 1],
        "window_size": 2,
    },
}


def write_timm_model(directory, architecture, class_count=6):
    """Returns the model in evaluation mode, and its name in a recipe."""
    torch.manual_seed(0)
    arguments = TIMM_ARGUMENTS[architecture]
    model = timm.create_model(architecture, num_classes=class_count, **arguments)
    model(torch.randn(4, 3, 32, 32))  # Updates the batch norms' statistics.
    directory.mkdir()
    save_file(model.state_dict(), directory / "model.safetensors")
    preprocessing = {
        "input_size": [3, 32, 32],
        "interpolation": "bicubic",
        "crop_pct": 0.8,
        "mean": MEAN,
        "std": STD,
    }
    config = {"architecture": architecture, "num_classes": class_count, "model_args": arguments}
    (directory / "config.json").write_text(
        json.dumps(config | {"pretrained_cfg": preprocessing | {"num_classes": class_count}})
    )
    return model.eval(), f"hf-hub:{directory}"


def _make_resnet_config():
    return transformers.ResNetConfig(
        embedding_size=8,
        hidden_sizes=[8, 8, 16, 16],
        depths=[1] * 4,
        layer_type="basic",
        out_indices=[2, 3, 4],
    )


def _make_real_time_options():
    return {
        "backbone_config": _make_resnet_config(),
        "encoder_in_channels": [8, 16, 16],
        "decoder_in_channels": [16] * 3,
        "encoder_hidden_dim": 16,
        "hidden_size": 16,
        **_make_transformer_options(),
    }


def _make_transformer_options():
    sizes = {"d_model": 16, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16, "num_queries": 12}
    counts = {
        "encoder_layers": 1,
        "decoder_layers": 2,
        "encoder_attention_heads": 2,
        "decoder_attention_heads": 2,
    }
    return sizes | counts


def _create_network(model_type):
    labels = {"id2label": dict(enumerate(STORED_CLASS_NAMES))}
    detector, segmenter = (
        transformers.AutoModelForObjectDetection,
        transformers.AutoModelForSemanticSegmentation,
    )
    vit_options = {
        "hidden_size": 16,
        "num_hidden_layers": 4,
        "num_attention_heads": 2,
        "image_size": 28,
        "patch_size": 7,
    }
    auto_class, options = {
        "dinov2": (transformers.AutoModel, vit_options),
        "vit": (transformers.AutoModelForImageClassification, vit_options | {"intermediate_size": 16}),
        "convnext": (transformers.AutoModel, {"hidden_sizes": [8] * 4, "depths": [1] * 4}),
        "detr": (
            detector,
            {"backbone_config": _make_resnet_config(), **_make_transformer_options(), **labels},
        ),
        "rt_detr": (detector, _make_real_time_options() | labels),
        "d_fine": (detector, _make_real_time_options() | labels),
        "segformer": (
            segmenter,
            {
                "hidden_sizes": [8] * 4,
                "depths": [1] * 4,
                "num_attention_heads": [1] * 4,
                "decoder_hidden_size": 8,
                **labels,
            },
        ),
    }[model_type]
    return auto_class.from_config(transformers.AutoConfig.for_model(model_type, **options))


def write_transformers_model(directory, model_type):
    """Returns the model in evaluation mode, and its name in a recipe."""
    torch.manual_seed(0)
    model = _create_network(model_type)
    # Several layers start at zero or at small values, which would make all outputs equal.
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(directory)
    processor = {"image_mean": MEAN, "image_std": STD, "resample": 2} | {
        "detr": {"size": {"shortest_edge": 72, "longest_edge": 120}},
        "rt_detr": {"size": {"height": 64, "width": 64}, "do_normalize": False},
        "d_fine": {"size": {"height": 64, "width": 64}, "do_normalize": False},
        "vit": {"size": 28},
    }.get(
        model_type,
        {"size": {"shortest_edge": 40}, "do_center_crop": True, "crop_size": {"height": 35, "width": 35}},
    )
    (directory / "preprocessor_config.json").write_text(json.dumps(processor))
    return model.eval(), f"hf-hub:{directory}"
