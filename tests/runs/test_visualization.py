"""Tests `headrace preview` and the sample predictions in a run's report."""

import base64
import csv
import html
import io
import re

import numpy as np
import pytest
import yaml
from PIL import Image
from tiny_runs import CLASSIFY_OVERRIDES, run_expecting_error, run_headrace, train, write_images

import headrace as hr
from headrace import transforms as T

GAP_PIXELS, CAPTION_HEIGHT = 4, 16


def render_preview(directory, *arguments):
    run_headrace("preview", *arguments, "--out", directory / "grid.png")
    return np.asarray(Image.open(directory / "grid.png"))


def test_a_preview_shows_the_training_batch(recipe, tmp_path):
    view = (
        "[{name: RandomResizedCrop, size: 48}, RandomHorizontalFlip, {name: Normalize, mean: 0.5, std: 0.1}]"
    )
    grid = render_preview(
        tmp_path, recipe, f"data.views=[{view}, {view}]", "seed=5", "--samples", 6, "--epoch", 3
    )

    views = [[T.RandomResizedCrop(48), T.RandomHorizontalFlip()]] * 2
    source = yaml.safe_load(recipe.read_text())["data"]["train"]
    loader = hr.Loader(
        source, views, 13, shuffle=True, seed=5, dtype="uint8", layout="nhwc", framework="numpy"
    )
    loader.set_epoch(2)
    (first_view, second_view), labels = next(iter(loader))
    cells = [
        grid[top : top + 48 + CAPTION_HEIGHT, left : left + 48]
        for top in range(GAP_PIXELS, len(grid), 48 + CAPTION_HEIGHT + GAP_PIXELS)
        for left in range(GAP_PIXELS, grid.shape[1], 48 + GAP_PIXELS)
    ]
    assert np.array_equal([cell[:48] for cell in cells[0:12:2]], first_view[:6])
    assert np.array_equal([cell[:48] for cell in cells[1:12:2]], second_view[:6])
    captions = [cell[48:].tobytes() for cell in cells[0:12:2]]
    assert len(set(zip(captions, labels[:6], strict=True))) == len(set(captions)) == len(set(labels[:6])) > 1


@pytest.mark.parametrize(("name", "width"), [("\u017f\u016f", 16), ("漢字", 32), ("q\u0303q", 16)])
def test_captions_render_non_latin_scripts(recipe, tmp_path, name, width):
    dataset = write_images(tmp_path / "data", 1, [name])
    grid = render_preview(tmp_path, recipe, *CLASSIFY_OVERRIDES, f"data.train={dataset}")
    assert grid.shape == (8 + CAPTION_HEIGHT + 2 * GAP_PIXELS, width + 2 * GAP_PIXELS, 3)
    left_half, right_half = np.split(grid[GAP_PIXELS + 8 :], 2, axis=1)
    assert left_half.min() == right_half.min() == 0


def write_gray_dataset(directory, annotation_directory):
    for name in "images", annotation_directory:
        (directory / name).mkdir(parents=True)
    Image.new("RGB", (64, 64), (100, 100, 100)).save(directory / "images/a.png")
    return f"data.train={directory}", "data.views=[{name: RandomHorizontalFlip, p: 1}]"


def test_a_preview_overlays_the_transformed_mask(tmp_path):
    overrides = write_gray_dataset(tmp_path / "data", "masks")
    Image.fromarray(np.tile(np.repeat(np.uint8([1, 255]), 32), (64, 1))).save(tmp_path / "data/masks/a.png")
    grid = render_preview(tmp_path, "segment-small", "task.classes=2", *overrides)
    original_cell, overlay_cell = (
        grid[GAP_PIXELS:-GAP_PIXELS, GAP_PIXELS : GAP_PIXELS + 64],
        grid[GAP_PIXELS:-GAP_PIXELS, -GAP_PIXELS - 64 : -GAP_PIXELS],
    )
    assert (original_cell == 100).all() and (overlay_cell[:, :32] == 100).all()
    assert (overlay_cell[:, 32:] == [114, 50, 50]).all()


def test_a_preview_outlines_the_transformed_box(tmp_path):
    overrides = write_gray_dataset(tmp_path / "data", "labels")
    (tmp_path / "data/labels/a.txt").write_text("0 0.25 0.5 0.25 0.25\n")
    changed_pixels = (
        render_preview(tmp_path, "detect-small", *overrides)[GAP_PIXELS:-GAP_PIXELS, GAP_PIXELS:-GAP_PIXELS]
        != 100
    ).any(2)
    expected = np.zeros((64, 64), bool)
    expected[24:40, 40:56] = True
    expected[25:39, 41:55] = False
    assert np.array_equal(changed_pixels[24:], expected[24:])
    assert changed_pixels[8:24, 40:48].all()  # The class name is drawn above the box.


def test_a_preview_requires_a_png_path_and_an_existing_split(recipe, tmp_path):
    assert ".png" in run_expecting_error("preview", recipe, "--out", tmp_path / "grid.jpg")
    assert "data.test" in run_expecting_error(
        "preview", recipe, "--split", "test", "--out", tmp_path / "grid.png"
    )


def test_the_report_matches_the_output_of_predict(recipe, tmp_path):
    dataset = write_images(tmp_path / "data", 16, ["<b>", "a & b"])
    train(
        recipe,
        tmp_path / "run",
        *CLASSIFY_OVERRIDES,
        f"data.train={dataset}",
        f"data.val={dataset}",
        "--nproc",
        2,
    )
    rows = csv.DictReader(io.StringIO(run_headrace("predict", tmp_path / "run", dataset).stdout))
    label_by_path = {row["path"]: row["label"] for row in rows}

    pattern = r'base64,([^"]*)"><figcaption>.*?Predicted: ([^<]*) \(.*?True: ([^<]*)<.*?<small>([^<]*)<'
    figures = re.findall(pattern, (tmp_path / "run" / "report.html").read_text())
    error_count = sum(label != path.split("/")[-2] for path, label in label_by_path.items())
    assert len(figures) == 6 + min(error_count, 12)
    for encoded_image, *fields in figures:
        prediction, target, path = map(html.unescape, fields)
        assert (prediction, target) == (label_by_path[path], path.split("/")[-2])
        embedded_image = Image.open(io.BytesIO(base64.b64decode(encoded_image, validate=True))).convert("L")
        assert np.abs(np.asarray(embedded_image, int) - np.asarray(Image.open(path).convert("L"))).mean() < 5
