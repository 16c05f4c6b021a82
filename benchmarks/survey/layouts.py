"""Writes the same small photos, with synthetic labels, in each layout that headrace reads."""

import io
import json
import os
import struct
import tarfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

WIDTH, HEIGHT, CLASS_COUNT = 208, 144, 5
BOXES = [(index % CLASS_COUNT, 10 + 20 * index, 8 + 12 * index, 50, 40) for index in range(7)]


class FilePool:
    """Up to 64 resized photos in each image format, with masks and line crops. Datasets hard-link to them."""

    def __init__(self, photo_directory: Path, directory: Path) -> None:
        paths = sorted(
            path for path in photo_directory.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg")
        )[:64]
        self.directory, self.image_count = directory, len(paths)
        directory.mkdir()
        for index, path in enumerate(paths):
            image = ImageOps.fit(Image.open(path).convert("RGB"), (WIDTH, HEIGHT))
            for suffix in ("jpg", "png", "webp", "tiff", "bmp"):
                image.save(directory / f"{index}.{suffix}")
            image.reduce(8).quantize(CLASS_COUNT).resize(image.size).save(directory / f"{index}.mask.png")
            image.crop((0, 0, WIDTH - 2 * index, 32)).save(directory / f"{index}.line.png")

    def get_path(self, index: int, suffix: str = "jpg") -> Path:
        return self.directory / f"{index % self.image_count}.{suffix}"

    def link_file(self, index: int, target: Path, suffix: str = "jpg") -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        os.link(self.get_path(index, suffix), target)


def write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def write_class_directories(pool: FilePool, root: Path, sample_count: int, suffix: str = "jpg") -> Path:
    for index in range(sample_count):
        pool.link_file(index, root / str(index % CLASS_COUNT) / f"{index}.{suffix}", suffix)
    return root


def write_file_list(pool: FilePool, root: Path, sample_count: int) -> Path:
    write_text(
        root / "list.txt", "".join(f"{pool.get_path(i)} {i % CLASS_COUNT}\n" for i in range(sample_count))
    )
    return root / "list.txt"


def write_idx(pool: FilePool, root: Path, sample_count: int) -> Path:
    root.mkdir()
    pixels = np.random.default_rng(0).bytes(sample_count * 28 * 28)
    (root / "train-images-idx3-ubyte").write_bytes(struct.pack(">4i", 0x803, sample_count, 28, 28) + pixels)
    (root / "train-labels-idx1-ubyte").write_bytes(
        struct.pack(">2i", 0x801, sample_count) + bytes(sample_count)
    )
    return root / "train-images-idx3-ubyte"


def write_cifar(pool: FilePool, root: Path, sample_count: int) -> Path:
    root.mkdir()
    np.random.default_rng(0).integers(10, size=(sample_count, 3073), dtype=np.uint8).tofile(
        root / "data_batch_1.bin"
    )
    return root / "data_batch_1.bin"


def write_masks(pool: FilePool, root: Path, sample_count: int) -> Path:
    for index in range(sample_count):
        pool.link_file(index, root / "images" / f"{index}.jpg")
        pool.link_file(index, root / "masks" / f"{index}.png", "mask.png")
    return root


def link_images(pool: FilePool, root: Path, sample_count: int) -> None:
    for index in range(sample_count):
        pool.link_file(index, root / "images" / f"{index}.jpg")


def write_yolo(pool: FilePool, root: Path, sample_count: int) -> Path:
    link_images(pool, root, sample_count)
    rows = "".join(
        f"{label} {(x + w / 2) / WIDTH} {(y + h / 2) / HEIGHT} {w / WIDTH} {h / HEIGHT}\n"
        for label, x, y, w, h in BOXES
    )
    for index in range(sample_count):
        write_text(root / "labels" / f"{index}.txt", rows)
    write_text(root / "data.yaml", f"train: images\nval: images\nnames: {list('abcde')}\n")
    return root / "data.yaml"


def write_voc(pool: FilePool, root: Path, sample_count: int) -> Path:
    link_images(pool, root, sample_count)
    objects = "".join(
        f"<object><name>{label}</name><bndbox><xmin>{x}</xmin><ymin>{y}</ymin><xmax>{x + w}</xmax>"
        f"<ymax>{y + h}</ymax></bndbox></object>"
        for label, x, y, w, h in BOXES
    )
    for index in range(sample_count):
        write_text(root / "annotations" / f"{index}.xml", f"<annotation>{objects}</annotation>")
    return root


def write_coco(pool: FilePool, root: Path, sample_count: int) -> Path:
    link_images(pool, root, sample_count)
    objects = [(index, box) for index in range(sample_count) for box in BOXES]
    content = {
        "images": [
            {"id": i, "file_name": f"{i}.jpg", "width": WIDTH, "height": HEIGHT} for i in range(sample_count)
        ],
        "annotations": [
            {"id": annotation_id, "image_id": index, "category_id": box[0], "bbox": box[1:]}
            for annotation_id, (index, box) in enumerate(objects)
        ],
        "categories": [{"id": label, "name": str(label)} for label in range(CLASS_COUNT)],
    }
    write_text(root / "instances.json", json.dumps(content))
    return root / "instances.json"


def write_text_lines(pool: FilePool, root: Path, sample_count: int) -> Path:
    for index in range(sample_count):
        pool.link_file(index, root / f"{index}.png", "line.png")
        write_text(root / f"{index}.gt.txt", f"line {index % 97}\n")
    return root


def write_webdataset(pool: FilePool, root: Path, sample_count: int) -> Path:
    root.mkdir()
    for first_index in range(0, sample_count, 1000):
        with tarfile.open(root / f"{first_index:07}.tar", "w", format=tarfile.USTAR_FORMAT) as shard:
            for index in range(first_index, min(first_index + 1000, sample_count)):
                for suffix, content in (
                    ("jpg", pool.get_path(index).read_bytes()),
                    ("cls", b"%d" % (index % CLASS_COUNT)),
                ):
                    member = tarfile.TarInfo(f"{index}.{suffix}")
                    member.size = len(content)
                    shard.addfile(member, io.BytesIO(content))
    return root


def write_tfrecord(pool: FilePool, root: Path, sample_count: int) -> Path:
    import tensorflow as tf

    root.mkdir()
    records = []
    for index in range(pool.image_count):
        example = tf.train.Example()
        example.features.feature["image/encoded"].bytes_list.value.append(pool.get_path(index).read_bytes())
        example.features.feature["image/class/label"].int64_list.value.append(index % CLASS_COUNT)
        records.append(example.SerializeToString())
    for first_index in range(0, sample_count, 1000):
        with tf.io.TFRecordWriter(str(root / f"{first_index:07}.tfrecord")) as shard:
            for index in range(first_index, min(first_index + 1000, sample_count)):
                shard.write(records[index % pool.image_count])
    return root


def write_pack(pool: FilePool, root: Path, sample_count: int) -> Path:
    import headrace

    headrace.pack(write_file_list(pool, root, sample_count), root / "photos.pack")
    return root / "photos.pack"


Writer = Callable[[FilePool, Path, int], Path]
