"""turboloader's fused crop, from a tar file of the JPEGs. It cannot produce two views of an image."""

import itertools
import tarfile
from collections.abc import Iterator

import turboloader
from loader_benchmark import Batch, Job, format_versions, serve_benchmark


def generate_batches(job: Job) -> Iterator[Batch]:
    tar_path = f"{job.temp_directory}/images.tar"
    with tarfile.open(tar_path, "w", dereference=True) as archive:
        for index, path in enumerate(job.read_paths()):
            archive.add(path, f"{index:07}.jpg")
    loader = turboloader.DataLoader(
        tar_path,
        job.batch_size,
        num_workers=job.threads,
        shuffle=True,
        transform=turboloader.ImageNetNormalize(),
        image_size=job.size,
        output_format="pytorch",
        drop_last=True,
        train_aug=True,
    )
    for epoch in itertools.count():
        loader.set_epoch(epoch)
        for images, metadata in loader:
            yield [images], metadata["indices"]


if __name__ == "__main__":
    serve_benchmark(generate_batches, format_versions("turboloader"))
