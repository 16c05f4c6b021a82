"""Writes small images, tables and containers, and reads their samples back."""

import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import headrace as hr


def encode_image(value, image_format="PNG"):
    """Returns an 8x8 grayscale image whose pixels all equal `value`."""
    stream = io.BytesIO()
    Image.new("L", (8, 8), value).save(stream, image_format)
    return stream.getvalue()


def write_files(root, contents_by_name):
    """Writes a string as text, and an integer as an image with that pixel value. Returns the first path."""
    for name, contents in contents_by_name.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(encode_image(contents) if isinstance(contents, int) else contents.encode())
    return root / next(iter(contents_by_name))


def write_parquet(path, images, class_names=None, **columns):
    """Writes a shard as Hugging Face's `datasets` does. An image is a pixel value or an encoded file."""
    files = [encode_image(image) if isinstance(image, int) else image for image in images]
    table = pa.table({"image": [{"bytes": file, "path": None} for file in files], **columns})
    if class_names:
        features = {
            "image": {"_type": "Image"},
            "label": {"names": class_names, "_type": "ClassLabel"},
            "labels": {"feature": {"names": class_names, "_type": "ClassLabel"}, "_type": "Sequence"},
        }
        features = {name: feature for name, feature in features.items() if name in table.column_names}
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=50)
    return path


def read_samples(source, **options):
    """Returns the first pixel value and the target of each sample."""
    loader = hr.Loader(source, batch_size=len(source), dtype="uint8", framework="numpy", threads=2, **options)
    images, targets = next(iter(loader))
    targets = targets["text"] if isinstance(targets, dict) else np.asarray(targets).tolist()
    return images[:, 0, 0, 0].tolist(), targets
