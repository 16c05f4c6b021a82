from pathlib import Path

import pytest
from PIL import Image
from tiny_runs import read_log, run_expecting_error, train


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("epoch=3", "did you mean epochs?"),
        ("data.treads=2", "did you mean data.threads?"),
        ("epochs=0", "epochs is 0; use an integer from 1"),
        ("clip_norm=true", "clip_norm is true"),
        ("data.views[0][1].p=1.5", "data.views[0][1].p is 1.5"),
        ("data.train=/no/such/directory", "data.train is /no/such/directory"),
        ("data.val=''", "use a non-empty path"),
        ("global_batch_size=54", "data.train has 53 samples"),
        ("epochs", "write key=value"),
        ("--nproc=0", "--nproc"),
        ("--epochs=3", "keys as key=value"),
    ],
)
def test_invalid_arguments_create_no_run_directory(recipe, run, argument, expected):
    assert expected in run_expecting_error("train", recipe, "--out", run, argument)
    assert not run.exists()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("extends: simclr-small\nepoks: 2\n", "bad.yaml:2: epoks is an unknown key; did you mean epochs?"),
        ("extends: simclr-smal\n", "did you mean simclr-small?"),
        ("extends: bad.yaml\n", "creates a cycle"),
        ("epochs: [1\n", "not valid YAML"),
        ("", "is not a recipe"),
    ],
)
def test_invalid_recipe_files_are_rejected(tmp_path, text, expected):
    (tmp_path / "bad.yaml").write_text(text)
    assert expected in run_expecting_error("train", "bad.yaml", cwd=tmp_path)


def test_an_empty_directory_is_reported_once_by_multiple_processes(recipe, run, tmp_path):
    (tmp_path / "empty").mkdir()
    assert "empty" in run_expecting_error(
        "train", recipe, "--out", run, f"data.train={tmp_path / 'empty'}", "--nproc=3"
    )


def test_incompatible_validation_data_is_rejected(recipe, run, tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "one.png")
    (tmp_path / "val.txt").write_text("one.png 7\n")
    assert "val" in run_expecting_error("train", recipe, "--out", run, f"data.val={tmp_path / 'val.txt'}")


@pytest.mark.parametrize("process_count", [1, 3])
def test_a_corrupt_image_is_reported_or_skipped(recipe, run, train_data_copy, process_count):
    corrupt_path = train_data_copy / "green" / "004.png"
    corrupt_path.write_bytes(corrupt_path.read_bytes()[:100])
    arguments = (f"data.train={train_data_copy}", f"--nproc={process_count}", "--resume")
    assert str(corrupt_path) in run_expecting_error("train", recipe, "--out", run, "eval_every=0", *arguments)
    result = train(recipe, run, "data.on_error=skip", "--quiet", *arguments)
    assert [str(corrupt_path) in line for line in result.stderr.splitlines()] == [True]
    assert len(read_log(run)) == 3


def test_an_unknown_monitor_is_rejected_before_training(recipe, run):
    message = run_expecting_error("train", recipe, "--out", run, "monitor=val/knn")
    assert "monitor is val/knn" in message
    assert "val/knn_top1" in message
    train(recipe, run, "monitor=val/knn_top1", "epochs=1", "--resume")


def test_files_that_are_not_a_run_are_never_overwritten(recipe, tmp_path):
    (tmp_path / "recipe.yaml").write_text("user content")
    assert "would be overwritten" in run_expecting_error("train", recipe, "--out", tmp_path, "--resume")
    assert (tmp_path / "recipe.yaml").read_text() == "user content"
    assert "no checkpoints/last.safetensors" in run_expecting_error("eval", tmp_path)


def test_a_checkpoint_with_a_non_integer_count_is_rejected(run):
    valid_bytes = Path(__file__).with_name("format1.safetensors").read_bytes()
    (run / "checkpoints").mkdir(parents=True)
    corrupt_bytes = valid_bytes.replace(b"5039097831753616669", b"5.03909783175361e99")
    (run / "checkpoints/last.safetensors").write_bytes(corrupt_bytes)
    assert "a count is not an integer" in run_expecting_error("eval", run)
