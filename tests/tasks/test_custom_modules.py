"""Tests custom modules in the C++ trainer: PyTorch parity on any process count, and weight export."""

import copy
import json
import os
import random
import re
import shutil
import threading
import warnings

import custom_modules
import numpy as np
import pytest
import reference_data
import reference_models
import torch
import yaml
from custom_modules import MixedLayers, save_torchscript
from parity import CLASS_COUNT, Run, assert_close, compute_distance, make_recipe
from safetensors.torch import load_file
from tiny_runs import (
    assert_same_bits,
    compute_run_distance,
    get_last_checkpoint,
    run_expecting_error,
    run_headrace,
)
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import headrace as hr


@pytest.fixture(autouse=True)
def fixed_seed():
    torch.manual_seed(0)


def make_module_recipe(task, images, directory, key, module, save=hr.save_module, **overrides):
    save(module, directory / "custom.pt")
    recipe = make_recipe(task, images, **overrides)
    recipe["optimizer"]["lr"] = 0.05
    return recipe | {key: str(directory / "custom.pt")}


def write_recipe(directory, recipe):
    (directory / "input.yaml").write_text(yaml.safe_dump(recipe))
    return directory / "input.yaml"


def check_first_step(run, reference, prefix=""):
    """Compares the first step with `reference`, whose backward pass has already run.

    After one step, SGD's momentum buffers equal the raw gradients.
    """
    gradients = {name: value.grad for name, value in reference.named_parameters() if value.requires_grad}
    assert_close(run.get_tensors(f"optimizer.momentum.{prefix}"), gradients, 1e-8)
    norm_buffers = {
        name: value for name, value in reference.named_buffers() if "running" in name or "tracked" in name
    }
    assert_close({name: run.state[f"model.{prefix}{name}"] for name in norm_buffers}, norm_buffers, 1e-8)


@pytest.mark.parametrize("save", [hr.save_module, save_torchscript])
@pytest.mark.parametrize("batch_size", [7, 2], ids=["unequal slices", "an empty slice"])
def test_a_custom_model_has_the_gradients_of_pytorch(tmp_path, images, batch_size, save):
    module = MixedLayers(CLASS_COUNT)
    recipe = make_module_recipe(
        "classify", images, tmp_path, "model", module, save, global_batch_size=batch_size
    )
    run = Run(tmp_path, recipe, "max_steps=1", process_count=3)
    views, labels = next(reference_data.iterate_batches(recipe))
    functional.cross_entropy(module.double()(views[0])[1], labels, label_smoothing=0.1).backward()
    check_first_step(run, module, "model.")


class InPlaceActivations(nn.Module):
    """Follows batch norms with in-place activations. In the last three, the raw output has another use."""

    def __init__(self):
        super().__init__()
        self.convolutions = nn.ModuleList(nn.Conv2d(4 if index else 3, 4, 3) for index in range(7))
        self.norms = nn.ModuleList(nn.BatchNorm2d(4) for _ in range(7))
        self.head = nn.Linear(4, CLASS_COUNT)

    def forward(self, images):
        def normalize(index, feature_map):
            return self.norms[index](self.convolutions[index](functional.pad(feature_map, [1] * 4)))

        feature_map = functional.silu(normalize(0, images), inplace=True)
        feature_map = functional.hardswish(normalize(1, feature_map), inplace=True)
        feature_map = normalize(2, feature_map).relu_()
        feature_map = functional.silu(functional.hardswish(normalize(3, feature_map), True), True)
        feature_map = normalize(4, feature_map)
        feature_map = 2 * feature_map + feature_map.relu_()
        feature_map = normalize(5, feature_map)
        if feature_map.requires_grad:
            feature_map.register_hook(lambda gradient: gradient.flip(1))
        feature_map = normalize(6, feature_map.relu_())
        with torch.no_grad():
            feature_map += 0.5
        return self.head(feature_map.relu_().mean((2, 3)))


def test_in_place_activations_after_batch_norm_have_the_gradients_of_pytorch(tmp_path, images):
    module = InPlaceActivations()
    recipe = make_module_recipe("classify", images, tmp_path, "model", module)
    run = Run(tmp_path, recipe, "max_steps=1", process_count=2)
    views, labels = next(reference_data.iterate_batches(recipe))
    functional.cross_entropy(module.double()(views[0]), labels, label_smoothing=0.1).backward()
    check_first_step(run, module, "model.")


