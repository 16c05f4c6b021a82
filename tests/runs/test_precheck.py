"""Tests that `train` and `check` refuse data that cannot be learned, and accept data that can."""

import json
import shutil

import numpy as np
import pytest
from box_scenes import write_yolo
from PIL import Image
from segment_data import write_masks
from tiny_runs import CLASSIFY_OVERRIDES, read_log, run_expecting_error, run_headrace, train, write_images


def assert_refused(recipe, run, split, cause, *overrides):
    message = run_expecting_error("train", recipe, "--out", run, *overrides)
    assert f"data.{split} cannot be used" in message and cause in message
    assert not run.exists()
    report = json.loads(run_headrace("check", recipe, *overrides, "--json", status=2).stdout)
    assert [error for error in report[split]["faults"] if cause in error]


def fill_files(directory, value):
    for path in directory.rglob("*.png"):
        Image.fromarray(np.full_like(np.array(Image.open(path)), value)).save(path)


def get_segment_overrides(directory):
    return (
        f"data.train={directory / 'train'}",
        f"data.val={directory / 'val'}",
        "task.classes=6",
        "global_batch_size=4",
    )


def test_constant_images_are_refused_unless_the_precheck_is_off(recipe, run, train_data_copy):
    fill_files(train_data_copy, 0)
    assert_refused(recipe, run, "train", "the images are constant", f"data.train={train_data_copy}")
    train(recipe, run, f"data.train={train_data_copy}", "data.precheck=false", "epochs=1")


def test_class_directories_one_level_too_deep_are_refused(recipe, run, tmp_path):
    write_images(tmp_path / "download/photos", 20)
    overrides = *CLASSIFY_OVERRIDES, f"data.train={tmp_path / 'download'}", "data.val=null"
    assert_refused(recipe, run, "train", "all in one class, photos", *overrides)


def test_a_validation_set_with_one_label_is_refused(recipe, run, tmp_path):
    val_directory = write_images(tmp_path / "val", 12, classes=("red",), seed=5)
    assert_refused(
        recipe, run, "val", "all in one class, red", *CLASSIFY_OVERRIDES, f"data.val={val_directory}"
    )


def test_self_supervised_training_on_one_class_reports_no_accuracy(recipe, run, tmp_path):
    for split, seed in (("train", 0), ("val", 1)):
        write_images(tmp_path / "data" / split, 14, classes=("unlabeled",), seed=seed)
    train(recipe, run, f"data.train={tmp_path / 'data'}", "data.val=null", "epochs=1")
    (epoch,) = read_log(run)
    assert "train/loss" in epoch and not [key for key in epoch if key.startswith("val/")]


@pytest.mark.parametrize(
    ("split", "value", "cause"),
    [("train", 3, "has the label 3"), ("val", 255, "every pixel is ignored")],
)
def test_masks_without_two_labels_are_refused(run, tmp_path, split, value, cause):
    write_masks(tmp_path / "data")
    fill_files(tmp_path / "data" / split / "masks", value)
    assert_refused("segment-small", run, split, cause, *get_segment_overrides(tmp_path / "data"))


def test_a_foreground_in_a_single_mask_is_accepted(tmp_path):
    directory = write_masks(tmp_path / "data")
    shutil.copy(directory / "train/masks/07.png", tmp_path)
    fill_files(directory / "train/masks", 0)
    shutil.copy(tmp_path / "07.png", directory / "train/masks")
    run_headrace("check", "segment-small", *get_segment_overrides(directory))


def test_a_split_without_a_box_is_refused(run, tmp_path):
    data_yaml = write_yolo(tmp_path / "data", 2)
    for path in (tmp_path / "data/labels/val").iterdir():
        path.write_text("")
    assert_refused(
        "detect-small", run, "val", "no usable box", f"data.train={data_yaml}", "global_batch_size=4"
    )


def test_a_root_with_split_directories_supplies_validation_and_test(recipe, run, tmp_path):
    for seed, name in enumerate(("Train", "valid", "test")):
        write_images(tmp_path / "data" / name, 14 + seed, seed=seed)
    train(recipe, run, *CLASSIFY_OVERRIDES, f"data.train={tmp_path / 'data'}", "data.val=null", "epochs=1")
    assert "val/top1" in read_log(run)[0]
    explicit_output = run_headrace(
        "eval", run, "--split", "test", f"data.test={tmp_path / 'data/test'}"
    ).stdout
    assert run_headrace("eval", run, "--split", "test").stdout == explicit_output


def test_a_built_in_validation_set_is_not_used_with_other_training_data(run, tmp_path):
    write_images(tmp_path / "photos", 14)
    overrides = f"data.train={tmp_path / 'photos'}", "global_batch_size=7", "epochs=1"
    train("classify-small", run, *overrides)
    assert "val/top1" not in read_log(run)[0]


def test_an_unlabeled_split_of_a_root_is_an_error_only_for_validation(recipe, run, tmp_path):
    write_images(tmp_path / "data/train", 14)
    shutil.move(write_images(tmp_path / "new", 3, classes=("a",), seed=1) / "a", tmp_path / "data/test")
    overrides = *CLASSIFY_OVERRIDES, f"data.train={tmp_path / 'data'}", "data.val=null"
    assert "note: the test split of data.train" in run_headrace("check", recipe, *overrides).stdout
    (tmp_path / "data/test").rename(tmp_path / "data/val")
    assert "the val split of data.train" in run_expecting_error("train", recipe, "--out", run, *overrides)
