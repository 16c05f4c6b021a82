"""Compares the trainer on GPUs with the trainer on the CPU, which the parity tests compare with PyTorch.

A host without a GPU runs the executable of tests/simulated, which simulates three GPUs.
"""

import csv
import json
import os
import random
import signal
from pathlib import Path

import custom_modules
import numpy as np
import parity
import pytest
import tiny_runs
import torch
import yaml
from parity import CLASS_COUNT, Run, assert_close, compute_distance, make_recipe
from PIL import Image
from tiny_runs import assert_same_bits, get_error_message, run_expecting_error, run_headrace
from torch import nn

import headrace as hr

HAS_GPU = torch.cuda.device_count() > 0
GPU_COUNT = torch.cuda.device_count() if HAS_GPU else 3
# On a host with one GPU, two ranks share it and NCCL connects them over loopback.
NCCL_RANK_COUNT = max(GPU_COUNT, 2)
requires_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")

OPTIMIZERS = {
    "simclr": {"name": "lars", "lr": 0.3, "weight_decay": 0.01},
    "classify": {"name": "adamw", "lr": 0.001, "eps": 1e-3},
}
WARMUP_SCHEDULE = {"name": "warmup_cosine", "warmup_epochs": 1}
TASK_NAMES = ["classify", "simclr", "segment", "detect", "text"]
# Each value is a task name and the recipe entries that replace its backbone or its entire model.
MODELS = {
    **{task: (task, {}) for task in parity.TASKS},
    "vit": ("dino", {"backbone": {"name": "vit_tiny", "patch": 8, "depth": 1, "image_size": 16}}),
    "convnext": ("detect", {"backbone": {"name": "convnext_tiny", "width": 4}}),
    "mobilenet": ("segment", {"backbone": {"name": "mobilenetv3_small"}}),
    "fixed-width text": ("text", {}),
    "custom mixed layers": (
        "classify",
        {"model": lambda: custom_modules.MixedLayers(CLASS_COUNT, drop_rate=0.2)},
    ),
    "custom efficientnet": ("byol", {"backbone": custom_modules.build_efficientnet}),
    "custom swin": ("simclr", {"backbone": custom_modules.build_swin}),
    "custom crnn": ("text", {"model": lambda: custom_modules.Crnn(7)}),
}


@pytest.fixture(scope="module", autouse=True)
def selected_executable():
    simulated_executable = Path(tiny_runs.EXECUTABLE).resolve().with_name("headrace_simulated")
    with pytest.MonkeyPatch.context() as patch:
        if not HAS_GPU:
            patch.setattr(tiny_runs, "EXECUTABLE", simulated_executable)
        yield


@pytest.fixture
def experimental_cuda(monkeypatch):
    monkeypatch.setenv("HEADRACE_EXPERIMENTAL_CUDA", "1")


def make_bit_exact_view(view):
    """Returns a view whose output is bit-identical in the CPU and GPU loaders, except for text lines.

    Tiny models amplify any rounding difference.
    """
    crop_override = {"name": "RandomCrop"}
    return [
        spec | crop_override if "Crop" in spec["name"] else spec
        for spec in view
        if spec["name"] != "Normalize"
    ]


def make_gpu_recipe(task, images, **overrides):
    """Returns a recipe that runs long enough to capture and replay a CUDA graph for each kind of step."""
    recipe = make_recipe(
        task,
        images,
        device="cuda",
        # The GPU stores the learning rate in float32.
        optimizer={"name": "sgd", "lr": 2**-10, "lr_scaling": "none"},
        epochs=4,
        accumulate=2,
        clip_norm=5,
        ema=0.5,
        eval_every=2,
    )
    recipe["data"]["views"] = [make_bit_exact_view(view) for view in recipe["data"]["views"]]
    if task in OPTIMIZERS:
        recipe["backbone"] = {
            "name": "resnet18",
            "width": 8,
            "stem": "standard" if task == "simclr" else "small",
        }
    if recipe["task"]["name"] == "segment":
        del recipe["data"]["val_batch_size"]
    return recipe | overrides


