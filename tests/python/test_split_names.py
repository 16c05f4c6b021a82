"""Every layout must separate its splits, however their names are spelled."""

import io
import tarfile

import pytest
from mask_files import make_mask, to_image
from PIL import Image

import headrace as hr

YOLO_LABEL = "0 .5 .5 .5 .5"
VOC_LABEL = (
    "<annotation><object><name>a</name><bndbox><xmin>2</xmin><ymin>2</ymin><xmax>9</xmax><ymax>9</ymax>"
    "</bndbox></object></annotation>"
)
# The target, and the templates of the image and annotation paths.
LAYOUTS = [
    ("mask", "{split}/{stem}.jpg", "{split}/{stem}_mask.png"),
    ("mask", "images/{split}/{stem}.jpg", "masks/{split}/{stem}.png"),
    ("boxes", "images/{split}/{stem}.jpg", "labels/{split}/{stem}.txt"),
    ("boxes", "{split}/images/{stem}.jpg", "{split}/labels/{stem}.txt"),
    ("boxes", "{split}/{stem}.jpg", "{split}/{stem}.xml"),
]
SPLIT_NAMES = [
    ("train_set", "test_set", "test"),
    ("train2017", "val2017", "val"),
    ("TrainDataset", "TestDataset", "test"),
    ("seg_train", "seg_test", "test"),
    ("trainset", "valset", "val"),
    ("trainval", "test", "test"),
    ("train", "dev", "val"),
    ("train", "eval", "val"),
]


def write_split(root, layout, split, sample_count, is_labeled=True):
    for index in range(sample_count):
        image_path, annotation_path = (root / t.format(split=split, stem=index) for t in layout[1:])
        image_path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (37, 21)).save(image_path)
        if not is_labeled:
            continue
        annotation_path.parent.mkdir(parents=True, exist_ok=True)
        if annotation_path.suffix == ".png":
            to_image(make_mask(index)).save(annotation_path)
        else:
            annotation_path.write_text(VOC_LABEL if annotation_path.suffix == ".xml" else YOLO_LABEL)


@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda layout: layout[2])
@pytest.mark.parametrize(("training_name", "held_out_name", "held_out_split"), SPLIT_NAMES)
def test_directories_separate_splits(tmp_path, layout, training_name, held_out_name, held_out_split):
    write_split(tmp_path, layout, training_name, 3)
    write_split(tmp_path, layout, held_out_name, 2)
    assert len(hr.open(tmp_path, target=layout[0])) == 3
    assert len(hr.open(tmp_path, target=layout[0], split=held_out_split)) == 2


@pytest.mark.parametrize(("training_name", "held_out_name", "held_out_split"), SPLIT_NAMES)
def test_shards_separate_splits(tmp_path, training_name, held_out_name, held_out_split):
    image = io.BytesIO()
    Image.new("RGB", (8, 8)).save(image, "JPEG")
    for name, sample_count in ((training_name, 3), (held_out_name, 2)):
        (tmp_path / name).mkdir()
        with tarfile.open(tmp_path / name / "0.tar", "w") as shard:
            for index in range(sample_count):
                member = tarfile.TarInfo(f"{index}.jpg")
                member.size = image.tell()
                shard.addfile(member, io.BytesIO(image.getvalue()))
    assert [len(hr.open(tmp_path, split=split)) for split in ("train", held_out_split)] == [3, 2]


@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda layout: layout[2])
def test_standard_split_names_have_precedence(tmp_path, layout):
    for name, sample_count in {"train": 3, "val": 2, "trainval": 5, "eval": 1}.items():
        write_split(tmp_path, layout, name, sample_count)
    assert [len(hr.open(tmp_path, target=layout[0], split=split)) for split in ("train", "val")] == [3, 2]


@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda layout: layout[2])
def test_two_training_directories_are_not_merged_with_a_held_out_split(tmp_path, layout):
    for name in ("train2014", "train2017", "val2017"):
        write_split(tmp_path, layout, name, 2)
    with pytest.raises(hr.InputError, match="has both train2014 and train2017"):
        hr.open(tmp_path, target=layout[0])


@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda layout: layout[2])
@pytest.mark.parametrize("split", ["val", "test"])
def test_the_training_split_does_not_replace_a_missing_split(tmp_path, layout, split):
    write_split(tmp_path, layout, "train", 3)
    write_split(tmp_path, layout, "test", 2, is_labeled=False)
    with pytest.raises(hr.InputError, match=f"has no ({split} split|box annotations)"):
        hr.open(tmp_path, target=layout[0], split=split)


@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda layout: layout[2])
def test_a_path_without_splits_serves_any_split(tmp_path, layout):
    write_split(tmp_path, layout, ".", 3)
    assert len(hr.open(tmp_path, target=layout[0], split="test")) == 3
