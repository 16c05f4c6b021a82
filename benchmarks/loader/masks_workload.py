"""The workloads of masks.py, and the records that its loaders read."""

import io
import json
import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np

WORKLOADS = {
    "half": "GridMask, sharpen, blur and equalize each on half of the images",
    "all": "Every step on every image",
}
CLASS_COUNT, IGNORE_INDEX = 7, 255
ZOOM, DEGREES, JITTER, SIGMA = (0.9, 1.3), 30, 0.3, (0.5, 1.5)
GRID_PERIOD, GRID_RATIO = (0.1, 0.4), 0.4
IMAGE_KEY, MASK_KEY = "image/encoded", "image/segmentation/class/encoded"
SHARD_COUNT, RECORD_COUNT = 8, 1024


class RecordLocation(NamedTuple):
    """The location of a record's image and mask, so that Albumentations need not parse records."""

    shard: str
    image_offset: int
    image_bytes: int
    mask_offset: int
    mask_bytes: int


def get_probability(workload: str) -> float:
    """Returns the probability of each of GridMask, sharpen, blur and equalize."""
    return 1.0 if workload == "all" else 0.5


def list_shards(directory: str) -> list[str]:
    return sorted(map(str, Path(directory).glob("*.tfrecord")))


def read_record_locations(directory: str) -> list[RecordLocation]:
    return [RecordLocation(*entry) for entry in json.loads(Path(directory, "parts.json").read_text())]


def encode_pair(image_path: Path, size: int) -> tuple[bytes, bytes]:
    from PIL import Image

    image, mask = io.BytesIO(), io.BytesIO()
    Image.open(image_path).convert("RGB").resize((size, size), Image.BICUBIC).save(image, "JPEG", quality=90)
    labels = Image.open(image_path.parents[1] / "masks" / f"{image_path.stem}.png")
    Image.fromarray(np.asarray(labels.resize((size, size), Image.NEAREST)) % CLASS_COUNT).save(mask, "PNG")
    return image.getvalue(), mask.getvalue()


def write_records(source_directory: Path, size: int, directory: Path) -> Path:
    """Writes shards of square copies of the images and masks, with the index files that DALI needs."""
    if directory.exists():
        return directory
    import tensorflow as tf

    directory.mkdir()
    paths = sorted((source_directory / "images").iterdir())
    files = [encode_pair(path, size) for path in paths[:: -(-len(paths) // 128)]]
    locations = []
    for shard_index in range(SHARD_COUNT):
        shard, index_lines, offset = str(directory / f"{shard_index}.tfrecord"), [], 0
        with tf.io.TFRecordWriter(shard) as writer:
            for sample_index in range(shard_index, RECORD_COUNT, SHARD_COUNT):
                image, mask = files[sample_index % len(files)]
                example = tf.train.Example()
                for key, value in ((IMAGE_KEY, image), (MASK_KEY, mask)):
                    example.features.feature[key].bytes_list.value.append(value)
                record = example.SerializeToString()
                writer.write(record)
                data_offset, length = offset + struct.calcsize("<QI"), len(record) + struct.calcsize("<QII")
                locations.append(
                    RecordLocation(
                        shard,
                        data_offset + record.find(image),
                        len(image),
                        data_offset + record.find(mask),
                        len(mask),
                    )
                )
                index_lines.append(f"{offset} {length}\n")
                offset += length
        Path(f"{shard}.idx").write_text("".join(index_lines))
    (directory / "parts.json").write_text(json.dumps(locations))
    return directory
