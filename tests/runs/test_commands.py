import json
import os
import pty
import re
import subprocess
from contextlib import suppress

import pytest
import yaml
from tiny_runs import (
    CLASSIFY_OVERRIDES,
    EXECUTABLE,
    assert_same_bits,
    read_log,
    run_expecting_error,
    run_headrace,
    train,
    write_images,
)


def test_every_built_in_recipe_is_listed_and_valid(tmp_path):
    groups = [group.splitlines() for group in run_headrace("recipes").stdout.split("\n\n")]
    names_by_title = {title: [line.split()[0] for line in lines] for title, *lines in groups}
    assert names_by_title["Text recognition:"] == ["text-crnn", "text-small"]
    names = [name for group_names in names_by_title.values() for name in group_names]
    assert {"simclr-small", "classify-small", "simclr-cifar10", "simclr-imagenet100"} <= set(names)
    assert isinstance(yaml.safe_load(run_headrace("recipes", "simclr-small").stdout), dict)
    for name in names:
        # The dataset is opened only after the entire recipe has been validated.
        assert "data.train is absent" in run_expecting_error(
            "train", name, "data.train=absent", "backbone.weights=null", cwd=tmp_path
        )


def test_the_option_listing_covers_a_resolved_recipe(finished_run):
    listing = run_headrace("recipes", "--options").stdout
    recipe = yaml.safe_load((finished_run / "recipe.yaml").read_text())
    for key in (
        "epochs",
        *(f"{section}.{key}" for section in ("data", "checkpoint") for key in recipe[section]),
    ):
        assert f"  {key}: " in listing
    assert "optimizer lars" in listing
    assert "transform RandomResizedCrop" in listing


def test_a_recipe_extends_another_and_overrides_take_precedence(recipe, run, tmp_path):
    (tmp_path / "parent.yaml").write_text(f"extends: {recipe}\nseed: 5\noptimizer: {{momentum: 0.5}}\n")
    (tmp_path / "child.yaml").write_bytes(b"\xef\xbb\xbfextends: parent.yaml\r\nseed: 6\r\nepochs: 2\r\n")
    train(tmp_path / "child.yaml", run, "epochs=1", "data.views[0][0].scale=[0.7, 0.9]")
    resolved_recipe = yaml.safe_load((run / "recipe.yaml").read_text())
    assert (resolved_recipe["seed"], resolved_recipe["epochs"]) == (6, 1)
    assert (resolved_recipe["optimizer"]["lr"], resolved_recipe["optimizer"]["momentum"]) == (0.2, 0.5)
    assert [view[0]["scale"] for view in resolved_recipe["data"]["views"]] == [[0.7, 0.9], [0.5, 1]]


def test_the_resolved_recipe_reproduces_the_run(finished_run, run):
    assert yaml.safe_load((finished_run / "recipe.yaml").read_text())["about"]["processes"] == 1
    train(finished_run / "recipe.yaml", run, "data.cache=false", "data.threads=3")
    assert_same_bits(run, finished_run)


def test_a_run_resumes_on_a_pack_of_its_data(recipe, finished_run, run, tmp_path):
    pack_path = tmp_path / "train.pack"
    run_headrace("pack", recipe.parent / "train", pack_path)
    train(recipe, run, "max_steps=2")
    train(recipe, run, f"data.train={pack_path}", "--resume")
    assert_same_bits(run, finished_run)
    assert "--force" in run_expecting_error("pack", recipe.parent / "train", pack_path)
    downscale_result = run_headrace(
        "pack", recipe.parent / "train", pack_path, "--force", "--max-side=8", "--quiet"
    )
    assert "pixels differ" in downscale_result.stderr


def test_eval_reproduces_the_logged_metrics(recipe, finished_run):
    lines = read_log(finished_run)
    best_line = max(lines, key=lambda line: line["val/knn_top1"])
    for checkpoint, line in (("last", lines[-1]), ("best", best_line)):
        metrics = json.loads(run_headrace("eval", finished_run, "--checkpoint", checkpoint).stdout)
        assert metrics == {key: value for key, value in line.items() if key.startswith("val/")}
    test_output = run_headrace(
        "eval", finished_run, "--split=test", f"data.test={recipe.parent / 'val'}"
    ).stdout
    assert json.loads(test_output)["test/knn_top1"] == lines[-1]["val/knn_top1"]
    assert "data.test=PATH" in run_expecting_error("eval", finished_run, "--split=test")


