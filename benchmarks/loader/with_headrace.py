"""Benchmarks headrace's Python loader."""

import math
from collections.abc import Iterator

from loader_benchmark import JITTER, MEAN, SIGMA, STD, Batch, Job, serve_benchmark
from PIL import Image

import headrace as hr
from headrace import transforms as T


def make_views(job: Job) -> list[list[T.Transform]]:
    normalize = T.Normalize(MEAN, STD)
    if job.workload == "center":
        return [[T.Resize(256), T.CenterCrop(job.size), normalize]]
    crop_transforms = [T.RandomResizedCrop(job.size), T.RandomHorizontalFlip()]
    if job.workload == "crop":
        return [[*crop_transforms, normalize]]
    color_transforms = [T.RandomApply([T.ColorJitter(*JITTER)], p=0.8), T.RandomGrayscale(0.2)]
    blur_transforms = [T.RandomApply([T.GaussianBlur(sigma=SIGMA)], p=0.5)] if job.uses_blur else []
    return 2 * [[*crop_transforms, *color_transforms, *blur_transforms, normalize]]


def compute_small_cache_bytes(job: Job) -> int:
    return round(0.03 * sum(3 * math.prod(Image.open(path).size) for path in job.read_paths()))


def generate_batches(job: Job) -> Iterator[Batch]:
    path = job.list_path
    if job.storage == "pack":
        path = f"{job.temp_directory}/images.pack"
        hr.pack(job.list_path, path)
    loader = hr.Loader(
        hr.open(path),
        make_views(job),
        batch_size=job.batch_size,
        shuffle=True,
        drop_last=True,
        threads=job.threads,
        cache=compute_small_cache_bytes(job) if job.storage == "small-cache" else job.storage == "cache",
    )
    if job.storage.endswith("cache"):
        for _ in loader:
            pass
    while True:
        yield from loader


if __name__ == "__main__":
    import torch  # noqa: F401  Imported before the clock starts, as for the baselines.

    serve_benchmark(generate_batches, f"headrace {hr.__version__}")
