"""Times epochs of WebDataset shards from an S3 server, against local shards and against WebDataset.

The dataset is 4 times the cache limit. The server adds 20 ms to each request, and fails 5% of them. It runs
on the last core, and the loaders with their downloads on the others. Exit status 1 means that an epoch was
incomplete, exceeded the limit, or ran below 80% of the local rate or twice WebDataset's.
"""

import argparse
import io
import itertools
import multiprocessing
import os
import random
import statistics
import sys
import tarfile
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import fsspec
import numpy as np
import torch
import webdataset
from harness import pin_to_cores
from loader_benchmark import MEAN, STD
from torchvision.transforms import v2

import headrace as hr
from headrace import transforms as T

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests" / "support"))
from remote_data import Bucket, measure_disk_usage
from s3_server import run_s3_server

LATENCY_SECONDS = 0.02
FAILURE_PROBABILITY = 0.05
BATCH_SIZE = 64


def write_shards(photos: list[Path], directory: Path, shard_count: int, shard_size: int) -> None:
    directory.mkdir()
    samples = enumerate(itertools.cycle(photos))
    for shard_index in range(shard_count):
        with tarfile.open(directory / f"train-{shard_index:04}.tar", "w") as tar:
            for index, path in itertools.islice(samples, shard_size):
                for suffix, content in (("jpg", path.read_bytes()), ("cls", str(index % 10).encode())):
                    member = tarfile.TarInfo(f"{index}.{suffix}")
                    member.size = len(content)
                    tar.addfile(member, io.BytesIO(content))


def serve_directory(directory: Path, core: int, connection: Connection) -> None:
    """Sends the clients' environment and the directory's URL, and serves until it receives a message."""

    def should_fail(_: object) -> bool:
        time.sleep(LATENCY_SECONDS)
        return random.random() < FAILURE_PROBABILITY

    os.sched_setaffinity(0, {core})
    with run_s3_server() as server:
        os.environ.update(server.environment)
        bucket = Bucket(server.make_client(), "benchmark")
        bucket.client.create_bucket(Bucket=bucket.name)
        url = bucket.upload_directory(directory)
        server.should_fail = should_fail
        connection.send((server.environment, url))
        connection.recv()


@contextmanager
def record_disk_usage(directory: Path) -> Iterator[list[int]]:
    usages: list[int] = []
    is_finished = threading.Event()

    def poll_usage() -> None:
        while not is_finished.wait(0.2):
            usages.append(measure_disk_usage(directory))

    thread = threading.Thread(target=poll_usage)
    thread.start()
    try:
        yield usages
    finally:
        is_finished.set()
        thread.join()


def make_headrace_epoch(path: str) -> Callable[[int], int]:
    source = hr.open(path)
    view = [T.RandomResizedCrop(224), T.RandomHorizontalFlip(), T.Normalize(MEAN, STD)]

    def run_epoch(epoch: int) -> int:
        # A new loader has prefetched nothing, as at the start of a job.
        loader = hr.Loader(source, view, batch_size=BATCH_SIZE, shuffle=True, cache=False, return_index=True)
        loader.set_epoch(epoch)
        indices = np.concatenate([batch[2] for batch in loader])
        if sorted(indices) != list(range(len(source))):
            raise SystemExit(f"an epoch of {path} does not have each sample once")
        return len(indices)

    return run_epoch


def open_s3_object(url: str, mode: str = "rb", *_: Any, **__: Any) -> Any:
    return fsspec.filesystem("s3").open(url, mode)


def make_webdataset_epoch(url: str, shard_count: int, worker_count: int) -> Callable[[int], int]:
    webdataset.gopen_schemes["s3"] = open_s3_object
    view = v2.Compose(
        [
            v2.RandomResizedCrop(224),
            v2.RandomHorizontalFlip(),
            v2.ToImage(),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize(MEAN, STD),
        ]
    )
    dataset = webdataset.WebDataset(
        f"{url}/train-{{0000..{shard_count - 1:04}}}.tar", shardshuffle=shard_count
    )
    dataset = dataset.shuffle(1000).decode("pil").to_tuple("jpg", "cls").map_tuple(view, None)
    loader = torch.utils.data.DataLoader(dataset, batch_size=BATCH_SIZE, num_workers=worker_count)
    return lambda _: sum(len(labels) for _, labels in loader)


def compare_loaders(
    shards: Path, url: str, shard_count: int, core_count: int, round_count: int
) -> list[float]:
    """Returns the median speeds of streaming, relative to local shards and to WebDataset."""
    start_time = time.perf_counter()
    epochs = {"streamed": make_headrace_epoch(url)}
    print(f"the first open, which indexes every shard, takes {time.perf_counter() - start_time:.1f} s")
    epochs["local"] = make_headrace_epoch(str(shards))
    epochs["WebDataset"] = make_webdataset_epoch(url, shard_count, core_count)
    rates: dict[str, list[float]] = {name: [] for name in epochs}
    for epoch, (name, run_epoch) in itertools.product(range(round_count), epochs.items()):
        start_time = time.perf_counter()
        rates[name].append(run_epoch(epoch) / (time.perf_counter() - start_time))
    for name, values in rates.items():
        print(f"{name}: {', '.join(f'{value:.0f}' for value in values)} images/s")
    return [statistics.median(np.divide(rates["streamed"], rates[name])) for name in ("local", "WebDataset")]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a directory tree of JPEG photos, which are repeated")
    parser.add_argument("--shards", type=int, default=64)
    parser.add_argument("--shard-size", type=int, default=128, help="the number of samples in a shard")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    *loader_cores, server_core = sorted(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as directory:
        shards, cache = Path(directory, "shards"), Path(directory, "cache")
        photos = sorted(path for path in arguments.photos.rglob("*") if path.is_file())
        write_shards(photos, shards, arguments.shards, arguments.shard_size)
        limit_bytes = measure_disk_usage(shards) // 4
        connection, server_connection = multiprocessing.Pipe()
        server_arguments = (shards, server_core, server_connection)
        multiprocessing.Process(target=serve_directory, args=server_arguments, daemon=True).start()
        environment, url = connection.recv()
        os.environ.update(environment, HEADRACE_CACHE=str(cache), HEADRACE_CACHE_GB=str(limit_bytes / 2**30))
        print(f"{pin_to_cores(len(loader_cores))}, and a limit of {limit_bytes / 2**20:.0f} MiB")
        with record_disk_usage(cache) as usages:
            local_ratio, speedup = compare_loaders(
                shards, url, arguments.shards, len(loader_cores), arguments.rounds
            )
        connection.send(None)
    print(f"{local_ratio:.0%} of the local rate, and {speedup:.2f} times WebDataset's")
    print(f"the cache peaks at {max(usages) / limit_bytes:.1%} of its limit")
    return int(local_ratio < 0.8 or speedup < 2 or max(usages) > limit_bytes)


if __name__ == "__main__":
    sys.exit(main())