def save_module(module, path):
    # The simulated GPU replaces LibTorch's CUDA backend, so it cannot run inside Python.
    (hr.save_module if HAS_GPU else custom_modules.save_torchscript)(module, path)


def make_model_recipe(name, images, directory, **overrides):
    task, components = MODELS[name]
    for key, component in components.items():
        overrides[key] = str(directory / "custom.pt") if callable(component) else component
        if callable(component):
            torch.manual_seed(0)
            save_module(component(), directory / "custom.pt")
    recipe = make_gpu_recipe(task, images, **overrides)
    if name == "fixed-width text":
        recipe["data"]["views"] = [[{"name": "Resize", "size": [32, 36]}]]
    return recipe


def read_environment_info(run):
    return yaml.safe_load((run.directory / "recipe.yaml").read_text())["about"]


@pytest.fixture(scope="module", params=OPTIMIZERS)
def cuda_graph_run(request, tmp_path_factory, images):
    recipe = make_gpu_recipe(
        request.param, images, optimizer=OPTIMIZERS[request.param], schedule=WARMUP_SCHEDULE
    )
    return recipe, Run(tmp_path_factory.mktemp("graphed"), recipe)


def assert_same_run(run, other_run, tolerance, val_tolerance=1e-12):
    for prefix in ("model.", "ema.", "optimizer."):
        assert compute_distance(run.get_tensors(prefix), other_run.get_tensors(prefix)) < tolerance, prefix
    for prefix, absolute_tolerance in [("train/", 1e-12), ("val/", val_tolerance)]:
        actual, expected = (
            {
                key: value
                for key, value in compared_run.read_log("metrics")[-1].items()
                if key.startswith(prefix)
            }
            for compared_run in (run, other_run)
        )
        assert actual == pytest.approx(expected, rel=max(tolerance, 1e-6), abs=absolute_tolerance)


def test_cuda_graph_training_matches_the_cpu(tmp_path, cuda_graph_run):
    recipe, run = cuda_graph_run
    assert read_environment_info(run)["graph"] is True
    assert_same_run(run, Run(tmp_path, recipe, "device=cpu"), 1e-3)


@pytest.mark.parametrize("name", MODELS)
def test_every_model_trains_as_on_the_cpu(tmp_path, images, name):
    recipe = make_model_recipe(name, images, tmp_path)
    tolerance = 1e-3 if recipe["task"]["name"] == "text" else 1e-6
    run, cpu_run = Run(tmp_path / "gpu", recipe), Run(tmp_path / "cpu", recipe, "device=cpu")
    # Evaluation resizes images, and the loaders' rounding differences may then swap two predictions.
    assert_same_run(run, cpu_run, tolerance, val_tolerance=1e-3)


@pytest.mark.skipif(HAS_GPU, reason="only the simulated GPU reports host synchronizations")
# MixedLayers reads a counter on the host, for its batch norm with momentum=None.
@pytest.mark.parametrize("name", [name for name in MODELS if name != "custom mixed layers"])
def test_steps_do_not_synchronize_and_use_cuda_graphs_for_static_shapes(tmp_path, images, name):
    precision = "fp16" if name == "classify" else "auto"
    recipe = make_model_recipe(name, images, tmp_path, precision=precision, global_batch_size=2, accumulate=1)
    (tmp_path / "input.yaml").write_text(yaml.safe_dump(recipe | {"log_every": 100, "eval_every": 0}))

    short_stderr, long_stderr = (
        tiny_runs.train(
            tmp_path / "input.yaml", tmp_path / str(step_count), f"max_steps={step_count}", "--nproc", 1
        ).stderr
        for step_count in (4, 9)
    )
    assert 0 < short_stderr.count("host sync: ") == long_stderr.count("host sync: ")
    assert long_stderr.count("replays a graph") == (
        0 if name in ("text", "wmse") or name.startswith("custom") else 7
    )