@pytest.mark.parametrize("build_module", [custom_modules.build_efficientnet, custom_modules.build_swin])
def test_a_timm_backbone_has_the_gradients_of_pytorch_in_simclr(tmp_path, images, build_module):
    module = build_module(drop_rate=0.0)
    recipe = make_module_recipe("simclr", images, tmp_path, "backbone", module)
    reference = reference_models.build_reference_model(make_recipe("simclr", images), 3, CLASS_COUNT)
    reference.backbone, reference.probe = module, nn.Linear(module.num_features, CLASS_COUNT)
    reference.projector = reference_models.build_mlp(
        module.num_features, recipe["task"]["projector"], uses_hidden_norm=True
    )
    initial_weights = Run(tmp_path / "start", recipe, "max_steps=0").get_tensors("model.")
    reference.double().load_state_dict(
        {name: value for name, value in initial_weights.items() if "backbone" not in name}, strict=False
    )
    sum(reference(*next(reference_data.iterate_batches(recipe))).values()).backward()
    check_first_step(Run(tmp_path / "start", recipe, "max_steps=1", process_count=2), reference)


def build_crnn(images):
    alphabet = hr.open(make_recipe("text", images)["data"]["train"]).classes
    return custom_modules.Crnn(len(alphabet) + 1)


STOCHASTIC_MODULES = {
    "efficientnet": ("simclr", "backbone", lambda _: custom_modules.build_efficientnet()),
    "swin": ("simclr", "backbone", lambda _: custom_modules.build_swin()),
    "crnn": ("text", "model", build_crnn),
    "gaussian noise": ("simclr", "backbone", lambda _: build_small_model(GaussianNoise())),
    "teacher and multi-crop": ("dino", "model", lambda _: MixedLayers(10, drop_rate=0.2)),
}


@pytest.mark.parametrize("case", STOCHASTIC_MODULES)
def test_dropout_is_independent_of_the_process_count_and_of_resuming(tmp_path, images, case):
    task, key, build_module = STOCHASTIC_MODULES[case]
    recipe = make_module_recipe(task, images, tmp_path, key, build_module(images))
    uninterrupted_run = Run(tmp_path / "uninterrupted", recipe, process_count=2)
    Run(tmp_path / "resumed", recipe, "max_steps=4", process_count=2)
    assert_same_bits(
        Run(tmp_path / "resumed", recipe, process_count=2).directory, uninterrupted_run.directory
    )

    # With two samples on three processes, one rank has no samples.
    for overrides, process_count in [((), 1), (("global_batch_size=2", "max_steps=2"), 3)]:
        expected_run = (
            Run(tmp_path / f"a{process_count}", recipe, *overrides) if overrides else uninterrupted_run
        )
        actual_run = Run(tmp_path / f"b{process_count}", recipe, *overrides, process_count=process_count)
        assert (
            compute_distance(actual_run.get_tensors("optimizer."), expected_run.get_tensors("optimizer."))
            < 1e-8
        )


class TwoScaleModel(nn.Module):
    """Returns feature maps with `channel_count` channels at two strides."""

    def __init__(self, channel_count):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 8, 8), nn.BatchNorm2d(4), nn.Dropout(0.2))
        self.head = nn.Conv2d(4, channel_count, 1)

    def forward(self, images):
        feature_map = self.stem(images)
        return {"fine": self.head(feature_map), "coarse": self.head(functional.avg_pool2d(feature_map, 2))}


@pytest.mark.parametrize(
    ("task", "channel_count"), [("segment", CLASS_COUNT), ("detect", 4 * 3 + CLASS_COUNT)]
)
@pytest.mark.parametrize("key", ["backbone", "model"])
def test_modules_that_return_feature_maps_train_dense_tasks(tmp_path, images, task, channel_count, key):
    module = (
        TwoScaleModel(channel_count)
        if key == "model"
        else custom_modules.build_efficientnet(features_only=True)
    )
    recipe = make_module_recipe(task, images, tmp_path, key, module, global_batch_size=2, max_steps=2)
    one_rank_state, three_rank_state = (
        Run(tmp_path / str(process_count), recipe, process_count=process_count).get_tensors("optimizer.")
        for process_count in (1, 3)
    )
    assert compute_distance(three_rank_state, one_rank_state) < 1e-8
    assert all(
        value.any()
        for name, value in one_rank_state.items()
        if name.endswith(("stem.0.weight", "conv_stem.weight"))
    )


