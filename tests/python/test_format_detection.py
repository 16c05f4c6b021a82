"""Tests which format a directory is read as, and the layouts that are refused."""

import numpy as np
import pytest
from images import make_image
from PIL import Image

import headrace as hr


def write_tree(root, *directories):
    for seed, directory in enumerate(directories):
        (root / directory).mkdir(parents=True)
        Image.fromarray(make_image(seed, 8, 8)).save(root / directory / f"{seed}.png")
    return root


@pytest.mark.parametrize(
    "names",
    [
        ("train", "valid", "test"),
        ("Train", "Validation", "Test"),
        ("TRAINING", "DEV", "TESTING"),
        ("seg_train", "seg_val", "seg_test"),
        ("training_set", "validation set", "testset"),
        ("train2017", "val2017", "test1"),
        ("FruitsTrain", "FruitsVal", "FruitsTest"),
    ],
)
def test_a_root_supplies_each_split_with_the_training_labels(tmp_path, names):
    train, val, test = names
    write_tree(tmp_path, f"{train}/cat", f"{train}/dog", f"{val}/dog", f"{test}/cat")
    sources = [hr.open(tmp_path, split=split) for split in ("train", "val", "test")]
    assert [source.classes for source in sources] == 3 * [["cat", "dog"]]
    assert [source.targets.tolist() for source in sources] == [[0, 1], [1], [0]]
    with pytest.raises(hr.InputError, match="contains splits, not classes"):
        hr.ImageFolder(tmp_path)


def test_a_root_with_only_a_training_directory_is_not_one_class(tmp_path):
    assert hr.open(write_tree(tmp_path, "Train/cat", "Train/dog")).classes == ["cat", "dog"]


def test_a_missing_split_is_not_answered_with_another(tmp_path):
    write_tree(tmp_path, "train/cat", "train/dog", "test/cat")
    with pytest.raises(hr.InputError, match="val split"):
        hr.open(tmp_path, split="val")


@pytest.mark.parametrize("names", [("val", "Test"), ("train", "val", "valid"), ("train", "train2", "test")])
def test_split_names_that_do_not_form_one_set_are_refused(tmp_path, names):
    with pytest.raises(hr.InputError, match=r"pass (the path of )?one"):
        hr.open(write_tree(tmp_path, *names))


def test_a_few_split_names_among_classes_need_the_format(tmp_path):
    write_tree(tmp_path, "car", "dev", "plane", "train")
    with pytest.raises(hr.InputError, match="set format to folder"):
        hr.open(tmp_path)
    assert hr.ImageFolder(tmp_path).classes == ["car", "dev", "plane", "train"]


def test_a_box_split_that_lacks_a_class_has_the_training_labels(tmp_path):
    write_tree(tmp_path, "train", "valid")
    box = "<bndbox><xmin>2</xmin><ymin>2</ymin><xmax>7</xmax><ymax>7</ymax></bndbox>"
    for path, names in (("train/0.xml", "ab"), ("valid/1.xml", "b")):
        objects = "".join(f"<object><name>{name}</name>{box}</object>" for name in names)
        (tmp_path / path).write_text(f"<annotation>{objects}</annotation>")
    assert hr.open(tmp_path, split="val", target="boxes").boxes(0)["labels"].tolist() == [1]


@pytest.mark.parametrize("names", [("test_tube", "train"), ("with_mask", "without_mask"), ("car", "train")])
def test_classes_that_resemble_structure_are_classes(tmp_path, names):
    assert hr.open(write_tree(tmp_path, *names)).classes == list(names)


@pytest.mark.parametrize(
    "directories",
    [("Input Frames", "GroundTruth_v2"), ("a1/images", "a1/nuclei_masks", "b2/images", "b2/nuclei_masks")],
)
def test_an_unrecognized_layout_lists_what_was_looked_for(tmp_path, directories):
    write_tree(tmp_path, *directories)
    with pytest.raises(hr.InputError, match=r"not recognized.*images with masks.*class directories"):
        hr.open(tmp_path)
    assert len(hr.open(tmp_path, format="folder")) == len(directories)


def test_masks_with_only_a_validation_directory_are_not_training_data(tmp_path):
    for directory in ("images/val", "masks/val"):
        (tmp_path / directory).mkdir(parents=True)
        Image.fromarray(np.eye(8, dtype=np.uint8)).save(tmp_path / directory / "a.png")
    assert len(hr.open(tmp_path, split="val")) == 1
    with pytest.raises(hr.InputError, match="no train split"):
        hr.open(tmp_path)


@pytest.mark.parametrize("target", ["mask", "boxes", "text"])
def test_a_requested_target_is_never_answered_with_labels(tmp_path, target):
    source = hr.open(write_tree(tmp_path / "classes", "cat", "dog"))
    hr.pack(source, tmp_path / "classes.pack")
    for path in (tmp_path / "classes", tmp_path / "classes.pack"):
        with pytest.raises(hr.InputError, match=target.removesuffix("es") + "|transcription"):
            hr.open(path, target=target)
    assert np.array_equal(hr.open(tmp_path / "classes.pack", target="label").targets, [0, 1])


def test_unlabeled_images_do_not_satisfy_the_target_label(tmp_path):
    with pytest.raises(hr.InputError, match=r"target label is required, but .* has no labels"):
        hr.open(write_tree(tmp_path, "images") / "images", target="label")
