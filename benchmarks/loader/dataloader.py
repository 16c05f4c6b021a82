"""A tuned PyTorch DataLoader: persistent workers that send uint8, and one normalization per batch."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from loader_benchmark import MEAN, STD, Batch, Job
from torch.utils import data


class Normalizer:
    """Converts uint8 NCHW views to float32, in buffers that it reuses."""

    def __init__(self, job: Job) -> None:
        torch.set_num_threads(1)
        std = torch.tensor(STD).view(3, 1, 1)
        self.scale, self.shift = 1 / (255 * std), -torch.tensor(MEAN).view(3, 1, 1) / std
        self.buffers = torch.empty(2, job.batch_size, 3, job.size, job.size)

    def __call__(self, views: list[torch.Tensor]) -> list[torch.Tensor]:
        for view, buffer in zip(views, self.buffers, strict=False):
            # A chunk of a few images stays in the CPU cache between the three operations.
            chunk_size = max(1, 200_000 // view[0].numel())
            for source, target in zip(view.split(chunk_size), buffer.split(chunk_size), strict=True):
                target.copy_(source).mul_(self.scale).add_(self.shift)
        return list(self.buffers[: len(views)])


class FileDataset(data.Dataset):
    def __init__(self, job: Job, load_views: Callable[[str], list[Any]]) -> None:
        self.paths, self.load_views = job.read_paths(), load_views

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[list[Any], int]:
        return self.load_views(self.paths[index]), index


def load_batches(job: Job, load_views: Callable[[str], list[Any]]) -> Iterator[Batch]:
    """Yields one endless epoch, so workers never restart. `load_views` returns a file's uint8 CHW views."""
    dataset, normalize = FileDataset(job, load_views), Normalizer(job)
    sampler = data.RandomSampler(dataset, num_samples=10**12)
    for views, indices in data.DataLoader(dataset, job.batch_size, sampler=sampler, num_workers=job.threads):
        yield normalize(views), indices
