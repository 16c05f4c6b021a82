"""YOLO, Pascal VOC and COCO annotations in the variants that labeling tools export."""

import json
import re
import shutil

import numpy as np
import pytest
from box_files import BOX, YOLO_LINE, get_named_boxes, make_coco_json, make_voc_object, make_voc_xml
from PIL import Image, ImageOps
from pycocotools.coco import COCO

import headrace as hr
from headrace import transforms as T

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def get_warning_summaries(source):
    return [warning.split(" (")[0] for warning in source.remarks]


NAMES_YAML = "names: [cat, dog]\n"
IMAGE_AND_LABEL_FILES = {"images/a.png": None, "labels/a.txt": YOLO_LINE}
CLASS_LIST_FILES = {"classes.txt": "cat\ndog\n"}
LAYOUTS = {
    "data.yaml": ("data.yaml", IMAGE_AND_LABEL_FILES | {"data.yaml": f"train: images\n{NAMES_YAML}"}),
    "directory of data.yaml": (
        ".",
        IMAGE_AND_LABEL_FILES | {"data.yaml": "train: [images]\nnc: 2\nnames: {1: dog, 0: cat}\ntest:\n"},
    ),
    "CR line endings": (".", IMAGE_AND_LABEL_FILES | {"data.yaml": "train: images\rnames:\r- cat\r- dog\r"}),
    "root": (
        "cfg/set.yml",
        IMAGE_AND_LABEL_FILES | {"cfg/set.yml": f"path: ..\ntrain: images/\n{NAMES_YAML}"},
    ),
    "stale root": (
        "data.yaml",
        IMAGE_AND_LABEL_FILES | {"data.yaml": f"path: ../datasets/pets\ntrain: images\n{NAMES_YAML}"},
    ),
    "Windows path": (
        "data.yaml",
        {
            "train/images/a.png": None,
            "train/labels/a.txt": YOLO_LINE,
            "data.yaml": f"train: C:\\pets\\train\\images\n{NAMES_YAML}",
        },
    ),
    "roboflow in another export": (
        "new/data.yaml",
        {"new/train/images/a.png": None, "new/train/labels/a.txt": YOLO_LINE, "train/images/old.png": None}
        | {"new/data.yaml": f"train: ../train/images\n{NAMES_YAML}roboflow: {{version: 1}}"},
    ),
    "listed": (
        "data.yaml",
        IMAGE_AND_LABEL_FILES
        | {"data.yaml": f"train: train.txt\n{NAMES_YAML}", "train.txt": "./images/a.png\r\n"},
    ),
    "directories": (".", IMAGE_AND_LABEL_FILES | CLASS_LIST_FILES),
    "labels": ("labels", IMAGE_AND_LABEL_FILES | CLASS_LIST_FILES),
    "nested and uppercase": (
        ".",
        {"Images/x/a.PNG": None, "Labels/x/a.TXT": YOLO_LINE, "Labels/x/._a.txt": b"\0"} | CLASS_LIST_FILES,
    ),
    "darknet": (
        "train.txt",
        {"obj/a.png": None, "obj/a.txt": YOLO_LINE, "obj.names": "cat\ndog", "train.txt": "data/obj/a.png"},
        {"target": "boxes"},
    ),
    "yolo next to images": (".", {"a.png": None, "a.txt": YOLO_LINE} | CLASS_LIST_FILES, {"format": "yolo"}),
    "voc": (".", {"JPEGImages/a.png": None, "Annotations/a.xml": make_voc_xml(make_voc_object("dog"))}),
    "voc next to images": (
        ".",
        {"a.png": None, "a.xml": make_voc_xml(make_voc_object("dog"))},
        {"target": "boxes"},
    ),
    "coco": (
        "annotations/instances_val2017.json",
        {"val2017/a.png": None, "annotations/instances_val2017.json": make_coco_json()},
    ),
    "coco root": (
        ".",
        {
            "train2017/a.png": None,
            "annotations/instances_train2017.json": make_coco_json(),
            "annotations/captions_train2017.json": "",
        },
    ),
    "coco of roboflow": (".", {"a.png": None, "_annotations.coco.json": make_coco_json()}),
    "coco with a Windows path": (
        ".",
        {"images/a.png": None, "result.json": make_coco_json("D:\\x\\a.png")},
        {"target": "boxes"},
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_directory_layout_yields_the_same_box(write_files, layout):
    path, files, *options = LAYOUTS[layout]
    root = write_files(files)
    paths_before = sorted(root.rglob("*"))
    source = hr.open(root / path, **(options[0] if options else {}))
    assert len(source) == 1
    assert get_named_boxes(source) == [("dog", BOX)]
    assert sorted(root.rglob("*")) == paths_before


def test_annotation_and_class_name_paths_can_be_specified(write_files, monkeypatch):
    monkeypatch.chdir(
        write_files(
            {
                "x/a.png": None,
                "y/a.txt": YOLO_LINE,
                "z/a.xml": make_voc_xml(make_voc_object("dog")),
                "l/c.json": make_coco_json(),
                "n": "cat\ndog",
            }
        )
    )
    for annotations in ("y", "z", "l/c.json"):
        source = hr.open("x", annotations=annotations, names="n")
        assert (source.classes, get_named_boxes(source)) == (["cat", "dog"], [("dog", BOX)])
    assert hr.open("x", annotations="y").classes == ["0", "1"]
    assert hr.open("x", annotations="y", classes=["a", "b", "c"]).classes == ["a", "b", "c"]


@pytest.mark.parametrize(
    "files",
    [
        {"data.yaml": f"train: images/train\nvalid: images/val\n{NAMES_YAML}", "images/train/a.png": None}
        | {"images/val/b.png": None, "labels/train/a.txt": YOLO_LINE, "labels/val/b.txt": YOLO_LINE},
        {
            "train/a.png": None,
            "train/a.xml": make_voc_xml(make_voc_object("dog")),
            "valid/b.png": None,
            "valid/b.xml": make_voc_xml(make_voc_object("dog")),
        },
        {
            "train/a.png": None,
            "train/_annotations.coco.json": make_coco_json(),
            "val/b.png": None,
            "val/_annotations.coco.json": make_coco_json("b.png"),
        },
        {
            "JPEGImages/a.png": None,
            "JPEGImages/b.png": None,
            "Annotations/a.xml": make_voc_xml(make_voc_object("dog")),
        }
        | {
            "Annotations/b.xml": make_voc_xml(make_voc_object("dog")),
            "ImageSets/Main/train.txt": "a\n",
            "ImageSets/Main/val.txt": "b\n",
        },
    ],
)
def test_split_selects_a_split_of_one_path(write_files, files):
    root = write_files(files)
    for split, name in (("train", "a.png"), ("val", "b.png")):
        source = hr.open(root, split=split, classes=["dog", "cow", "cat"])
        assert (len(source), source.name(0)[-5:], source.boxes(0)["labels"].tolist()) == (1, name, [0])
    with pytest.raises(hr.InputError, match=r"has no .?test"):
        hr.open(root, split="test")


def test_opening_an_image_directory_ignores_its_box_labels(write_files):
    root = write_files({"images/a.png": None, "labels/a.txt": "no label"})
    assert next(iter(hr.Loader(hr.open(root / "images"))))[1] is None


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff1.0\t.5 4e-1  0.5 0.4 \r\n\r\n",
        "# pets\n1,0.5,0.4,0.5,0.4  # a dog",
        "1 0,5 0,4 0,5 0,4",
        "1 0.25 0.2 0.75 0.3 0.5 0.6",
        YOLO_LINE.encode("utf-16"),
        YOLO_LINE + YOLO_LINE + "0 0.5 0.5 0 0.2\n0 1.3 0.5 0.2 0.2",
    ],
)
def test_yolo_line_variants_are_parsed(write_files, text):
    assert get_named_boxes(
        hr.open(write_files(IMAGE_AND_LABEL_FILES | CLASS_LIST_FILES | {"labels/a.txt": text}))
    ) == [("dog", BOX)]


