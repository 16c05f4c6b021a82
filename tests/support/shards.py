"""Writes TFRecords with TensorFlow and WebDataset tars with tarfile."""

import io
import tarfile

import numpy as np
import tensorflow as tf
from PIL import Image

IMAGE_KEY, MASK_KEY, LABEL_KEY = "image/encoded", "image/segmentation/class/encoded", "image/class/label"


def encode_image(pixels, format="PNG"):
    buffer = io.BytesIO()
    Image.fromarray(np.asarray(pixels, np.uint8)).save(buffer, format)
    return buffer.getvalue()


def make_feature(value):
    values = value if isinstance(value, list) else [value]
    if values and isinstance(values[0], bytes):
        return tf.train.Feature(bytes_list=tf.train.BytesList(value=values))
    if values and isinstance(values[0], int):
        return tf.train.Feature(int64_list=tf.train.Int64List(value=values))
    return tf.train.Feature(float_list=tf.train.FloatList(value=values))


def write_tfrecord(path, records, compression=""):
    """Writes `records`, each of which is a dict of bytes, numbers or lists of them."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            features = tf.train.Features(feature={key: make_feature(value) for key, value in record.items()})
            writer.write(tf.train.Example(features=features).SerializeToString())
    return path


def write_tar(path, files, mode="w", format=tarfile.PAX_FORMAT):
    """Writes `files`, a sequence of (name, bytes) pairs."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode, format=format) as tar:
        for name, content in files:
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(content), 1.5 if format == tarfile.PAX_FORMAT else 1
            tar.addfile(member, io.BytesIO(content))
    return path
