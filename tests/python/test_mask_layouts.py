"""The directory layouts and lists in which segmentation datasets are published."""

import numpy as np
import pytest
from mask_files import load_masks, make_mask, to_image
from PIL import Image

import headrace as hr

MASKS = {"train": make_mask(0), "val": make_mask(1)}


def save_image(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def write_pair(image_path, mask_path, mask):
    save_image(image_path, Image.new("RGB", mask.shape[::-1], "red"))
    save_image(mask_path, to_image(mask))


@pytest.mark.parametrize(
    ("image_template", "mask_template", "validation_name"),
    [
        ("img_dir/{}/a.jpg", "ann_dir/{}/a.png", "val"),
        ("images/{}/a.jpg", "annotations/{}/a.png", "validation"),
        ("imgs/{}/a_img.jpg", "labels/{}/a_gt.png", "val"),
        ("{}/a.png", "{}annot/a.png", "val"),
        ("{}_images/a.jpg", "{}_masks/a_mask.png", "valid"),
        ("{}/images/a.jpg", "{}/masks/a.png", "valid"),
        ("{}/patient/a.tif", "{}/patient/a_mask.tif", "val"),
    ],
)
def test_a_root_supplies_its_splits(tmp_path, image_template, mask_template, validation_name):
    for name, mask in zip(("train", validation_name), MASKS.values(), strict=True):
        write_pair(tmp_path / image_template.format(name), tmp_path / mask_template.format(name), mask)
    for split, mask in MASKS.items():
        assert np.array_equal(load_masks(hr.open(tmp_path, split=split)), [mask])


def test_the_image_directory_of_one_split_finds_its_masks(tmp_path):
    for split, mask in MASKS.items():
        write_pair(tmp_path / f"img_dir/{split}/a.jpg", tmp_path / f"ann_dir/{split}/a.png", mask)
    assert np.array_equal(load_masks(hr.open(tmp_path / "img_dir/val", target="mask")), [MASKS["val"]])


def test_cityscapes_yields_train_ids(tmp_path):
    label_ids = np.arange(34)[None].repeat(4, 0)
    train_ids = np.full(34, 255)
    train_ids[[7, 8, 11, 12, 13, 17, *range(19, 29), 31, 32, 33]] = range(19)
    for split in ("train", "val", "test"):
        prefix = f"{split}/ulm/ulm_000000_000019"
        image_path = tmp_path / f"leftImg8bit/{prefix}_leftImg8bit.png"
        for kind, mask in (
            ("labelIds", label_ids),
            ("instanceIds", label_ids + 99),
            ("color", 0 * label_ids),
        ):
            write_pair(image_path, tmp_path / f"gtFine/{prefix}_gtFine_{kind}.png", mask)
        (tmp_path / f"gtFine/{prefix}_gtFine_polygons.json").write_text("{}")
    assert np.array_equal(load_masks(hr.open(tmp_path, num_classes=34)), [label_ids])
    save_image(
        tmp_path / "gtFine/val/ulm/ulm_000000_000019_gtFine_labelTrainIds.png", to_image(train_ids[label_ids])
    )
    for split in ("train", "val"):
        source = hr.open(tmp_path, split=split)
        assert (source.remarks, source.classes[::9]) == ([], ["road", "terrain", "bicycle"])
        assert np.array_equal(load_masks(source), [train_ids[label_ids]])
    with pytest.raises(hr.InputError, match="has no test split"):
        hr.open(tmp_path, split="test")


def test_ade20k_ignores_0_and_numbers_its_classes_from_1(tmp_path):
    mask = make_mask(0, 151)
    for split in ("training", "validation"):
        write_pair(tmp_path / f"images/{split}/ADE_1.jpg", tmp_path / f"annotations/{split}/ADE_1.png", mask)
    rows = "".join(f"{index}\t0.01\t100\t10\tclass {index}, synonym\n" for index in range(1, 151))
    (tmp_path / "objectInfo150.txt").write_text("Idx\tRatio\tTrain\tVal\tName\n" + rows)
    source = hr.open(tmp_path, split="val")
    assert source.classes == [f"class {index}" for index in range(1, 151)]
    assert np.array_equal(load_masks(source), [(mask - 1) % 256])
    assert np.array_equal(load_masks(hr.open(tmp_path, num_classes=151, ignore_index=0)), [mask])


def test_a_roboflow_export_has_masks_next_to_its_images(tmp_path):
    for split, mask in zip(("train", "valid"), MASKS.values(), strict=True):
        write_pair(tmp_path / split / "a_jpg.rf.1f.jpg", tmp_path / split / "a_jpg.rf.1f_mask.png", mask)
        (tmp_path / split / "_classes.csv").write_text("Pixel Value, Class\n0, background\n1, a\n2, b\n3, c")
    for source in (hr.open(tmp_path, split="val"), hr.open(tmp_path / "valid")):
        assert source.classes == ["background", "a", "b", "c"]
        assert np.array_equal(load_masks(source), [MASKS["val"]])


def test_images_whose_names_end_in_mask_remain_images(tmp_path):
    for name in ("with_mask", "without_mask"):
        save_image(tmp_path / name / f"0_{name}.png", to_image(MASKS["train"]))
    assert hr.open(tmp_path).targets.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("name", "header", "row_template"),
    [
        ("a.txt", "", "my images/{0}.jpg my masks/{0}.png\n"),
        ("a.txt", "image mask\n", '"my images/{0}.jpg"  "my masks/{0}.png"\n'),
        ("a.lst", "", "/home/me/my images/{0}.jpg\t/home/me/my masks/{0}.png\n"),
        ("a.csv", "\ufeffid;mask_path;path\r\n", '{0};"my masks\\{0}.png";my images\\{0}.jpg\r\n'),
        ("lists/a.csv", "", "my images/{0}.jpg,my masks/{0}.png\n"),
    ],
)
def test_a_list_pairs_images_with_masks(tmp_path, name, header, row_template):
    for stem, mask in MASKS.items():
        write_pair(tmp_path / f"my images/{stem}.jpg", tmp_path / f"my masks/{stem}.png", mask)
    path = tmp_path / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(header + row_template.format("val") + row_template.format("train"))
    assert np.array_equal(load_masks(path), [MASKS["val"], MASKS["train"]])
    path.write_text(path.read_text() + "other.jpg\n")
    with pytest.raises(hr.InputError, match=rf'{name}:\d: this row is "other.jpg"'):
        hr.open(path)