@pytest.mark.skipif(HAS_GPU, reason="only the simulated GPU reports its replays")
def test_variable_width_text_uses_cuda_graphs_only_with_enough_memory(tmp_path, images, experimental_cuda):
    recipe = make_model_recipe("text", images, tmp_path, global_batch_size=2, accumulate=1, eval_every=0)
    (tmp_path / "input.yaml").write_text(yaml.safe_dump(recipe))

    def count_replays(capacity_bytes):
        environment = os.environ | {"SIMULATED_GPU_BYTES": str(capacity_bytes)}
        result = tiny_runs.train(
            tmp_path / "input.yaml", tmp_path / str(capacity_bytes), "--nproc", 2, env=environment
        )
        return result.stderr.count("replays a graph")

    assert count_replays(2**40) > 20
    assert count_replays(1000) == 0
    assert_same_bits(tmp_path / str(2**40), tmp_path / "1000")


@pytest.mark.skipif(HAS_GPU, reason="only the simulated GPU reports its replays")
def test_ranks_whose_shapes_differ_replay_together(tmp_path, images):
    recipe = make_gpu_recipe("classify", images, global_batch_size=2, accumulate=1, eval_every=0)
    recipe["data"]["views"] = [[{"name": "RandomResize", "min_size": 16, "max_size": 18}]]
    (tmp_path / "input.yaml").write_text(yaml.safe_dump(recipe))

    def count_replays(step_count):
        arguments = (tmp_path / "input.yaml", tmp_path / str(step_count), f"max_steps={step_count}")
        return tiny_runs.train(*arguments, "--nproc", 2).stderr.count("replays a graph")

    replay_counts = [count_replays(step_count) for step_count in (3, 4, 5, 6, 20)]
    assert [count % 2 for count in replay_counts] == [0] * 5
    assert replay_counts[-1] > 0


class CountedModel(nn.Module):
    """Prints a line for each training pass that its code runs, and passes its features to `layer`."""

    def __init__(self, layer):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.SiLU(True), nn.Dropout(0.3))
        self.layer = layer
        self.head = nn.Linear(8, CLASS_COUNT)

    def forward(self, images):
        if self.training:
            print("training pass")
        return self.head(self.layer(self.stem(images).mean((2, 3))))


class BranchesOnData(nn.Module):
    def forward(self, features):
        return features if bool(features.isfinite().all()) else -features


class UsesTorchGenerator(nn.Module):
    def forward(self, features):
        return features * float(torch.randint(1, 9, ()))


class UsesPythonGenerator(nn.Module):
    def forward(self, features):
        return features if random.random() < 0.99 else -features


class UsesOwnGenerator(nn.Module):
    def __init__(self):
        super().__init__()
        self.generator = random.Random(0)

    def forward(self, features):
        return features if self.generator.random() < 0.99 else -features


class UsesHiddenCounter(nn.Module):
    def forward(self, features):
        os.environ["PASS_COUNT"] = str(pass_count := int(os.environ.get("PASS_COUNT", "0")) + 1)
        return features * (1 + pass_count / 100)


