"""Times a SimCLR recipe in headrace and in PyTorch, side by side. Exit status 1 means a missed target."""

import argparse
import os
import statistics
import sys
from collections.abc import Callable

import torch
import yaml
from headrace_cli import ROOT, run_headrace

# isort: split
import baselines

RECIPES = {"cpu": "simclr-small", "cuda": "simclr-imagenet100"}
# Each entry has a headrace configuration, its baseline, and the minimum throughput ratio, if any.
COMPARISONS = {
    "cpu": [
        ("headrace", "plain", 1.4),
        ("headrace-model", "plain-model", 1.4),
        ("headrace-model", "tuned-model", None),
        ("headrace-model", "compiled-model", None),
        ("headrace-model-bf16", "tuned-model-bf16", None),
    ],
    "cuda": [
        ("headrace", "lightning", 3),
        ("headrace", "headrace-model", 0.9),
        # This isolates the cost of the loader's kernels, without decoding or uploads.
        ("headrace-cached", "headrace-model", None),
        ("headrace-model", "tuned-model", 1.2),
        ("headrace-model", "compiled-model", None),
    ],
}


def make_headrace_timer(config: baselines.BenchmarkConfig, stage: str, *overrides: str) -> baselines.Timer:
    recipe = config.recipe
    command = ["bench", RECIPES[config.device], f"data.train={recipe['data']['train']}"]
    command += ["data.cache=false", f"global_batch_size={recipe['global_batch_size']}", *overrides]
    command += [f"device={config.device}", "--nproc", "1", "--only", stage]

    return lambda seconds: run_headrace(*command, "--seconds", str(seconds))["samples_per_second"][stage]


def get_timer_factories(config: baselines.BenchmarkConfig) -> dict[str, Callable[[], baselines.Timer]]:
    """Returns a timer factory per configuration. GPUs use bf16 throughout.

    A name with "-model" repeats one batch that is already on the device.
    """
    uses_bf16 = config.device == "cuda"
    return {
        "headrace": lambda: make_headrace_timer(config, "step"),
        "headrace-cached": lambda: make_headrace_timer(config, "step", "data.cache=true"),
        "headrace-model": lambda: make_headrace_timer(config, "model"),
        "headrace-model-bf16": lambda: make_headrace_timer(config, "model", "precision=bf16"),
        "plain": lambda: baselines.make_pytorch_timer(config, uses_loader=True, is_tuned=False),
        "plain-model": lambda: baselines.make_pytorch_timer(config, is_tuned=False),
        "tuned-model": lambda: baselines.make_pytorch_timer(config, uses_bf16=uses_bf16),
        "tuned-model-bf16": lambda: baselines.make_pytorch_timer(config, uses_bf16=True),
        "compiled-model": lambda: baselines.make_pytorch_timer(config, uses_bf16=uses_bf16, is_compiled=True),
        "lightning": lambda: baselines.make_lightning_timer(config),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", help="a directory of class directories")
    parser.add_argument("--device", choices=RECIPES, default="cpu")
    parser.add_argument("--seconds", type=float, default=4, help="the duration of each timing")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--skip", nargs="*", default=[], metavar="NAME", help="configurations to skip")
    arguments = parser.parse_args()

    recipe = yaml.safe_load((ROOT / f"recipes/{RECIPES[arguments.device]}.yaml").read_text())
    recipe["data"]["train"] = arguments.images
    recipe["global_batch_size"] = 256
    core_count = len(os.sched_getaffinity(0))
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high" if arguments.device == "cuda" else "highest")
    gpu_name = f", {torch.cuda.get_device_name()}" if arguments.device == "cuda" else ""
    print(
        f"{RECIPES[arguments.device]} at batch 256, torch {torch.__version__}, {core_count} cores{gpu_name}",
        flush=True,
    )

    comparisons = [
        comparison
        for comparison in COMPARISONS[arguments.device]
        if not set(comparison[:2]) & set(arguments.skip)
    ]
    factories = get_timer_factories(baselines.BenchmarkConfig(recipe, arguments.device, core_count))
    timers = {
        name: make_timer()
        for name, make_timer in factories.items()
        if any(name in comparison for comparison in comparisons)
    }
    throughputs: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(arguments.rounds):
        for name, timer in timers.items():
            throughputs[name].append(timer(arguments.seconds))
            print(f"{name}: {throughputs[name][-1]:.0f}", file=sys.stderr, flush=True)

    for name, values in throughputs.items():
        print(f"{name:22}{statistics.median(values):8.0f} samples/s ({min(values):.0f}-{max(values):.0f})")
    is_target_missed = False
    for headrace_name, baseline_name, target_ratio in comparisons:
        ratio = statistics.median(throughputs[headrace_name]) / statistics.median(throughputs[baseline_name])
        verdict = (
            ""
            if target_ratio is None
            else f" ({'meets' if ratio >= target_ratio else 'MISSES'} {target_ratio})"
        )
        is_target_missed |= target_ratio is not None and ratio < target_ratio
        print(f"{headrace_name} / {baseline_name}: {ratio:.2f}{verdict}")
    return int(is_target_missed)


if __name__ == "__main__":
    sys.exit(main())
