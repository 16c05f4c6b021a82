"""A tiny dataset and recipe, with helpers that run the CLI on them and read its output files."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import yaml
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import load_file

EXECUTABLE = os.environ.get("HEADRACE_PROGRAM", str(Path(sys.executable).with_name("headrace")))
# The sizes are prime, and the last partial batch of the training set has one sample.
TRAIN_SAMPLE_COUNT, VAL_SAMPLE_COUNT, BATCH_SIZE = 53, 29, 13
STEPS_PER_EPOCH = TRAIN_SAMPLE_COUNT // BATCH_SIZE
UNLIMITED_EPOCHS = "epochs=100000"


def write_images(directory, count, classes=("blue", "green", "red"), seed=0):
    """Writes `count` noise images, tinted by class, into one subdirectory per class."""
    rng = np.random.default_rng(seed)
    for index in range(count):
        label = index % len(classes)
        pixels = rng.integers(0, 200, (12, 12, 3), dtype=np.uint8)
        pixels[..., label % 3] += 25
        (directory / classes[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(directory / classes[label] / f"{index:03}.png")
    return directory


def write_recipe(directory):
    view = [{"name": "RandomResizedCrop", "size": 8, "scale": [0.5, 1]}, "RandomHorizontalFlip"]
    recipe = {
        "task": {"name": "simclr", "projector": [16, 8], "knn_k": 3},
        "backbone": {"name": "resnet18", "width": 4, "stem": "small"},
        "data": {
            "train": str(write_images(directory / "train", TRAIN_SAMPLE_COUNT)),
            "val": str(write_images(directory / "val", VAL_SAMPLE_COUNT, seed=1)),
            "views": [view, list(view)],
        },
        "optimizer": {"name": "sgd", "lr": 0.2},
        "epochs": 3,
        "global_batch_size": BATCH_SIZE,
        "log_every": 3,
        "device": "cpu",
        "threads": 1,
    }
    (directory / "tiny.yaml").write_text(yaml.safe_dump(json.loads(json.dumps(recipe))))
    return directory / "tiny.yaml"


CLASSIFY_OVERRIDES = (
    "task={name: classify}",
    "data.views=[{name: RandomResizedCrop, size: 8, scale: [0.5, 1]}]",
)


def run_headrace(*arguments, status=0, **options):
    command = [EXECUTABLE, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert result.returncode == status, result.stderr
    return result


def train(recipe, output_directory, *arguments, **options):
    return run_headrace("train", recipe, "--out", output_directory, *arguments, **options)


def get_error_message(stderr):
    """Returns the error message, and asserts that it is the only one and the last line of `stderr`."""
    lines = stderr.splitlines()
    assert [line for line in lines if "error" in line.lower()] == lines[-1:], stderr
    assert lines[-1].startswith("error: "), stderr
    return lines[-1]


def run_expecting_error(*arguments, **options):
    """Runs the CLI, asserts exit status 2 (invalid input), and returns the error message."""
    return get_error_message(run_headrace(*arguments, status=2, **options).stderr)


@contextmanager
def start_process(command, **options):
    """Starts `command` in a new process group, and kills the group when the block exits."""
    pipe = subprocess.PIPE
    process = subprocess.Popen(
        list(map(str, command)), stdout=pipe, stderr=pipe, text=True, start_new_session=True, **options
    )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def start_training(recipe, output_directory, *arguments, **options):
    return start_process(
        [EXECUTABLE, "train", recipe, "--out", output_directory, "--quiet", *arguments], **options
    )


def wait_until(condition, timeout_seconds=60, poll_seconds=0.01):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition is still false after {timeout_seconds} s"
        time.sleep(poll_seconds)
    return result


def wait_for_steps(run):
    wait_until(lambda: (run / "steps.jsonl").exists() and (run / "steps.jsonl").stat().st_size > 0)


def list_child_pids(pid):
    """Returns the child process IDs in creation order, which is rank order for a launcher."""
    return [int(field) for field in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def is_alive(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def find_free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def read_log(run, name="metrics.jsonl"):
    return [json.loads(line) for line in (run / name).read_text().splitlines()]


def read_results(run):
    """Returns the epoch and step logs without the values that depend on timing or on the host."""
    deterministic_keys = ("epoch", "step", "samples", "lr")
    return [
        {
            key: value
            for key, value in line.items()
            if key in deterministic_keys or key.startswith(("train/", "val/"))
        }
        for line in read_log(run) + read_log(run, "steps.jsonl")
    ]


def get_last_checkpoint(run):
    return run / "checkpoints" / "last.safetensors"


def list_checkpoints(run):
    return sorted(path.name for path in (run / "checkpoints").glob("*.safetensors"))


def read_metadata(path):
    with safe_open(path, "np") as file:
        return file.metadata()


def read_trainer_state(run):
    return json.loads(read_metadata(get_last_checkpoint(run))["state"])


def get_status(run):
    return json.loads(run_headrace("runs", run, "--json").stdout)


def assert_same_bits(run, other_run):
    tensors, other_tensors = load_file(get_last_checkpoint(run)), load_file(get_last_checkpoint(other_run))
    assert tensors.keys() == other_tensors.keys()
    assert [name for name in tensors if tensors[name].tobytes() != other_tensors[name].tobytes()] == []


def compute_run_distance(run, other_run, prefix=""):
    """Returns the relative L2 distance between the two runs' tensors whose names start with `prefix`."""
    vector, other_vector = (
        np.concatenate([value.ravel() for name, value in sorted(tensors.items()) if name.startswith(prefix)])
        for tensors in (load_file(get_last_checkpoint(run)), load_file(get_last_checkpoint(other_run)))
    )
    return np.linalg.norm(vector - other_vector) / np.linalg.norm(other_vector)
