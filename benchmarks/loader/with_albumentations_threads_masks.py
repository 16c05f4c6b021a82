"""Albumentations on threads that write into one reused batch, without the copies of a DataLoader."""

import random
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from loader_benchmark import MEAN, STD, Batch, Job, format_versions, retain_freed_memory, serve_benchmark
from with_albumentations_masks import RecordDataset


def generate_batches(job: Job) -> Iterator[Batch]:
    retain_freed_memory()
    mean, std = (np.float32(values).reshape(3, 1, 1) for values in (MEAN, STD))
    images = np.empty((job.batch_size, 3, job.size, job.size), np.float32)
    masks = np.empty((job.batch_size, job.size, job.size), np.uint8)
    readers = [RecordDataset(job) for _ in range(job.threads)]

    def fill_slots(thread_index: int) -> None:
        records = readers[thread_index]
        for slot in range(thread_index, job.batch_size, job.threads):
            image, masks[slot] = records[random.randrange(len(records))]
            np.multiply(image, 1 / (255 * std), out=images[slot])
            images[slot] -= mean / std

    with ThreadPoolExecutor(job.threads) as pool:
        while True:
            list(pool.map(fill_slots, range(job.threads)))
            yield [images], masks


if __name__ == "__main__":
    serve_benchmark(generate_batches, format_versions("albumentations", "opencv-python-headless"))
