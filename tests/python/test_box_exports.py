"""Box datasets that are easy to misread: rotations, class lists, shared file names, poses and wrong units."""

import re

import numpy as np
import pytest
import torch
from box_files import BOX, YOLO_LINE, get_named_boxes, make_coco_json, make_voc_object, make_voc_xml
from pycocotools.coco import COCO
from torchvision import ops

import headrace as hr

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def get_relative_names(source, root):
    return [source.name(index).removeprefix(f"{root}/") for index in range(len(source))]


def get_first_class_names(source):
    return [get_named_boxes(source, index)[0][0] for index in range(len(source))]


def make_coco_document(file_names, left=10):
    return make_coco_json() | {
        "images": [{"id": index, "file_name": name} for index, name in enumerate(file_names)],
        "annotations": [
            {"image_id": index, "category_id": 18, "bbox": [left, 4, 20, 8]}
            for index in range(len(file_names))
        ],
    }


@pytest.mark.parametrize("degrees", [0, 17.5, 90, 135, 180, 301.2, -40])
def test_a_rotated_box_becomes_its_enclosing_box(write_files, degrees):
    attributes = f"<attribute><name>rotation</name><value>{degrees}</value></attribute>"
    root = write_files(
        {
            "images/a.png": None,
            "a.json": make_coco_json(bbox=[14, 8, 12, 4], segmentation=[], attributes={"rotation": degrees}),
            "voc/a.xml": make_voc_xml(
                make_voc_object("dog", [14, 8, 26, 12], f"<attributes>{attributes}</attributes>")
            ),
        }
    )
    corners = ops.box_convert(torch.tensor([[20.0, 10, 12, 4, degrees]]), "cxcywhr", "xyxyxyxy").view(4, 2)
    expected = [[*corners.amin(0).tolist(), *corners.amax(0).tolist()]]
    for annotations in ("a.json", "voc"):
        source = hr.open(root / "images", annotations=root / annotations)
        np.testing.assert_allclose(source.boxes(0)["boxes"], expected, atol=1e-4)


@pytest.mark.parametrize(
    "annotation",
    [
        {"attributes": {"rotation": "left"}},
        {"attributes": {}, "camera": {"rotation": 45}},
        {"attributes": {"rotation": 45}, "segmentation": [[10, 4, 30, 5, 20, 12]]},
        {"attributes": {"rotation": 45}, "segmentation": {"size": [20, 40], "counts": "a"}},
    ],
)
def test_a_rotation_that_does_not_describe_the_box_is_ignored(write_files, annotation):
    root = write_files({"a.png": None, "a.json": make_coco_json(**annotation)})
    assert get_named_boxes(hr.open(root / "a.json")) == [("dog", BOX)]


@pytest.mark.parametrize("image_id", ["clip_é", "007", "7", 7, 2**62 + 1])
def test_an_image_id_keeps_its_json_type(write_files, image_id):
    document = make_coco_json(image_id=image_id)
    document["images"][0]["id"] = image_id
    path = write_files({"a.png": None, "a.json": document}) / "a.json"
    assert [hr.open(path).image_id(0)] == COCO(path).getImgIds()


def test_each_coco_prefix_is_resolved_separately(write_files):
    expected = ["images/0.png", "images/1.png", "images/day/2.png", "images/night/2.png", "images/3.png"]
    file_names = ["0.png", "..\\old\\1.png", "/content/day/2.png", "D:\\set\\night\\2.png", "images/3.png"]
    root = write_files(
        dict.fromkeys(expected) | {"annotations/instances.json": make_coco_document(file_names)}
    )
    assert get_relative_names(hr.open(root), root) == expected


def test_two_coco_names_must_not_resolve_to_one_image(write_files):
    root = write_files({"images/0.png": None, "a.json": make_coco_document(["0.png", "gone/0.png"])})
    with pytest.raises(hr.InputError, match=r"0.png and gone/0.png, and only .*images/0.png matches"):
        hr.open(root / "a.json")


