import json
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from safetensors.numpy import load_file, save_file
from tiny_runs import (
    EXECUTABLE,
    STEPS_PER_EPOCH,
    UNLIMITED_EPOCHS,
    assert_same_bits,
    compute_run_distance,
    get_error_message,
    get_last_checkpoint,
    get_status,
    list_checkpoints,
    read_log,
    read_metadata,
    read_results,
    read_trainer_state,
    run_expecting_error,
    run_headrace,
    start_training,
    train,
    wait_for_steps,
)


def read_all_files(run):
    return {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}


def assert_same_results(run, other_run):
    assert read_results(run) == [pytest.approx(line, rel=1e-6) for line in read_results(other_run)]


@pytest.mark.parametrize(
    "overrides",
    [
        [],
        ["optimizer={name: adamw}", "ema=0.9", "accumulate=3", "schedule={name: plateau, patience: 0}"],
    ],
    ids=["default", "all-state"],
)
def test_a_repeatedly_resumed_run_matches_an_uninterrupted_run(recipe, run, tmp_path, overrides):
    train(recipe, tmp_path / "uninterrupted", *overrides)
    for limit_override in ("max_steps=0", "max_steps=1", "stop_at_epoch=1", "max_steps=5", "max_steps=null"):
        train(recipe, run, *overrides, limit_override, "--resume")
    assert_same_bits(run, tmp_path / "uninterrupted")
    assert_same_results(run, tmp_path / "uninterrupted")
    assert list_checkpoints(run) == list_checkpoints(tmp_path / "uninterrupted")


def test_a_two_process_run_resumes_on_three_processes(recipe, float64_run, run, tmp_path):
    train(recipe, tmp_path / "one", "precision=float64", "max_steps=7")
    train(recipe, run, "precision=float64", "max_steps=6", "--nproc=2")
    assert read_trainer_state(run)["cursor"] == {"epoch": 1, "position": 26}
    train(recipe, run, "precision=float64", "max_steps=7", "--nproc=3", "--resume")
    # The momentum buffers contain the raw gradient of the first step after the change.
    assert compute_run_distance(run, tmp_path / "one", "optimizer.") < 1e-8
    train(recipe, run, "precision=float64", "--nproc=3", "--resume")
    assert compute_run_distance(run, float64_run, "model.") < 1e-8
    assert_same_results(run, float64_run)


@pytest.mark.parametrize(
    ("stop_signal", "process_count"), [(signal.SIGINT, 1), (signal.SIGTERM, 2), (signal.SIGUSR1, 3)], ids=str
)
def test_a_signal_saves_a_checkpoint_that_resumes_bit_for_bit(
    recipe, run, tmp_path, stop_signal, process_count
):
    overrides = (UNLIMITED_EPOCHS, "log_every=1", f"--nproc={process_count}")
    with start_training(recipe, run, *overrides) as job:
        wait_for_steps(run)
        job.send_signal(stop_signal)
        assert (job.wait(30), job.stderr.read()) == (128 + stop_signal, "")
    step = read_trainer_state(run)["step"]
    assert (step, get_status(run)["reason"]) == (
        read_log(run, "steps.jsonl")[-1]["step"],
        f"by {stop_signal.name}",
    )
    train(recipe, run, *overrides, f"max_steps={step + 5}", "--resume")
    train(recipe, tmp_path / "uninterrupted", *overrides, f"max_steps={step + 5}")
    assert_same_bits(run, tmp_path / "uninterrupted")
    assert read_results(run) == read_results(tmp_path / "uninterrupted")


@pytest.mark.parametrize("mode", ["min", "max"])
def test_the_best_and_the_periodic_checkpoints_are_kept(recipe, run, mode):
    checkpoint_override = "checkpoint={keep_best: 2, every_steps: 7, every_epochs: 5, keep_periodic: 3}"
    train(
        recipe,
        run,
        "epochs=6",
        "monitor=train/loss",
        f"monitor_mode={mode}",
        checkpoint_override,
        "--nproc=2",
    )
    sorted_epochs = sorted(read_log(run), key=lambda line: line["train/loss"], reverse=mode == "max")
    best_names = [
        f"best-epoch{line['epoch']:04}-train_loss-{line['train/loss']:.4f}" for line in sorted_epochs[:2]
    ]
    periodic_names = ["epoch0004-step00000014", "epoch0005-step00000020", "epoch0006-step00000021"]
    assert list_checkpoints(run) == sorted(
        f"{name}.safetensors" for name in [*best_names, *periodic_names, "last"]
    )


def test_every_minutes_saves_time_based_checkpoints(recipe, run):
    train(recipe, run, "epochs=1", "checkpoint={keep_best: 0, every_minutes: 0}", "--nproc=2")
    assert len(list_checkpoints(run)) == STEPS_PER_EPOCH + 1


def test_a_rejected_start_leaves_the_run_directory_unchanged(recipe, copied_run, train_data_copy):
    original_files = read_all_files(copied_run)
    assert "--resume" in run_expecting_error("train", recipe, "--out", copied_run, "--nproc=2")
    resume_command = ("train", recipe, "--out", copied_run, "--resume")
    assert "seed is 3, but 0 in the run" in run_expecting_error(*resume_command, "seed=3", "--nproc=2")
    assert "data.views[1][0].size is 6, but 8" in run_expecting_error(
        *resume_command, "data.views[1][0].size=6"
    )
    assert "epochs is 2, but 3" in run_expecting_error(*resume_command, "epochs=2")
    shutil.copy(train_data_copy / "blue" / "003.png", train_data_copy / "blue" / "000.png")
    assert "data.train has different pixels" in run_expecting_error(
        *resume_command, f"data.train={train_data_copy}"
    )
    (train_data_copy / "blue" / "000.png").rename(train_data_copy / "red" / "000.png")
    assert "data.train has different samples or labels" in run_expecting_error(
        *resume_command, f"data.train={train_data_copy}"
    )
    (train_data_copy / "red" / "000.png").unlink()
    assert "data.train has 52 samples, but 53" in run_expecting_error(
        *resume_command, f"data.train={train_data_copy}"
    )
    assert read_all_files(copied_run) == original_files


