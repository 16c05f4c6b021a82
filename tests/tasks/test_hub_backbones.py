"""Tests timm's and transformers' backbones as `backbone.weights`, against those libraries."""

import os
import shutil

import hub_models
import numpy as np
import parity
import pytest
import torch
import yaml
from PIL import Image
from safetensors.torch import load_file
from tiny_runs import (
    assert_same_bits,
    get_last_checkpoint,
    read_log,
    run_expecting_error,
    run_headrace,
    train,
)
from torchvision.transforms import v2

import headrace as hr


def write_model(directory, name):
    is_timm = name in hub_models.TIMM_ARGUMENTS
    return (hub_models.write_timm_model if is_timm else hub_models.write_transformers_model)(directory, name)


def read_recipe(run):
    return yaml.safe_load((run / "recipe.yaml").read_text())


def preprocess_images(paths, resize):
    transform = v2.Compose(
        [
            v2.ToImage(),
            v2.ToDtype(torch.float32, scale=True),
            *resize,
            v2.Normalize(hub_models.MEAN, hub_models.STD),
        ]
    )
    return torch.stack([transform(Image.open(path)) for path in paths])


@pytest.mark.parametrize("architecture", hub_models.TIMM_ARGUMENTS)
def test_a_timm_classifier_predicts_as_in_timm_without_its_files(tmp_path, images, architecture):
    model, name = write_model(tmp_path / "model", architecture)
    run = tmp_path / "run"
    result = train(
        "finetune", run, f"backbone.weights={name}", f"data.train={images / 'train'}", "max_steps=0"
    )
    assert "including the last layer" in result.stderr
    shutil.rmtree(tmp_path / "model")

    paths = sorted(images.glob("val/*/*.png"))
    pixels = preprocess_images(
        paths,
        [
            v2.Resize(40, v2.InterpolationMode.BICUBIC),
            v2.Lambda(lambda image: image.clamp(0, 1)),
            v2.CenterCrop(32),
        ],
    )
    probabilities = np.stack([item["probabilities"] for item in hr.load_model(run).predict(paths)])
    assert probabilities == pytest.approx(model(pixels).softmax(1).detach().numpy(), abs=2e-3)


@pytest.mark.parametrize(
    ("model_type", "resize", "compute_features"),
    [
        ("dinov2", [v2.Resize(40), v2.CenterCrop(35)], lambda model, pixels: model(pixels).pooler_output),
        ("vit", [v2.Resize((28, 28))], lambda model, pixels: model.vit(pixels).last_hidden_state[:, 0]),
    ],
)
def test_a_transformers_backbone_has_the_same_features(
    tmp_path, images, model_type, resize, compute_features
):
    model, name = write_model(tmp_path / "model", model_type)
    run = tmp_path / "run"
    result = train(
        "finetune",
        run,
        f"backbone.weights={name}",
        f"data.train={images / 'train'}",
        "max_steps=1",
        "optimizer.lr=0",
    )
    assert "no gradient" not in result.stderr
    paths = sorted(images.glob("val/*/*.png"))
    embeddings = np.stack([item["embedding"] for item in hr.load_model(run).predict(paths)])
    assert embeddings == pytest.approx(
        compute_features(model, preprocess_images(paths, resize)).detach().numpy(), abs=1e-2
    )


@pytest.mark.parametrize(
    ("task", "model_name"),
    [
        ("segment", "dinov2"),
        ("segment", "swin_tiny_patch4_window7_224"),
        ("detect", "test_vit"),
        ("detect", "convnext"),
        ("text", "test_efficientnet"),
        ("dino", "test_vit"),
    ],
)
def test_every_kind_of_task_trains_all_of_a_hub_backbone(tmp_path, images, task, model_name):
    _, name = write_model(tmp_path / "model", model_name)
    (tmp_path / "input.yaml").write_text(
        yaml.safe_dump(
            parity.make_recipe(
                task, images, backbone={"weights": name}, epochs=1, eval_every=1, precision="float32"
            )
        )
    )
    result = train(tmp_path / "input.yaml", tmp_path / "run", "optimizer.lr=0.01", "data.val_batch_size=1")
    assert np.isfinite(read_log(tmp_path / "run")[0]["train/loss"])
    # Only ConvNeXt's norm of the pooled features is unused.
    assert ("no gradient" in result.stderr) == (model_name == "convnext")


