"""Tests what --resume accepts and rejects, and which directory and checkpoint the commands select."""

import json
import os
import shutil

import numpy as np
import pytest
from box_scenes import write_yolo
from PIL import Image
from segment_data import CLASS_COUNT, write_masks
from tiny_runs import (
    CLASSIFY_OVERRIDES,
    EXECUTABLE,
    STEPS_PER_EPOCH,
    assert_same_bits,
    get_last_checkpoint,
    read_log,
    run_expecting_error,
    run_headrace,
    train,
    write_images,
)


def resume_expecting_error(recipe, run, *arguments):
    return run_expecting_error("train", recipe, "--out", run, "--resume", *arguments)


def test_resume_compares_the_contents_of_pretrained_weights(recipe, finished_run, float64_run, run, tmp_path):
    original_path, moved_path = tmp_path / "original.safetensors", tmp_path / "moved.safetensors"
    shutil.copy(get_last_checkpoint(finished_run), original_path)
    train(recipe, run, f"backbone.weights={original_path}", "max_steps=1")
    assert "backbone.weights is" in resume_expecting_error(
        recipe, run, f"backbone.weights={float64_run}", "--nproc=2"
    )
    assert "backbone.weights is not set" in resume_expecting_error(recipe, run)
    original_path.rename(moved_path)
    resume_result = train(recipe, run, f"backbone.weights={moved_path}", "max_steps=2", "--resume")
    assert "resuming after step 1" in resume_result.stderr


def test_resume_accepts_a_new_learning_rate_if_steps_remain(recipe, run):
    overrides = ("schedule={name: constant}", "optimizer.lr_scaling=none", "log_every=1")
    train(recipe, run, *overrides, "max_steps=2")
    resume_result = train(
        recipe, run, *overrides, "optimizer.lr=0.05", "clip_norm=1", "--resume", "--nproc=2"
    )
    assert resume_result.stderr.count("optimizer.lr changes from 0.2 to 0.05 after step 2") == 1
    assert [line["lr"] for line in read_log(run, "steps.jsonl")] == [0.2] * 2 + [0.05] * (
        3 * STEPS_PER_EPOCH - 2
    )
    assert "no steps left" in resume_expecting_error(
        recipe, run, *overrides, "optimizer.lr=0.01", "clip_norm=1"
    )


def test_resume_rejects_a_single_changed_image(recipe, copied_run, train_data_copy):
    for path in sorted(train_data_copy.glob("blue/*.png"))[:6]:
        original_bytes = path.read_bytes()
        Image.new("RGB", (12, 12)).save(path)
        assert "data.train has different" in resume_expecting_error(
            recipe, copied_run, f"data.train={train_data_copy}"
        )
        path.write_bytes(original_bytes)


def test_resume_accepts_one_repaired_file_in_a_thousand(recipe, run, tmp_path):
    image_directory = write_images(tmp_path / "images", 1000)
    paths = sorted(image_directory.glob("blue/*.png"))
    original_bytes = paths[1].read_bytes()
    paths[1].write_bytes(original_bytes[:100])
    overrides = (f"data.train={image_directory}", "data.on_error=skip", "eval_every=0")
    train(recipe, run, *overrides, "max_steps=1")
    paths[1].write_bytes(original_bytes)
    assert "1 data file(s) have changed" in train(recipe, run, *overrides, "max_steps=2", "--resume").stderr
    Image.new("RGB", (12, 12)).save(paths[2])
    assert "in at least 2 sample(s)" in resume_expecting_error(recipe, run, *overrides)


def test_resume_rejects_changed_masks_and_accepts_a_moved_color_map(recipe, run, tmp_path):
    root = write_masks(tmp_path / "masks")
    (tmp_path / "colors.txt").write_text(
        "".join(f"{label} 0 0 class{label}\n" for label in range(CLASS_COUNT))
    )
    task_override = f"task={{name: segment, classes: {CLASS_COUNT}, width: 8}}"
    data_overrides = (
        f"data.train={root / 'train'}",
        "data.val=null",
        "data.views=[{name: RandomCrop, size: 32}]",
    )
    overrides = (task_override, "backbone.stem=standard", *data_overrides)
    train(recipe, run, *overrides, f"data.colors={tmp_path / 'colors.txt'}", "max_steps=1")
    overrides += (f"data.colors={(tmp_path / 'colors.txt').rename(tmp_path / 'moved.txt')}",)
    assert "resuming after step 1" in train(recipe, run, *overrides, "max_steps=2", "--resume").stderr
    path = root / "train" / "masks" / "07.png"
    Image.fromarray(np.array(Image.open(path))[::-1]).save(path)
    assert "data.train has different pixels or masks" in resume_expecting_error(recipe, run, *overrides)


