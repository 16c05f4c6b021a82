"""With sync_batch_norm=false, each rank normalizes with the statistics of its own samples."""

import copy

import pytest
import reference_data
import torch
import yaml
from parity import Run, assert_close, make_recipe
from tiny_runs import assert_same_bits, run_expecting_error


def make_local_norm_recipe(images, **overrides):
    return make_recipe("classify", images, **{"sync_batch_norm": False, "global_batch_size": 8, **overrides})


def test_gradients_equal_the_mean_over_separately_normalized_slices(tmp_path, images, make_reference):
    recipe = make_local_norm_recipe(images)
    run = Run(tmp_path, recipe, "max_steps=1", process_count=2)

    views, labels = next(iter(reference_data.iterate_batches(recipe)))
    replicas = [copy.deepcopy(make_reference(recipe)) for _ in range(2)]
    for replica, rank_images, rank_labels in zip(replicas, views[0].chunk(2), labels.chunk(2), strict=True):
        replica([rank_images], rank_labels)["loss"].backward()
    expected = {
        name: torch.stack([replica.get_parameter(name).grad for replica in replicas]).mean(0)
        for name, _ in replicas[0].named_parameters()
    }
    assert_close(run.get_tensors("optimizer.momentum."), expected, 1e-8)
    expected_buffers = dict(replicas[0].named_buffers())
    assert_close({name: run.get_tensors("model.")[name] for name in expected_buffers}, expected_buffers, 1e-8)


def test_all_ranks_evaluate_the_saved_model_and_a_resume_is_bit_exact(tmp_path, images):
    recipe = make_local_norm_recipe(images, eval_every=1, ema=0.5, optimizer={"name": "sgd", "lr": 0.1})
    uninterrupted_run = Run(tmp_path / "uninterrupted", recipe, process_count=2)
    assert uninterrupted_run.read_log("metrics")[-1]["val/loss"] == pytest.approx(
        uninterrupted_run.evaluate(1)["val/loss"], rel=1e-9
    )
    Run(tmp_path / "resumed", recipe, "max_steps=3", process_count=2)
    assert_same_bits(
        Run(tmp_path / "resumed", recipe, process_count=2).directory, uninterrupted_run.directory
    )


def test_fewer_than_two_samples_per_rank_are_rejected(tmp_path, images):
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(make_local_norm_recipe(images, global_batch_size=3)))
    message = run_expecting_error("train", tmp_path / "recipe.yaml", "--out", tmp_path / "run", "--nproc", 2)
    assert "sync_batch_norm is false" in message and "global_batch_size is 3" in message
