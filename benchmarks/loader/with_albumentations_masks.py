"""Albumentations on TFRecords with masks. It has precomputed offsets, no checksums and uint8 masks."""

import os
from collections.abc import Iterator

import albumentations as A
import cv2
import numpy as np
from dataloader import Normalizer
from loader_benchmark import Batch, Job, format_versions, serve_benchmark
from masks_workload import (
    DEGREES,
    GRID_PERIOD,
    GRID_RATIO,
    IGNORE_INDEX,
    JITTER,
    SIGMA,
    ZOOM,
    get_probability,
    read_record_locations,
)
from torch.utils import data


class RecordDataset(data.Dataset):
    def __init__(self, job: Job) -> None:
        cv2.setNumThreads(0)
        self.locations, probability = read_record_locations(job.list_path), get_probability(job.workload)
        self.descriptors = {
            shard: os.open(shard, os.O_RDONLY) for shard in {location.shard for location in self.locations}
        }
        periods = tuple(round(fraction * job.size) for fraction in GRID_PERIOD)
        self.augment = A.Compose(
            [
                A.HorizontalFlip(),
                A.Affine(
                    scale=ZOOM, keep_ratio=True, rotate=(-DEGREES, DEGREES), fill_mask=IGNORE_INDEX, p=1
                ),
                A.GridDropout(GRID_RATIO, unit_size_range=periods, p=probability),
                A.ColorJitter(JITTER, JITTER, JITTER, 0, p=1),
                A.Sharpen(p=probability),
                A.GaussianBlur(blur_limit=0, sigma_limit=SIGMA, p=probability),
                A.Equalize(p=probability),
            ]
        )

    def __len__(self) -> int:
        return len(self.locations)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        location = self.locations[index]

        def decode_image(byte_count: int, offset: int, flags: int) -> np.ndarray:
            return cv2.imdecode(
                np.frombuffer(os.pread(self.descriptors[location.shard], byte_count, offset), np.uint8), flags
            )

        result = self.augment(
            image=decode_image(location.image_bytes, location.image_offset, cv2.IMREAD_COLOR_RGB),
            mask=decode_image(location.mask_bytes, location.mask_offset, cv2.IMREAD_UNCHANGED),
        )
        return np.stack(cv2.split(result["image"])), result["mask"]


def generate_batches(job: Job) -> Iterator[Batch]:
    records, normalize = RecordDataset(job), Normalizer(job)
    sampler = data.RandomSampler(records, num_samples=10**12)
    for images, masks in data.DataLoader(records, job.batch_size, sampler=sampler, num_workers=job.threads):
        yield normalize([images]), masks


if __name__ == "__main__":
    serve_benchmark(generate_batches, format_versions("albumentations", "opencv-python-headless"))
