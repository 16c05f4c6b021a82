"""Tests the options for fine-tuning: the split, sizes, learning rates, freezing and stochastic depth."""

import json
import math
import shutil
from collections import Counter

import parity
import pytest
import reference_data
import text_data
import timm.optim
import torch
import yaml
from parity import Run, assert_close, compute_distance, make_recipe
from PIL import Image
from safetensors.torch import load_file
from tiny_runs import (
    CLASSIFY_OVERRIDES,
    assert_same_bits,
    get_last_checkpoint,
    read_log,
    read_trainer_state,
    run_expecting_error,
    run_headrace,
    train,
    write_images,
    write_recipe,
)
from torch.nn import functional

VIT = {"name": "vit_tiny", "depth": 3, "patch": 8, "image_size": 24}
VIEW_32 = [[{"name": "RandomResizedCrop", "size": 32}, parity.NORMALIZE]]


def read_recipe(run):
    return yaml.safe_load((run / "recipe.yaml").read_text())


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    return write_recipe(tmp_path_factory.mktemp("finetune"))


def test_the_held_out_split_is_stratified_and_checked_by_eval(tmp_path, recipe):
    for name, image_count in {"common": 30, "rare": 10, "single": 1}.items():
        write_images(tmp_path / "photos", image_count, [name], seed=image_count)
    overrides = [
        *CLASSIFY_OVERRIDES,
        f"data.train={tmp_path / 'photos'}",
        "data.val=null",
        "data.val_fraction=0.2",
        "epochs=1",
    ]
    result = train(recipe, tmp_path / "run", *overrides)
    assert "33 samples" in result.stderr and "validation: 8 samples" in result.stderr
    report = (tmp_path / "run/report.html").read_text()
    assert "<th>common<td>6<td>" in report and "<th>rare<td>2<td>" in report
    assert json.loads(run_headrace("eval", tmp_path / "run").stdout)["val/loss"] == pytest.approx(
        read_log(tmp_path / "run")[0]["val/loss"]
    )

    shutil.copy(tmp_path / "photos/rare/000.png", tmp_path / "photos/rare/new.png")
    assert "may have been trained on" in run_expecting_error("eval", tmp_path / "run")
    assert "holds out none" in run_expecting_error(
        "train", recipe, *overrides, "data.val_fraction=0.001", "--out", tmp_path / "empty"
    )


def test_image_size_scales_every_view_once(tmp_path, images):
    recipe = make_recipe("swav", images)
    recipe["data"]["image_size"] = 36
    Run(tmp_path, recipe, "max_steps=1")
    run = Run(tmp_path, recipe, "max_steps=2")
    train(run.directory / "recipe.yaml", tmp_path / "again")
    for directory in (run.directory, tmp_path / "again"):
        data = read_recipe(directory)["data"]
        assert [view[0]["size"] for view in data["views"]] == [36, 36, 24, 24]
        assert [transform["size"] for transform in data["val_views"][:2]] == [36, 36]
        assert read_trainer_state(directory)["data"]["view"] == {"width": 36, "height": 36}


def test_layer_decay_equals_timm_s(tmp_path, images):
    recipe = make_recipe("classify", images, backbone=VIT)
    initial_state = Run(tmp_path / "initial", recipe, "max_steps=0").get_tensors("model.")
    run = Run(tmp_path / "run", recipe, "max_steps=1", "optimizer.layer_decay=0.5")
    model = timm.create_model("vit_tiny_patch16_224", depth=3, patch_size=8, img_size=24)
    names = {parameter: name for name, parameter in model.named_parameters()}
    expected = {}
    for group in timm.optim.param_groups_layer_decay(model, layer_decay=0.5):
        for name in map(names.get, group["params"]):
            key = name.replace("head.", "fc.") if name.startswith("head.") else f"backbone.{name}"
            expected[key] = (
                initial_state[key] - 7 / 256 * group["lr_scale"] * run.state[f"optimizer.momentum.{key}"]
            )
    assert_close(run.get_tensors("model."), expected, 1e-12)