def test_the_columns_of_a_pair_table_select_the_split_and_the_files(tmp_path):
    for stem, mask in MASKS.items():
        write_pair(tmp_path / f"{stem}.jpg", tmp_path / f"{stem}.png", mask)
    path = tmp_path / "metadata.csv"
    path.write_text("split,file,mask\ntest,x.jpg,\ntrain,train.jpg,train.png\nvalid,val.jpg,val.png\n")
    for split, mask in MASKS.items():
        assert np.array_equal(load_masks(hr.open(path, split=split)), [mask])
    path.write_text("a,b,c\nval.jpg,val.png,train.png\n")
    with pytest.raises(hr.InputError, match=r"has the columns \[a, b, c\]; set label_columns"):
        hr.open(path, target="mask")


def test_gif_masks_are_named_as_the_cause(tmp_path):
    write_pair(tmp_path / "train/a.jpg", tmp_path / "train_masks/a_mask.gif", MASKS["train"])
    with pytest.raises(hr.InputError, match=r"a_mask\.gif is a GIF file.* convert the masks to PNG"):
        hr.open(tmp_path)


@pytest.mark.parametrize("target", [None, "mask"])
def test_a_competition_root_with_a_table_and_unlabeled_test_images(tmp_path, target):
    write_pair(tmp_path / "train/images/a.png", tmp_path / "train/masks/a.png", MASKS["train"])
    save_image(tmp_path / "test/images/b.png", Image.new("RGB", (8, 8)))
    (tmp_path / "train.csv").write_text("id,rle_mask\na,1 5\n")
    assert np.array_equal(load_masks(hr.open(tmp_path, target=target)), [MASKS["train"]])
    with pytest.raises(hr.InputError, match="has no test split with masks"):
        hr.open(tmp_path, target=target, split="test")


def test_oxford_pets_trimaps(tmp_path):
    write_pair(tmp_path / "images/a.jpg", tmp_path / "annotations/trimaps/a.png", MASKS["train"])
    (tmp_path / "annotations/trainval.txt").write_text("a 1 1 1\n")
    assert np.array_equal(load_masks(hr.open(tmp_path, target="mask")), [MASKS["train"]])


def test_annotations_selects_the_mask_directory(tmp_path):
    write_pair(tmp_path / "images/a.jpg", tmp_path / "masks/a.png", MASKS["val"])
    save_image(tmp_path / "expert/train/a.png", to_image(MASKS["train"]))
    options = {"target": "mask", "annotations": tmp_path / "expert/train"}
    for path in (tmp_path, tmp_path / "images"):
        assert np.array_equal(load_masks(hr.open(path, **options)), [MASKS["train"]])
    with pytest.raises(hr.InputError, match="has the labels of the train split"):
        hr.open(tmp_path, split="val", **options)
