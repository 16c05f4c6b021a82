"""DALI on the CPU, on TFRecords with masks. One warp flips, zooms and rotates, and the masks stay uint8."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from loader_benchmark import Batch, Job, format_versions, serve_benchmark
from masks_workload import (
    DEGREES,
    GRID_PERIOD,
    GRID_RATIO,
    IGNORE_INDEX,
    IMAGE_KEY,
    JITTER,
    MASK_KEY,
    SIGMA,
    ZOOM,
    get_probability,
    list_shards,
)
from nvidia.dali import fn, pipeline_def, tfrecord, types
from with_dali import normalize_images, sample_bernoulli

# This kernel equals torchvision's adjust_sharpness with a factor of 2.
SHARPEN_KERNEL = np.float32([[-1, -1, -1], [-1, 21, -1], [-1, -1, -1]]) / 13


def define_pipeline(job: Job) -> tuple[Any, Any]:
    shards, probability, center = (
        list_shards(job.list_path),
        get_probability(job.workload),
        (job.size / 2, job.size / 2),
    )
    record = fn.readers.tfrecord(
        path=shards,
        index_path=[f"{shard}.idx" for shard in shards],
        features={key: tfrecord.FixedLenFeature((), tfrecord.string, "") for key in (IMAGE_KEY, MASK_KEY)},
        random_shuffle=True,
    )
    images = fn.decoders.image(record[IMAGE_KEY])
    masks = fn.decoders.image(record[MASK_KEY], output_type=types.GRAY)

    zoom = fn.random.uniform(range=ZOOM)
    matrix = fn.transforms.scale(
        scale=fn.stack(zoom * fn.random.uniform(values=[-1, 1]), zoom), center=center
    )
    matrix = fn.transforms.rotation(matrix, angle=fn.random.uniform(range=(-DEGREES, DEGREES)), center=center)
    images = fn.warp_affine(images, matrix, inverse_map=False, fill_value=0)
    masks = fn.warp_affine(
        masks, matrix, inverse_map=False, fill_value=IGNORE_INDEX, interp_type=types.INTERP_NN
    )
    if sample_bernoulli(probability):
        tile_size = fn.random.uniform(
            range=[fraction * job.size for fraction in GRID_PERIOD], dtype=types.INT32
        )
        images = fn.grid_mask(images, tile=tile_size, ratio=GRID_RATIO)
    brightness, contrast, saturation = (fn.random.uniform(range=(1 - JITTER, 1 + JITTER)) for _ in range(3))
    images = fn.color_twist(images, brightness=brightness, contrast=contrast, saturation=saturation)
    if sample_bernoulli(probability):
        images = fn.filter(images, SHARPEN_KERNEL)
    if sample_bernoulli(probability):
        images = fn.gaussian_blur(images, sigma=fn.random.uniform(range=SIGMA))
    if sample_bernoulli(probability):
        images = fn.equalize(images)
    return normalize_images(images, flip=False), masks


def generate_batches(job: Job) -> Iterator[Batch]:
    pipeline = pipeline_def(define_pipeline, enable_conditionals=True)(
        job, batch_size=job.batch_size, num_threads=job.threads, device_id=None, seed=0
    )
    while True:
        images, masks = pipeline.run()
        yield [images], masks


if __name__ == "__main__":
    serve_benchmark(
        generate_batches,
        format_versions("nvidia-dali-cuda130"),
        lambda batch: np.stack([np.asarray(item) for item in batch]),
    )
