"""Albumentations on OpenCV in a DataLoader. Its default resize does no antialiasing, which saves it time."""

from collections.abc import Callable, Iterator

import albumentations as A
import cv2
import numpy as np
from dataloader import load_batches
from loader_benchmark import JITTER, SIGMA, Batch, Job, format_versions, serve_benchmark


def make_load_function(job: Job) -> Callable[[str], list[np.ndarray]]:
    cv2.setNumThreads(0)
    if job.workload == "center":
        transforms = [A.SmallestMaxSize(256), A.CenterCrop(job.size, job.size)]
    else:
        transforms = [A.RandomResizedCrop((job.size, job.size)), A.HorizontalFlip()]
    if job.workload == "simclr":
        transforms += [A.ColorJitter(*JITTER, p=0.8), A.ToGray(p=0.2)]
        transforms += [A.GaussianBlur(blur_limit=0, sigma_limit=SIGMA, p=0.5)] if job.uses_blur else []
    view, view_count = A.Compose(transforms), 2 if job.workload == "simclr" else 1

    def load_views(path: str) -> list[np.ndarray]:
        image = cv2.imread(path, cv2.IMREAD_COLOR_RGB)
        return [np.stack(cv2.split(view(image=image)["image"])) for _ in range(view_count)]

    return load_views


def generate_batches(job: Job) -> Iterator[Batch]:
    return load_batches(job, make_load_function(job))


if __name__ == "__main__":
    serve_benchmark(generate_batches, format_versions("albumentations", "opencv-python-headless"))