def test_frozen_layers_keep_their_weights_and_statistics(tmp_path, images, make_reference):
    recipe = make_recipe("classify", images)
    model = make_reference(recipe)
    for module in (model.backbone.conv1, model.backbone.bn1, model.backbone.layer1, model.backbone.layer2):
        module.requires_grad_(False).eval()
    run = Run(tmp_path, recipe, "max_steps=1", "backbone.freeze=[conv1, bn1, 'layer[12]']", process_count=2)
    model(*next(reference_data.iterate_batches(recipe)))["loss"].backward()
    gradients = {
        name: parameter.grad for name, parameter in model.named_parameters() if parameter.requires_grad
    }
    assert_close(run.get_tensors("optimizer.momentum."), gradients, 1e-8)
    assert_close(
        {name: run.state[f"model.{name}"] for name, _ in model.named_buffers()},
        dict(model.named_buffers()),
        1e-8,
    )
    message = run_expecting_error(
        "train", tmp_path / "input.yaml", "backbone.freeze=stem", "--out", tmp_path / "other"
    )
    assert "stem, which matches no parameter" in message and "layer4" in message


@pytest.mark.parametrize(
    "backbone",
    [
        VIT,
        {"name": "resnet18", "width": 4},
        {"name": "convnext_tiny", "width": 4},
        {"name": "mobilenetv3_small"},
    ],
    ids=lambda backbone: backbone["name"],
)
def test_stochastic_depth_is_independent_of_the_process_count_and_resumes(tmp_path, images, backbone):
    recipe = make_recipe("classify", images, backbone=backbone | {"drop_path_rate": 0.5}, epochs=1)
    recipe["data"]["views"] = VIEW_32
    recipe["optimizer"]["lr"] = 0.01
    run = Run(tmp_path / "one", recipe)
    gradients = run.get_tensors("optimizer.momentum.")
    assert (
        compute_distance(
            Run(tmp_path / "three", recipe, process_count=3).get_tensors("optimizer."),
            run.get_tensors("optimizer."),
        )
        < 1e-7
    )
    Run(tmp_path / "resumed", recipe, "max_steps=1")
    assert_same_bits(Run(tmp_path / "resumed", recipe).directory, run.directory)
    without_drops = Run(tmp_path / "none", recipe, "backbone.drop_path_rate=0")
    name = next(
        name for name in reversed(gradients) if name.endswith(("gamma", "fc2.bias", "bn2.bias", "bn3.bias"))
    )
    assert not torch.allclose(
        without_drops.state[f"optimizer.momentum.{name}"], gradients[name], rtol=1e-2, atol=0
    )
    assert run.evaluate(1) == run.evaluate(1, "backbone.drop_path_rate=0")


@pytest.mark.parametrize("class_weights", ["balanced", [0.5, 1, 2, 0, 1, 3]])
def test_class_weights_match_pytorch(tmp_path, images, make_reference, class_weights):
    recipe = make_recipe("classify", images)
    model = make_reference(recipe)
    run = Run(tmp_path, recipe, "max_steps=1", f"task.class_weights={class_weights}", process_count=2)
    if class_weights == "balanced":
        counts = Counter(int(path.parent.name) for path in images.glob("train/*/*.png"))
        class_weights = [counts.total() / (len(counts) * counts[label]) for label in range(len(counts))]
    (pixels,), labels = next(reference_data.iterate_batches(recipe))
    weights = torch.tensor(class_weights, dtype=torch.float64)
    functional.cross_entropy(
        model.fc(model.backbone(pixels)), labels, weights, label_smoothing=0.1
    ).backward()
    assert_close(
        run.get_tensors("optimizer.momentum."),
        {name: value.grad for name, value in model.named_parameters()},
        1e-8,
    )


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (
            "{warmup_steps: 2, warmup_lr: 0.1, total_steps: 6}",
            [0.1, 0.55, *((1 + math.cos(math.pi * step / 4)) / 2 for step in range(4)), 0, 0],
        ),
        (
            "{name: multi_step, milestone_steps: [3, 7], gamma: 0.5, warmup_fraction: 0.25}",
            [0.5, 1, 1, 0.5, 0.5, 0.5, 0.5, 0.25],
        ),
    ],
)
def test_schedules_in_steps(tmp_path, recipe, schedule, expected):
    train(
        recipe,
        tmp_path,
        f"schedule={schedule}",
        "optimizer={lr: 1, lr_scaling: none}",
        "clip_norm=0.01",
        "epochs=1",
        "min_steps=7",
        "log_every=1",
        "eval_every=0",
    )
    assert [line["lr"] for line in read_log(tmp_path, "steps.jsonl")] == pytest.approx(expected)


