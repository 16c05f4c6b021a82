"""torchvision's decoder, and its transforms on uint8 tensors."""

import random
from collections.abc import Callable, Iterator

import torch
from dataloader import load_batches
from loader_benchmark import SIGMA, Batch, Job, compute_blur_kernel_size, format_versions, serve_benchmark
from torchvision.io import decode_image
from torchvision.transforms import v2
from with_pillow import make_views


def blur_image(image: torch.Tensor) -> torch.Tensor:
    sigma = random.uniform(*SIGMA)
    return v2.functional.gaussian_blur(image, 2 * [compute_blur_kernel_size(sigma)], 2 * [sigma])


def make_load_function(job: Job) -> Callable[[str], list[torch.Tensor]]:
    views = make_views(job, blur_image)

    def load_views(path: str) -> list[torch.Tensor]:
        image = decode_image(path, mode="RGB")
        return [view(image) for view in views]

    return load_views


def generate_batches(job: Job) -> Iterator[Batch]:
    return load_batches(job, make_load_function(job))


if __name__ == "__main__":
    serve_benchmark(generate_batches, format_versions("torch", "torchvision"))
