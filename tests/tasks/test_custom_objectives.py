"""Tests `task=`, `loss=` and `metrics=` against plain PyTorch loops and torchmetrics."""

import copy
import csv
import json
import subprocess
import sys

import parity
import pytest
import reference_data
import segment_data
import torch
import torchmetrics
from safetensors.torch import load_file
from task_parity import (
    NORMALIZE,
    VIEW,
    assert_matches_reference,
    make_loader,
    make_overrides,
    read_tensors,
    train_reference,
)
from tiny_runs import assert_same_bits, read_log, read_trainer_state, run_headrace
from torch import nn
from torch.nn import functional

import headrace as hr


def make_encoder(output_size=6):
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 5, 4, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(100, output_size))


class ContrastiveTask(hr.Task):
    """Has a momentum teacher, a batch norm after an all-gather, a running center and scheduled attributes."""

    def __init__(self, dropout=0.0):
        super().__init__()
        self.student = nn.Sequential(make_encoder(), nn.Dropout(dropout))
        self.teacher = copy.deepcopy(self.student).requires_grad_(False)
        self.head = nn.Sequential(nn.BatchNorm1d(6), nn.Dropout(dropout))
        self.register_buffer("center", torch.zeros(6))
        self.temperature, self.label_weight = 1.0, 0.0

    def on_epoch_start(self, epoch):
        self.temperature *= 0.8
        self.activation = [torch.tanh, torch.sin][epoch % 2]
        self.offset = self.head[0].bias.clone()

    def on_optimizer_step(self, step):
        if step == 2:
            self.label_weight = 0.3
        for teacher, student in zip(self.teacher.parameters(), self.student.parameters(), strict=True):
            teacher.lerp_(student, 1 / (step + 1))

    def compute_loss(self, batch):
        (first, second), labels = batch
        features, keys = self.student(first), self.teacher(second)
        queries = self.activation(self.head(hr.distributed.all_gather(features)) + self.offset)
        logits = queries @ (hr.distributed.all_gather(keys) - self.center).T / self.temperature
        count = hr.distributed.all_reduce(torch.tensor(len(labels)))
        self.center = 0.5 * self.center + 0.5 * hr.distributed.all_reduce(keys.sum(0)) / count
        contrast = functional.cross_entropy(logits, torch.arange(count))
        return {
            "loss": contrast + self.label_weight * functional.cross_entropy(features, labels),
            "contrast": contrast,
        }


def test_a_task_with_collectives_and_hooks_matches_a_plain_loop_and_resumes(images, tmp_path):
    task, overrides = ContrastiveTask(), make_overrides(images, [VIEW, VIEW])
    result = hr.train("simclr-small", overrides, task=task, nproc=3, out=tmp_path / "run")
    reference = train_reference(
        task,
        lambda module, batch: module.compute_loss(batch)["loss"],
        make_loader(images / "train", [VIEW] * 2),
    )
    assert_matches_reference(result.run, task, *reference)
    first_step = read_log(result.run, "steps.jsonl")[0]
    assert first_step["train/contrast"] == first_step["train/loss"]

    options = {"task": task, "nproc": 3, "out": tmp_path / "resumed"}
    hr.train("simclr-small", overrides | {"max_steps": 4}, **options)
    hr.train("simclr-small", overrides, **options, resume=True)
    assert_same_bits(tmp_path / "resumed", result.run)


def test_dropout_before_and_after_an_all_gather_does_not_depend_on_the_world_size(images, tmp_path):
    task, overrides = ContrastiveTask(0.3), make_overrides(images, [VIEW, VIEW], epochs=1)
    runs = [
        hr.train("simclr-small", overrides, task=task, nproc=n, out=tmp_path / str(n)).run for n in (1, 3)
    ]
    parity.assert_close(*(read_tensors(run, "optimizer.") for run in runs), 1e-8)