def test_keypoints_are_ignored(write_files):
    files = {
        "data.yaml": f"train: images\n{NAMES_YAML}kpt_shape: [2, 3]",
        "labels/a.txt": YOLO_LINE[:-1] + " 0.1 0.1 2" * 2,
    }
    assert get_named_boxes(hr.open(write_files(IMAGE_AND_LABEL_FILES | files))) == [("dog", BOX)]


def test_backgrounds_and_dropped_boxes_are_counted(write_files):
    labels = {
        "a": YOLO_LINE * 2 + "0 0.5 0.5 0 0.1\n0 0.2 0.5 0.1 0\n0 1 0.5 0.5 0.5",
        "b": "",
        "gone": YOLO_LINE,
    }
    root = write_files(
        {f"images/{name}.png": None for name in "abcd"}
        | {f"labels/{name}.txt": text for name, text in labels.items()}
    )
    source = hr.open(root)
    assert [get_named_boxes(source, index) for index in range(4)] == [
        [("1", BOX), ("0", [30, 5, 40, 15])],
        [],
        [],
        [],
    ]
    assert get_warning_summaries(source) == [
        "2 images have no label file, and count as background",
        "1 label file has no image",
        "1 label file has no boxes, and its image counts as background",
        "1 box is a duplicate, and is dropped",
        "2 boxes have no area inside their images, and are dropped",
        "1 box extends beyond its image, and is clipped",
    ]


