"""Tests the state that tasks keep between steps: EMA teachers, queues, centers and random mappings."""

import json
import math
import shutil

import parity
import pytest
import reference_data
import reference_models
import torch
from lightly.loss import NTXentLoss
from parity import Run, assert_close, make_recipe
from tiny_runs import assert_same_bits, run_expecting_error, run_headrace, train

SCHEDULE = {"name": "warmup_cosine", "warmup_epochs": 0}


def test_every_task_is_in_the_parity_tests():
    lines = run_headrace("recipes", "--options").stdout.splitlines()
    tasks = {line.split()[1].rstrip(":") for line in lines if line.startswith("task ")}
    assert tasks == {case["task"]["name"] for case in parity.TASKS.values()}


@pytest.mark.parametrize("task", parity.TASKS)
def test_a_resumed_run_is_bit_identical_and_matches_the_reference(tmp_path, images, make_reference, task):
    recipe = make_recipe(task, images, schedule=SCHEDULE)
    recipe["optimizer"]["lr"] = 0.05
    uninterrupted_run = Run(tmp_path / "uninterrupted", recipe, process_count=2)
    Run(tmp_path / "resumed", recipe, "max_steps=4", process_count=2)
    assert_same_bits(
        Run(tmp_path / "resumed", recipe, process_count=2).directory, uninterrupted_run.directory
    )

    model = make_reference(recipe)
    optimizers = reference_models.build_optimizers(model, recipe)
    step_count = recipe["epochs"] * parity.BATCHES_PER_EPOCH
    for step, batch in enumerate(reference_data.iterate_batches(recipe)):
        model.epoch = step // parity.BATCHES_PER_EPOCH
        model.zero_grad()
        sum(model(*batch).values()).backward()
        # SGD's update is proportional to the learning rate, so the schedule can scale it afterwards.
        previous_values = {parameter: parameter.detach().clone() for parameter in model.parameters()}
        for optimizer in optimizers:
            optimizer.step()
        lr_factor = (1 + math.cos(math.pi * step / step_count)) / 2
        for name, parameter in model.named_parameters():
            if not name.startswith(model.CONSTANT_LR_PREFIXES):
                parameter.data = previous_values[parameter].lerp(
                    parameter.data, lr_factor * model.get_lr_factor(name)
                )
        model.on_optimizer_step(step / step_count)
    assert_close(uninterrupted_run.get_tensors("model."), model.state_dict(), 1e-7)


# Its first step has no loss, so the other parity tests do not cover it.
def test_deepcluster_trains_equally_on_any_number_of_processes(tmp_path, images):
    recipe = make_recipe("deepclusterv2", images, epochs=3)
    recipe["optimizer"]["lr"] = 0.05
    runs = [Run(tmp_path / str(count), recipe, "data.balance=true", process_count=count) for count in (1, 3)]
    assert [line["train/loss"] > 0 for line in runs[0].read_log("metrics")] == [False, True, True]
    assert_close(runs[1].state, runs[0].state, 1e-7)
    assert "val/knn_top1" in runs[0].evaluate(1, "data.limit=12")


def test_a_momentum_teacher_has_no_stochastic_depth(tmp_path, images):
    recipe = make_recipe("byol", images)
    runs = [
        Run(tmp_path / str(rate), recipe, "max_steps=1", f"backbone.drop_path_rate={rate}")
        for rate in (0, 0.9)
    ]
    name = "backbone.layer4.1.bn2.running_mean"
    assert torch.equal(*(run.state[f"model.teacher.{name}"] for run in runs))
    assert not torch.equal(*(run.state[f"model.{name}"] for run in runs))


