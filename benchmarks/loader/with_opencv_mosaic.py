"""The mosaic pipeline on OpenCV in a DataLoader.

It stays in uint8, reads the labels beforehand, reuses its canvas, flips within the warp, and jitters through
one look-up table. Its resize does no antialiasing, which saves it time.
"""

import random
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
import torch
from dataloader import Normalizer
from loader_benchmark import Batch, Job, format_versions, serve_benchmark
from mosaic_workload import FILL, HSV, TRANSLATE, WORKLOADS
from torch.utils import data

Sample = tuple[np.ndarray, np.ndarray]


class MosaicDataset(data.Dataset):
    def __init__(self, job: Job) -> None:
        cv2.setNumThreads(0)
        self.paths, self.size, self.workload = job.read_paths(), job.size, WORKLOADS[job.workload]
        rows = [
            np.loadtxt(path.replace("/images/", "/labels/")[:-3] + "txt", np.float32) for path in self.paths
        ]
        self.boxes = [np.hstack([row[:, 1:3] - row[:, 3:] / 2, row[:, 1:3] + row[:, 3:] / 2]) for row in rows]
        self.canvas = np.empty((2 * job.size, 2 * job.size, 3), np.uint8)

    def __len__(self) -> int:
        return len(self.paths)

    def compose_mosaic(self, first_index: int) -> np.ndarray:
        size, boxes = self.size, []
        center_x, center_y = (random.randint(size // 2, 3 * size // 2) for _ in range(2))
        self.canvas.fill(FILL)
        for corner, index in enumerate([first_index, *random.choices(range(len(self)), k=3)]):
            image = cv2.imread(self.paths[index], cv2.IMREAD_COLOR_RGB)
            height, width = (round(length * size / max(image.shape[:2])) for length in image.shape[:2])
            if (height, width) != image.shape[:2]:
                image = cv2.resize(image, (width, height))
            x, y = center_x - width * (corner % 2 == 0), center_y - height * (corner < 2)
            visible_region = self.canvas[max(y, 0) : y + height, max(x, 0) : x + width]
            visible_region[:] = image[max(-y, 0) :, max(-x, 0) :][
                : visible_region.shape[0], : visible_region.shape[1]
            ]
            boxes.append(self.boxes[index] * (width, height, width, height) + (x, y, x, y))
        return np.concatenate(boxes).clip(0, 2 * size)

    def load_warped_mosaic(self, index: int, flip: bool) -> Sample:
        size, workload, boxes = self.size, self.workload, self.compose_mosaic(index)
        scale = random.uniform(*workload.scale)
        slopes = np.tan(np.radians([random.uniform(-workload.shear, workload.shear) for _ in range(2)]))
        rotation = cv2.getRotationMatrix2D(
            (0, 0), random.uniform(-workload.degrees, workload.degrees), scale
        )[:, :2]
        linear_matrix = np.array([[-1 if flip else 1, slopes[0]], [slopes[1], 1]]) @ rotation
        translation = [
            size * random.uniform(0.5 - TRANSLATE, 0.5 + TRANSLATE) for _ in range(2)
        ] - linear_matrix @ (
            size,
            size,
        )
        image = cv2.warpAffine(
            self.canvas, np.column_stack([linear_matrix, translation]), (size, size), borderValue=(FILL,) * 3
        )

        corners = boxes[:, [0, 1, 2, 1, 0, 3, 2, 3]].reshape(-1, 4, 2) @ linear_matrix.T + translation
        warped_boxes = np.hstack([corners.min(1), corners.max(1)]).clip(0, size)
        original_sizes, warped_sizes = (
            (boxes[:, 2:] - boxes[:, :2]) * scale,
            warped_boxes[:, 2:] - warped_boxes[:, :2],
        )
        keep_mask = (
            (warped_sizes.min(1) >= 2)
            & (warped_sizes.prod(1) > 0.1 * original_sizes.prod(1))
            & (warped_sizes.max(1) < 20 * warped_sizes.min(1))
        )
        return image, warped_boxes[keep_mask].astype(np.float32)

    def __getitem__(self, index: int) -> Sample:
        flip = random.random() < 0.5
        image, boxes = self.load_warped_mosaic(index, flip)
        if self.workload.mixup:
            other_image, other_boxes = self.load_warped_mosaic(random.randrange(len(self)), flip)
            weight = random.betavariate(32, 32)
            image, boxes = (
                cv2.addWeighted(image, weight, other_image, 1 - weight, 0, dst=image),
                np.vstack([boxes, other_boxes]),
            )
        hue, saturation, value = (random.uniform(-limit, limit) for limit in HSV)
        intensities = np.arange(256)
        lookup_table = np.stack(
            [(intensities + 180 * hue) % 180, intensities * (1 + saturation), intensities * (1 + value)], 1
        )
        cv2.cvtColor(image, cv2.COLOR_RGB2HSV, dst=image)
        cv2.LUT(image, lookup_table.clip(0, 255).astype(np.uint8)[None], dst=image)
        cv2.cvtColor(image, cv2.COLOR_HSV2RGB, dst=image)
        planes = np.empty((3, self.size, self.size), np.uint8)
        cv2.split(image, list(planes))
        return planes, boxes


def collate_samples(samples: list[Sample]) -> tuple[Any, list[np.ndarray]]:
    return data.default_collate([torch.from_numpy(image) for image, _ in samples]), [
        boxes for _, boxes in samples
    ]


def generate_batches(job: Job) -> Iterator[Batch]:
    dataset, normalize = MosaicDataset(job), Normalizer(job)
    sampler = data.RandomSampler(dataset, num_samples=10**12)
    loader = data.DataLoader(
        dataset, job.batch_size, sampler=sampler, num_workers=job.threads, collate_fn=collate_samples
    )
    for images, boxes in loader:
        yield normalize([images]), [len(sample_boxes) for sample_boxes in boxes]


if __name__ == "__main__":
    serve_benchmark(generate_batches, format_versions("opencv-python-headless"))
