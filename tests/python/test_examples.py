"""Runs the examples, on images whose color determines their class, and the benchmark harness."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from images import make_image, make_images
from PIL import Image

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"
CPU_ENVIRONMENT = {
    "JAX_PLATFORMS": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
    "GLOO_SOCKET_IFNAME": "lo",
    "KERAS_BACKEND": "tensorflow",
}


@pytest.fixture(scope="module")
def color_dataset(tmp_path_factory):
    root = tmp_path_factory.mktemp("colors")
    for index in range(83):
        pixels = make_image(index) // 2
        pixels[..., index % 3] += 120
        (root / "rgb"[index % 3]).mkdir(exist_ok=True)
        Image.fromarray(pixels).save(root / "rgb"[index % 3] / f"{index}.jpg")
    return root


def run_example(name, data_path, cwd, *arguments):
    command = [sys.executable, EXAMPLES_DIRECTORY / name, data_path, *arguments]
    result = subprocess.run(
        command, cwd=cwd, env=os.environ | CPU_ENVIRONMENT, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr
    return re.findall(r"epoch \d: (.*)", result.stdout)


@pytest.mark.parametrize("name", ["pytorch_loop.py", "jax_loop.py"])
def test_a_basic_training_loop_learns(name, color_dataset, tmp_path):
    epoch_lines = run_example(name, color_dataset, tmp_path)
    assert len(epoch_lines) == 4 and float(epoch_lines[-1].split()[-1]) > 0.9


def test_lightning_on_two_processes_runs_every_step_on_every_sample_once(color_dataset, tmp_path):
    expected = [f"step {6 * epoch}, 83 samples, 83 distinct" for epoch in (1, 2, 3, 4)]
    assert run_example("lightning_ddp.py", color_dataset, tmp_path) == expected


def test_keras_on_two_replicas_runs_every_step_and_learns(color_dataset, tmp_path):
    epoch_lines = run_example("keras_mirrored.py", color_dataset, tmp_path)
    assert [line.split(",")[0] for line in epoch_lines] == ["step 5", "step 10", "step 15", "step 20"]
    assert float(epoch_lines[-1].split()[-1]) > 0.9


def test_keras_learns_masks_from_tfrecords_as_indices_and_one_hot(tmp_path):
    from shards import IMAGE_KEY, MASK_KEY, encode_image, write_tfrecord

    records = [
        {IMAGE_KEY: encode_image(pixels, "JPEG"), MASK_KEY: encode_image(pixels.argmax(2))}
        for pixels in make_images(40)
    ]
    write_tfrecord(tmp_path / "train.tfrecord", records)
    epoch_lines = run_example("keras_segmentation.py", tmp_path / "train.tfrecord", tmp_path, "3")
    assert [line.split(",")[0] for line in epoch_lines] == ["indices"] * 4 + ["one-hot"] * 4
    # A uniform prediction over 3 classes has a cross-entropy of ln(3) = 1.1.
    assert all(float(line.split()[-1]) < 0.35 for line in epoch_lines[3::4])


def test_the_benchmark_harness_reports_that_center_crops_match_pillow(image_directory):
    command = [
        sys.executable,
        EXAMPLES_DIRECTORY.parent / "benchmarks/loader/compare.py",
        image_directory,
        "--rows",
        "center",
    ]
    command += ["--loaders", "headrace", "--rounds", "1", "--seconds", "0.01"]
    (distance,) = re.findall(
        r"headrace .* ([\d.]+) levels from Pillow", subprocess.check_output(command, text=True)
    )
    assert float(distance) < 1