@pytest.mark.parametrize(
    ("task", "override", "message"),
    [
        ("mae", "backbone=resnet18", "needs a built-in vision transformer"),
        ("mae", "backbone.patch=24", "fewer than 2 patches"),
        ("dinov2", "task.projector_norm=true", "cannot have batch norm"),
        ("deepclusterv2", "task.clusters=24", "data.train has 23 samples"),
        ("wmse", "task.whitening_eps=0", "is singular"),
        ("vibcreg", "task.whitening_groups=4", "a divisor of the embedding dimension, 6"),
        ("all4one", "task.projector=[12]", "a multiple of 8"),
        ("distill", "teacher=null", "needs a teacher"),
        ("distill", "teacher.weights=null", "the teacher would be random"),
        ("distill", "teacher.width=4", "teacher: "),
    ],
)
def test_unsuitable_settings_are_named(tmp_path, images, task, override, message):
    (tmp_path / "input.yaml").write_text(json.dumps(make_recipe(task, images)))
    assert message in run_expecting_error(
        "train", tmp_path / "input.yaml", override, "--out", tmp_path / "run"
    )


def test_the_simclr_reference_loss_matches_lightly(images, make_reference):
    embeddings = torch.randn(2, 7, 10, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    actual = make_reference(make_recipe("simclr", images)).compute_objective(embeddings, None, torch.zeros(7))
    assert actual.item() == pytest.approx(NTXentLoss(0.2)(*embeddings).item(), rel=1e-12)


def test_the_roma_matrix_is_gaussian_seeded_and_resampled_every_k_epochs(tmp_path, images):
    recipe = make_recipe("trip", images, epochs=3)

    def train_roma_matrix(name, *overrides):
        return Run(tmp_path / name, recipe, *overrides).state["model.roma.matrix"]

    epoch1_matrix, epoch2_matrix, epoch3_matrix = (
        train_roma_matrix("a", f"stop_at_epoch={epoch}") for epoch in (1, 2, 3)
    )
    assert torch.equal(epoch1_matrix, epoch2_matrix)
    assert not torch.equal(epoch2_matrix, epoch3_matrix)
    assert torch.equal(epoch3_matrix, train_roma_matrix("b"))
    assert not torch.equal(epoch1_matrix, train_roma_matrix("c", "seed=4", "max_steps=0"))
    assert torch.stack([epoch1_matrix, epoch3_matrix]).std().item() == pytest.approx(1, abs=0.15)


def test_the_spread_is_logged_and_a_collapse_is_a_warning(tmp_path, images, make_reference):
    recipe = make_recipe("simclr", images, epochs=1)
    model = make_reference(recipe)
    views, _ = next(reference_data.iterate_batches(recipe))
    normalized_embeddings = torch.nn.functional.normalize(model.projector(model.backbone(torch.cat(views))))[
        :7
    ]
    run = Run(tmp_path, recipe, process_count=2)
    assert run.read_log("steps")[0]["train/spread"] == pytest.approx(
        normalized_embeddings.var(0, correction=0).sum().sqrt().item()
    )

    assert "collapsed" not in train(tmp_path / "input.yaml", tmp_path / "healthy").stderr
    black_view = [{"name": "ColorJitter", "brightness": [0, 0]}]
    collapsed_result = train(
        tmp_path / "input.yaml", tmp_path / "black", f"data.views={json.dumps([black_view, black_view])}"
    )
    assert "the embeddings have collapsed" in collapsed_result.stderr


def test_unlabeled_data_trains_except_with_supcon(tmp_path, images):
    flat_directory = tmp_path / "flat"
    flat_directory.mkdir()
    for path in (images / "train").rglob("*.png"):
        shutil.copy(path, flat_directory)
    run = Run(
        tmp_path, make_recipe("dino", images, eval_every=1), f"data.train={flat_directory}", "data.val=null"
    )
    assert math.isfinite(run.read_log("metrics")[-1]["train/loss"])
    assert not run.get_tensors("model.probe.")
    assert "--out FILE.npy" in run_expecting_error("predict", run.directory, flat_directory)
    arguments = ["train", "supcon-small", f"data.train={flat_directory}", "data.val=null", "data.limit=null"]
    assert "no labels" in run_expecting_error(*arguments, "global_batch_size=7", "--out", tmp_path / "supcon")