def test_validation_uses_the_class_indices_of_the_training_set(recipe, run, tmp_path):
    train(recipe, run, *CLASSIFY_OVERRIDES, "epochs=30", "eval_every=30")
    # As the only class directory, "red" would get index 0. Evaluating a classifier needs no training data.
    (tmp_path / "subset").mkdir()
    (tmp_path / "subset" / "red").symlink_to(recipe.parent / "val" / "red")
    eval_output = run_headrace("eval", run, f"data.val={tmp_path / 'subset'}", "data.train=missing").stdout
    assert json.loads(eval_output)["val/top1"] > 0.6
    assert "pink" in run_expecting_error(
        "eval", run, f"data.val={write_images(tmp_path / 'other', 2, ['pink'])}"
    )


@pytest.mark.parametrize("process_count", [1, 2])
def test_bench_reports_the_slowest_stage(recipe, process_count):
    arguments = ("bench", recipe, "--seconds=0.05", "--json", f"--nproc={process_count}")
    report = json.loads(run_headrace(*arguments).stdout)
    throughputs = report["samples_per_second"]
    assert list(throughputs) == ["loader", "model", "step"]
    assert report["limit"] == min(["loader", "model"], key=throughputs.get)
    assert report["processes"] == process_count
    assert 0 <= report["loader_wait"] < 1


def test_bench_times_only_the_loader_on_a_dataset_smaller_than_a_batch(recipe):
    overrides = ("global_batch_size=200", "data.threads=3", "data.cache=false")
    report = json.loads(
        run_headrace("bench", recipe, *overrides, "--only=loader", "--seconds=0", "--json").stdout
    )
    assert list(report["samples_per_second"]) == ["loader"]
    assert (report["loader_threads"], report["cached_mb"], report["loader_wait"]) == (3, 0, None)


def test_default_run_directories_are_unique_and_resume_selects_the_newest(recipe, tmp_path):
    for arguments in (["epochs=1"], ["max_steps=2"], ["--resume", "max_steps=5"]):
        run_headrace("train", recipe, *arguments, cwd=tmp_path)
    rows = run_headrace("runs", cwd=tmp_path).stdout.splitlines()[1:]
    assert len(rows) == 2
    assert re.fullmatch(
        r"runs/tiny-\d{8}-\d{6} +finished +1/1 +\S+s +val/knn_top1 \S+% at epoch 1 +epochs=1 .*", rows[0]
    )
    assert rows[1].split()[1:3] == ["stopped", "1/3"]


def test_progress_has_no_bar_without_a_terminal_and_quiet_suppresses_it(recipe, tmp_path):
    result = train(recipe, tmp_path / "default", "epochs=1")
    assert re.search(r"val/knn_top1: \S+% before training, \S+% after", result.stderr)
    assert re.search(r"^epoch 1/1  train/loss \S+ .* samples/s", result.stderr, re.MULTILINE)
    assert (result.stdout, "[=" in result.stderr) == ("", False)
    assert train(recipe, tmp_path / "quiet", "epochs=1", "--quiet").stderr == ""


def test_a_terminal_shows_a_progress_bar_with_throughput_and_eta(recipe, run):
    master_fd, terminal_fd = pty.openpty()
    command = [EXECUTABLE, "train", recipe, "--out", run, "epochs=100000", "eval_every=0", "max_minutes=0.02"]
    with subprocess.Popen(command, stderr=terminal_fd) as process:
        os.close(terminal_fd)
        terminal_output = b""
        with suppress(OSError):
            while chunk := os.read(master_fd, 4096):
                terminal_output += chunk
    os.close(master_fd)
    assert process.returncode == 0
    assert re.search(rb"epoch \d+/100000 \[=+ *\] \d/4  \d+ samples/s  \S+ left", terminal_output)
