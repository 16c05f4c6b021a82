"""torchvision's transforms on Pillow images, with Pillow's blur, which is faster."""

import random
from collections.abc import Callable, Iterator
from typing import Any

from dataloader import load_batches
from loader_benchmark import JITTER, SIGMA, Batch, Job, format_versions, serve_benchmark
from PIL import Image, ImageFilter
from torchvision.transforms import v2


def make_views(job: Job, blur_image: Callable[[Any], Any]) -> list[v2.Compose]:
    if job.workload == "center":
        return [v2.Compose([v2.Resize(256), v2.CenterCrop(job.size)])]
    transforms = [v2.RandomResizedCrop(job.size), v2.RandomHorizontalFlip()]
    if job.workload == "crop":
        return [v2.Compose(transforms)]
    transforms += [v2.RandomApply([v2.ColorJitter(*JITTER)], p=0.8), v2.RandomGrayscale(0.2)]
    if job.uses_blur:
        transforms.append(v2.RandomApply([blur_image], p=0.5))
    return 2 * [v2.Compose(transforms)]


def make_load_function(job: Job) -> Callable[[str], list[Any]]:
    views = make_views(job, lambda image: image.filter(ImageFilter.GaussianBlur(random.uniform(*SIGMA))))

    def load_views(path: str) -> list[Any]:
        image = Image.open(path)
        if image.mode != "RGB":
            image = image.convert("RGB")
        return [v2.functional.pil_to_tensor(view(image)) for view in views]

    return load_views


def generate_batches(job: Job) -> Iterator[Batch]:
    return load_batches(job, make_load_function(job))


if __name__ == "__main__":
    serve_benchmark(generate_batches, format_versions("torch", "torchvision", "pillow"))
