"""FFCV, which reads only its .beton format: re-encoded JPEGs for a pack, and raw pixels for the cache."""

from collections.abc import Iterator

import cv2
import numpy as np
from ffcv import fields, transforms
from ffcv.fields.decoders import RandomResizedCropRGBImageDecoder
from ffcv.loader import Loader, OrderOption
from ffcv.writer import DatasetWriter
from loader_benchmark import MEAN, STD, Batch, Job, format_versions, serve_benchmark


class FileDataset:
    def __init__(self, job: Job) -> None:
        self.paths = job.read_paths()

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        return cv2.imread(self.paths[index], cv2.IMREAD_COLOR_RGB), index


def generate_batches(job: Job) -> Iterator[Batch]:
    path = f"{job.temp_directory}/images.beton"
    image_field = fields.RGBImageField(write_mode="jpg" if job.storage == "pack" else "raw")
    writer = DatasetWriter(path, {"image": image_field, "label": fields.IntField()}, 1 << 26, job.threads)
    writer.from_indexed_dataset(FileDataset(job))
    transforms_pipeline = [
        RandomResizedCropRGBImageDecoder((job.size, job.size)),
        transforms.RandomHorizontalFlip(),
        transforms.NormalizeImage(255 * np.array(MEAN), 255 * np.array(STD), np.float32),
        transforms.ToTensor(),
        transforms.ToTorchImage(),
    ]
    loader = Loader(
        path, job.batch_size, job.threads, order=OrderOption.RANDOM, pipelines={"image": transforms_pipeline}
    )
    while True:
        for images, indices in loader:
            yield [images], indices


if __name__ == "__main__":
    serve_benchmark(generate_batches, format_versions("ffcv"))
