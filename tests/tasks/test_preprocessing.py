"""Tests that a run uses the preprocessing and the initial weights of rank 0's `backbone.weights`."""

import json
import os
import shutil
from contextlib import ExitStack

import pytest
import reference_models
import torch
import yaml
from parity import assert_close
from safetensors.torch import load_file, save_file
from tiny_runs import (
    EXECUTABLE,
    assert_same_bits,
    find_free_port,
    get_last_checkpoint,
    run_headrace,
    start_process,
    train,
)

BACKBONE = {"name": "resnet18", "width": 4, "stem": "small"}
PRETRAINED_CONFIG = {
    "mean": [0.1, 0.2, 0.6],
    "std": [0.3, 0.4, 0.5],
    "interpolation": "bicubic",
    "crop_pct": 0.9,
}
NORMALIZE = {"name": "Normalize", "mean": PRETRAINED_CONFIG["mean"], "std": PRETRAINED_CONFIG["std"]}
EXPECTED_VIEW = [
    {"name": "Resize", "size": 35, "interpolation": "bicubic"},
    {"name": "CenterCrop", "size": 32},
    NORMALIZE,
]


@pytest.fixture
def weights_path(tmp_path):
    """The weights file of a directory that imitates a downloaded timm repository."""
    torch.manual_seed(0)
    directory = tmp_path / "repository"
    directory.mkdir()
    (directory / "config.json").write_text(json.dumps({"pretrained_cfg": PRETRAINED_CONFIG}))
    save_file(reference_models.build_resnet(BACKBONE, 3)[0].state_dict(), directory / "model.safetensors")
    return directory / "model.safetensors"


@pytest.fixture
def overrides(images, weights_path):
    return [
        f"data.train={images / 'train'}",
        f"data.val={images / 'val'}",
        f"backbone={json.dumps(BACKBONE)}",
        f"backbone.weights={weights_path}",
        *("global_batch_size=7", "epochs=1", "device=cpu", "threads=1"),
    ]


def read_data_section(run):
    return yaml.safe_load((run / "recipe.yaml").read_text())["data"]


def test_the_weights_replace_the_preprocessing_of_a_built_in_recipe(tmp_path, overrides):
    result = train("finetune-small", tmp_path / "run", *overrides)
    data = read_data_section(tmp_path / "run")
    assert data["val_views"] == EXPECTED_VIEW
    assert (data["views"][0]["interpolation"], data["views"][-1]) == ("bicubic", NORMALIZE)
    assert "preprocessing, from the pretrained weights" in result.stderr
    assert "mean: [0.1, 0.2, 0.6]" in result.stderr

    run_headrace("export", tmp_path / "run", tmp_path / "exported.safetensors")
    for index, source in enumerate([tmp_path / "run", tmp_path / "exported.safetensors"]):
        train("simclr-small", tmp_path / str(index), *overrides, f"backbone.weights={source}", "max_steps=0")
        data = read_data_section(tmp_path / str(index))
        assert data["val_views"] == EXPECTED_VIEW
        assert [view[-1] for view in data["views"]] == [NORMALIZE, NORMALIZE]


def test_user_overrides_take_precedence_over_the_pretrained_preprocessing(tmp_path, overrides):
    user_overrides = ("data.views[2].mean=0.449", "data.views[0].interpolation=bilinear", "max_steps=0")
    train("finetune-small", tmp_path / "run", *overrides, *user_overrides)
    resize_spec, _, normalize_spec = read_data_section(tmp_path / "run")["val_views"]
    assert (resize_spec["interpolation"], normalize_spec) == ("bilinear", NORMALIZE | {"mean": 0.449})

    view = [{"name": "Compose", "transforms": [{"name": "Normalize", "mean": 0.7, "std": 0.8}]}]
    (tmp_path / "user.yaml").write_text(
        yaml.safe_dump({"extends": "finetune-small", "data": {"views": view}})
    )
    train(tmp_path / "user.yaml", tmp_path / "user", *overrides, "max_steps=0")
    assert read_data_section(tmp_path / "user")["val_views"] == view[0]["transforms"]


def test_grayscale_input_uses_the_channel_average_of_mean_and_std(tmp_path, overrides):
    train("finetune-small", tmp_path / "run", *overrides, "data.views=[Grayscale]", "max_steps=0")
    expected = ["Grayscale", {"name": "Normalize", "mean": 0.3, "std": 0.4}]
    assert read_data_section(tmp_path / "run")["val_views"] == expected


@pytest.mark.parametrize("views", [[], ["data.views=[{name: RandomResizedCrop, size: 16}]"]])
def test_a_run_resumes_without_its_weights_file(tmp_path, overrides, weights_path, views):
    train("finetune-small", tmp_path / "uninterrupted", *overrides, *views)
    train("finetune-small", tmp_path / "resumed", *overrides, *views, "max_steps=1")
    shutil.rmtree(weights_path.parent)
    train("finetune-small", tmp_path / "resumed", *overrides, *views, "--resume")
    assert_same_bits(tmp_path / "resumed", tmp_path / "uninterrupted")


def test_a_run_that_recorded_the_recipes_preprocessing_resumes_with_it(tmp_path, overrides, weights_path):
    config_path = weights_path.with_name("config.json").rename(tmp_path / "config.json")
    assert "records none" in train("finetune-small", tmp_path / "run", *overrides, "max_steps=1").stderr
    recorded_data_section = read_data_section(tmp_path / "run")
    config_path.rename(weights_path.with_name("config.json"))
    train("finetune-small", tmp_path / "run", *overrides, "--resume")
    assert read_data_section(tmp_path / "run") == recorded_data_section


def test_all_ranks_start_from_the_weights_of_rank_0(tmp_path, overrides, weights_path):
    overrides += ["precision=float64", "eval_every=0"]
    train("finetune-small", tmp_path / "expected", *overrides, "--nproc", 2)
    zero_weights = {name: torch.zeros_like(value) for name, value in load_file(weights_path).items()}
    save_file(zero_weights, tmp_path / "zeros.safetensors")

    job_variables = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(find_free_port())}
    command = [EXECUTABLE, "train", "finetune-small", *overrides, "--out", tmp_path / "actual"]
    with ExitStack() as stack:
        rank_processes = [
            stack.enter_context(
                start_process(
                    [*command, f"backbone.weights={path}"],
                    env=os.environ | job_variables | {"RANK": str(rank)},
                )
            )
            for rank, path in enumerate([weights_path, tmp_path / "zeros.safetensors"])
        ]
        assert [process.wait(60) for process in rank_processes] == [0, 0]
    assert_close(
        load_file(get_last_checkpoint(tmp_path / "actual")),
        load_file(get_last_checkpoint(tmp_path / "expected")),
        1e-8,
    )