class Classifier(hr.Task):
    higher_is_better = {"confidence": False}  # noqa: RUF012

    def __init__(self):
        super().__init__()
        self.encoder = make_encoder()

    def forward(self, images):
        return self.encoder(images)

    def compute_loss(self, batch):
        return functional.cross_entropy(self(batch[0]), batch[1])

    def compute_metrics(self, batch):
        return {"confidence": self(batch[0]).softmax(1).amax(1)}


def make_metrics():
    return {
        "f1": torchmetrics.F1Score("multiclass", num_classes=6, average="macro"),
        "auroc": torchmetrics.AUROC("multiclass", num_classes=6),
        "recall": torchmetrics.Recall("multiclass", num_classes=6, average=None),
        "hinge": torchmetrics.HingeLoss("multiclass", num_classes=6),
        "margin": lambda outputs, targets: outputs.gather(1, targets[:, None])[:, 0] - outputs.mean(1),
    }


def compute_expected_metrics(logits, labels):
    expected = {}
    for name, metric in make_metrics().items():
        value = metric(logits, labels)
        if name == "recall":
            expected |= {f"val/recall/{index}": item for index, item in enumerate(value.tolist())}
        else:
            expected[f"val/{name}"] = value.mean().item()
    return expected


def select_validation_metrics(metrics):
    return {name: value for name, value in metrics.items() if name.startswith("val/")}


def test_a_task_is_evaluated_monitored_exported_and_reloaded(images, tmp_path):
    # The 13 validation samples make two batches, so the third rank has none.
    overrides = make_overrides(images, epochs=3, monitor="val/confidence") | {"optimizer.lr": 0.05}
    result = hr.train(
        "classify-small", overrides, task=Classifier(), metrics=make_metrics(), nproc=3, out=tmp_path / "run"
    )
    task = Classifier().double().eval()
    task.load_state_dict(read_tensors(result.run, "model.model."))
    val_images, labels = reference_data.load_all_samples(images / "val")
    logits = task(val_images).detach()
    expected = compute_expected_metrics(logits, labels) | {
        "val/loss": functional.cross_entropy(logits, labels).item(),
        "val/confidence": logits.softmax(1).amax(1).mean().item(),
    }
    assert select_validation_metrics(result) == pytest.approx(expected, abs=1e-6)
    evaluation = json.loads(run_headrace("eval", result.run, "--nproc", 1).stdout)
    assert select_validation_metrics(evaluation) == pytest.approx(
        select_validation_metrics(result), abs=1e-12
    )

    assert result.best.metrics == min(result.history, key=lambda line: line["val/confidence"])
    assert result.best.epoch == result.best.metrics["epoch"] != 3
    best_task = hr.load_weights(Classifier(), result.run, "best")
    best_weight = load_file(result.best.checkpoint)["model.model.encoder.0.weight"]
    assert torch.equal(best_task.encoder[0].weight, best_weight.float())

    rows = list(csv.DictReader(run_headrace("predict", result.run, images / "val").stdout.splitlines()))
    assert [int(row["label"]) for row in rows] == logits.argmax(1).tolist()

    overrides |= {"backbone.weights": result.run, "max_steps": 0}
    tuned = hr.train("classify-small", overrides, task=Classifier(), nproc=1, out=tmp_path / "tuned")
    parity.assert_close(read_tensors(tuned.run, "model."), read_tensors(result.run, "model."), 0)


FACTORY_SOURCE = """
import torch

class PixelClassifier(torch.nn.Conv2d):
    def forward(self, images, masks):
        return torch.nn.functional.cross_entropy(super().forward(images), masks, ignore_index=255)

def build(class_count):
    return PixelClassifier(3, class_count, 1)
"""


def test_a_factory_of_a_plain_module_gets_the_masks_of_the_replaced_task(tmp_path):
    directory = segment_data.write_masks(tmp_path / "data")
    (tmp_path / "pixels.py").write_text(FACTORY_SOURCE)
    (tmp_path / "recipe.yaml").write_text(
        "extends: segment-small\ntask: {name: 'pixels:build', class_count: 6}\noptimizer: {lr: 0.1}\n"
        f"data: {{train: {directory}/train, val: {directory}/val}}\nepochs: 5\n"
    )
    run_headrace("train", "recipe.yaml", "--out", "run", "--nproc", 1, cwd=tmp_path)
    # A uniform prediction over 6 classes has a cross-entropy of 1.79.
    assert read_log(tmp_path / "run")[-1]["val/loss"] < 1.2
    assert (
        "makes no predictions"
        in run_headrace("predict", "run", directory / "val", "--out=rows.npy", cwd=tmp_path, status=2).stderr
    )


