"""A library's usual pipeline in `headrace.DataLoader` or in PyTorch's, with nothing else changed."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torchvision
from loader_benchmark import MEAN, STD, Batch, Job, format_versions, serve_benchmark
from torchvision import transforms

import headrace as hr


def link_images(job: Job) -> Path:
    root = Path(job.temp_directory, "linked")
    if not root.exists():
        (root / "class").mkdir(parents=True)
        for index, path in enumerate(job.read_paths()):
            (root / "class" / f"{index}.jpg").symlink_to(path)
    return root


def make_dataset(job: Job) -> Any:
    root = str(link_images(job))
    if job.workload == "simclr":
        from lightly.data import LightlyDataset
        from lightly.transforms import SimCLRTransform

        return LightlyDataset(root, SimCLRTransform(job.size))
    if job.workload == "timm":
        from timm.data import ImageDataset, create_transform

        return ImageDataset(
            root,
            transform=create_transform(job.size, is_training=True, auto_augment="rand-m9-mstd0.5-inc1"),
        )
    steps = [
        transforms.RandomResizedCrop(job.size),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize(MEAN, STD),
    ]
    return torchvision.datasets.ImageFolder(root, transforms.Compose(steps))


def generate_batches(job: Job) -> Iterator[Batch]:
    options = {"shuffle": True, "drop_last": True, "num_workers": job.threads, "persistent_workers": True}
    if sys.argv[2] == "headrace":
        loader = hr.DataLoader(make_dataset(job), job.batch_size, cache=False, **options)
    else:
        loader = torch.utils.data.DataLoader(make_dataset(job), job.batch_size, **options)
    while True:
        for images, labels, *_ in loader:
            yield images if isinstance(images, list) else [images], labels


if __name__ == "__main__":
    serve_benchmark(generate_batches, format_versions("torch", "torchvision", "timm", "lightly"))
