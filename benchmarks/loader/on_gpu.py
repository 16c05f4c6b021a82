"""Measures images/s into GPU memory, as two float32 SimCLR views at 224, for headrace and baselines.

Exit status 1 means a missed target.
"""

import argparse
import itertools
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
import with_headrace
import with_pillow
import with_tensors
from dataloader import FileDataset
from harness import pin_to_cores
from inputs import write_file_list
from loader_benchmark import MEAN, STD, Job
from torch.utils import data
from torchvision.io import ImageReadMode, decode_jpeg, read_file
from torchvision.transforms import v2

import headrace as hr

TARGET_IMAGES_PER_SECOND = 20_000
DALI_SPEEDUP_TARGET = 2
# The count exceeds every loader's prefetch depth, so no timed batch is ready before the timing starts.
WARMUP_BATCH_COUNT = 8

Batches = Iterator[list[torch.Tensor]]


def normalize_views(views: list[torch.Tensor]) -> list[torch.Tensor]:
    return [
        v2.functional.normalize(view.cuda(non_blocking=True) / 255, MEAN, STD, inplace=True) for view in views
    ]


def load_with_headrace(job: Job, **options: Any) -> Batches:
    options = {"device": "cuda", "cache": False, "threads": job.threads} | options
    loader = hr.Loader(job.list_path, with_headrace.make_views(job), job.batch_size, shuffle=True, **options)
    while True:
        for views, _ in loader:
            yield views


def load_with_dataloader(job: Job) -> Batches:
    """Yields views that workers send as pinned uint8, in small batches to keep the warmup short."""
    dataset = FileDataset(job, with_pillow.make_load_function(job))
    sampler = data.RandomSampler(dataset, num_samples=10**12)
    loader = data.DataLoader(dataset, 32, sampler=sampler, num_workers=job.threads, pin_memory=True)
    for views, _ in itertools.islice(loader, 2 * job.threads, None):
        yield normalize_views(views)


def load_with_torchvision_nvjpeg(job: Job, shares_parameters: bool) -> Batches:
    """Yields views. `shares_parameters` samples only the crop per image, which saves kernel launches."""
    view = with_pillow.make_views(job, with_tensors.blur_image)[0]
    transform_image = view.transforms[0] if shares_parameters else view
    transform_batch = v2.Compose(view.transforms[1:]) if shares_parameters else v2.Identity()
    paths = itertools.cycle(job.read_paths())
    while True:
        files = [read_file(next(paths)) for _ in range(job.batch_size)]
        images = decode_jpeg(files, ImageReadMode.RGB, device="cuda")
        yield normalize_views(
            [transform_batch(torch.stack([transform_image(image) for image in images])) for _ in range(2)]
        )


def list_loaders(job: Job, gpu_fractions: list[float]) -> dict[str, Callable[[], Batches]]:
    loaders = {
        "headrace": partial(load_with_headrace, job),
        **{
            f"headrace, gpu_decode={fraction}": partial(load_with_headrace, job, gpu_decode=fraction)
            for fraction in gpu_fractions
        },
        "headrace, device cache": partial(load_with_headrace, job, cache=True),
        "DataLoader with Pillow": partial(load_with_dataloader, job),
        "torchvision nvJPEG": partial(load_with_torchvision_nvjpeg, job, shares_parameters=False),
        "torchvision nvJPEG, one draw a batch": partial(
            load_with_torchvision_nvjpeg, job, shares_parameters=True
        ),
    }
    if not find_spec("nvidia.dali"):
        print("DALI is not installed, and is skipped")
        return loaders
    import with_dali

    return loaders | {
        f"DALI, {setting}": partial(with_dali.start_on_gpu, job, setting)
        for setting in with_dali.GPU_SETTINGS
    }


def verify_pixels(job: Job) -> None:
    expected = torch.stack(next(load_with_headrace(job, device="cpu"))).cuda()
    for fraction in (0, 1):
        actual = torch.stack(next(load_with_headrace(job, gpu_decode=fraction)))
        differences = (actual - expected).abs() * 255 * torch.tensor(STD, device="cuda").view(3, 1, 1)
        print(f"gpu_decode={fraction}: {differences.mean():.3f} gray levels from the CPU's batch")
        if not differences.mean() < 1:
            raise SystemExit("the difference exceeds the documented limit of 1 gray level")


def measure_rate(name: str, batches: Batches, job: Job, seconds: float) -> float:
    for views in itertools.islice(batches, WARMUP_BATCH_COUNT):
        formats = [(view.shape[1:], view.dtype, view.is_cuda) for view in views]
        if formats != 2 * [((3, job.size, job.size), torch.float32, True)]:
            raise SystemExit(f"{name} yields {formats}")
    torch.cuda.synchronize()
    start_time, image_count = time.perf_counter(), 0
    while time.perf_counter() - start_time < seconds:
        image_count += len(next(batches)[0])
    torch.cuda.synchronize()
    return image_count / (time.perf_counter() - start_time)


def compare_loaders(job: Job, arguments: argparse.Namespace) -> bool:
    """Prints each loader's rate, and returns whether headrace meets its targets."""
    loaders = list_loaders(job, arguments.gpu_decode)
    rates: dict[str, list[float]] = {name: [] for name in loaders}
    for _, name in itertools.product(range(arguments.rounds), loaders):
        rates[name].append(measure_rate(name, loaders[name](), job, arguments.seconds))
    medians = {name: statistics.median(values) for name, values in rates.items()}
    for name, values in rates.items():
        range_text = f"{min(values):,.0f}-{max(values):,.0f}"
        print(
            f"  {medians[name]:8,.0f} {range_text:>16} {medians['headrace'] / medians[name]:6.2f}x  {name}",
            flush=True,
        )
    dali_rate = max((rate for name, rate in medians.items() if name.startswith("DALI")), default=0)
    return medians["headrace"] >= max(TARGET_IMAGES_PER_SECOND, DALI_SPEEDUP_TARGET * dali_rate)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a directory of JPEG photos")
    parser.add_argument("--cores", type=int, nargs="+", default=[16, 4], help="the core counts to time")
    parser.add_argument("--gpu-decode", type=float, nargs="+", default=[0], help="other fractions to time")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2, help="the duration of one timing")
    arguments = parser.parse_args()
    targets_met = []
    with tempfile.TemporaryDirectory() as directory:
        list_path = write_file_list("photos", arguments.photos, Path(directory))
        job = Job(str(list_path), "simclr", 224, "files", 256, 0, directory)
        verify_pixels(job)
        for core_count in sorted(arguments.cores, reverse=True):
            hardware = f"{torch.cuda.get_device_name()}, {pin_to_cores(core_count)}"
            print(f"{hardware}: images/s, range, and headrace's speedup")
            targets_met.append(compare_loaders(replace(job, threads=len(os.sched_getaffinity(0))), arguments))
    return int(not all(targets_met))


if __name__ == "__main__":
    sys.exit(main())
