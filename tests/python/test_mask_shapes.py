"""Masks from COCO and LabelMe annotations, compared with pycocotools and Pillow."""

import json

import numpy as np
import pytest
from mask_files import load_masks, make_mask
from PIL import Image, ImageDraw
from pycocotools import mask as coco_mask

import headrace as hr

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")

WIDTH, HEIGHT = 37, 21


def write_coco(directory, annotations, names=("cat", "dog")):
    directory.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (WIDTH, HEIGHT)).save(directory / "a.png")
    image_ids = sorted({annotation["image_id"] for annotation in annotations})
    document = {
        "images": [{"id": id, "file_name": "a.png", "width": WIDTH, "height": HEIGHT} for id in image_ids],
        "annotations": annotations,
        "categories": [{"id": 10 * (index + 1), "name": name} for index, name in enumerate(names)],
    }
    (directory / "_annotations.coco.json").write_text(json.dumps(document))
    return directory


def make_annotation(segmentation, image_id=0, category_id=10, **fields):
    return {"segmentation": segmentation, "image_id": image_id, "category_id": category_id, **fields}


def write_labelme(directory, name, shapes, size=(WIDTH, HEIGHT)):
    directory.mkdir(exist_ok=True)
    Image.new("RGB", size).save(directory / f"{name}.jpg")
    shapes = [{"label": label, "shape_type": kind, "points": points} for label, kind, points in shapes]
    document = {"shapes": shapes, "imagePath": "..\\old.jpg", "imageWidth": size[0], "imageHeight": size[1]}
    (directory / f"{name}.json").write_text(json.dumps(document))


def test_coco_polygons_equal_pycocotools(tmp_path):
    rng = np.random.default_rng(0)
    segmentations = [
        [rng.uniform(-9, 45, 2 * rng.integers(3, 9)).round(index % 3).tolist() for _ in range(1 + index % 2)]
        for index in range(600)
    ]
    write_coco(tmp_path, [make_annotation(polygons, index) for index, polygons in enumerate(segmentations)])
    expected = [
        coco_mask.decode(coco_mask.merge(coco_mask.frPyObjects(polygons, HEIGHT, WIDTH)))
        for polygons in segmentations
    ]
    assert np.array_equal(load_masks(hr.open(tmp_path, target="mask"), batch_size=100), expected)


def test_coco_run_lengths_are_decoded_and_crowds_are_ignored(tmp_path):
    mask = make_mask(0, 2)
    compressed = coco_mask.encode(np.asfortranarray(mask, np.uint8))
    crowd = {"counts": [HEIGHT, 9 * HEIGHT, (WIDTH - 10) * HEIGHT], "size": [HEIGHT, WIDTH]}
    annotations = [
        make_annotation(compressed | {"counts": compressed["counts"].decode()}, category_id=20),
        make_annotation(crowd, iscrowd=1),
    ]
    source = hr.open(write_coco(tmp_path, annotations), target="mask")
    expected = np.zeros_like(mask)
    expected[:, 1:10] = 255
    assert source.classes == ["background", "cat", "dog"]
    assert np.array_equal(load_masks(source)[0], np.where(mask, 2, expected))


def test_coco_splits_share_their_classes(tmp_path):
    annotation = make_annotation([[0, 0, 4, 0, 4, 4, 0, 4]])
    training_set = hr.open(write_coco(tmp_path / "train", [annotation]), target="mask")
    write_coco(tmp_path / "valid", [annotation], names=["dog"])
    masks = load_masks(hr.open(tmp_path, split="val", target="mask", like=training_set))
    assert np.bincount(masks.ravel()).tolist() == [WIDTH * HEIGHT - 16, 0, 16]
    with pytest.raises(hr.InputError, match="has 3 classes including the background"):
        hr.open(tmp_path, target="mask", num_classes=2)


@pytest.mark.parametrize(
    ("segmentation", "message"),
    [
        ([], "has no `segmentation`"),
        ([[1, 2, 3, 4, 5]], "is not pairs of numbers"),
        ([[1, 2, 3, 4, 5, 1e9]], "is not pairs of numbers up to"),
        ([[1, 2], [9, 2], [9, 9]], "is a list of points"),
        ([[0.1, 0.1, 0.9, 0.1, 0.5, 1]], "the polygons are normalized"),
        ({"size": [HEIGHT, WIDTH], "counts": [5, 5]}, "do not add up"),
        ({"size": [HEIGHT, WIDTH], "counts": "~"}, "not in COCO's compressed format"),
        ({"size": [2, 5], "counts": [5, 5]}, "has 5x2 pixels and its image 37x21"),
    ],
)
def test_an_invalid_coco_segmentation_is_rejected(tmp_path, segmentation, message):
    write_coco(tmp_path, [make_annotation(segmentation, bbox=[1, 1, 5, 5])])
    with pytest.raises(hr.InputError, match=message):
        load_masks(hr.open(tmp_path, target="mask"))


@pytest.mark.parametrize(
    ("kind", "max_error_fraction"), [("rectangle", 0), ("polygon", 0.002), ("circle", 0.002)]
)
def test_labelme_shapes_match_pillow(tmp_path, kind, max_error_fraction):
    rng = np.random.default_rng(0)
    expected = []
    for index in range(50):
        points = rng.uniform(-5, 125, (rng.integers(3, 8) if kind == "polygon" else 2, 2))
        write_labelme(tmp_path, f"{index:02}", [("cat", kind, points.tolist())], (120, 100))
        image = Image.new("L", (120, 100))
        draw, radius = ImageDraw.Draw(image), np.linalg.norm(points[1] - points[0])
        if kind == "circle":
            draw.ellipse([*(points[0] - radius), *(points[0] + radius)], outline=1, fill=1)
        elif kind == "rectangle":
            draw.rectangle([*points.min(0), *points.max(0)], outline=1, fill=1)
        else:
            draw.polygon(points.ravel().tolist(), outline=1, fill=1)
        expected.append(np.array(image))
    masks = load_masks(hr.open(tmp_path, target="mask"))
    assert (masks != expected).sum() <= max_error_fraction * np.sum(expected)


def test_labelme_classes_are_sorted_unless_they_are_listed(tmp_path):
    names = ["dog", "cat", "__ignore__", "_background_"]
    write_labelme(tmp_path, "a", [(name, "rectangle", [[x, 0], [9, 9]]) for x, name in enumerate(names)])
    source = hr.open(tmp_path, target="mask")
    assert (source.classes, load_masks(source)[0, 0, :4].tolist()) == (
        ["background", "cat", "dog"],
        [2, 1, 255, 0],
    )
    (tmp_path / "labels.txt").write_text("__ignore__\n_background_\ndog\nbird\ncat\n")
    assert load_masks(hr.open(tmp_path, target="mask"))[0, 0, :4].tolist() == [1, 3, 255, 0]
    for shape, message in (
        (("cow", "circle", [[1, 1], [2, 2]]), "b.json has the label 'cow', which the class list lacks"),
        (("cat", "point", [[1, 1]]), r"b.json: shapes\[0\]: it is a point"),
    ):
        write_labelme(tmp_path, "b", [shape])
        with pytest.raises(hr.InputError, match=message):
            hr.open(tmp_path, target="mask")
