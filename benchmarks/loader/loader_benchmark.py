"""The job description and the timing protocol that all loaders in the comparison share."""

import ctypes
import itertools
import json
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib import metadata
from typing import Any

import numpy as np

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
JITTER = (0.8, 0.8, 0.8, 0.2)
SIGMA = (0.1, 2.0)
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3

# A batch's views as normalized float32 NCHW, and its targets (by default, line indices in the list).
Batch = tuple[Sequence[Any], Any]


@dataclass(frozen=True)
class Job:
    list_path: str  # Lines of "path index".
    workload: str  # "crop", "center", "simclr" or "timm".
    size: int
    storage: str  # "files", "pack", "cache" or "small-cache".
    batch_size: int
    threads: int
    temp_directory: str

    @property
    def uses_blur(self) -> bool:
        """Whether to blur. SimCLR omits the blur on CIFAR-sized images."""
        return self.size > 32

    def read_paths(self) -> list[str]:
        with open(self.list_path) as list_file:
            return [line.rsplit(" ", 1)[0] for line in list_file]


def compute_blur_kernel_size(sigma: float) -> int:
    return 2 * round(3 * sigma) + 1


def retain_freed_memory() -> None:
    """Stops glibc from returning each image's memory to the kernel, and page-faulting it in again."""
    for option, value in ((M_TRIM_THRESHOLD, 1 << 30), (M_MMAP_THRESHOLD, 32 << 20)):
        ctypes.CDLL(None).mallopt(option, value)


def format_versions(*packages: str) -> str:
    return ", ".join(f"{name} {metadata.version(name)}" for name in packages)


def serve_benchmark(
    generate_batches: Callable[[Job], Iterator[Batch]],
    versions: str,
    to_numpy: Callable[[Any], np.ndarray] = np.asarray,
) -> None:
    """Reports the first batch, then a rate for each duration in milliseconds that it reads from stdin."""
    reply_stream = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    job = Job(**json.loads(sys.argv[1]))

    start_time = time.perf_counter()
    batches = generate_batches(job)
    views, targets = next(batches)
    seconds = time.perf_counter() - start_time
    first_batch_path = f"{job.temp_directory}/first-{os.getpid()}.npz"
    np.savez(first_batch_path, *map(to_numpy, views), targets=to_numpy(targets))
    del views, targets
    print(
        json.dumps(
            {"first_batch_path": first_batch_path, "first_batch_seconds": seconds, "versions": versions}
        ),
        file=reply_stream,
    )

    def consume_batches(batch_count: int) -> None:
        for _ in itertools.islice(batches, batch_count):
            pass

    for line in sys.stdin:
        # Drain the prefetched batches before timing. Workers finish their batches at about the same time,
        # so the timed loop consumes one batch per worker in each iteration.
        consume_batches(2 * job.threads)
        start_time, image_count = time.perf_counter(), 0
        while (seconds := time.perf_counter() - start_time) < int(line) / 1000:
            consume_batches(job.threads)
            image_count += job.threads * job.batch_size
        print(json.dumps({"rate": image_count / seconds}), file=reply_stream)