def test_thousands_of_label_files_match_their_images(write_files):
    root = write_files(
        {"a.png": None} | {f"labels/{index:04}.txt": f"{index} .5 .5 .5 .5" for index in range(4200)}
    )
    (root / "images").mkdir()
    for index in range(4200):
        (root / f"images/{index:04}.png").hardlink_to(root / "a.png")
    source = hr.open(root)
    assert [source.boxes(index)["labels"][0] for index in range(0, 4200, 91)] == list(range(0, 4200, 91))


def test_voc_object_variants_are_parsed(write_files):
    text = make_voc_xml(
        make_voc_object(" sea lion\n", [30, 12.0, "10", 4], "<difficult>1</difficult>")
        + f"<part>{make_voc_object('nose', [1, 1, 2, 2])}</part>",
        "<name>cat &amp; co</name>"
        "<polygon><x1>10</x1><y1>12</y1><x2>30</x2><y2>4</y2><x3>20</x3><y3>5</y3></polygon>",
        "<name>gone</name><deleted>1</deleted>",
        size=(0, 0),
    )
    source = hr.open(write_files({"images/a.png": None, "annotations/a.xml": text.encode("utf-16")}))
    assert get_named_boxes(source) == [("sea lion", BOX), ("cat & co", BOX)]
    assert source.classes == ["cat & co", "sea lion"]
    assert source.boxes(0)["iscrowd"].tolist() == [True, False]


@pytest.mark.parametrize(
    "annotation",
    [
        {
            "image_id": "7",
            "category_id": 18.0,
            "bbox": ["10", "4.0", 20, 8],
            "iscrowd": False,
            "area": float("nan"),
        },
        {"bbox": [30, 12, -20, -8], "attributes": {"bbox": [0], "category_id": 1}},
        {"bbox": [], "segmentation": [[10, 4, 30, 5, 20, 6], [20, 12, 21, 11, 22, 11]]},
        {"segmentation": {"size": [20, 40], "counts": [3, 700]}, "iscrowd": None},
    ],
)
def test_coco_annotation_variants_are_parsed(write_files, annotation):
    root = write_files(
        {"a.png": None, "a.json": b"\xef\xbb\xbf" + json.dumps(make_coco_json(**annotation)).encode()}
    )
    assert get_named_boxes(hr.open(root / "a.json")) == [("dog", BOX)]


