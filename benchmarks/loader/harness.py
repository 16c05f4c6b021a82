"""Runs each loader in a separate process group, which is suspended while another is timed."""

import argparse
import contextlib
import json
import os
import re
import signal
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from loader_benchmark import MEAN, STD, Job
from PIL import Image

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
HEADRACE_LOADERS = ("headrace", "bench")
QUIET_ENVIRONMENT = {"NO_ALBUMENTATIONS_UPDATE": "1", "TQDM_DISABLE": "1"}


def make_argument_parser(
    description: str | None, photos_help: str = "a directory of JPEG photos"
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("photos", type=Path, help=photos_help)
    parser.add_argument("--loaders", nargs="+", metavar="NAME", help="only these loaders")
    parser.add_argument(
        "--python", action="append", default=[], metavar="NAME=PATH", help="the interpreter for one loader"
    )
    parser.add_argument("--build", type=Path, default=BENCHMARK_DIRECTORY.parents[1] / "build")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.5, help="the duration of one timing")
    return parser


def pin_to_cores(core_count: int) -> str:
    """Pins this process and its children to `core_count` cores, which also limits helper threads."""
    cores = sorted(os.sched_getaffinity(0))[:core_count]
    for thread_id in os.listdir("/proc/self/task"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread_id), cores)
    cpu_model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{len(cores)} cores of {cpu_model[1] if cpu_model else os.uname().machine}"


class LoaderProcess:
    def __init__(self, name: str, process: subprocess.Popen[str]) -> None:
        self.name, self.process = name, process
        self.startup_info = self._read_reply()

    def _read_reply(self) -> Any:
        line = self.process.stdout.readline()
        if not line:
            raise SystemExit(f"{self.name} failed; its message is above")
        os.killpg(self.process.pid, signal.SIGSTOP)
        return json.loads(line)

    def measure_rate(self, seconds: float) -> float:
        os.killpg(self.process.pid, signal.SIGCONT)
        print(round(1000 * seconds), file=self.process.stdin, flush=True)
        return self._read_reply()["rate"]


@contextlib.contextmanager
def start_loader_process(
    name: str, job: Job, arguments: argparse.Namespace, script_name: str | None = None
) -> Iterator[LoaderProcess]:
    """Runs `script_name`, by default with_NAME.py, with the job and `name` as its arguments."""
    if name == "decode-only":
        command = [arguments.build / "bin/decode_only", job.list_path, job.workload, str(job.threads)]
    else:
        interpreter = dict(pair.split("=", 1) for pair in arguments.python).get(name, sys.executable)
        command = [
            interpreter,
            BENCHMARK_DIRECTORY / (script_name or f"with_{name}.py"),
            json.dumps(asdict(job)),
            name,
        ]
    environment = os.environ | QUIET_ENVIRONMENT | {"HEADRACE_BUILD": str(arguments.build)}
    pipe_options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    # The default SIGTERM action would skip the cleanup below, and leave the stopped groups behind.
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    with subprocess.Popen(command, env=environment, start_new_session=True, **pipe_options) as process:
        try:
            yield LoaderProcess(name, process)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def compute_center_crop(path: str, size: int) -> np.ndarray:
    image = Image.open(path).convert("RGB")
    width, height = (256 * length // min(image.size) for length in image.size)
    left, top = round((width - size) / 2), round((height - size) / 2)
    return np.asarray(image.resize((width, height), Image.BILINEAR))[top : top + size, left : left + size]


def verify_first_batch(loader_process: LoaderProcess, job: Job) -> float | None:
    """Checks the first batch. For center crops, returns the mean distance from Pillow's in gray levels."""
    if "first_batch_path" not in loader_process.startup_info:
        return None
    first_batch = dict(np.load(loader_process.startup_info["first_batch_path"]))
    os.remove(loader_process.startup_info["first_batch_path"])
    indices = first_batch.pop("targets").ravel()

    def require_condition(condition: Any, message: str) -> None:
        if not condition:
            raise SystemExit(f"{loader_process.name}: {message}")

    require_condition(len(first_batch) == (2 if job.workload == "simclr" else 1), "the wrong number of views")
    for view in first_batch.values():
        require_condition(view.shape == (job.batch_size, 3, job.size, job.size), f"the shape is {view.shape}")
        require_condition(view.dtype == np.float32, f"the type is {view.dtype}")
        intensities = 255 * (view.transpose(0, 2, 3, 1) * np.float32(STD) + np.float32(MEAN))
        require_condition(
            intensities.min() > -1 and intensities.max() < 256 and intensities.std() > 20,
            "it is not normalized",
        )
    if job.workload != "center":
        return None
    paths = job.read_paths()
    distance = float(
        np.abs(intensities - [compute_center_crop(paths[index], job.size) for index in indices]).mean()
    )
    require_condition(distance < 12, f"its center crops are {distance:.1f} gray levels from Pillow's")
    return distance


def compare_loaders(
    title: str,
    loaders: Sequence[str],
    job: Job,
    arguments: argparse.Namespace,
    verify_batch: Callable[[LoaderProcess, Job], float | None] = verify_first_batch,
    script_name: str | None = None,
) -> None:
    """Checks each loader's first batch, times the loaders in alternating rounds, and prints their rates."""
    names = [name for name in loaders if name in (arguments.loaders or loaders)]

    rates: dict[str, list[float]] = {name: [] for name in names}
    with contextlib.ExitStack() as stack:
        loader_processes = [
            stack.enter_context(start_loader_process(name, job, arguments, script_name)) for name in names
        ]
        distances = [verify_batch(loader_process, job) for loader_process in loader_processes]
        for loader_process in loader_processes:
            loader_process.measure_rate(arguments.seconds / 5)
        for _ in range(arguments.rounds):
            for loader_process in loader_processes:
                rates[loader_process.name].append(loader_process.measure_rate(arguments.seconds))

    medians = {name: statistics.median(values) for name, values in rates.items()}
    print(f"\n{title}, batch {job.batch_size}")
    for loader_process, distance in zip(loader_processes, distances, strict=True):
        name, range_text = (
            loader_process.name,
            f"{min(rates[loader_process.name]):,.0f}-{max(rates[loader_process.name]):,.0f}",
        )
        line = f"  {name:{max(map(len, names)) + 1}}{medians[name]:9,.0f} images/s {range_text:>17}"
        if names[0].startswith(HEADRACE_LOADERS):
            # Rates of one round are measured under the same load, so their ratio varies less than either.
            ratios = [
                headrace_rate / baseline_rate
                for headrace_rate, baseline_rate in zip(rates[names[0]], rates[name], strict=True)
            ]
            line += f"   headrace is {statistics.median(ratios):5.2f}x"
        if distance is not None:
            line += f"   {distance:.2f} levels from Pillow"
        print(f"{line}   {loader_process.startup_info['versions']}", flush=True)