def test_resume_accepts_moved_annotations_and_names(recipe, run, tmp_path):
    def make_overrides(root):
        paths = {"train": "images/train", "annotations": "labels/train", "names": "names.txt"}
        overrides = ["task={name: detect, width: 0.1}", "backbone.stem=standard", "data.val=null"]
        overrides.append("data.views=[{name: RandomCrop, size: 64}]")
        return overrides + [f"data.{key}={root / path}" for key, path in paths.items()]

    root = write_yolo(tmp_path / "boxes", 2).parent
    (root / "names.txt").write_text("cat\ndog\n")
    train(recipe, run, *make_overrides(root), "max_steps=1")
    overrides = make_overrides(root := root.rename(tmp_path / "moved"))
    assert "resuming after step 1" in train(recipe, run, *overrides, "max_steps=2", "--resume").stderr
    (root / "names.txt").write_text("dog\ncat\n")
    assert "data.train has different samples or labels" in resume_expecting_error(recipe, run, *overrides)


def test_resume_ignores_the_directories_of_failed_starts(recipe, finished_run, tmp_path):
    run_headrace("train", recipe, "max_steps=2", cwd=tmp_path)
    (run,) = (tmp_path / "runs").iterdir()
    (tmp_path / "bad.pth").write_text("not weights")
    run_expecting_error("train", recipe, "backbone.weights=bad.pth", cwd=tmp_path)
    assert list((tmp_path / "runs").iterdir()) == [run]
    # This run fails after its first checkpoint. The empty directory simulates a run killed at startup.
    run_expecting_error("train", recipe, "monitor=val/unknown", cwd=tmp_path)
    (tmp_path / "runs" / "tiny-29990101-000000").mkdir()
    assert "resuming after step 2" in run_headrace("train", recipe, "--resume", cwd=tmp_path).stderr
    assert_same_bits(run, finished_run)


@pytest.mark.parametrize("corrupt_section", ["tensors", "state"])
def test_a_corrupt_checkpoint_is_rejected(recipe, copied_run, run, corrupt_section):
    checkpoint_bytes = get_last_checkpoint(copied_run).read_bytes()
    corrupt_state_bytes = checkpoint_bytes.replace(b'\\"position\\":0', b'\\"position\\":1')
    get_last_checkpoint(copied_run).write_bytes(
        checkpoint_bytes[:-4096] + bytes(4096) if corrupt_section == "tensors" else corrupt_state_bytes
    )
    assert "headrace_checksum" in resume_expecting_error(recipe, copied_run)
    assert "headrace_checksum" in run_expecting_error("eval", copied_run)
    weights_override = f"backbone.weights={copied_run}"
    assert "headrace_checksum" in run_expecting_error(
        "train", recipe, weights_override, "--out", run.with_name("other")
    )


def test_the_default_checkpoint_is_the_best_only_after_early_stopping(recipe, run, tmp_path):
    def evaluate_run(*arguments):
        return json.loads(run_headrace("eval", run, *arguments).stdout)

    def export_run(*arguments):
        run_headrace("export", run, tmp_path / "model.safetensors", *arguments)
        return (tmp_path / "model.safetensors").read_bytes()

    overrides = (
        *CLASSIFY_OVERRIDES,
        "epochs=30",
        "monitor=train/loss",
        "monitor_mode=max",
        "early_stopping.patience=3",
    )
    train(recipe, run, *overrides, f"max_steps={STEPS_PER_EPOCH + 1}")
    assert evaluate_run() == evaluate_run("--checkpoint=last") != evaluate_run("--checkpoint=best")
    assert "finished early" in train(recipe, run, *overrides, "--resume").stderr
    assert evaluate_run() == evaluate_run("--checkpoint=best") != evaluate_run("--checkpoint=last")
    assert export_run() == export_run("--checkpoint=best") != export_run("--checkpoint=last")


def test_the_best_checkpoint_is_found_after_a_rollback(recipe, run):
    train(recipe, run, "epochs=6", "monitor=train/loss", "checkpoint.every_epochs=1")
    assert not list(run.glob("checkpoints/best-epoch0001-*"))
    expected = run_headrace("eval", run, "--checkpoint=best").stdout
    shutil.copy(next(run.glob("checkpoints/epoch0001-*")), get_last_checkpoint(run))
    assert run_headrace("eval", run, "--checkpoint=best").stdout == expected


def test_the_memory_of_resume_does_not_grow_with_the_step_log(recipe, run, tmp_path):
    def measure_peak_bytes(directory):
        arguments = [EXECUTABLE, "train", str(recipe), "--out", str(directory), "--resume", "--quiet"]
        _, wait_status, usage = os.wait4(os.posix_spawn(EXECUTABLE, arguments, os.environ), 0)
        assert wait_status == 0
        return usage.ru_maxrss * 1024

    train(recipe, run, "log_every=1", "stop_at_epoch=1")
    long_run = shutil.copytree(run, tmp_path / "long")
    lines = (run / "steps.jsonl").read_text().splitlines(keepends=True)
    (long_run / "steps.jsonl").write_text(lines[0] * 150_000 + "".join(lines[1:]))
    log_bytes = (long_run / "steps.jsonl").stat().st_size
    assert measure_peak_bytes(long_run) - measure_peak_bytes(run) < log_bytes / 2
    assert (long_run / "steps.jsonl").stat().st_size > log_bytes