def test_an_option_replaces_the_built_in_recipe_s_alternative(tmp_path, recipe):
    overrides = [
        f"data.train={recipe.parent / 'train'}",
        "global_batch_size=8",
        "max_steps=0",
        "schedule.warmup_steps=5",
    ]
    train("classify-small", tmp_path / "run", *overrides)
    assert read_recipe(tmp_path / "run")["schedule"]["warmup_epochs"] == 0
    assert "only one of" in run_expecting_error(
        "train", "classify-small", *overrides, "schedule.warmup_epochs=1", "--out", tmp_path / "other"
    )


def test_inline_class_lists_and_alphabets_set_the_labels(tmp_path, recipe):
    train(
        recipe,
        tmp_path / "classes",
        *CLASSIFY_OVERRIDES,
        "data.names=[red, unseen, green, blue]",
        "max_steps=0",
    )
    assert read_trainer_state(tmp_path / "classes")["data"]["classes"] == ["red", "unseen", "green", "blue"]
    text_data.write_lines(tmp_path / "lines", ["ab", "ba", "c a"])
    overrides = [f"data.train={tmp_path / 'lines'}", "global_batch_size=2", "max_steps=0"]
    train("text-small", tmp_path / "text", *overrides, "data.alphabet=[cba, '01']")
    assert read_trainer_state(tmp_path / "text")["data"]["classes"] == list("cba01 ")
    assert "lacks" in run_expecting_error(
        "train", "text-small", *overrides, "data.alphabet=[ab]", "--out", tmp_path / "other"
    )
    assert "or to a list" in run_expecting_error(
        "train", "text-small", *overrides, "data.alphabet=abc", "--out", tmp_path / "other"
    )


def test_an_override_of_one_aliased_view_says_that_the_other_is_unchanged(tmp_path, recipe):
    overrides = [
        f"data.train={recipe.parent / 'train'}",
        "global_batch_size=8",
        "max_steps=0",
        "eval_every=0",
    ]
    assert "is unchanged" not in train("simclr-small", tmp_path / "plain", *overrides).stderr
    message = train("simclr-small", tmp_path / "run", *overrides, "data.views[1][0].size=16").stderr
    assert "changes data.views[1], but data.views[0] is unchanged" in message


@pytest.mark.parametrize(("size", "published_count"), [("m", 51.1e6), ("l", 66.9e6)])
def test_the_larger_yolo_nas_models_have_the_published_size(tmp_path, size, published_count):
    (tmp_path / "images").mkdir()
    (tmp_path / "labels").mkdir()
    Image.effect_noise((32, 32), 50).save(tmp_path / "images/0.png")
    (tmp_path / "labels/0.txt").write_text("0 0.5 0.5 0.5 0.5\n")
    overrides = [
        f"data.train={tmp_path}",
        f"data.names={list(map(str, range(80)))}",
        "data.image_size=64",
        "global_batch_size=1",
    ]
    train(
        f"detect-yolo-nas-{size}",
        tmp_path / "run",
        *overrides,
        "max_steps=1",
        "ema=null",
        "optimizer={name: sgd, momentum: 0}",
    )
    # The published counts include an unused fused convolution in each QARepVGG block.
    state = load_file(get_last_checkpoint(tmp_path / "run"))
    unused_count = sum(
        value.numel() + len(value) for name, value in state.items() if name.endswith("conv3.weight")
    )
    assert read_recipe(tmp_path / "run")["about"]["parameters"] + unused_count == pytest.approx(
        published_count, abs=1e5
    )
