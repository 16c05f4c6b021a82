"""The loaders of high_precision.py. The second command-line argument selects one.

The baselines run Albumentations on threads that write into one reused batch.
"""

import functools
import random
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import tifffile
from loader_benchmark import Batch, Job, format_versions, retain_freed_memory, serve_benchmark

MAX_VALUE, BAND_MEAN, BAND_STD = 4095, 0.45, 0.25


def read_with_opencv(path: str) -> np.ndarray:
    return cv2.imread(path, cv2.IMREAD_UNCHANGED)


def read_with_tifffile(path: str) -> np.ndarray:
    """Maps an uncompressed file into memory, so that only the crop is read."""
    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        return np.asarray(page.asarray(out="memmap" if page.is_memmappable else None, maxworkers=1))


def read_tiles(
    path: str, select_region: Callable[[tuple[int, ...]], tuple[int, int, int, int]]
) -> np.ndarray:
    """Decodes only the tiles under the (left, top, right, bottom) that `select_region` returns."""
    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        left, top, right, bottom = select_region(page.shape)
        region = np.empty((bottom - top, right - left, page.samplesperpixel), page.dtype)
        height, width = page.tilelength, page.tilewidth
        for y in range(top - top % height, bottom, height):
            for x in range(left - left % width, right, width):
                index = y // height * page.chunked[1] + x // width
                file.filehandle.seek(page.dataoffsets[index])
                tile = page.decode(file.filehandle.read(page.databytecounts[index]), index)[0][0]
                visible = tile[max(top - y, 0) : bottom - y, max(left - x, 0) : right - x]
                region[max(y - top, 0) :, max(x - left, 0) :][: len(visible), : visible.shape[1]] = visible
    return region


def make_sample_reader(loader_name: str, job: Job) -> Callable[[str], np.ndarray]:
    import albumentations as A

    is_resized = job.workload == "resized"
    crop = A.RandomResizedCrop((job.size, job.size)) if is_resized else A.RandomCrop(job.size, job.size)
    if loader_name != "tifffile_tiles":
        read_image = read_with_opencv if loader_name == "opencv" else read_with_tifffile
        return lambda path: crop(image=read_image(path))["image"]

    def select_region(shape: tuple[int, ...]) -> tuple[int, int, int, int]:
        data = {"image": np.broadcast_to(0, shape)}
        return crop.get_params_dependent_on_data({"shape": shape}, data)["crop_coords"]

    if is_resized:
        return lambda path: cv2.resize(read_tiles(path, select_region), (job.size, job.size))
    return lambda path: read_tiles(path, select_region)


def generate_baseline_batches(loader_name: str, job: Job) -> Iterator[Batch]:
    retain_freed_memory()
    cv2.setNumThreads(0)
    paths = job.read_paths()
    readers = [make_sample_reader(loader_name, job) for _ in range(job.threads)]
    images = np.empty((job.batch_size, np.atleast_3d(readers[0](paths[0])).shape[2], job.size, job.size), "f")
    indices = np.empty(job.batch_size, np.int64)

    def fill_slots(thread_index: int, slots: Iterator[int]) -> None:
        for slot in slots:
            indices[slot] = random.randrange(len(paths))
            crop = np.atleast_3d(readers[thread_index](paths[indices[slot]]))
            # The flip and the transposition are views, which the conversion to float reads.
            np.copyto(images[slot], crop[:, :: random.choice((1, -1))].transpose(2, 0, 1))
            images[slot] *= np.float32(1 / (MAX_VALUE * BAND_STD))
            images[slot] -= np.float32(BAND_MEAN / BAND_STD)

    with ThreadPoolExecutor(job.threads) as pool:
        while True:
            list(pool.map(fill_slots, range(job.threads), [iter(range(job.batch_size))] * job.threads))
            yield [images], indices


def generate_headrace_batches(job: Job) -> Iterator[Batch]:
    import headrace as hr
    from headrace import transforms as T

    crop = T.RandomResizedCrop(job.size) if job.workload == "resized" else T.RandomCrop(job.size)
    view = [crop, T.RandomHorizontalFlip(), T.Normalize(BAND_MEAN, BAND_STD)]
    path = job.read_paths()[0]
    channel_count = 1 if path.endswith("png") else np.atleast_3d(tifffile.imread(path)).shape[2]
    source = hr.open(job.list_path, value_range=(0, MAX_VALUE), channels=channel_count)
    options = {"drop_last": True, "threads": job.threads, "cache": False, "framework": "numpy"}
    loader = hr.Loader(source, view, job.batch_size, shuffle=True, **options)
    while True:
        for images, labels in loader:
            yield [images], labels


def main() -> None:
    loader_name = sys.argv[2]
    if loader_name == "headrace":
        import headrace as hr

        return serve_benchmark(generate_headrace_batches, f"headrace {hr.__version__}")
    packages = ("opencv-python-headless",) if loader_name == "opencv" else ("tifffile", "imagecodecs")
    return serve_benchmark(
        functools.partial(generate_baseline_batches, loader_name),
        format_versions(*packages, "albumentations"),
    )


if __name__ == "__main__":
    main()
