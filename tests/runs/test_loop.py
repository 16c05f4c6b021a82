import json
import math

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from tiny_runs import (
    BATCH_SIZE,
    CLASSIFY_OVERRIDES,
    STEPS_PER_EPOCH,
    TRAIN_SAMPLE_COUNT,
    UNLIMITED_EPOCHS,
    compute_run_distance,
    get_error_message,
    get_last_checkpoint,
    get_status,
    list_checkpoints,
    read_log,
    read_metadata,
    read_trainer_state,
    run_headrace,
    train,
)


@pytest.mark.parametrize(
    ("sample_count", "batch_size", "process_count", "accumulate"),
    [(53, 13, 1, 1), (53, 13, 2, 1), (47, 7, 3, 1), (20, 20, 2, 1), (7, 2, 3, 1), (53, 10, 2, 2)],
)
def test_the_step_count_is_exact_in_every_epoch(
    recipe, run, sample_count, batch_size, process_count, accumulate
):
    overrides = (f"data.limit={sample_count}", f"global_batch_size={batch_size}", f"accumulate={accumulate}")
    train(recipe, run, *overrides, "epochs=4", "log_every=1", "eval_every=0", f"--nproc={process_count}")
    batch_count = sample_count // batch_size
    step_count = math.ceil(batch_count / accumulate)
    assert [(line["epoch"], line["step"], line["samples"]) for line in read_log(run)] == [
        (epoch, epoch * step_count, epoch * batch_count * batch_size) for epoch in (1, 2, 3, 4)
    ]
    assert [line["step"] for line in read_log(run, "steps.jsonl")] == list(range(1, 4 * step_count + 1))


def test_the_epoch_loss_is_the_mean_of_the_step_losses(recipe, finished_run, run):
    train(recipe, run, "log_every=1")
    losses = np.array([line["train/loss"] for line in read_log(run, "steps.jsonl")])
    assert [line["train/loss"] for line in read_log(finished_run)] == pytest.approx(
        losses.reshape(-1, STEPS_PER_EPOCH).mean(1)
    )
    window_means = [line["train/loss"] for line in read_log(finished_run, "steps.jsonl")]
    assert window_means == pytest.approx(losses.reshape(-1, 3).mean(1))


@pytest.mark.parametrize("task_overrides", [(), CLASSIFY_OVERRIDES], ids=["simclr", "classify"])
def test_validation_is_equal_on_any_number_of_processes(recipe, run, task_overrides):
    train(recipe, run, *task_overrides, "epochs=1", "data.val_batch_size=16")
    # The 29 samples form two batches, so the third rank has none.
    metrics = [
        json.loads(run_headrace("eval", run, f"--nproc={process_count}").stdout)
        for process_count in (1, 2, 3)
    ]
    assert metrics[0] == metrics[1] == metrics[2]
    assert metrics[0]["val/top1"] * 29 == pytest.approx(round(metrics[0]["val/top1"] * 29))


def test_val_limit_evaluates_a_subset(finished_run):
    metrics = json.loads(run_headrace("eval", finished_run, "data.val_limit=7").stdout)
    assert metrics != json.loads(run_headrace("eval", finished_run).stdout)
    assert metrics["val/knn_top1"] * 7 == pytest.approx(round(metrics["val/knn_top1"] * 7))


def test_eval_every_does_not_change_the_weights(recipe, finished_run, run):
    train(recipe, run, "eval_every=2")
    assert ["val/knn_top1" in line for line in read_log(run)] == [False, True, True]
    assert compute_run_distance(run, finished_run, "model.") == 0


def test_a_run_needs_no_validation_set(recipe, run):
    train(recipe, run, "data.val=null", "data.balance=true")
    assert get_status(run)["best"] == min(line["train/loss"] for line in read_log(run))
    assert read_log(run)[-1]["samples"] == 3 * (TRAIN_SAMPLE_COUNT // BATCH_SIZE) * BATCH_SIZE


def test_early_stopping_counts_across_a_resume(recipe, run):
    overrides = (UNLIMITED_EPOCHS, "early_stopping={patience: 3, min_delta: 100}", "--resume", "--nproc=2")
    train(recipe, run, *overrides, "stop_at_epoch=2")
    assert (len(read_log(run)), get_status(run)["state"]) == (2, "stopped")
    for _ in range(2):
        assert "finished early" in train(recipe, run, *overrides).stderr
        assert len(read_log(run)) == 4


def test_a_time_limit_stops_all_ranks_at_one_step(recipe, run):
    result = train(recipe, run, UNLIMITED_EPOCHS, "max_minutes=0.02", "--nproc=3", "--json")
    assert "stopped by max_minutes" in result.stderr
    assert json.loads(result.stdout)["step"] == read_trainer_state(run)["step"]


@pytest.mark.parametrize(("every_steps", "saved_step"), [("1", 1), ("null", 0)])
def test_a_non_finite_loss_preserves_the_last_valid_checkpoint(recipe, run, every_steps, saved_step):
    # The first step leaves huge but finite weights, and the second overflows.
    overrides = ("optimizer.lr=1e30", f"checkpoint.every_steps={every_steps}", "--nproc=2")
    result = train(recipe, run, *CLASSIFY_OVERRIDES, *overrides, status=1)
    assert f"the last checkpoint is valid and from step {saved_step};" in get_error_message(result.stderr)
    assert (read_trainer_state(run)["step"], get_status(run)["state"]) == (saved_step, "failed")
    for name in list_checkpoints(run):
        assert all(np.isfinite(tensor).all() for tensor in load_file(run / "checkpoints" / name).values())


def test_denormals_are_flushed_on_every_thread(recipe, run):
    overrides = ("backbone.width=16", "threads=2", "eval_every=0", "optimizer.lr=0", "--resume")
    train(recipe, run, *overrides, "max_steps=1")
    tensors = load_file(get_last_checkpoint(run))
    largest_name = max(
        (name for name in tensors if name.startswith("model.")), key=lambda name: tensors[name].size
    )
    tensors[largest_name] = np.full_like(tensors[largest_name], 1e-40)
    edited_metadata = read_metadata(get_last_checkpoint(run))
    del edited_metadata["headrace_checksum"]
    save_file(tensors, get_last_checkpoint(run), edited_metadata)
    train(recipe, run, *overrides, "max_steps=2")
    assert not load_file(get_last_checkpoint(run))[largest_name].any()