def test_coco_ids_may_be_strings(write_files):
    document = make_coco_json(image_id="first")
    document["images"][0]["id"] = "first"
    source = hr.open(write_files({"a.png": None, "a.json": document}) / "a.json")
    assert (get_named_boxes(source), source.image_id(0)) == ([("dog", BOX)], "first")


def test_coco_equals_pycocotools(write_files):
    rng = np.random.default_rng(0)
    image_ids, class_ids = (rng.choice(10**12, count, replace=False).tolist() for count in (12, 5))
    annotations = [
        {"id": entry_id, "image_id": image_ids[rng.integers(11)], "category_id": class_ids[rng.integers(5)]}
        | {"bbox": rng.uniform(1, 10, 4).tolist(), "iscrowd": int(rng.random() < 0.2)}
        for entry_id in range(60)
    ]
    document = {
        "annotations": annotations,
        "categories": [{"id": entry_id, "name": f"é{entry_id}"} for entry_id in class_ids],
        "images": [
            {"id": entry_id, "file_name": f"{entry_id}.png", "width": 40, "height": 20}
            for entry_id in image_ids
        ],
    }
    path = (
        write_files({"set.json": document} | {f"set/{entry_id}.png": None for entry_id in image_ids})
        / "set.json"
    )
    source, oracle = hr.open(path), COCO(path)
    assert source.class_ids == sorted(oracle.getCatIds())
    assert source.classes == [category["name"] for category in oracle.loadCats(source.class_ids)]
    _, targets = next(iter(hr.Loader(source, batch_size=12, framework="numpy")))
    for index, target in enumerate(targets):
        actual, expected = source.boxes(index), oracle.loadAnns(oracle.getAnnIds(source.image_id(index)))
        corners = np.reshape([entry["bbox"] for entry in expected], (-1, 2, 2)).cumsum(1).reshape(-1, 4)
        np.testing.assert_allclose(actual["boxes"], corners, atol=1e-5)
        assert [source.class_ids[label] for label in actual["labels"]] == [
            entry["category_id"] for entry in expected
        ]
        assert actual["iscrowd"].tolist() == [entry["iscrowd"] for entry in expected]
        np.testing.assert_array_equal(target["boxes"], actual["boxes"][~actual["iscrowd"]])


@pytest.mark.parametrize("orientation", range(1, 9))
def test_boxes_are_transformed_by_the_exif_orientation(write_files, tmp_path, orientation):
    stored_image, exif = Image.new("L", (40, 20)), Image.Exif()
    stored_image.paste(255, (2, 4, 14, 12))
    exif[0x0112] = orientation
    stored_image.save(tmp_path / "a.jpg", exif=exif, quality=100)
    oriented_image = ImageOps.exif_transpose(Image.open(tmp_path / "a.jpg")).point(
        lambda intensity: 255 * (intensity > 127)
    )
    (left, top, right, bottom), (width, height) = oriented_image.getbbox(), oriented_image.size
    normalized_box = [
        (left + right) / 2 / width,
        (top + bottom) / 2 / height,
        (right - left) / width,
        (bottom - top) / height,
    ]
    files = {
        "y/a.txt": "0 {} {} {} {}".format(*normalized_box),
        "v/a.xml": make_voc_xml(make_voc_object(0, oriented_image.getbbox()), size=oriented_image.size),
    }
    # If the orientation swaps width and height, the annotated size identifies labels in stored coordinates.
    files |= {"c.json": make_coco_json("a.jpg", bbox=[2, 4, 12, 8])} if orientation > 4 else {}
    write_files(files)
    for name in files:
        source = hr.open(tmp_path, annotations=tmp_path / name.split("/")[0])
        images, (target,) = next(iter(hr.Loader(source, [T.RandomHorizontalFlip(1)], framework="numpy")))
        rows, columns = np.nonzero(images[0, 0] > 0.5)
        np.testing.assert_allclose(
            target["boxes"], [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]], atol=1e-3
        )