def test_class_weights_and_ignore_index_with_a_built_in_network(images, make_reference, tmp_path):
    recipe = parity.make_recipe("classify", images)
    model = make_reference(recipe)
    loss = nn.CrossEntropyLoss(torch.tensor([1, 2, 0.5, 3, 1, 4]), ignore_index=2)
    overrides = make_overrides(images, epochs=1, monitor="val/hinge", backbone=recipe["backbone"])
    result = hr.train(
        "classify-small", overrides, loss=loss, metrics=make_metrics(), nproc=3, out=tmp_path / "run"
    )
    loss = loss.double()
    reference, losses = train_reference(
        model,
        lambda module, batch: loss(module.fc(module.backbone(batch[0])), batch[1]),
        make_loader(images / "train", [VIEW]),
        epoch_count=1,
    )
    assert_matches_reference(result.run, model, reference, losses, prefix="model.")
    val_images, labels = reference_data.load_all_samples(images / "val")
    logits = reference.eval().fc(reference.backbone(val_images)).detach()
    expected = compute_expected_metrics(logits, labels) | {
        "val/loss": (7 * loss(logits[:7], labels[:7]) + 6 * loss(logits[7:], labels[7:])).item() / 13,
        "val/top1": (logits.argmax(1) == labels).double().mean().item(),
    }
    assert {name: result[name] for name in expected} == pytest.approx(expected, abs=1e-6)
    assert read_trainer_state(result.run)["monitor"]["higher_is_better"] is False


def compute_batch_dice_loss(logits, masks):
    is_valid = (masks != 255)[:, None]
    targets = functional.one_hot(masks.clamp(max=5), 6).permute(0, 3, 1, 2) * is_valid
    probabilities = logits.softmax(1) * is_valid
    return (
        1 - (2 * (probabilities * targets).sum((0, 2, 3)) / (probabilities + targets).sum((0, 2, 3))).mean()
    )


def test_batch_dice_and_metrics_on_upsampled_logits(tmp_path):
    directory = segment_data.write_masks(tmp_path / "data")
    view = [{"name": "RandomCrop", "size": 48, "pad_if_needed": True}, NORMALIZE]
    model = nn.Conv2d(3, 6, 4, 4)
    overrides = make_overrides(directory, [view], epochs=1) | {"task.classes": 6}
    overrides["data.val_views"] = [{"name": "Letterbox", "size": 40}, NORMALIZE]
    metrics = {"accuracy": torchmetrics.Accuracy("multiclass", num_classes=6, ignore_index=255)}
    result = hr.train(
        "segment-small",
        overrides,
        model=model,
        loss=compute_batch_dice_loss,
        metrics=metrics,
        nproc=3,
        out=tmp_path / "run",
    )

    def compute_loss(module, batch):
        return compute_batch_dice_loss(
            functional.interpolate(module(batch[0]), 48, mode="bilinear"), batch[1]
        )

    reference = train_reference(model, compute_loss, make_loader(directory / "train", [view]), epoch_count=1)
    assert_matches_reference(result.run, model, *reference)
    assert result["val/accuracy"] == pytest.approx(result["val/pixel_accuracy"], abs=1e-4)


