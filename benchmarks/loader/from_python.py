"""Measures the overhead of Python sources and transforms, relative to the same work without Python."""

import argparse
import io
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from harness import pin_to_cores
from inputs import write_file_list
from PIL import Image

import headrace as hr
from headrace import transforms as T


class InMemoryDataset:
    """JPEG files in memory, as bytes or as the Pillow images that a torch Dataset would return."""

    def __init__(self, files: hr.Source, returns_decoded: bool) -> None:
        self.files = [Path(files.name(index)).read_bytes() for index in range(len(files))]
        self.returns_decoded = returns_decoded

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        file_bytes = self.files[index]
        return Image.open(io.BytesIO(file_bytes)).convert(
            "RGB"
        ) if self.returns_decoded else file_bytes, index


def return_unchanged(image: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    return image


def measure_rate(loader: hr.Loader, seconds: float, busy_seconds: float) -> float:
    """Returns images per second, with a consumer that runs Python code for `busy_seconds` per batch."""

    def cycle_batches() -> Iterator[Any]:
        while True:
            yield from loader

    batches, image_count = cycle_batches(), 0
    for _ in range(4):  # Drains the prefetched batches before timing.
        next(batches)
    start_time = time.perf_counter()
    while time.perf_counter() - start_time < seconds:
        image_count += len(next(batches)[0])
        deadline = time.perf_counter() + busy_seconds
        while time.perf_counter() < deadline:
            pass
    result = image_count / (time.perf_counter() - start_time)
    time.sleep(0.3)  # Lets the prefetch queue fill, so that this loader is idle during the next timing.
    return result


def compare_sources(files: hr.Source, size: int, batch_size: int, arguments: argparse.Namespace) -> None:
    def make_loader(source: Any, *functions: Any) -> hr.Loader:
        view = [T.RandomResizedCrop(size), T.RandomHorizontalFlip(), *functions, T.Normalize(0.5, 0.25)]
        options = {"threads": arguments.threads, "cache": False, "framework": "numpy"}
        return hr.Loader(source, view, batch_size, shuffle=True, drop_last=True, **options)

    file_loader, python_loader = (
        make_loader(files),
        make_loader(InMemoryDataset(files, returns_decoded=False)),
    )
    rows = {
        "files": (file_loader, 0),
        "bytes from Python": (python_loader, 0),
        "Pillow images from Python": (make_loader(InMemoryDataset(files, returns_decoded=True)), 0),
        "files, and a function that does nothing": (make_loader(files, return_unchanged), 0),
        "files, consumer busy 10 ms per batch": (file_loader, 0.01),
        "bytes from Python, consumer busy 10 ms per batch": (python_loader, 0.01),
    }
    rounds = [
        [
            measure_rate(row_loader, arguments.seconds, busy_seconds)
            for row_loader, busy_seconds in rows.values()
        ]
        for _ in range(arguments.rounds)
    ]
    for column, title in enumerate(rows):
        percentages = [100 * rates[column] / rates[4 if column >= 4 else 0] for rates in rounds]
        median = statistics.median(rates[column] for rates in rounds)
        range_text = f"{statistics.median(percentages):.0f}% ({min(percentages):.0f}-{max(percentages):.0f})"
        print(f"  {title}: {median:,.0f} images/s, {range_text}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a directory of JPEG photos")
    parser.add_argument("--cifar", type=Path, help="a directory of 32-pixel JPEG files")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1, help="the duration of one timing")
    arguments = parser.parse_args()
    print(pin_to_cores(arguments.threads))
    with tempfile.TemporaryDirectory() as temp_directory:
        for kind, size, batch_size in (("photos", 224, 64), ("cifar", 32, 256)):
            if directory := getattr(arguments, kind):
                print(f"{kind}, a random resized crop to {size}:")
                compare_sources(
                    hr.open(write_file_list(kind, directory, Path(temp_directory))),
                    size,
                    batch_size,
                    arguments,
                )


if __name__ == "__main__":
    main()
