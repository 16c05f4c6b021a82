"""DALI. Its output stays in DALI's buffers, which avoids the copy into a framework."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from loader_benchmark import JITTER, MEAN, SIGMA, STD, Batch, Job, format_versions, serve_benchmark
from nvidia.dali import fn, pipeline_def, types

RESIZE_OPTIONS = {"interp_type": types.INTERP_LINEAR, "antialias": True}
CROP_OPTIONS = {"random_area": [0.08, 1.0], "random_aspect_ratio": [3 / 4, 4 / 3]}


@dataclass(frozen=True)
class GpuSetting:
    hardware_load: float  # The fraction of each batch that goes to the hardware JPEG decoders.
    uses_conditionals: bool  # If false, a skipped transform runs with neutral parameters, as in solo-learn.

    def __str__(self) -> str:
        return f"hw_decoder_load={self.hardware_load}, enable_conditionals={self.uses_conditionals}"


GPU_SETTINGS = [
    GpuSetting(hardware_load, uses_conditionals)
    for hardware_load in (0.65, 0.85, 1)
    for uses_conditionals in (False, True)
]


def sample_bernoulli(probability: float) -> Any:
    return fn.random.coin_flip(probability=probability, dtype=types.BOOL)


def normalize_images(images: Any, flip: bool, layout: str = "CHW") -> Any:
    return fn.crop_mirror_normalize(
        images,
        mean=[255 * value for value in MEAN],
        std=[255 * value for value in STD],
        mirror=fn.random.coin_flip() if flip else 0,
        output_layout=layout,
    )


def define_simclr_view(images: Any, job: Job, layout: str = "CHW") -> Any:
    images = fn.random_resized_crop(images, size=job.size, **CROP_OPTIONS, **RESIZE_OPTIONS)
    brightness, contrast, saturation = (
        fn.random.uniform(range=(1 - strength, 1 + strength)) for strength in JITTER[:3]
    )
    hue = fn.random.uniform(range=(-360 * JITTER[3], 360 * JITTER[3]))
    if sample_bernoulli(0.8):
        images = fn.color_twist(
            images, brightness=brightness, contrast=contrast, saturation=saturation, hue=hue
        )
    if sample_bernoulli(0.2):
        images = fn.saturation(images, saturation=0.0)
    if job.uses_blur and sample_bernoulli(0.5):
        images = fn.gaussian_blur(images, sigma=fn.random.uniform(range=SIGMA))
    return normalize_images(images, flip=True, layout=layout)


def define_unconditional_view(images: Any, job: Job, layout: str) -> Any:
    images = fn.random_resized_crop(images, size=job.size, **CROP_OPTIONS, **RESIZE_OPTIONS)
    apply_jitter, keeps_color, apply_blur = (
        fn.random.coin_flip(probability=p) * 1.0 for p in (0.8, 0.8, 0.5)
    )
    brightness, contrast, saturation, hue = (
        apply_jitter * fn.random.uniform(range=(-strength, strength)) for strength in JITTER
    )
    images = fn.color_twist(
        images,
        brightness=1 + brightness,
        contrast=1 + contrast,
        saturation=(1 + saturation) * keeps_color,
        hue=360 * hue,
    )
    sigma = SIGMA[0] + apply_blur * fn.random.uniform(range=(0, SIGMA[1] - SIGMA[0]))
    return normalize_images(fn.gaussian_blur(images, sigma=sigma), flip=True, layout=layout)


def read_files(job: Job) -> tuple[Any, Any]:
    paths = job.read_paths()
    return fn.readers.file(files=paths, labels=list(range(len(paths))), shuffle_after_epoch=True)


def define_pipeline(job: Job) -> tuple[Any, ...]:
    files, indices = read_files(job)
    if job.workload == "crop":
        images = fn.decoders.image_random_crop(files, **CROP_OPTIONS)
        views = [normalize_images(fn.resize(images, size=job.size, **RESIZE_OPTIONS), flip=True)]
    elif job.workload == "center":
        # Decodes only the square that the crop keeps, which is faster than resizing the entire image.
        shape = fn.cast(fn.peek_image_shape(files), dtype=types.FLOAT)
        size = fn.reductions.min(shape[:2]) * (job.size / 256)
        images = fn.decoders.image_crop(files, crop_h=size, crop_w=size)
        views = [normalize_images(fn.resize(images, size=job.size, **RESIZE_OPTIONS), flip=False)]
    else:
        images = fn.decoders.image(files)
        views = [define_simclr_view(images, job), define_simclr_view(images, job)]
    return (*views, indices)


def generate_batches(job: Job) -> Iterator[Batch]:
    pipeline = pipeline_def(define_pipeline, enable_conditionals=job.workload == "simclr")(
        job, batch_size=job.batch_size, num_threads=job.threads, device_id=None, seed=0
    )
    while True:
        *views, indices = pipeline.run()
        yield views, indices


def start_on_gpu(job: Job, setting: GpuSetting, layout: str = "CHW") -> Iterator[list[Any]]:
    """Yields two SimCLR views as CUDA tensors that share DALI's buffers."""
    import torch

    def define_views() -> tuple[Any, Any]:
        images = fn.decoders.image(
            read_files(job)[0],
            device="mixed",
            hw_decoder_load=setting.hardware_load,
            preallocate_width_hint=2000,
            preallocate_height_hint=2000,
        )
        define_view = define_simclr_view if setting.uses_conditionals else define_unconditional_view
        return define_view(images, job, layout), define_view(images, job, layout)

    pipeline = pipeline_def(define_views, enable_conditionals=setting.uses_conditionals)(
        batch_size=job.batch_size,
        num_threads=job.threads,
        device_id=torch.cuda.current_device(),
        prefetch_queue_depth=3,
        seed=0,
    )
    while True:
        yield [torch.from_dlpack(view.as_tensor()) for view in pipeline.run()]


if __name__ == "__main__":
    serve_benchmark(
        generate_batches,
        format_versions("nvidia-dali-cuda130"),
        lambda batch: np.stack([np.asarray(item) for item in batch]),
    )