class NoiseRecorder(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(3, 4)
        self.register_buffer("drawn", torch.zeros(3, 14, 4000))

    def forward(self, images):
        row_count = images.size(0)
        ones = images.new_ones(row_count, 4000)
        if self.training:
            self.drawn[0, :row_count] = functional.dropout(ones, 0.25)
            self.drawn[1, :row_count] = ones.clone().bernoulli_(0.75)
            self.drawn[2, :row_count] = torch.rand_like(ones)
        return self.head(images.mean([2, 3]))


def test_noise_is_independent_across_layers_samples_views_steps_and_seeds(tmp_path, images):
    recipe = make_module_recipe("simclr", images, tmp_path, "backbone", NoiseRecorder())
    runs = [("a", "max_steps=1"), ("a", "max_steps=2"), ("a", "max_steps=4"), ("b", "max_steps=1", "seed=4")]
    noise = torch.stack(
        [Run(tmp_path / name, recipe, *overrides).state["model.backbone.drawn"] for name, *overrides in runs]
    )
    assert noise[:, 0].unique().tolist() == pytest.approx([0, 1 / 0.75])
    assert noise.mean([0, 2, 3]).tolist() == pytest.approx([1, 0.75, 0.5], abs=0.005)
    assert 0 <= noise[:, 2].min() < noise[:, 2].max() < 1
    rows = noise.flatten(0, 2)
    # For independent rows, these correlations have a standard deviation of 1 / sqrt(4000).
    assert (torch.corrcoef(rows) - torch.eye(len(rows))).abs().max() < 5.5 / 4000**0.5


def test_trained_weights_load_into_the_module_and_the_run_is_self_contained(tmp_path, images):
    module = MixedLayers(CLASS_COUNT, drop_rate=0.2)
    initial_state = copy.deepcopy(module.state_dict())
    recipe = make_recipe("classify", images, precision="float32", ema=0.5, eval_every=1)
    result = hr.train(
        write_recipe(tmp_path, recipe), {"max_steps": 3}, model=module, out=tmp_path / "first", quiet=True
    )
    assert all(torch.equal(value, initial_state[name]) for name, value in module.state_dict().items())

    # A new instance, as in a restarted script, has different weights but counts as the same module.
    second_module = MixedLayers(CLASS_COUNT, drop_rate=0.2)
    hr.train(
        tmp_path / "input.yaml",
        {"max_steps": 4},
        model=second_module,
        out=result.run,
        resume=True,
        quiet=True,
    )
    with pytest.raises(ValueError, match="cannot be resumed: the module's code, shapes or constants differ"):
        hr.train(
            tmp_path / "input.yaml",
            model=MixedLayers(CLASS_COUNT, drop_rate=0.3),
            out=result.run,
            resume=True,
        )
    run = shutil.move(result.run, tmp_path / "moved")
    run_headrace("train", run / "recipe.yaml", "max_steps=null", "--out", run, "--resume")

    trained_module = hr.load_weights(second_module, run).eval()
    assert not torch.equal(trained_module.head.weight, initial_state["head.weight"])
    pixels, labels = reference_data.load_all_samples(images / "val")
    with torch.no_grad():
        # One batch norm has no running statistics, so the batch size must equal data.val_batch_size.
        features, logits = map(torch.cat, zip(*map(trained_module, pixels.float().split(3)), strict=True))
    run_headrace("predict", run, images / "val", "--out", tmp_path / "features.npy")
    np.testing.assert_allclose(np.load(tmp_path / "features.npy"), features, atol=1e-4)
    loss = json.loads(run_headrace("eval", run).stdout)["val/loss"]
    assert loss == pytest.approx(functional.cross_entropy(logits, labels).item(), rel=1e-4)


def build_small_model(*extra_layers):
    return nn.Sequential(nn.Conv2d(3, 4, 3, 4), *extra_layers)


def test_a_module_receives_the_channel_count_of_the_views(tmp_path, images):
    recipe = make_module_recipe("classify", images, tmp_path, "backbone", nn.Conv2d(1, 4, 3), eval_every=1)
    run = Run(tmp_path, recipe, "data.views=[Grayscale]")
    assert run.evaluate(1)["val/loss"] == run.read_log("metrics")[-1]["val/loss"]
    run_headrace("bench", tmp_path / "input.yaml", "data.views=[Grayscale]", "--only=model", "--seconds=0")


def test_a_module_is_kept_when_backbone_options_are_overridden(tmp_path, images):
    torch.save((weights := build_small_model().state_dict()), tmp_path / "weights.pth")
    overrides = {"backbone": {"weights": tmp_path / "weights.pth"}, "max_steps": 0}
    recipe = write_recipe(tmp_path, make_recipe("classify", images))
    result = hr.train(recipe, overrides, backbone=build_small_model(), out=tmp_path / "run", quiet=True)
    assert_close(hr.load_weights(build_small_model(), result.run).state_dict(), weights, 0)


def test_a_pretrained_module_is_the_backbone_of_the_next_run(tmp_path, images):
    pretraining_run = Run(
        tmp_path / "first",
        make_module_recipe("byol", images, tmp_path, "backbone", build_small_model(nn.BatchNorm2d(4))),
    )
    (tmp_path / "custom.pt").unlink()
    recipe = make_recipe("classify", images, backbone={"weights": str(pretraining_run.directory)})
    downstream_run = Run(tmp_path / "second", recipe, "task.freeze_backbone=true")
    assert_close(
        downstream_run.get_tensors("model.backbone."), pretraining_run.get_tensors("model.backbone."), 0
    )


class FunctionModule(nn.Module):
    """Applies a function of the module and its input."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(self, inputs[0])


class ScaleGradient(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor):
        return tensor.clone()

    @staticmethod
    def backward(context, gradient):
        return -3 * gradient


def test_arbitrary_python_code_runs_in_training_and_evaluation_mode(tmp_path, images):
    def transform_features(self, feature_map):
        if not self.training:
            return feature_map.tanh()
        with torch.no_grad():
            scale = feature_map.flatten(1).amax(1).view(-1, 1, 1, 1)
        normalized = checkpoint(
            functional.instance_norm, ScaleGradient.apply(feature_map), use_reentrant=False
        )
        return (normalized * scale).relu()

    module = build_small_model(
        nn.SyncBatchNorm(4),
        FunctionModule(transform_features),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(4, CLASS_COUNT),
    )
    recipe = make_module_recipe("classify", images, tmp_path, "model", module)
    run = Run(tmp_path, recipe, "max_steps=1", process_count=2)
    views, labels = next(reference_data.iterate_batches(recipe))
    functional.cross_entropy(module.double()(views[0]), labels, label_smoothing=0.1).backward()
    check_first_step(run, module, "model.")

    module.load_state_dict(run.get_tensors("model.model."))
    pixels, labels = reference_data.load_all_samples(images / "val")
    expected = functional.cross_entropy(module.eval()(pixels), labels).item()
    assert run.evaluate(1)["val/loss"] == pytest.approx(expected, rel=1e-5)


class UnkeyedNoise(nn.Module):
    """Uses every global generator, and reassigns a buffer."""

    def __init__(self):
        super().__init__()
        self.register_buffer("step_count", torch.zeros(()))

    def forward(self, feature_map):
        if self.training:
            self.step_count = self.step_count + 1
        noise = torch.empty_like(feature_map).exponential_()
        return feature_map * (random.random() + np.random.rand()) + noise * self.step_count


def test_other_generators_resume_exactly_and_evaluate_equally_on_any_process_count(tmp_path, images):
    recipe = make_module_recipe("classify", images, tmp_path, "backbone", build_small_model(UnkeyedNoise()))
    run = Run(tmp_path / "uninterrupted", recipe, "max_steps=5", process_count=2)
    Run(tmp_path / "resumed", recipe, "max_steps=2", process_count=2)
    assert_same_bits(
        Run(tmp_path / "resumed", recipe, "max_steps=5", process_count=2).directory, run.directory
    )
    assert run.state["model.backbone.1.step_count"] == 5
    assert run.evaluate(1) == run.evaluate(3)


class AuxiliaryHead(nn.Module):
    def __init__(self):
        super().__init__()
        self.head, self.auxiliary_head = nn.Linear(3, CLASS_COUNT), nn.Linear(3, CLASS_COUNT)

    def forward(self, images):
        features = images.mean([2, 3])
        return (self.head(features), self.auxiliary_head(features)) if self.training else self.head(features)


def test_auxiliary_outputs_and_parameters_without_gradients_are_reported(tmp_path, images):
    recipe = write_recipe(
        tmp_path, make_module_recipe("classify", images, tmp_path, "model", AuxiliaryHead())
    )
    stderr = run_headrace("train", recipe, "max_steps=2", "--out", tmp_path / "run").stderr
    assert stderr.count("1 auxiliary output(s)") == 1
    assert (
        "no gradient, so they do not learn: model.auxiliary_head.weight, model.auxiliary_head.bias;" in stderr
    )


def test_a_factory_in_a_recipe_trains_and_follows_the_trust_rule(tmp_path, images):
    (tmp_path / "networks.py").write_text(
        "import torch\n\ndef build(width):\n    return torch.nn.Conv2d(3, width, 3)\n"
    )
    recipe = write_recipe(
        tmp_path, make_recipe("classify", images, backbone={"name": "networks:build", "width": 7})
    )
    for process_count in (1, 2):
        arguments = "max_steps=2", "--out", f"run{process_count}", "--nproc", process_count
        run_headrace("train", recipe, *arguments, cwd=tmp_path)
    assert compute_run_distance(tmp_path / "run1", tmp_path / "run2", "model.") < 1e-8
    weights = load_file(get_last_checkpoint(tmp_path / "run1"))
    assert weights["model.backbone.weight"].shape == (7, 3, 3, 3)

    run_headrace("eval", "run1", cwd=tmp_path)
    other_account = os.environ | {"HEADRACE_CACHE": str(tmp_path / "other-cache")}
    assert "--trust-code" in run_expecting_error("eval", "run1", cwd=tmp_path, env=other_account)
    assert "networks:biuld cannot be imported" in run_expecting_error(
        "train", recipe, "backbone=networks:biuld", cwd=tmp_path
    )


def test_an_unpicklable_attribute_is_named(tmp_path):
    module = build_small_model(nn.ReLU())
    module[1].locks = {"reader": threading.Lock()}
    with pytest.raises(ValueError, match=r"^Sequential\.1\.locks\['reader'\], a lock, cannot be pickled"):
        hr.train("classify-small", backbone=module, out=tmp_path / "run")


class GaussianNoise(nn.Module):
    def forward(self, feature_map):
        return feature_map + torch.randn_like(feature_map) if self.training else feature_map


class BatchCentering(nn.Module):
    def forward(self, feature_map):
        return feature_map - feature_map.mean(0)


class CallCounter(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, feature_map):
        self.calls += 1
        return feature_map


def trace_small_model():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return torch.jit._trace.trace(build_small_model(nn.BatchNorm2d(4)).eval(), torch.ones(1, 3, 9, 9))


UNSUPPORTED_MODULES = [
    ("it computes batch statistics", lambda: build_small_model(BatchCentering()), hr.save_module),
    ("it assigns to self.1.calls", lambda: build_small_model(CallCounter()), hr.save_module),
    ("it assigns to self.calls", lambda: build_small_model(CallCounter()), save_torchscript),
    ("after torch.jit.trace", trace_small_model, hr.save_module),
    ("each output needs one batch axis", lambda: build_small_model(nn.Flatten(0)), hr.save_module),
]


@pytest.mark.parametrize(
    ("expected_message", "build_module", "save"),
    UNSUPPORTED_MODULES,
    ids=[case[0] for case in UNSUPPORTED_MODULES],
)
def test_modules_that_break_reproducibility_are_rejected(
    tmp_path, images, expected_message, build_module, save
):
    recipe = make_module_recipe("classify", images, tmp_path, "backbone", build_module(), save, eval_every=1)
    assert expected_message in run_expecting_error(
        "train", write_recipe(tmp_path, recipe), "--out", tmp_path / "run", "--nproc", 2, "--quiet"
    )


def test_incompatible_modules_and_files_are_rejected(tmp_path, images):
    def train_expecting_error(key, module, *overrides):
        recipe = write_recipe(tmp_path, make_module_recipe("classify", images, tmp_path, key, module))
        return run_expecting_error("train", recipe, *overrides, "--out", tmp_path / "run")

    module = build_small_model(nn.Flatten(), nn.Linear(5, 5))
    recipe = write_recipe(tmp_path, make_module_recipe("classify", images, tmp_path, "backbone", module))
    stderr = run_headrace("train", recipe, "--out", tmp_path / "run", status=2).stderr
    assert re.search(r"shape \[3, 3, 24, 24\]: RuntimeError: .*mat1 and mat2", stderr)
    assert "linear.py" in stderr
    assert "returns [4, 36] for each image" in train_expecting_error(
        "backbone", build_small_model(nn.Flatten(2))
    )
    assert f"144 logits for each image, but data.train has {CLASS_COUNT}" in train_expecting_error(
        "model", build_small_model(nn.Flatten())
    )
    recipe = write_recipe(
        tmp_path, make_module_recipe("segment", images, tmp_path, "backbone", build_small_model())
    )
    assert "features_only=True" in run_expecting_error("train", recipe, "--out", tmp_path / "run")
    assert "no trainable parameters" in train_expecting_error(
        "model", MixedLayers(CLASS_COUNT).requires_grad_(False)
    )
    assert "only one of model and backbone" in train_expecting_error(
        "model", build_small_model(), "backbone=other.pt"
    )
    assert "missing.pt" in train_expecting_error("backbone", build_small_model(), "backbone=missing.pt")
    torch.save(build_small_model().state_dict(), tmp_path / "weights.pt")
    assert "as backbone.weights" in train_expecting_error(
        "backbone", build_small_model(), f"backbone={tmp_path / 'weights.pt'}"
    )
    assert not get_last_checkpoint(tmp_path / "run").exists()