@pytest.mark.parametrize(
    ("json_path", "file_name", "expected"),
    [
        ("annotations/val.json", "0.png", "valid/0.png"),
        ("annotations/instances_val.json", "0.png", "images/Validation/0.png"),
        ("val.json", "0.png", "val_images/0.png"),
        ("val/labels.json", "0.png", "images/val/0.png"),
        ("val.json", "/old/holdout/0.png", "images/holdout/0.png"),
    ],
)
def test_a_coco_split_prefers_its_own_directory(write_files, json_path, file_name, expected):
    root = write_files({"images/0.png": None, expected: None, json_path: make_coco_document([file_name])})
    assert get_relative_names(hr.open(root / json_path), root) == [expected]


def test_coco_validation_names_must_not_match_the_training_images(write_files):
    files = dict.fromkeys(["images/0.png", "images/1.png", "holdout/0.png"])
    root = write_files(
        files
        | {"train.json": make_coco_document(["0.png", "1.png"]), "val.json": make_coco_document(["0.png"], 2)}
    )
    with pytest.raises(hr.InputError, match=r"val.json match training images, such as .*images/0.png"):
        hr.open(root / "val.json")
    source = hr.open(root / "holdout", annotations=root / "val.json")
    assert get_relative_names(source, root) == ["holdout/0.png"]
    # A copy of some training annotations does describe the training images.
    write_files({"val.json": make_coco_document(["1.png"])})
    assert get_relative_names(hr.open(root / "val.json"), root) == ["images/1.png"]


def test_validation_images_do_not_get_the_training_labels(write_files):
    root = write_files({"images/train/a.png": None, "images/val/a.png": None, "x/train/a.txt": YOLO_LINE})
    assert get_named_boxes(hr.open(root, annotations=root / "x/train")) == [("1", BOX)]
    with pytest.raises(hr.InputError, match=r"the labels of the train split.*data.val_annotations"):
        hr.open(root, annotations=root / "x/train", split="val")


def make_label_directories(**class_lists):
    """Returns the files of directories that each have one box of class index 1."""
    files = {}
    for name, class_list in class_lists.items():
        files |= {f"{name}/a.png": None, f"{name}/a.txt": YOLO_LINE}
        files |= {f"{name}/classes.txt": class_list} if class_list else {}
    return files


def test_class_lists_are_merged_by_name(write_files):
    class_lists = {"a": "cat\ndog", "b": "\ufeffdog\r\ncat\r\n", "c": "hen\ncow\ndog", "d": "cat\ndog\nfox"}
    source = hr.open(write_files(make_label_directories(**class_lists)), target="boxes")
    assert source.classes == ["cat", "dog", "cow"]
    assert get_first_class_names(source) == ["dog", "cat", "cow", "dog"]


@pytest.mark.parametrize(
    ("class_list", "expected"),
    [("dog\ncat", "cat"), ("hen\ncat", "cat"), ("Katze\nHund", "dog"), (None, "dog")],
)
def test_a_class_list_is_mapped_to_the_names_of_data_yaml(write_files, class_list, expected):
    files = make_label_directories(a="cat\ndog", b=class_list) | {"classes.txt": "dog\ncat"}
    root = write_files(files | {"data.yaml": "train: a\nval: b\nnames: [cat, dog]"})
    source = hr.open(root, split="val")
    assert (source.classes, get_first_class_names(source)) == (["cat", "dog"], [expected])


def test_a_split_with_its_own_class_list_uses_the_training_labels(write_files):
    root = write_files(make_label_directories(train="cat\ndog", val="dog\ncat"))
    source = hr.open(root, target="boxes", split="val", classes=hr.open(root, target="boxes").classes)
    assert (source.classes, get_first_class_names(source)) == (["cat", "dog"], ["cat"])


def write_yolo_lines(write_files, rows, yaml_text=""):
    labels = {
        f"labels/{index:02}.txt": "0 " + " ".join(f"{value:.6g}" for value in np.ravel(row))
        for index, row in enumerate(rows)
    }
    images = {f"images/{index:02}.png": None for index in range(len(rows))}
    return write_files(labels | images | {"data.yaml": f"train: images\nnames: [part]\n{yaml_text}"})


