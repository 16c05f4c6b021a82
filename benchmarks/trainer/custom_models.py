"""Times whole training steps of timm models from JPEG files, in headrace and in Lightning.

Each trainer is a process group of its own. Only one runs at a time, and the others are stopped with SIGSTOP,
so that they alternate step by step and no loader prefetches outside its timed intervals.
"""

import argparse
import contextlib
import importlib.metadata
import json
import math
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import step_overhead

MODEL_NAMES = {
    "resnet18": "resnet18",
    "efficientnet_b0": "efficientnet_b0",
    "vit_tiny": "vit_tiny_patch16_224",
}
WARMUP_STEP_COUNT = 2


class TrainerProcess:
    """Runs `custom_model_trainers.py`, which prints one line of JSON after each step."""

    def __init__(self, options: dict[str, Any]) -> None:
        environment = dict(os.environ)
        if "build" in options:
            environment["PYTHONPATH"] = f"{options['build']}/python"
        self.process = subprocess.Popen(
            [sys.executable, Path(__file__).with_name("custom_model_trainers.py"), json.dumps(options)],
            stdout=subprocess.PIPE,
            env=environment,
            start_new_session=True,
        )

    def measure_steps(self, step_count: int) -> float:
        """Continues the trainer for `step_count` steps, and returns their mean duration in seconds."""
        start_time = time.perf_counter()
        os.killpg(self.process.pid, signal.SIGCONT)
        for _ in range(step_count):
            if not (line := self.process.stdout.readline()):
                raise RuntimeError(f"the trainer exited: {self.process.args[-1]}")
            if not math.isfinite(json.loads(line)["loss"]):
                raise RuntimeError(f"the loss is not finite: {self.process.args[-1]}")
        os.killpg(self.process.pid, signal.SIGSTOP)
        return (time.perf_counter() - start_time) / step_count

    def close(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def link_images(source_directory: Path, output_directory: Path, min_image_count: int) -> None:
    """Repeats an image directory with symbolic links, so that no epoch ends during the benchmark."""
    paths = sorted(path for path in source_directory.resolve().glob("*/*") if path.is_file())
    for copy_index in range(math.ceil(min_image_count / len(paths))):
        for path in paths:
            link = output_directory / path.parent.name / f"{copy_index}-{path.name}"
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path)


def iterate_trainers(arguments: argparse.Namespace) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields the label and the options of each trainer. Of several with one label, the fastest counts."""
    yield "headrace", {"trainer": "headrace"}
    for worker_count in arguments.workers:
        yield "Lightning", {"trainer": "lightning", "worker_count": worker_count}
    if arguments.baseline:
        yield "baseline build", {"trainer": "headrace", "build": str(arguments.baseline)}
    if arguments.compile:
        yield "headrace, compiled", {"trainer": "headrace", "compile": True}
        yield "torch.compile", {"trainer": "compiled_loop", "worker_count": arguments.compile_workers}


def measure_model(model_name: str, directory: Path, arguments: argparse.Namespace) -> dict[str, list[float]]:
    """Returns the samples/s of each trainer in each round."""
    with contextlib.ExitStack() as exit_stack:
        trainers = []
        for index, (label, options) in enumerate(iterate_trainers(arguments)):
            options |= {
                "model": MODEL_NAMES[model_name],
                "images": str(directory / "images"),
                "output_directory": str(directory / f"{model_name}-{index}"),
                "batch_size": arguments.batch,
            }
            process = exit_stack.enter_context(contextlib.closing(TrainerProcess(options)))
            process.measure_steps(WARMUP_STEP_COUNT)
            trainers.append((label, process, []))
        # The first trainers were stopped while the others started, so their pages may have been reclaimed.
        for _, process, _ in trainers:
            process.measure_steps(1)
        for round_index in range(arguments.rounds):
            for _, process, throughputs in trainers[:: -1 if round_index % 2 else 1]:
                throughputs.append(arguments.batch / process.measure_steps(arguments.steps))
    results: dict[str, list[float]] = {}
    for label, _, throughputs in trainers:
        print(model_name, label, *(f"{value:.2f}" for value in throughputs), file=sys.stderr)
        results[label] = max(results.get(label, throughputs), throughputs, key=statistics.median)
    return results


def print_comparison(results: dict[str, dict[str, list[float]]], label: str, baseline_label: str) -> None:
    if baseline_label not in next(iter(results.values())):
        return
    print(f"\n| Model | {label} | {baseline_label} | Speedup |\n|---|--:|--:|--:|")
    for model_name, throughputs in results.items():
        pair = throughputs[label], throughputs[baseline_label]
        ratios = [value / baseline_value for value, baseline_value in zip(*pair, strict=True)]
        print(
            f"| `{model_name}` | {statistics.median(pair[0]):.1f} | {statistics.median(pair[1]):.1f} | "
            f"{statistics.median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f}) |"
        )


def main() -> None:
    core_count = len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "images", type=Path, help="a directory of JPEG files, with one subdirectory per class"
    )
    parser.add_argument("--only", choices=[*MODEL_NAMES, "overhead"], nargs="+")
    parser.add_argument("--batch", type=int, default=16, help="the batch size")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=1, help="the number of steps in each round")
    parser.add_argument(
        "--workers",
        type=int,
        nargs="*",
        default=[0, core_count],
        help="Lightning's num_workers values to try",
    )
    parser.add_argument("--baseline", type=Path, help="another build, with bin/headrace and python/headrace")
    parser.add_argument("--compile", action="store_true", help="add compile=true, and a torch.compile loop")
    parser.add_argument("--compile-workers", type=int, default=core_count, help="that loop's num_workers")
    arguments = parser.parse_args()
    selected_names = arguments.only or [*MODEL_NAMES, "overhead"]
    # SIGTERM must unwind the stack, which kills the stopped trainers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    versions = (f"{name} {importlib.metadata.version(name)}" for name in ("torch", "lightning", "timm"))
    cpu_name = Path("/proc/cpuinfo").read_text().partition("model name")[2].splitlines()[0].strip("\t: ")
    print(f"{core_count} cores of {cpu_name}; {', '.join(versions)}; batch size {arguments.batch}; samples/s")
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        # The DataLoader's workers must have batches left to prefetch in the last round.
        step_count = WARMUP_STEP_COUNT + 1 + arguments.rounds * arguments.steps + 4 * core_count
        link_images(arguments.images, directory / "images", step_count * arguments.batch)
        results = {
            name: measure_model(name, directory, arguments) for name in MODEL_NAMES if name in selected_names
        }
        if results:
            print_comparison(results, "headrace", "Lightning")
            print_comparison(results, "headrace", "baseline build")
            print_comparison(results, "headrace, compiled", "torch.compile")
        if "overhead" in selected_names:
            step_overhead.print_overhead(directory)


if __name__ == "__main__":
    main()
