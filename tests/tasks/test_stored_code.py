"""A run's stored module is loaded only if the user names it, passes --trust-code, or trained it."""

import os
import shutil

import pytest
import torch
import yaml
from custom_modules import MixedLayers
from parity import CLASS_COUNT, Run, make_recipe
from safetensors.torch import load_file, save_file
from tiny_runs import get_last_checkpoint, read_metadata, run_expecting_error, run_headrace

import headrace as hr


@pytest.fixture(scope="module")
def trained_run(tmp_path_factory, images):
    directory = tmp_path_factory.mktemp("stored")
    hr.save_module(torch.nn.Conv2d(3, 4, 3), directory / "custom.pt")
    recipe = make_recipe("classify", images, backbone=str(directory / "custom.pt"), precision="float32")
    return Run(directory, recipe, "max_steps=1").directory


@pytest.fixture
def run(tmp_path, trained_run):
    return shutil.copytree(trained_run, tmp_path / "run")


@pytest.fixture
def other_account_environment(tmp_path):
    return os.environ | {"HEADRACE_CACHE": str(tmp_path / "other-cache")}


@pytest.mark.parametrize("command", ["eval", "predict", "export", "weights", "recipe", "resume"])
def test_another_account_needs_trust_code(
    tmp_path, images, trained_run, run, other_account_environment, command
):
    hr.save_module(torch.nn.Conv2d(3, 4, 3), tmp_path / "reinitialized.pt")
    recipe_path = trained_run.parent / "input.yaml"
    new_run_arguments = ["max_steps=0", "--out", tmp_path / "new"]
    arguments = {
        "eval": ["eval", run],
        "predict": ["predict", run, images / "val"],
        "export": ["export", run, tmp_path / "out.safetensors"],
        "weights": [
            "train",
            recipe_path,
            "backbone=null",
            f"backbone.weights={get_last_checkpoint(run)}",
            *new_run_arguments,
        ],
        "recipe": ["train", run / "recipe.yaml", *new_run_arguments],
        "resume": [
            "train",
            recipe_path,
            f"backbone={tmp_path / 'reinitialized.pt'}",
            "--out",
            run,
            "--resume",
        ],
    }[command]
    assert "--trust-code" in run_expecting_error(*arguments, env=other_account_environment)
    run_headrace(*arguments, "--trust-code", env=other_account_environment)


def test_trust_depends_on_the_contents_of_the_module(run):
    run_headrace("eval", run)
    hr.save_module(torch.nn.Conv2d(3, 4, 3), run / "checkpoints/module.pt")
    run_headrace("eval", run, "--trust-code")
    run_headrace("eval", run, f"backbone={run / 'checkpoints/module.pt'}")
    assert "--trust-code" in run_expecting_error("eval", run)
    with pytest.raises(ValueError, match="trust_code=True"):
        hr.load_weights(torch.nn.Conv2d(3, 4, 3), run)
    hr.load_weights(torch.nn.Conv2d(3, 4, 3), run, trust_code=True)


def test_a_checkpoint_cannot_name_a_module_in_short_form(tmp_path, run, other_account_environment):
    hr.save_module(MixedLayers(CLASS_COUNT), tmp_path / "other.pt")
    metadata = read_metadata(get_last_checkpoint(run))
    recipe = yaml.safe_load(metadata["recipe"]) | {"backbone": str(tmp_path / "other.pt")}
    required_metadata = {key: metadata[key] for key in ("headrace_checkpoint", "state")}
    save_file(
        load_file(get_last_checkpoint(run)),
        tmp_path / "edited.safetensors",
        required_metadata | {"recipe": yaml.safe_dump(recipe)},
    )
    message = run_expecting_error(
        "eval", run, "--checkpoint", tmp_path / "edited.safetensors", env=other_account_environment
    )
    assert "--trust-code" in message