@pytest.mark.parametrize("keypoint_count", [1, 2, 4, 5, 17])
@pytest.mark.parametrize("flags", [None, [1], [0, 1, 2]])
def test_pose_lines_require_kpt_shape(write_files, keypoint_count, flags):
    generator = np.random.default_rng(keypoint_count)
    centers, sizes = generator.uniform(0.3, 0.7, (20, 1, 2)), generator.uniform(0.1, 0.6, (20, 1, 2))
    keypoints = centers + sizes * generator.uniform(-0.5, 0.5, (20, keypoint_count, 2))
    if flags:
        keypoints = np.dstack([keypoints, generator.choice(flags, (20, keypoint_count))])
    rows = np.hstack([centers[:, 0], sizes[:, 0], keypoints.reshape(20, -1)])
    shape = f"kpt_shape: {list(keypoints.shape[1:])}"
    with pytest.raises(hr.InputError, match=r"\d\d.txt:1: .*" + re.escape(shape)):
        hr.open(write_yolo_lines(write_files, rows))
    source = hr.open(write_yolo_lines(write_files, rows, shape))
    expected = np.vstack([centers[0] - sizes[0] / 2, centers[0] + sizes[0] / 2]) * (40, 20)
    np.testing.assert_allclose(source.boxes(0)["boxes"], expected.reshape(1, 4), atol=1e-3)


@pytest.mark.parametrize("point_counts", [[4], [5], [8], [32], [3, 6, 11, 40]])
@pytest.mark.parametrize("image_count", [1, 12])
def test_polygons_are_not_mistaken_for_poses(write_files, point_counts, image_count):
    # Near the image's center, every polygon also fits in the box that its first four values would describe.
    generator = np.random.default_rng(image_count)
    polygons = []
    for point_count in np.resize(point_counts[::-1], image_count):
        angles = np.linspace(0, 2 * np.pi, point_count, endpoint=False) + generator.uniform(0, 6)
        radii = generator.uniform(0.06, 0.1, (point_count, 1))
        polygons.append(0.5 + radii * np.column_stack([np.cos(angles), np.sin(angles)]))
    source = hr.open(write_yolo_lines(write_files, polygons))
    expected = np.vstack([polygons[0].min(0), polygons[0].max(0)]) * (40, 20)
    np.testing.assert_allclose(source.boxes(0)["boxes"], expected.reshape(1, 4), atol=1e-3)


def test_the_task_key_declares_ambiguous_lines_as_polygons(write_files):
    triangle = [0.5, 0.5, 0.25, 0.4, 0.55, 0.6]
    with pytest.raises(hr.InputError, match=r"could be a polygon, or a box with keypoints.*task: segment"):
        hr.open(write_yolo_lines(write_files, [triangle]))
    source = hr.open(write_yolo_lines(write_files, [triangle], "task: segment"))
    assert get_named_boxes(source) == [("part", [10, 8, 22, 12])]


INVALID_DATASETS = {
    "a.json: the boxes of a.png are normalized": {"a.json": make_coco_json(bbox=[0.25, 0.2, 0.9, 0.4])},
    "a.xml:3: the boxes are normalized": {"a.xml": make_voc_xml(make_voc_object("a", [0.25, 0.2, 0.75, 1]))},
    "a.png, have `iscrowd` set": {"a.json": make_coco_json(iscrowd=1)},
    "a.png, have <difficult> set": {
        "a.xml": make_voc_xml(make_voc_object("a", BOX, "<difficult>1</difficult>"))
    },
    "a.txt:1: the line has 11 numbers, but kpt_shape requires 9": {
        "a.txt": YOLO_LINE.strip() + " 0.5 0.5 1" * 2,
        "data.yaml": "train: .\nnc: 2\nkpt_shape: [2, 2]",
    },
    "data.yaml:3: kpt_shape is 17": {"a.txt": YOLO_LINE, "data.yaml": "train: .\nnc: 2\nkpt_shape: 17"},
    "z has no class list, and": make_label_directories(x="cat\ndog", y="dog\ncat", z=None),
    "labels use the class 'cow' of": make_label_directories(x="dog\ncow")
    | {"data.yaml": "train: x\nnames: [cat, dog]"},
}


@pytest.mark.parametrize("message", INVALID_DATASETS)
def test_annotations_that_would_be_misread_are_rejected(write_files, message):
    files = INVALID_DATASETS[message]
    has_subdirectories = any("/" in name for name in files)
    root = write_files(files if has_subdirectories else files | {"a.png": None})
    with pytest.raises(hr.InputError, match=re.escape(message)):
        hr.open(root, target="boxes")
