"""Measures the time to the first batch and the peak memory of each loader, on random resized crops."""

import contextlib
import os
import re
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import (
    LoaderProcess,
    make_argument_parser,
    pin_to_cores,
    start_loader_process,
    verify_first_batch,
)
from inputs import write_file_list
from loader_benchmark import Job

LOADERS = ("headrace", "pillow", "tensors", "albumentations", "dali")


def read_memory_megabytes(process_group: int) -> float:
    """Returns the private and shared memory of a process group as PSS, without mapped files."""
    total_kilobytes = 0
    for process_directory in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(ProcessLookupError, FileNotFoundError):
            if os.getpgid(int(process_directory.name)) == process_group:
                kilobyte_values = re.findall(
                    r"Pss_(?:Anon|Shmem): *(\d+)", (process_directory / "smaps_rollup").read_text()
                )
                total_kilobytes += sum(map(int, kilobyte_values))
    return total_kilobytes * 1024 / 1e6


def measure_peak_megabytes(loader_process: LoaderProcess, seconds: float) -> float:
    peak_megabytes = 0.0
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(loader_process.measure_rate, seconds)
        while not future.done():
            peak_megabytes = max(peak_megabytes, read_memory_megabytes(loader_process.process.pid))
            time.sleep(0.02)
        future.result()
    return peak_megabytes


def main() -> None:
    arguments = make_argument_parser(__doc__).parse_args()
    print(f"{pin_to_cores(arguments.threads)}; median and range of {arguments.rounds} rounds")
    first_batch_milliseconds: dict[str, list[float]] = {name: [] for name in arguments.loaders or LOADERS}
    peak_megabytes_by_loader: dict[str, list[float]] = {name: [] for name in first_batch_milliseconds}
    with tempfile.TemporaryDirectory() as temp_directory:
        list_path = write_file_list("photos", arguments.photos, Path(temp_directory))
        job = Job(str(list_path), "crop", 224, "files", 64, arguments.threads, temp_directory)
        for _ in range(arguments.rounds):
            for name in first_batch_milliseconds:
                with start_loader_process(name, job, arguments) as loader_process:
                    verify_first_batch(loader_process, job)
                    first_batch_milliseconds[name].append(
                        1000 * loader_process.startup_info["first_batch_seconds"]
                    )
                    peak_megabytes_by_loader[name].append(
                        measure_peak_megabytes(loader_process, arguments.seconds)
                    )

    def format_summary(values: list[float]) -> str:
        return f"{statistics.median(values):5.0f} ({min(values):.0f}-{max(values):.0f})"

    for name in first_batch_milliseconds:
        print(
            f"  {name:15} first batch, ms {format_summary(first_batch_milliseconds[name]):18} "
            f"peak MB {format_summary(peak_megabytes_by_loader[name])}"
        )


if __name__ == "__main__":
    main()
