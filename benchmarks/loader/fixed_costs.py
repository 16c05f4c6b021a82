"""Measures the cost of opening a list of 1.3 million files, and Python's overhead per batch."""

import itertools
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from harness import pin_to_cores

import headrace as hr
from headrace import transforms as T

FILE_COUNT = 1_300_000


def read_memory_megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def time_opening(title: str, open_source: Callable[[], hr.Source]) -> None:
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak resident set size (VmHWM).
    initial_megabytes, start_time = read_memory_megabytes("VmRSS"), time.perf_counter()
    loader = hr.Loader(open_source(), [T.RandomResizedCrop(224)], 1, shuffle=True, framework="numpy")
    assert len(loader) == FILE_COUNT
    seconds = time.perf_counter() - start_time
    print(f"  {title}: {seconds:.2f} s, peak {read_memory_megabytes('VmHWM') - initial_megabytes:.0f} MB")


def time_lists() -> None:
    paths = [f"train/n{index // 1300:08}/n{index // 1300:08}_{index:07}.JPEG" for index in range(FILE_COUNT)]
    labels = np.arange(FILE_COUNT) // 1300
    with tempfile.TemporaryDirectory() as temp_directory:
        with open(f"{temp_directory}/train.txt", "w") as list_file:
            list_file.writelines(f"{path} {label}\n" for path, label in zip(paths, labels, strict=True))
        (Path(temp_directory) / paths[0]).parent.mkdir(parents=True)
        (Path(temp_directory) / paths[0]).touch()
        time_opening("1.3 million lines of a list file", lambda: hr.open(list_file.name))
    time_opening("1.3 million paths in a Python list", lambda: hr.ImageFiles(paths, labels))


def time_batches(batch_size: int) -> None:
    """Times batches of 32-pixel crops from memory, as tensors and directly from the native loader."""
    images = np.random.default_rng(0).integers(0, 256, (50_000, 32, 32, 3), np.uint8)
    transforms = [T.RandomCrop(32, 4), T.RandomHorizontalFlip(), T.Normalize(0.5, 0.25)]
    loader = hr.Loader(
        hr.ArrayDataset(images, np.arange(50_000)), transforms, batch_size, shuffle=True, threads=2
    )
    native_loader, batch_count = loader._bind_loader().native, min(len(loader), 3000)

    def load_tensors() -> None:
        for _ in itertools.islice(loader, batch_count):
            pass

    def load_native_batches() -> None:
        cursor = (loader.epoch, 0)
        for _ in range(batch_count):
            cursor = native_loader.get_batch(cursor).next_cursor

    microseconds_per_batch: dict[Callable[[], None], list[float]] = {
        load_tensors: [],
        load_native_batches: [],
    }
    for load_batches in 7 * list(microseconds_per_batch):
        start_time = time.perf_counter()
        load_batches()
        microseconds_per_batch[load_batches].append(1e6 * (time.perf_counter() - start_time) / batch_count)
    tensor_microseconds, native_microseconds = (
        statistics.median(values) for values in microseconds_per_batch.values()
    )
    print(
        f"  batches of {batch_size:3}: {tensor_microseconds:5.1f} us each as tensors, "
        f"{native_microseconds:5.1f} us from C++"
    )


if __name__ == "__main__":
    print(pin_to_cores(2))
    time_lists()
    for size in (1, 8, 64):
        time_batches(size)