class FaultyTask(Classifier):
    def __init__(self, fault):
        super().__init__()
        self.fault, self.call_count = fault, 0
        self.register_buffer("mean", torch.zeros(6))

    def compute_loss(self, batch):
        logits, labels = self(batch[0]), batch[1]
        if self.fault == "unreduced":
            return functional.cross_entropy(logits, labels, reduction="none")
        if self.fault == "local_negatives":
            return functional.cross_entropy(logits @ logits.T, torch.arange(len(logits)))
        if self.fault == "local_buffer":
            self.mean.lerp_(logits.detach().mean(0), 0.1)
        self.call_count += self.fault == "counter"
        return functional.cross_entropy(logits, labels)

    def compute_metrics(self, batch):
        scores = self(batch[0])[:, 0]
        return {"score": scores.mean() if self.fault == "reduced_metric" else scores}


@pytest.mark.parametrize(
    ("fault", "overrides", "message"),
    [
        ("unreduced", {}, r"compute_loss returned a tensor of shape \[3\]; expected a scalar"),
        ("local_negatives", {}, "not a plain mean over the samples.*all_gather.*sync_batch_norm=false"),
        ("local_buffer", {}, "updates the buffer mean from this process's samples only"),
        ("counter", {}, "updates self.call_count, which checkpoints would not save"),
        ("reduced_metric", {}, r"a tensor of shape \[\] as 'score'; expected .* of shape \[[67]\]"),
        (None, {"monitor": "val/score"}, "does not imply a direction; set monitor_mode"),
        (None, {"global_batch_size": 1}, "global_batch_size is 1, but .* each of the 2 processes"),
    ],
)
def test_an_invalid_task_is_refused(fault, overrides, message, images, tmp_path):
    with pytest.raises(ValueError, match=message):
        hr.train(
            "classify-small",
            make_overrides(images) | overrides,
            task=FaultyTask(fault),
            nproc=2,
            out=tmp_path / "run",
        )


def test_a_loss_is_refused_where_it_has_no_meaning(images, tmp_path):
    with pytest.raises(ValueError, match="loss is set, but the task simclr has no single output"):
        hr.train("simclr-small", make_overrides(images), loss=functional.mse_loss, out=tmp_path / "run")


class FailingBackward(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor):
        return tensor.clone()

    @staticmethod
    def backward(context, gradient):
        raise KeyError("injected")


class FailingTask(Classifier):
    """Raises in the second epoch on the rank with 3 of the 7 samples, as long as `marker_path` exists."""

    def __init__(self, location, marker_path):
        super().__init__()
        self.location, self.marker_path, self.is_failing = location, marker_path, False

    def on_epoch_start(self, epoch):
        self.epoch = epoch

    def compute_loss(self, batch):
        self.is_failing = (
            self.training and self.epoch == 1 and len(batch[1]) == 3 and self.marker_path.exists()
        )
        if self.is_failing and self.location == "compute_loss":
            raise KeyError("injected")
        loss = super().compute_loss(batch)
        return FailingBackward.apply(loss) if self.is_failing and self.location == "backward" else loss

    def on_optimizer_step(self, step):
        if self.is_failing:
            raise KeyError("injected")


@pytest.mark.parametrize("location", ["compute_loss", "backward", "on_optimizer_step"])
def test_an_exception_on_one_rank_ends_the_run_with_its_traceback(location, images, tmp_path, capsys):
    (tmp_path / "marker").touch()
    task = FailingTask(location, tmp_path / "marker")
    options = {"task": task, "nproc": 2, "out": tmp_path / "run", "quiet": True}
    with pytest.raises(RuntimeError) as error:
        hr.train("classify-small", make_overrides(images), **options)
    message = str(error.value)
    assert message.count("Traceback") == 1 and "error: " not in message and capsys.readouterr().err == ""
    assert f'in {location}\n    raise KeyError("injected")' in message
    assert read_trainer_state(tmp_path / "run")["step"] == 3

    (tmp_path / "marker").unlink()
    result = hr.train("classify-small", make_overrides(images), **options, resume=True)
    reference = train_reference(task, FailingTask.compute_loss, make_loader(images / "train", [VIEW]))
    assert_matches_reference(result.run, task, *reference)


def test_torch_is_imported_only_for_task():
    code = "import sys, headrace; assert 'torch' not in sys.modules; headrace.Task.compute_loss"
    subprocess.run([sys.executable, "-c", code], check=True)
