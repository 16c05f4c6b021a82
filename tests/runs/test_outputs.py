"""Tests that commands overwrite only headrace's outputs, clean up on signals and report write errors."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file
from segment_data import CLASS_COUNT, write_masks
from tiny_runs import (
    CLASSIFY_OVERRIDES,
    EXECUTABLE,
    get_error_message,
    get_last_checkpoint,
    is_alive,
    list_child_pids,
    read_log,
    read_metadata,
    run_expecting_error,
    run_headrace,
    start_process,
    train,
    wait_until,
    write_images,
)

import headrace as hr

FOREIGN_FILE_WRITERS = {
    "labels.csv": lambda path: path.write_text("path,label\na.png,cat\n"),
    "features.npy": lambda path: np.save(path, np.ones((3, 4), np.float32)),
    "features.paths.csv": lambda path: path.write_text("path\na.png\n"),
    "photo.png": lambda path: Image.new("RGB", (8, 8)).save(path),
    "model.safetensors": lambda path: save_file({"weight": np.ones(3)}, path),
    "model.onnx": lambda path: path.write_bytes(b"\x08\x08\x12\x07pytorch"),
}


@pytest.mark.parametrize("name", FOREIGN_FILE_WRITERS)
def test_a_command_overwrites_only_files_that_headrace_wrote(recipe, finished_run, tmp_path, name):
    path = tmp_path / name
    output_path = tmp_path / name.replace(".paths.csv", ".npy")
    predict_command = ("predict", finished_run, recipe.parent / "val", "--out")
    commands = {".csv": predict_command, ".npy": predict_command, ".png": ("preview", recipe, "--out")}
    command = (*commands.get(output_path.suffix, ("export", finished_run)), output_path)
    FOREIGN_FILE_WRITERS[name](path)
    original_bytes = path.read_bytes()
    assert "would be overwritten" in run_expecting_error(*command)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], original_bytes)
    path.unlink()
    run_headrace(*command)
    first_inode = path.stat().st_ino
    run_headrace(*command)
    assert path.stat().st_ino != first_inode


def test_predict_does_not_overwrite_its_training_data(recipe, finished_run, tmp_path):
    predict_command = ("predict", finished_run, recipe.parent / "val", "--out", tmp_path / "labels.csv")
    run_headrace(*predict_command)
    assert "is an input" in run_expecting_error(*predict_command, f"data.train={tmp_path / 'labels.csv'}")


def test_a_job_does_not_write_into_a_new_run_at_its_path(recipe, run):
    new_files = {}

    def read_files():
        return {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}

    def replace_run(event):
        if event.kind == "epoch" and not new_files:
            shutil.rmtree(run)
            train(recipe, run, "backbone.width=2")
            new_files.update(read_files())

    with pytest.raises(RuntimeError, match="was deleted, moved or replaced"):
        hr.train(recipe, out=run, callbacks=[replace_run], quiet=True)
    assert get_last_checkpoint(run) in new_files
    assert read_files() == new_files


def terminate_predict(run, image_path, output_path, tmp_path, stop_signal):
    """Sends `stop_signal` to a long prediction once it has started to write, and returns its exit status."""
    (tmp_path / "list.txt").write_text(f"{image_path}\n" * 100_000)
    (tmp_path / "output").mkdir()
    with start_process([EXECUTABLE, "predict", run, tmp_path / "list.txt", "--out", output_path]) as process:
        wait_until(lambda: any(path.is_file() for path in (tmp_path / "output").rglob("*")))
        process.send_signal(stop_signal)
        return process.wait(30)


@pytest.mark.parametrize(("name", "stop_signal"), [("a.csv", signal.SIGTERM), ("a.npy", signal.SIGUSR1)])
def test_a_terminated_prediction_leaves_no_file(recipe, finished_run, tmp_path, name, stop_signal):
    image_path = recipe.parent / "val" / "blue" / "000.png"
    assert (
        terminate_predict(finished_run, image_path, tmp_path / "output" / name, tmp_path, stop_signal)
        == -stop_signal
    )
    assert os.listdir(tmp_path / "output") == []


def test_a_terminated_prediction_of_masks_leaves_no_file(recipe, run, tmp_path):
    root = write_masks(tmp_path / "masks") / "train"
    task_override = f"task={{name: segment, classes: {CLASS_COUNT}, width: 8}}"
    data_overrides = (f"data.train={root}", "data.val=null", "data.views=[{name: RandomCrop, size: 32}]")
    train(recipe, run, task_override, "backbone.stem=standard", *data_overrides, "max_steps=0")
    image_path = root / "images" / "00.png"
    exit_status = terminate_predict(run, image_path, tmp_path / "output", tmp_path, signal.SIGTERM)
    assert (exit_status, os.listdir(tmp_path / "output")) == (128 + signal.SIGTERM, [])


def test_a_terminated_export_leaves_no_child_process(finished_run, tmp_path):
    interpreter = tmp_path / "python"
    interpreter.write_text('#!/bin/sh\n: > "$0.started"\nexec sleep 600\n')
    interpreter.chmod(0o755)
    environment = os.environ | {"HEADRACE_PYTHON": str(interpreter)}
    with start_process(
        [EXECUTABLE, "export", finished_run, tmp_path / "model.onnx"], env=environment
    ) as process:
        wait_until((tmp_path / "python.started").exists)
        (child_pid,) = list_child_pids(process.pid)
        process.terminate()
        assert process.wait(30) == -signal.SIGTERM
        wait_until(lambda: not is_alive(child_pid))
    assert sorted(os.listdir(tmp_path)) == ["python", "python.started"]


def test_a_failed_write_to_standard_output_is_an_error(recipe, finished_run):
    commands = [
        ["eval", finished_run],
        ["eval", finished_run, "--nproc=2"],
        ["predict", finished_run, recipe.parent / "val"],
        ["runs", finished_run],
        ["recipes", "simclr-small"],
        ["--version"],
    ]
    with Path("/dev/full").open("w") as full_device:
        for command in commands:
            result = subprocess.run(
                [EXECUTABLE, *command], stdout=full_device, stderr=subprocess.PIPE, text=True
            )
            assert result.returncode == 1, command
            assert "standard output cannot be written" in get_error_message(result.stderr)


def test_closed_standard_descriptors_are_not_reused_for_logs(recipe, finished_run, run):
    command_prefix = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", EXECUTABLE]
    assert subprocess.run([*command_prefix, "train", recipe, "--out", run]).returncode == 0
    for name in ("metrics.jsonl", "steps.jsonl"):
        assert len(read_log(run, name)) == len(read_log(finished_run, name))
    assert subprocess.run([*command_prefix, "eval", run]).returncode == 1


def test_quiet_shows_data_warnings_once(recipe, run, train_data_copy):
    (train_data_copy / "blue" / "notes.gif").write_bytes(b"GIF89a")
    results = [
        train(recipe, run, f"data.train={train_data_copy}", "max_steps=0", "--quiet", "--nproc=2"),
        run_headrace("eval", run, f"data.val={train_data_copy}", "--quiet"),
        run_headrace("predict", run, train_data_copy, "--quiet"),
        run_headrace("pack", train_data_copy, run / "data.pack", "--quiet"),
    ]
    for result in results:
        (line,) = result.stderr.splitlines()
        assert line.startswith("warning: ")
        assert "gif" in line


def test_class_names_survive_the_checkpoint_and_the_export(recipe, run, tmp_path):
    image_directory = write_images(tmp_path / "images", 15, classes=("007", os.fsdecode(b"caf\xe9"), "no"))
    train(
        recipe,
        run,
        *CLASSIFY_OVERRIDES,
        f"data.train={image_directory}",
        f"data.val={image_directory}",
        "epochs=1",
    )
    assert json.loads(run_headrace("eval", run).stdout)["val/top1"] == read_log(run)[-1]["val/top1"]
    run_headrace("export", run, tmp_path / "model.safetensors")
    assert json.loads(read_metadata(tmp_path / "model.safetensors")["classes"]) == ["007", "caf\ufffd", "no"]