class CachesInEvaluation(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.cached_weight = nn.Parameter(torch.ones(8)), None

    def forward(self, features):
        if self.training:
            self.cached_weight = None
            return features * self.weight
        if self.cached_weight is None:
            self.cached_weight = self.weight.clone()
        return features * self.cached_weight


class NegatesWeightsInEvaluation(nn.Linear):
    def train(self, mode=True):
        if mode != self.training:
            self.weight.detach().neg_()
        return super().train(mode)

    def forward(self, features):
        return nn.functional.linear(features, self.weight if self.training else -self.weight, self.bias)


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        (nn.Identity(), None),
        (BranchesOnData(), "transfers data between the host and the GPU"),
        (UsesTorchGenerator(), "uses a global random number generator"),
        pytest.param(NegatesWeightsInEvaluation(8, 8), None, marks=requires_gpu),
        pytest.param(UsesPythonGenerator(), "uses a global random number generator", marks=requires_gpu),
        pytest.param(UsesOwnGenerator(), "modifies its attributes, or", marks=requires_gpu),
        pytest.param(UsesHiddenCounter(), "passes different numbers", marks=requires_gpu),
        pytest.param(CachesInEvaluation(), "modifies its attributes during evaluation", marks=requires_gpu),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_custom_module_is_replayed_only_if_that_is_safe(tmp_path, images, layer, reason, experimental_cuda):
    torch.manual_seed(0)
    save_module(CountedModel(layer), tmp_path / "custom.pt")
    recipe = make_gpu_recipe("classify", images, model=str(tmp_path / "custom.pt"), accumulate=1, epochs=6)
    del recipe["backbone"]
    (tmp_path / "input.yaml").write_text(yaml.safe_dump(recipe | {"cuda": {"deterministic": True}}))
    graph_result, eager_result = (
        tiny_runs.train(tmp_path / "input.yaml", tmp_path / value, f"cuda.graph={value}", "--nproc", 1)
        for value in ("true", "false")
    )
    assert_same_bits(tmp_path / "true", tmp_path / "false")
    graph_pass_count, eager_pass_count = (
        (result.stdout + result.stderr).count("training pass") for result in (graph_result, eager_result)
    )
    if reason is None:
        assert "without a CUDA graph" not in graph_result.stderr
        # Four steps run eagerly, and the capture is one more pass.
        step_count = tiny_runs.read_log(tmp_path / "true", "metrics.jsonl")[-1]["step"]
        assert eager_pass_count - graph_pass_count == step_count - 5 > 0
    else:
        assert reason in graph_result.stderr


def test_the_automatic_batch_size_is_limited_by_gpu_memory(tmp_path):
    data = {"train": str(tiny_runs.write_images(tmp_path / "train", 2048)), "val": None}
    # In float32, the first layer's output is 268 MB per sample on a real GPU, and 16 kB on a simulated one.
    image_size, width = (1024, 64) if HAS_GPU else (32, 4)
    recipe = {
        "task": {"name": "classify"},
        "backbone": {"name": "resnet18", "width": width, "stem": "small"},
        "data": data | {"views": [{"name": "Resize", "size": image_size}]},
        "global_batch_size": "auto",
        "precision": "float32",
        "cuda": {"autotune": False},
        "max_steps": 4,
    }
    (tmp_path / "input.yaml").write_text(yaml.safe_dump(recipe))
    environment = os.environ | {"SIMULATED_GPU_BYTES": str(40 * 16384)}
    tiny_runs.train(tmp_path / "input.yaml", tmp_path / "run", "--nproc", 1, env=environment)
    batch_size = yaml.safe_load((tmp_path / "run" / "recipe.yaml").read_text())["global_batch_size"]
    assert batch_size in ((2, 4, 8, 16) if HAS_GPU else (16,))


@pytest.mark.parametrize("name", MODELS)
def test_every_model_has_the_float64_first_loss_in_the_default_precision(tmp_path, images, name):
    recipe = make_model_recipe(name, images, tmp_path, epochs=2, accumulate=1)
    run, float64_run = (
        Run(tmp_path / "gpu", recipe, "precision=auto"),
        Run(tmp_path / "cpu", recipe, "device=cpu", "max_steps=1", "eval_every=0"),
    )
    assert run.read_log("steps")[0]["train/loss"] == pytest.approx(
        float64_run.read_log("steps")[0]["train/loss"], rel=0.15, abs=0.05
    )


def test_cuda_graph_steps_report_lines_that_are_too_short(tmp_path, images):
    recipe = make_model_recipe(
        "fixed-width text", images, tmp_path, global_batch_size=2, epochs=1, log_every=4
    )
    (tmp_path / "input.yaml").write_text(yaml.safe_dump(recipe))

    def collect_warnings(device):
        result = tiny_runs.train(tmp_path / "input.yaml", tmp_path / device, f"device={device}", "--nproc", 1)
        return [line for line in result.stderr.splitlines() if "too short" in line]

    warnings = collect_warnings("cuda")
    assert warnings == collect_warnings("cpu")
    assert 2 < sum("/train/" in line for line in warnings) < 20


def read_predictions_csv(path):
    rows = list(csv.reader(path.read_text(encoding="utf-8").splitlines()))[1:]
    return [row[1] for row in rows], [float(row[-1]) for row in rows]


# Each task's output file name, and a reader that returns values to compare exactly and approximately.
PREDICTION_READERS = {
    "classify": ("labels.csv", read_predictions_csv),
    "simclr": ("rows.npy", lambda path: ([], np.load(path))),
    "segment": (
        "masks",
        lambda path: ([], [np.array(Image.open(file)).mean() for file in sorted(path.rglob("*.png"))]),
    ),
    "detect": (
        "boxes.json",
        lambda path: ([], sorted(box["score"] for box in json.loads(path.read_text()))[-20:]),
    ),
    "text": ("lines.csv", read_predictions_csv),
}


@pytest.mark.parametrize("task", PREDICTION_READERS)
def test_predictions_match_the_cpu(tmp_path, images, task):
    recipe = make_gpu_recipe(task, images, max_steps=2, eval_every=0)
    run = Run(tmp_path, recipe)
    name, read_output = PREDICTION_READERS[task]

    def run_predict(device):
        output_path = tmp_path / f"{device}-{name}"
        run_headrace(
            "predict", run.directory, recipe["data"]["val"], f"device={device}", "--out", output_path
        )
        return read_output(output_path)

    actual, expected = run_predict("cuda"), run_predict("cpu")
    assert len(actual[1]) >= 13
    assert actual[0] == expected[0]
    np.testing.assert_allclose(actual[1], expected[1], rtol=1e-2, atol=1e-4)


@requires_gpu
def test_two_ranks_on_one_gpu_agree_with_one_over_gloo(tmp_path, cuda_graph_run):
    recipe, run = cuda_graph_run
    gloo_run = Run(tmp_path, recipe, "devices=[0]", process_count=2)
    assert read_environment_info(gloo_run)["backend"] == "gloo"
    assert_same_run(gloo_run, run, 1e-8)


@pytest.mark.parametrize("name", [*TASK_NAMES, "fixed-width text", "swav", "custom mixed layers"])
def test_nccl_on_several_ranks_agrees_with_one_process(tmp_path, images, name):
    recipe = make_model_recipe(name, images, tmp_path)
    nccl_run = Run(tmp_path / "all", recipe, "cuda.backend=nccl", process_count=NCCL_RANK_COUNT)
    assert (read_environment_info(nccl_run)["backend"], read_environment_info(nccl_run)["graph"]) == (
        "nccl",
        name != "custom mixed layers",
    )
    assert_same_run(nccl_run, Run(tmp_path / "one", recipe), 1e-8)


@pytest.mark.parametrize("name", [*TASK_NAMES, "vit", "convnext", "custom efficientnet"])
def test_the_experimental_optimizations_on_nccl_ranks_agree_with_the_defaults(
    tmp_path, images, name, monkeypatch
):
    recipe = make_model_recipe(name, images, tmp_path)
    monkeypatch.setenv("HEADRACE_EXPERIMENTAL_CUDA", "0")
    expected = Run(tmp_path / "default", recipe)
    monkeypatch.setenv("HEADRACE_EXPERIMENTAL_CUDA", "1")
    actual = Run(tmp_path / "experimental", recipe, "cuda.backend=nccl", process_count=NCCL_RANK_COUNT)
    assert read_environment_info(actual)["experimental_cuda"] is True
    assert_same_run(actual, expected, 1e-8)


def test_ranks_on_different_device_types_are_rejected(tmp_path, images):
    (tmp_path / "input.yaml").write_text(yaml.safe_dump(make_gpu_recipe("classify", images)))
    job_variables = {
        "WORLD_SIZE": "2",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(tiny_runs.find_free_port()),
    }

    def start_rank(rank, device):
        environment = os.environ | job_variables | {"RANK": str(rank), "LOCAL_WORLD_SIZE": "2"}
        return tiny_runs.start_training(
            tmp_path / "input.yaml", tmp_path / "run", f"device={device}", env=environment
        )

    with start_rank(0, "cpu") as cpu_rank_process, start_rank(1, "cuda") as cuda_rank_process:
        assert (cpu_rank_process.wait(60), cuda_rank_process.wait(60)) == (2, 2)
        assert "rank 1: device is cuda, but cpu on rank 0" in get_error_message(
            cuda_rank_process.stderr.read()
        )


def test_a_killed_nccl_rank_terminates_the_job_during_graph_replay(tmp_path, images):
    recipe = make_gpu_recipe("classify", images, epochs=100_000, eval_every=0, cuda={"backend": "nccl"})
    # Graphs replay from step 3. The simulator's trace fills the unread stderr pipe at about step 10.
    (tmp_path / "input.yaml").write_text(yaml.safe_dump(recipe | {"log_every": 4}))
    with tiny_runs.start_training(
        tmp_path / "input.yaml", tmp_path / "run", f"--nproc={NCCL_RANK_COUNT}"
    ) as job:
        tiny_runs.wait_for_steps(tmp_path / "run")
        rank_pids = tiny_runs.list_child_pids(job.pid)
        os.kill(rank_pids[1], signal.SIGKILL)
        _, stderr = job.communicate(timeout=30)
        assert job.returncode == 1
        assert not any(map(tiny_runs.is_alive, rank_pids))
        assert "rank 1 was killed by SIGKILL" in get_error_message(stderr)


@pytest.mark.parametrize("task", TASK_NAMES)
def test_a_rank_without_samples_does_not_change_the_gradients(tmp_path, images, task):
    recipe = make_gpu_recipe(task, images, global_batch_size=2, accumulate=1, eval_every=0, max_steps=4)
    one_rank_run, three_rank_run = (
        Run(tmp_path / str(process_count), recipe, process_count=process_count) for process_count in (1, 3)
    )
    assert_close(three_rank_run.get_tensors("optimizer."), one_rank_run.get_tensors("optimizer."), 1e-7)


@pytest.mark.parametrize("precision", ["auto", "fp16", "float32"])
def test_lower_precisions_approximate_float64(tmp_path, images, precision):
    recipe = make_gpu_recipe(
        "classify",
        images,
        optimizer={"name": "sgd", "lr": 0.01},
        epochs=8,
        eval_every=0,
        schedule=WARMUP_SCHEDULE,
    )
    recipe["data"]["views"] = [[{"name": "RandomCrop", "size": 20}, "RandomHorizontalFlip", parity.NORMALIZE]]
    run, float64_run = (
        Run(tmp_path / "gpu", recipe, f"precision={precision}"),
        Run(tmp_path / "cpu", recipe, "device=cpu"),
    )
    losses = [
        [line["train/loss"] for line in compared_run.read_log("steps")] for compared_run in (run, float64_run)
    ]
    assert losses[0] == pytest.approx(losses[1], rel=0.15)
    assert compute_distance(run.get_tensors("optimizer."), float64_run.get_tensors("optimizer.")) < 0.7


@pytest.mark.parametrize("name", [*TASK_NAMES, "vit"])
def test_deterministic_mode_resumes_bit_for_bit(tmp_path, images, name):
    recipe = make_model_recipe(name, images, tmp_path, precision="auto", cuda={"deterministic": True})
    uninterrupted_run = Run(tmp_path / "uninterrupted", recipe)
    Run(tmp_path / "resumed", recipe, "max_steps=5")
    assert_same_bits(Run(tmp_path / "resumed", recipe).directory, uninterrupted_run.directory)


@requires_gpu
def test_running_out_of_memory_reports_the_batch_size(tmp_path, images):
    recipe = make_gpu_recipe(
        "classify",
        images,
        backbone={"name": "resnet18", "width": 256, "stem": "small"},
        eval_every=0,
        global_batch_size=23,
    )
    recipe["data"]["views"] = [{"name": "Resize", "size": 2048}]
    (tmp_path / "huge.yaml").write_text(yaml.safe_dump(recipe))
    message = get_error_message(
        run_headrace(
            "train", tmp_path / "huge.yaml", "--out", tmp_path / "run", "--nproc", 1, status=1
        ).stderr
    )
    assert "out of memory at global_batch_size=23" in message
    assert "accumulate" in message


@requires_gpu
def test_a_nonexistent_gpu_is_an_error(tmp_path):
    train_command = ("train", "simclr-small", "--out", tmp_path / "run")
    assert f"devices is [{GPU_COUNT}]" in run_expecting_error(*train_command, f"devices=[{GPU_COUNT}]")
    result = run_headrace(*train_command, status=1, env=os.environ | {"CUDA_VISIBLE_DEVICES": "99"})
    assert "CUDA_VISIBLE_DEVICES=99" in get_error_message(result.stderr)