def test_boxes_are_rescaled_for_a_resized_image_and_another_aspect_ratio_raises(write_files):
    root = write_files(
        {
            "a.png": None,
            "a.json": make_coco_json(size=(80, 40), bbox=[20, 8, 40, 16]),
            "b.json": make_coco_json(size=(20, 40)),
        }
    )
    assert get_named_boxes(hr.open(root / "a.json")) == [("dog", BOX)]
    with pytest.raises(
        hr.InputError, match=r"a.png: this image has 40x20 pixels, but its labels declare 20x40"
    ):
        list(hr.Loader(root / "b.json"))


def test_the_fingerprint_depends_on_the_boxes_but_not_on_the_location(write_files, tmp_path_factory):
    def get_order_fingerprint(path):
        return hr.Loader(path).state_dict()["order"]

    root = write_files(IMAGE_AND_LABEL_FILES)
    moved_root = shutil.copytree(root, tmp_path_factory.mktemp("moved") / "set")
    assert get_order_fingerprint(moved_root) == get_order_fingerprint(root)
    assert get_order_fingerprint(moved_root) != get_order_fingerprint(
        write_files({"labels/a.txt": YOLO_LINE.replace("0.4\n", "0.3\n")})
    )


def make_yolo_case(line):
    return ".", IMAGE_AND_LABEL_FILES | CLASS_LIST_FILES | {"labels/a.txt": YOLO_LINE + "\n" + line}


def make_voc_case(text):
    return ".", {"images/a.png": None, "annotations/a.xml": text}


def make_coco_case(content):
    return "a.json", {"a.png": None, "a.json": content}


def make_data_yaml_case(text):
    return "data.yaml", IMAGE_AND_LABEL_FILES | {"data.yaml": text}


INVALID_DATASETS = {
    "a.txt:3: 'dog' is not a number": make_yolo_case("dog 0.5 0.5 0.1 0.1"),
    "a.txt:3: 'nan' is not a number": make_yolo_case("0 nan 0.5 0.1 0.1"),
    "a.txt:3: the line has 6 numbers": make_yolo_case("0 0.5 0.5 0.1 0.1 0.9"),
    "a.txt:3: the class is 2; use an integer from 0 to 1, for the classes of": make_yolo_case(
        "2 0.5 0.5 0.1 0.1"
    ),
    "a.txt:3: the class is 0.5": make_yolo_case("0.5 0.5 0.1 0.1 1"),
    "a.txt:3: the value 20 is far outside 0 to 1": make_yolo_case("0 20 8 20 8"),
    "a.txt:3: the box has width -0.1 and height 0.1": make_yolo_case("0 0.5 0.5 -0.1 0.1"),
    "a.txt:3: the line is over the limit of 65536 bytes": make_yolo_case("0" + " 0.5" * 20000),
    "no image has a label file, such as a.txt": (".", {"images/a.png": None, "labels/b.txt": YOLO_LINE}),
    "data.yaml:2: nc is 3, but there are 2 names": make_data_yaml_case(f"train: images\nnc: 3\n{NAMES_YAML}"),
    "data.yaml has no `train`": make_data_yaml_case(NAMES_YAML),
    "or download the data: `download` is never run": make_data_yaml_case(
        f"train: far/away\n{NAMES_YAML}download: print(1)"
    ),
    "a.xml:4: this is not valid XML": make_voc_case(make_voc_xml(make_voc_object("a"), "<name>b</nam>")),
    "a.xml:4: <ymax> contains 'low'": make_voc_case(
        make_voc_xml(make_voc_object("a"), make_voc_object("b", [1, 2, 3, "low"]))
    ),
    "a.xml:3: this object has no box": make_voc_case(make_voc_xml("<name>a</name>")),
    "a.xml:3: this object has no class": make_voc_case(make_voc_xml(make_voc_object(""))),
    "a.png) differ only in case or formatting": make_voc_case(
        make_voc_xml(make_voc_object("dog"), make_voc_object("Dog"))
    ),
    "a.xml:1: the root element is <annotations>": make_voc_case("<annotations><image/></annotations>"),
    "a.json:11:3: the category_id is 5": make_coco_case(make_coco_json(category_id=5)),
    "a.json:11:3: this `bbox` is not four numbers": make_coco_case(make_coco_json(bbox=[1, 2, 3])),
    "a.json:11:3: this entry of `annotations` has no `image_id`": make_coco_case(
        make_coco_json(image_id=None)
    ),
    "a.json:11:3: this `segmentation` is not pairs": make_coco_case(
        make_coco_json(bbox=[], segmentation=[[1, 2, 3]])
    ),
    "a.json:1:13: this is not valid JSON (it is truncated)": make_coco_case('{"images": ['),
    "a.json:1:1: this is a list": make_coco_case([make_coco_json()]),
    "nested over 64 levels": make_coco_case('{"a":' + "[" * 100000),
    "two images have the id 7": make_coco_case(make_coco_json() | {"images": 2 * make_coco_json()["images"]}),
    "lists the image b.png, which is not near it": make_coco_case(make_coco_json("b.png")),
}