def test_a_hub_backbone_replaces_the_built_in_one_and_resumes_without_its_files(tmp_path, images):
    model, name = write_model(tmp_path / "model", "test_efficientnet")
    overrides = [
        f"backbone.weights={name}",
        f"data.train={images / 'train'}",
        "epochs=2",
        "global_batch_size=7",
    ]
    overrides += [
        "backbone.drop_path_rate=0.3",
        "backbone.freeze=[conv_stem, bn1]",
        "data.image_size=40",
        "threads=1",
    ]
    train("classify-small", tmp_path / "uninterrupted", *overrides)
    train("classify-small", tmp_path / "run", *overrides, "max_steps=4")
    shutil.rmtree(tmp_path / "model")
    train("classify-small", tmp_path / "run", *overrides, "--resume")
    assert_same_bits(tmp_path / "run", tmp_path / "uninterrupted")
    assert (
        read_recipe(tmp_path / "run")["backbone"].keys() >= {"name", "config"}
        and "stem" not in read_recipe(tmp_path / "run")["backbone"]
    )

    state, initial_state = load_file(get_last_checkpoint(tmp_path / "run")), model.state_dict()
    unchanged_names = {
        key
        for key, value in initial_state.items()
        if torch.equal(state.get(f"model.backbone.{key}", value + 1), value)
    }
    assert unchanged_names == {key for key in initial_state if key.startswith(("conv_stem.", "bn1."))}

    run_headrace("export", tmp_path / "run", tmp_path / "backbone.safetensors")
    model.reset_classifier(0)
    model.load_state_dict(load_file(tmp_path / "backbone.safetensors"))
    other_account = os.environ | {
        "HEADRACE_CACHE": str(tmp_path / "cache"),
    }
    assert "--trust-code" in run_expecting_error(
        "predict", tmp_path / "run", images / "val", env=other_account
    )


@pytest.mark.parametrize(("image_side", "expected_size"), [(8, 128), (32, 160), (64, 224)])
def test_finetune_limits_upscaling_and_starts_a_new_classifier_at_zero(tmp_path, image_side, expected_size):
    _, name = write_model(tmp_path / "model", "test_efficientnet")
    config_path = tmp_path / "model/config.json"
    config_path.write_text(config_path.read_text().replace("[3, 32, 32]", "[3, 224, 224]"))
    for index in range(12):
        (tmp_path / f"images/{index % 2}").mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (image_side, 8), (index, 0, 0)).save(tmp_path / f"images/{index % 2}/{index}.png")
    run = tmp_path / "run"
    train("finetune", run, f"backbone.weights={name}", f"data.train={tmp_path / 'images'}", "max_steps=0")
    assert read_recipe(run)["data"]["views"][0]["size"] == expected_size
    assert not load_file(get_last_checkpoint(run))["model.fc.weight"].any()


def test_an_unsuitable_model_or_option_is_named(tmp_path, images):
    _, name = write_model(tmp_path / "model", "test_efficientnet")
    command = ["train", "finetune", f"data.train={images / 'train'}", "--out", tmp_path / "run"]
    assert "widht" in run_expecting_error(*command, f"backbone.weights={name}", "backbone.widht=3")
    assert "use backbone.weights=" in run_expecting_error(*command, f"model={name}")
    (tmp_path / "model/config.json").unlink()
    assert "its architecture is unknown" in run_expecting_error(*command, f"backbone.weights={name}")