def test_resume_allows_more_epochs_and_moved_data(recipe, finished_run, copied_run, train_data_copy):
    train(recipe, copied_run, "--resume", "epochs=5", f"data.train={train_data_copy}", "optimizer.lr=2e-1")
    assert read_log(copied_run)[:3] == read_log(finished_run)
    assert [line["step"] for line in read_log(copied_run)] == [
        STEPS_PER_EPOCH * epoch for epoch in (1, 2, 3, 4, 5)
    ]


def test_two_jobs_cannot_share_a_run_directory(recipe, run):
    with start_training(recipe, run, UNLIMITED_EPOCHS) as job:
        wait_for_steps(run)
        assert get_status(run)["state"] == "running"
        assert "in use by another job" in run_expecting_error(
            "train", recipe, "--out", run, UNLIMITED_EPOCHS, "--resume"
        )
        assert job.poll() is None
    assert get_status(run)["state"] == "failed"


@pytest.mark.parametrize("kept_fraction", [0, 0.01, 0.9])
def test_a_truncated_checkpoint_is_rejected_with_the_path_of_an_earlier_one(
    recipe, finished_run, copied_run, kept_fraction
):
    checkpoint_bytes = get_last_checkpoint(copied_run).read_bytes()
    get_last_checkpoint(copied_run).write_bytes(
        checkpoint_bytes[: int(len(checkpoint_bytes) * kept_fraction)]
    )
    original_files = read_all_files(copied_run)
    message = run_expecting_error("train", recipe, "--out", copied_run, "--resume", "--nproc=2")
    assert "last.safetensors is truncated" in message
    assert read_all_files(copied_run) == original_files

    shutil.copy(message.rpartition("such as ")[2], get_last_checkpoint(copied_run))
    train(recipe, copied_run, "--resume")
    assert_same_bits(copied_run, finished_run)
    assert read_results(copied_run) == read_results(finished_run)


def test_logs_are_preserved_if_the_checkpoint_is_deleted(recipe, finished_run, copied_run):
    get_last_checkpoint(copied_run).unlink()
    assert "has logs, but no checkpoints/last" in run_expecting_error(
        "train", recipe, "--out", copied_run, "--resume"
    )
    assert read_log(copied_run) == read_log(finished_run)


def test_a_newer_checkpoint_format_is_rejected(copied_run):
    save_file(
        load_file(get_last_checkpoint(copied_run)),
        get_last_checkpoint(copied_run),
        read_metadata(get_last_checkpoint(copied_run)) | {"headrace_checkpoint": "2"},
    )
    assert "has checkpoint format 2" in run_expecting_error("eval", copied_run)


def test_a_full_disk_loses_no_checkpoint(recipe, finished_run, run, tmp_path):
    # The disk fits the last checkpoint, its replacement, and at most one periodic checkpoint.
    disk_bytes = int(get_last_checkpoint(finished_run).stat().st_size * 3.5)
    script = """mount -t tmpfs -o "size=$1" tmpfs disk && "${@:2}"; status=$?; cp -r disk run; exit $status"""
    overrides = ("checkpoint={keep_best: 0, every_steps: 3}", "--nproc=2")
    (tmp_path / "disk").mkdir()
    command = [
        "unshare",
        "-rm",
        "bash",
        "-c",
        script,
        "-",
        str(disk_bytes),
        EXECUTABLE,
        "train",
        recipe,
        *overrides,
    ]
    result = subprocess.run([*command, "--out=disk"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert "safetensors cannot be written (No space left on device)" in get_error_message(result.stderr)
    assert "epoch0001-step00000003.safetensors" in list_checkpoints(run)
    for name in list_checkpoints(run):
        load_file(run / "checkpoints" / name)

    assert f"resuming after step {STEPS_PER_EPOCH}" in train(recipe, run, *overrides, "--resume").stderr
    train(recipe, tmp_path / "uninterrupted", *overrides)
    assert_same_bits(run, tmp_path / "uninterrupted")
    assert read_results(run) == read_results(tmp_path / "uninterrupted")


def test_a_format_1_checkpoint_evaluates_and_resumes(recipe, run):
    # Release 0.1.0 wrote this file. Never regenerate it: users have files in this format.
    get_last_checkpoint(run).parent.mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("format1.safetensors"), get_last_checkpoint(run))
    stored_metrics = dict(read_trainer_state(run)["latest"])
    data_overrides = [f"data.{split}={recipe.parent / split}" for split in ("train", "val")]
    metrics = json.loads(run_headrace("eval", run, *data_overrides).stdout)
    assert [metrics[key] for key in ("val/top1", "val/knn_top1")] == [
        stored_metrics["val/top1"],
        stored_metrics["val/knn_top1"],
    ]

    assert "resuming after step 4" in train(recipe, run, "backbone.width=2", "--resume").stderr
    assert [line["step"] for line in read_log(run)] == [8, 12]
