"""Builds examples/custom_task against the installed package, and trains with it."""

import json
import subprocess
from pathlib import Path

import parity
import yaml
from tiny_runs import EXECUTABLE, compute_run_distance

EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "examples/custom_task"


def run_command(*command):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_a_custom_task_trains_identically_on_one_and_two_processes(tmp_path, images):
    prefix, build_directory = tmp_path / "prefix", tmp_path / "build"
    run_command(
        "cmake",
        "--install",
        Path(EXECUTABLE).resolve().parents[1],
        "--prefix",
        prefix,
        "--component",
        "trainer",
    )
    assert "simclr-small" in run_command(prefix / "bin/headrace", "recipes")
    assert not (prefix / "include/headrace/train").exists()
    run_command(
        "cmake",
        "-S",
        EXAMPLE_DIRECTORY,
        "-B",
        build_directory,
        "-G",
        "Ninja",
        f"-DCMAKE_PREFIX_PATH={prefix}",
    )
    run_command("cmake", "--build", build_directory)

    recipe = parity.make_recipe("classify", images) | {"task": {"name": "rotation", "smoothing": 0.1}}
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    for process_count in (1, 2):
        run_command(
            build_directory / "rotation",
            "train",
            tmp_path / "recipe.yaml",
            "--nproc",
            process_count,
            "--out",
            tmp_path / str(process_count),
        )
    assert compute_run_distance(tmp_path / "2", tmp_path / "1", "model.") < 1e-8
    assert list(json.loads(run_command(build_directory / "rotation", "eval", tmp_path / "2"))) == ["val/top1"]
