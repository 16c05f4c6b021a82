"""Times a CPU training step of the segmentation recipes, against the PyTorch reference models."""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import yaml
from headrace_cli import ROOT, disable_malloc_trimming, run_headrace

# isort: split
import reference_models

# The height and width of each recipe's views.
IMAGE_SIZES = {"segment-small": 256, "deeplabv3plus-lite-512": 512}


def make_reference_timer(
    recipe: dict[str, Any], image_size: int, memory_format: torch.memory_format, is_compiled: bool
) -> Callable[[float], float]:
    """Returns a timer of the reference model with a fused optimizer, on one repeated batch."""
    model = reference_models.build_reference_model(recipe, 3, 0).to(memory_format=memory_format)
    recipe["optimizer"].pop("lr_scaling", None)
    (optimizer,) = reference_models.build_optimizers(model, recipe, fused=True)
    if is_compiled:
        model.compile()
    batch_size = recipe["global_batch_size"]
    images = torch.randn(batch_size, 3, image_size, image_size).contiguous(memory_format=memory_format)
    masks = torch.randint(recipe["task"]["classes"], (batch_size, image_size // 32, image_size // 32))
    masks = masks.repeat_interleave(32, 1).repeat_interleave(32, 2)

    def run_step() -> None:
        optimizer.zero_grad()
        model([images], masks)["loss"].backward()
        optimizer.step()

    def measure_throughput(seconds: float) -> float:
        start_time, step_count = time.perf_counter(), 0
        while time.perf_counter() < start_time + seconds:
            run_step()
            step_count += 1
        return batch_size * step_count / (time.perf_counter() - start_time)

    run_step()
    return measure_throughput


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a directory with images/ and masks/")
    parser.add_argument("--classes", type=int, required=True)
    parser.add_argument("--ignore-index", type=int, default=255)
    parser.add_argument("--seconds", type=float, default=2, help="the duration of each timing")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--compile", action="store_true", help="adds torch.compile, which takes minutes to start"
    )
    arguments = parser.parse_args()
    disable_malloc_trimming()
    for name, image_size in IMAGE_SIZES.items():
        recipe = yaml.safe_load((ROOT / f"recipes/{name}.yaml").read_text())
        recipe["task"]["classes"] = arguments.classes
        command = [
            "bench",
            name,
            f"data.train={arguments.data}",
            "data.val=null",
            "device=cpu",
            "--only=model",
        ]
        command += [f"task.classes={arguments.classes}", f"task.ignore_index={arguments.ignore_index}"]

        def measure_headrace(seconds: float, command: list[str] = command) -> float:
            return float(run_headrace(*command, f"--seconds={seconds}")["samples_per_second"]["model"])

        timers = {
            "headrace": measure_headrace,
            "PyTorch": make_reference_timer(recipe, image_size, torch.contiguous_format, is_compiled=False),
            "PyTorch, channels-last": make_reference_timer(
                recipe, image_size, torch.channels_last, is_compiled=False
            ),
        }
        if arguments.compile:
            timers["torch.compile"] = make_reference_timer(
                recipe, image_size, torch.channels_last, is_compiled=True
            )
        round_results = [
            [timer(arguments.seconds) for timer in timers.values()] for _ in range(arguments.rounds)
        ]
        throughputs = dict(zip(timers, zip(*round_results, strict=True), strict=True))
        print(f"{name}, torch {torch.__version__}, {torch.get_num_threads()} threads")
        for timer_name, values in throughputs.items():
            median = statistics.median(values)
            value_range = f"{min(values):.1f}-{max(values):.1f}"
            speedup = statistics.median(throughputs["headrace"]) / median
            print(f"  {timer_name:24}{median:7.1f} samples/s ({value_range}) {speedup:5.2f}", flush=True)


if __name__ == "__main__":
    main()
