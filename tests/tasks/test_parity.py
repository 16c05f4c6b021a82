"""Tests that N processes, one process and PyTorch train the same model, for all of parity.TASKS."""

import shutil

import parity
import pytest
import reference_data
import torch
from first_steps import check_first_step, compute_first_step
from parity import Run, compute_distance, make_recipe

parametrize_tasks = pytest.mark.parametrize("task", parity.TASKS)


@parametrize_tasks
@pytest.mark.parametrize("process_count", [1, 2, 3])
def test_float64_gradients_match_the_reference(tmp_path, images, make_reference, task, process_count):
    recipe = make_recipe(task, images)
    check_first_step(tmp_path, recipe, make_reference(recipe), process_count)


@parametrize_tasks
def test_gradients_match_the_reference_if_a_rank_has_no_samples(tmp_path, images, make_reference, task):
    recipe = make_recipe(task, images, global_batch_size=2)
    check_first_step(tmp_path, recipe, make_reference(recipe), process_count=3)


@pytest.mark.parametrize("name", ["resnet34", "resnet50"])
def test_deeper_resnets_with_the_standard_stem_match_the_reference(tmp_path, images, make_reference, name):
    recipe = make_recipe("classify", images, backbone={"name": name, "width": 4})
    check_first_step(tmp_path, recipe, make_reference(recipe), process_count=1)


@pytest.mark.parametrize(
    ("task", "process_count"),
    [("classify", 1), ("simclr", 1), ("simclr", 3), *((task, 2) for task in parity.TASKS)],
)
def test_the_first_float32_loss_matches_the_reference(tmp_path, images, make_reference, task, process_count):
    recipe = make_recipe(task, images, precision="float32")
    run = Run(tmp_path, recipe, "max_steps=1", process_count=process_count)
    losses, _ = compute_first_step(make_reference(recipe), recipe)
    assert run.read_log("steps")[0]["train/loss"] == pytest.approx(losses["train/loss"], rel=1e-5)


def test_bf16_matches_the_reference_with_less_precision_than_float32(tmp_path, images, make_reference):
    recipe = make_recipe("classify", images, precision="bf16")
    run = Run(tmp_path, recipe, "max_steps=1", process_count=2)
    losses, gradients = compute_first_step(make_reference(recipe), recipe)
    assert run.read_log("steps")[0]["train/loss"] == pytest.approx(losses["train/loss"], rel=0.02)
    assert 1e-3 < compute_distance(run.get_tensors("optimizer.momentum."), gradients) < 0.5
    assert run.state["model.fc.weight"].dtype == torch.float32


def test_fp16_skips_overflowing_updates_and_unscales_the_others(tmp_path, images, make_reference):
    recipe = make_recipe("classify", images, precision="fp16", epochs=1)
    recipe["optimizer"]["momentum"] = 1.0
    recipe["optimizer"]["lr"] = 0
    run = Run(tmp_path, {**recipe, "epochs": 3})
    applied_update_count = int(run.state["scaler.good_updates"])
    assert applied_update_count > 0
    assert run.state["scaler.scale"] == 65536 / 2 ** (9 - applied_update_count) < 65536

    # With learning rate 0 and momentum 1, the momentum buffers sum the gradients of the applied updates.
    model = make_reference(recipe)
    for batch in list(reference_data.iterate_batches({**recipe, "epochs": 3}))[-applied_update_count:]:
        model(*batch)["loss"].backward()
    gradients = {name: parameter.grad for name, parameter in model.named_parameters()}
    assert compute_distance(run.get_tensors("optimizer.momentum."), gradients) < 0.2


@pytest.mark.parametrize("task", ["classify", "simclr", "byol"])
def test_validation_matches_the_reference_on_any_number_of_processes(tmp_path, images, task):
    recipe = make_recipe(task, images, precision="float32", epochs=1, ema=0.5)
    run = Run(tmp_path, recipe)
    results = [run.evaluate(process_count) for process_count in (1, 2, 3)]
    assert results[0] == results[1] == results[2]

    model = parity.load_reference_model(recipe, run.get_tensors("model.") | run.get_tensors("ema.")).eval()
    expected = model.compute_metrics(
        *reference_data.load_all_samples(images / "val"), *reference_data.load_all_samples(images / "train")
    )
    expected = {f"val/{name}": value.item() for name, value in expected.items()}
    assert {name: results[0][name] for name in expected} == pytest.approx(expected, rel=1e-5)


def test_skipped_images_do_not_count_in_validation_or_knn(tmp_path, images):
    run = Run(tmp_path, make_recipe("simclr", images), "max_steps=2", "data.on_error=skip")
    corrupt_dataset = shutil.copytree(images, tmp_path / "corrupt")
    for split in ("train", "val"):
        (corrupt_dataset / split / "2" / "corrupt.png").write_bytes(
            (images / split / "0" / "0.png").read_bytes()[:60]
        )
    metrics = run.evaluate(
        2, f"data.train={corrupt_dataset / 'train'}", f"data.val={corrupt_dataset / 'val'}"
    )
    assert metrics == pytest.approx(run.evaluate(1), rel=1e-5)


def test_mixup_gradients_match_the_reference(tmp_path, images, make_reference):
    recipe = make_recipe("classify", images)
    recipe["data"]["views"] = [[*parity.VIEW, {"name": "MixUp", "alpha": 1.0}]]
    check_first_step(tmp_path, recipe, make_reference(recipe), process_count=2)
