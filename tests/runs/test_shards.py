"""Tests the CLI commands on TFRecord shards."""

import pytest
from shards import LABEL_KEY, write_tfrecord
from tiny_runs import CLASSIFY_OVERRIDES, assert_same_bits, read_log, run_expecting_error, run_headrace, train

import headrace as hr

OVERRIDES = (*CLASSIFY_OVERRIDES, "epochs=1")
IMAGE_KEY_OVERRIDE = "data.keys.image=photo"


@pytest.fixture(scope="module")
def shards(recipe, tmp_path_factory):
    """A directory of shards with the tiny recipe's images, in the same order."""
    root = tmp_path_factory.mktemp("shards")
    for split in ("train", "val"):
        files = sorted((recipe.parent / split).glob("*/*"))
        labels = hr.open(recipe.parent / split).targets.tolist()
        records = [
            {"photo": file.read_bytes(), LABEL_KEY: label} for file, label in zip(files, labels, strict=True)
        ]
        write_tfrecord(root / f"{split}-0.tfrecord", records[:7])
        write_tfrecord(root / f"{split}-1.tfrecord.gz", records[7:], "GZIP")
    return root


def test_every_shard_path_syntax_trains_like_the_image_directories(recipe, shards, tmp_path):
    train(recipe, tmp_path / "files", *OVERRIDES)
    run_headrace("pack", shards, tmp_path / "val.pack", "split=val", "keys.image=photo")
    path_overrides = {
        "directory": (f"data.train={shards}", "data.val=null"),
        "list": ("data.train=[train-0.tfrecord, train-1*]", f"data.val={tmp_path / 'val.pack'}"),
        "braces": ("data.train=train-{0..1}.*", "data.val=val-*"),
    }
    for name, paths in path_overrides.items():
        train(recipe, tmp_path / name, *OVERRIDES, IMAGE_KEY_OVERRIDE, *paths, cwd=shards)
        assert_same_bits(tmp_path / name, tmp_path / "files")
        assert read_log(tmp_path / name)[0]["val/loss"] == read_log(tmp_path / "files")[0]["val/loss"]

    train(
        recipe,
        tmp_path / "list",
        *OVERRIDES,
        IMAGE_KEY_OVERRIDE,
        *path_overrides["list"],
        "epochs=2",
        "--resume",
        cwd=shards,
    )
    # The resolved recipe stores the paths, so they are valid in any working directory.
    run_headrace("eval", tmp_path / "braces")
    assert (
        "val-1.tfrecord.gz, record 0" in run_headrace("predict", tmp_path / "list", shards / "val-*").stdout
    )


def test_a_missing_feature_key_is_rejected_with_the_available_keys(recipe, shards, run):
    message = run_expecting_error("train", recipe, "--out", run, *OVERRIDES, f"data.train={shards}")
    assert "train-0.tfrecord, record 0" in message and "[image/class/label, photo]" in message


def test_self_supervised_training_needs_no_labels(recipe, run, tmp_path):
    files = sorted((recipe.parent / "train").glob("*/*"))
    write_tfrecord(tmp_path / "unlabeled.tfrecord", [{"image/encoded": file.read_bytes()} for file in files])
    train(recipe, run, f"data.train={tmp_path / 'unlabeled.tfrecord'}", "data.val=null", "epochs=1")
    assert read_log(run)[0]["samples"] == 52
