"""Times a CPU training step of each backbone, against timm with channels-last and fused AdamW."""

import argparse
import statistics
import time

import timm
import torch
from headrace_cli import run_headrace

BATCH_SIZE, IMAGE_SIZE = 8, 224
TIMM_NAMES = {
    "resnet18": "resnet18",
    "vit_tiny": "vit_tiny_patch16_224",
    "convnext_tiny": "convnext_tiny",
    "mobilenetv3_small": "mobilenetv3_small_100",
}


def measure_timm_throughput(name: str, seconds: float) -> float:
    model = timm.create_model(name, num_classes=10).to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    images = torch.randn(BATCH_SIZE, 3, IMAGE_SIZE, IMAGE_SIZE).contiguous(memory_format=torch.channels_last)
    step_end_times = []
    while len(step_end_times) < 3 or step_end_times[-1] < step_end_times[1] + seconds:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), torch.arange(BATCH_SIZE)).backward()
        optimizer.step()
        step_end_times.append(time.perf_counter())
    return BATCH_SIZE * (len(step_end_times) - 2) / (step_end_times[-1] - step_end_times[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", help="a directory of class directories")
    parser.add_argument("--seconds", type=float, default=1, help="the duration of each timing")
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    for name, timm_name in TIMM_NAMES.items():
        command = ["bench", "finetune-imagenet100", f"backbone={{name: {name}, weights: null}}", "device=cpu"]
        command += [f"data.train={arguments.images}", "data.val=null", f"global_batch_size={BATCH_SIZE}"]
        command += ["--only=model", f"--seconds={arguments.seconds}"]
        throughputs = [
            (
                run_headrace(*command)["samples_per_second"]["model"],
                measure_timm_throughput(timm_name, arguments.seconds),
            )
            for _ in range(arguments.rounds)
        ]
        headrace_throughput, baseline_throughput = map(statistics.median, zip(*throughputs, strict=True))
        speedup = headrace_throughput / baseline_throughput
        print(
            f"| `{name}` | {headrace_throughput:.1f} | {baseline_throughput:.1f} | {speedup:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