@pytest.mark.parametrize("message", INVALID_DATASETS)
def test_invalid_annotations_are_reported_with_their_location(write_files, message):
    path, files = INVALID_DATASETS[message]
    with pytest.raises(hr.InputError, match=re.escape(message)):
        hr.open(write_files(files) / path)


def test_a_label_file_that_matches_images_in_two_directories_is_rejected(write_files):
    root = write_files({"x/day/a.png": None, "x/night/a.png": None, "y/a.txt": YOLO_LINE})
    with pytest.raises(hr.InputError, match=r"a.txt matches both"):
        hr.open(root / "x", annotations=root / "y")


def test_a_class_missing_from_the_training_classes_is_rejected(write_files):
    with pytest.raises(hr.InputError, match=r"a.png has a box of the class 'dog'"):
        hr.open(write_files(IMAGE_AND_LABEL_FILES | CLASS_LIST_FILES), classes=["cat"])


def write_splits(write_files, yaml_text, **list_files):
    files = {f"{split}/images/a.png": None for split in ("train", "val")}
    files |= {f"{split}/labels/a.txt": YOLO_LINE for split in ("train", "val")}
    files |= {f"{split}.txt": text for split, text in list_files.items()}
    return write_files(files | {"data.yaml": f"{yaml_text}\n{NAMES_YAML}"}) / "data.yaml"


@pytest.mark.parametrize(
    ("yaml_text", "list_files"),
    [
        ("train: ../train/images\nval: ../val/images", {}),
        ("path: missing\ntrain: train/images\nval: val/images", {}),
        ("train: /missing/train/images\nval: /missing/val/images", {}),
        ("train: train/images\nval: val.txt", {"val": "/missing/val/images/a.png"}),
    ],
)
def test_a_relocated_dataset_is_reported(write_files, yaml_text, list_files):
    path = write_splits(write_files, yaml_text, **list_files)
    with pytest.warns(UserWarning, match="val/images does not exist, so .*val/images is read"):
        assert hr.open(path, split="val").name(0) == str(path.parent / "val/images/a.png")


@pytest.mark.parametrize(
    ("yaml_text", "list_files"),
    [
        ("train: train/images\nval: ../train/images", {}),
        ("train: train/images\nval: /missing/val/images", {}),
        ("path: train\ntrain: images\nval: val/images", {}),
        ("train: /missing/a/train/images\nval: /missing/b/val/images", {}),
        ("train: ../train/images\nval: /missing/train/images\nroboflow: {version: 1}", {}),
        ("train: train/images\nval: val.txt", {"val": "/missing/train/images/a.png"}),
    ],
)
def test_a_missing_split_is_not_replaced_with_other_images(write_files, yaml_text, list_files):
    with pytest.raises(hr.InputError, match=r"data.yaml:\d: .*not exist.*correct the path"):
        hr.open(write_splits(write_files, yaml_text, **list_files), split="val")
