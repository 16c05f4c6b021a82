"""Tests the built-in recipes, and the errors for data that is incompatible with a task."""

import os
import resource
import shutil
import subprocess
from pathlib import Path

import parity
import pytest
from tiny_runs import get_error_message, read_log, run_expecting_error, run_headrace, train

RECIPE_DIRECTORY = Path(__file__).parents[2] / "recipes"
# The excluded recipes start from a pretrained run, or need another kind of dataset.
RECIPES = sorted(
    path.stem
    for path in RECIPE_DIRECTORY.glob("*.yaml")
    if not path.stem.startswith(("linear", "finetune", "text", "detect", "segment", "deeplab"))
    and path.stem != "dinov2"
)
SHORT_RUN_OVERRIDES = ("epochs=1", "global_batch_size=7", "backbone.width=4", "device=cpu", "threads=1")

METHOD_OVERRIDES = {
    "deepclusterv2": ["task.clusters=4"],
    "wmse": ["task.whitening_eps=0.1"],
    "mae": ["backbone={name: vit_tiny, depth: 1}", "task.decoder_depth=1"],
    "dinov2": ["backbone={name: vit_tiny, depth: 1}", "task.prototypes=8"],
}


def make_data_overrides(directory):
    return f"data.train={directory / 'train'}", f"data.val={directory / 'val'}"


@pytest.fixture
def unlabeled_images(tmp_path, images):
    for split in ("train", "val"):
        (tmp_path / "unlabeled" / split).mkdir(parents=True)
        for path in (images / split).glob("*/*.png"):
            shutil.copy(path, tmp_path / "unlabeled" / split)
    return tmp_path / "unlabeled"


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_recipe_trains_on_rgb_class_directories(tmp_path, images, recipe):
    method = recipe.partition("-")[0]
    overrides = [
        override
        for override in SHORT_RUN_OVERRIDES
        if method not in ("mae", "dinov2") or "width" not in override
    ]
    if method == "distill":
        overrides += [
            f"teacher.{key}={value}" for key, value in parity.write_teacher(tmp_path / "teacher").items()
        ]
    train(
        recipe,
        tmp_path / "run",
        *make_data_overrides(images),
        *overrides,
        *METHOD_OVERRIDES.get(method, []),
        "data.limit=7",
        "data.val_limit=3",
        "checkpoint.keep_best=0",
    )
    (line,) = read_log(tmp_path / "run")
    shutil.rmtree(tmp_path / "run")
    assert line["step"] == 1
    assert 0 <= line["val/top1"] <= line["val/top5"] <= 1


@pytest.mark.parametrize("task", ["classify", "simclr"])
def test_a_task_has_default_views(tmp_path, images, task):
    (tmp_path / "minimal.yaml").write_text(f"task: {task}")
    train(tmp_path / "minimal.yaml", tmp_path / "run", *make_data_overrides(images), *SHORT_RUN_OVERRIDES)
    assert "{name: CenterCrop, size: 224}" in (tmp_path / "run/recipe.yaml").read_text()


def test_classify_small_learns_fashion_mnist(tmp_path):
    train(
        "classify-small",
        tmp_path / "run",
        "data.limit=4096",
        "epochs=1",
        "backbone.width=8",
        "global_batch_size=32",
        "optimizer.lr=0.04",
        "device=cpu",
    )
    assert read_log(tmp_path / "run")[-1]["val/top1"] > 0.65


def test_simclr_needs_no_labels(tmp_path, unlabeled_images):
    train("simclr-small", tmp_path / "run", *make_data_overrides(unlabeled_images), *SHORT_RUN_OVERRIDES)
    assert [key for key in read_log(tmp_path / "run")[0] if key.startswith(("train/", "val/"))] == [
        "train/loss",
        "train/spread",
    ]


def test_classify_needs_labels(tmp_path, unlabeled_images):
    assert "train has no labels" in run_expecting_error(
        "train",
        "classify-small",
        *make_data_overrides(unlabeled_images),
        *SHORT_RUN_OVERRIDES,
        "--out",
        tmp_path / "run",
    )


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.views=[{name: Resize, size: 8}]", "data.views has 1 view(s)"),
        ("task.projector=[]", "task.projector is []"),
        ("optimizer.betas=0.9", "use two values"),
        ("clip_norm=true", "clip_norm is true"),
        ("device=cuda", "set device=cpu"),
    ],
)
def test_invalid_options_are_rejected(tmp_path, images, override, message):
    arguments = (
        "train",
        "simclr-small",
        *make_data_overrides(images),
        *SHORT_RUN_OVERRIDES,
        override,
        "--out",
        tmp_path / "run",
    )
    assert message in run_expecting_error(*arguments, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})


def test_running_out_of_memory_reports_the_batch_size(tmp_path, images):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))

    oversized_overrides = (
        "backbone.width=128",
        "data.views=[{name: Resize, size: 1500}]",
        "eval_every=0",
        "data.cache=false",
    )
    arguments = (
        "train",
        "classify-small",
        *make_data_overrides(images),
        *SHORT_RUN_OVERRIDES,
        *oversized_overrides,
        "--out",
        tmp_path / "run",
    )
    message = get_error_message(run_headrace(*arguments, status=1, preexec_fn=limit_memory).stderr)
    assert "out of memory at global_batch_size=7" in message


def test_a_broken_driver_is_an_error_without_cpu_fallback(tmp_path):
    subprocess.run(["cc", "-shared", "-xc", os.devnull, "-o", tmp_path / "libcuda.so.1"], check=True)
    environment = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    result = train(
        "simclr-small", tmp_path / "run", status=1, env=environment | {"LD_LIBRARY_PATH": str(tmp_path)}
    )
    assert "undefined symbol: cuInit" in get_error_message(result.stderr)


def test_a_warmup_longer_than_the_run_is_rejected_or_shortened(tmp_path, images):
    arguments = (
        "simclr-cifar10",
        tmp_path / "run",
        *make_data_overrides(images),
        *SHORT_RUN_OVERRIDES,
        "log_every=1",
        "eval_every=0",
    )
    result = train(*arguments, "schedule.warmup_epochs=2", status=2)
    assert "schedule.warmup_epochs is 2; epochs is 1" in get_error_message(result.stderr)

    assert "schedule.warmup_epochs is 0.1" in train(*arguments).stderr
    assert max(line["lr"] for line in read_log(tmp_path / "run", "steps.jsonl")) == pytest.approx(
        0.4 * 7 / 256
    )
    train(*arguments, "epochs=2", "--resume")
    assert "warmup_epochs: 0.1" in (tmp_path / "run/recipe.yaml").read_text()


def test_recipes_have_their_published_batch_size_and_blur_kernel(tmp_path, images):
    assert "kernel_size: 3" in run_headrace("recipes", "trip-cifar10").stdout
    assert "global_batch_size is 256" in run_expecting_error(
        "train", "supcon-imagenet100", *make_data_overrides(images), "--out", tmp_path / "run"
    )
