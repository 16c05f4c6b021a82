"""Tests that `headrace check` reports every problem in a recipe's data."""

import json
import shutil

import numpy as np
from images import make_image
from PIL import Image
from segment_data import write_masks
from tiny_runs import TRAIN_SAMPLE_COUNT, VAL_SAMPLE_COUNT, run_headrace


def run_check(recipe, *overrides, status=2):
    return json.loads(run_headrace("check", recipe, *overrides, "--json", status=status).stdout)


def test_valid_data_is_counted_in_full_despite_a_limit(recipe):
    report = run_check(recipe, "data.limit=5", status=0)
    assert (report["faults"], report["identical"]) == (0, [])
    assert (report["train"]["samples"], report["val"]["samples"]) == (TRAIN_SAMPLE_COUNT, VAL_SAMPLE_COUNT)
    counts = {row["name"]: row["images"] for row in report["train"]["classes"]}
    assert counts == {"blue": 18, "green": 18, "red": 17}
    assert report["train"]["sizes"]["commonest"] == [
        {"width": 12, "height": 12, "images": TRAIN_SAMPLE_COUNT}
    ]
    assert run_headrace("check", recipe).stdout.endswith("no errors\n")


def test_every_corrupt_file_and_train_val_duplicate_is_reported(recipe, train_data_copy):
    red_directory = train_data_copy / "red"
    Image.fromarray(make_image(0, 200, 300)).save(red_directory / "valid.jpg")
    jpeg_bytes = (red_directory / "valid.jpg").read_bytes()
    (red_directory / "cut.jpg").write_bytes(jpeg_bytes[:-900])
    (red_directory / "last rows.jpg").write_bytes(jpeg_bytes[:-60] + jpeg_bytes[-2:])
    (red_directory / "zero.png").write_bytes(b"")
    (red_directory / "gone.jpg").symlink_to("nowhere")
    (red_directory / "notes.txt").write_text("")
    (train_data_copy / "empty").mkdir()
    shutil.copy(red_directory / "valid.jpg", train_data_copy / "blue/duplicate.jpg")
    Image.open(recipe.parent / "val/red/002.png").save(red_directory / "leak.bmp")

    report = run_check(recipe, f"data.train={train_data_copy}", "data.threads=3")
    names = ["empty", "cut.jpg", "gone.jpg", "last rows.jpg", "zero.png"]
    assert all(name in error for name, error in zip(names, report["train"]["faults"], strict=True))
    assert report["identical"] == [
        {"train": str(red_directory / "leak.bmp"), "val": str(recipe.parent / "val/red/002.png")}
    ]
    assert report["faults"] == 6 and report["train"]["sizes"]["width"] == {
        "min": 12,
        "median": 12,
        "max": 300,
    }
    skipped_warning, duplicate_warning = report["train"]["notes"]
    assert (
        "notes.txt" in skipped_warning
        and "another label" in duplicate_warning
        and "duplicate.jpg" in duplicate_warning
    )
    text = run_headrace("check", recipe, f"data.train={train_data_copy}", status=2).stdout
    assert all(name in text for name in [*names, "leak.bmp"]) and text.endswith("6 errors\n")


def test_invalid_list_lines_do_not_hide_missing_files(recipe, train_data_copy):
    lines = [
        "red/002.png 0",
        "red/005.png",
        "red/008.png 1.5",
        "missing.png 1",
        "red/011.png l",
        "red/014.png 2",
    ]
    (train_data_copy / "list.txt").write_text("\n".join(lines))
    errors = run_check(recipe, f"data.train={train_data_copy}/list.txt", "data.val=null")["train"]["faults"]
    locations = ["list.txt:2", "list.txt:3", "list.txt:5", "missing.png"]
    assert all(location in error for location, error in zip(locations, errors, strict=True))


def write_annotated_images(root, annotation_directory, write_annotation):
    for directory in ("images", annotation_directory):
        (root / directory).mkdir(parents=True)
    for index in range(4):
        Image.fromarray(make_image(index, 8, 10)).save(root / f"images/{index}.png")
        write_annotation(root / annotation_directory / str(index), index)
    return f"data.train={root}", "data.val=null"


def test_check_reports_mask_size_errors_and_pixel_counts(recipe, tmp_path):
    def write_mask(path, index):
        mask = np.zeros((8, 9 if index == 3 else 10), np.uint8)
        mask[0, :3], mask[1, 0] = 1, 255
        Image.fromarray(mask).save(path.with_suffix(".png"))

    train_report = run_check(recipe, *write_annotated_images(tmp_path, "masks", write_mask))["train"]
    assert len(train_report["faults"]) == 1 and "3.png" in train_report["faults"][0]
    assert [row["pixels"] // row["images"] for row in train_report["classes"]][1:] == [3]


def test_check_reports_invalid_box_labels_and_box_counts(recipe, tmp_path):
    labels = ["0 .5 .5 .2 .2\n0 .2 .2 .2 .2", "", "0 .5 x .2 .2", "0 .5 .5"]
    overrides = write_annotated_images(
        tmp_path, "labels", lambda path, index: path.with_suffix(".txt").write_text(labels[index])
    )
    (tmp_path / "images/1.png").write_bytes(b"")
    train_report = run_check(recipe, *overrides)["train"]
    assert all(
        any(location in error for error in train_report["faults"])
        for location in ("2.txt:1", "3.txt:1", "1.png")
    )
    assert train_report["classes"] == [{"name": "0", "images": 1, "boxes": 2}]


def test_check_reports_invalid_transcriptions_and_character_counts(tmp_path):
    for index, text in enumerate([b"aab", b"b", b"\xe9"]):
        Image.fromarray(make_image(index, 8, 30)).save(tmp_path / f"{index}.png")
        (tmp_path / f"{index}.gt.txt").write_bytes(text)
    train_report = run_check("text-small", f"data.train={tmp_path}", "data.val=null")["train"]
    assert len(train_report["faults"]) == 1 and "2.gt.txt" in train_report["faults"][0]
    assert [(row["images"], row["occurrences"]) for row in train_report["classes"]] == [(1, 2), (2, 2)]


def test_errors_with_one_cause_are_grouped(recipe, train_data_copy):
    png_bytes = (train_data_copy / "red/002.png").read_bytes()
    for index, name in enumerate(["a", "my photo", "b c d", "e7", "f", "g"]):
        (train_data_copy / f"red/{name}.png").write_bytes(png_bytes[: 100 + index])
    (train_data_copy / "red/zero.png").write_bytes(b"")
    text = run_headrace("check", recipe, f"data.train={train_data_copy}", status=2).stdout
    lines = text.split("\n\n")[-1].splitlines()
    assert len(lines) == 6 and lines[3].startswith("  and 3 more with this cause")
    assert "zero.png" in lines[4] and lines[5] == "7 errors"


def test_ignored_pixels_and_empty_classes_are_shown(tmp_path):
    write_masks(tmp_path)
    masks = [np.array(Image.open(path)) for path in (tmp_path / "train/masks").iterdir()]
    ignored_count = sum(int((mask == 255).sum()) for mask in masks)
    overrides = f"data.train={tmp_path}", "task.classes=8"
    report = run_check("segment-small", *overrides, status=0)["train"]
    assert (report["ignored_pixels"], report["empty_classes"]) == (ignored_count, ["6", "7"])
    text = run_headrace("check", "segment-small", *overrides).stdout
    percentage = 100 * ignored_count / sum(mask.size for mask in masks)
    assert f"ignored pixels: {ignored_count} ({percentage:.1f}%)\n  empty classes: 6, 7\n" in text
