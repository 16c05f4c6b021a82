"""Times simclr-imagenet100 on one GPU and on all GPUs of this host, with 256 samples on each."""

import argparse

import torch
from headrace_cli import run_headrace


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", help="a directory of class directories")
    image_directory = parser.parse_args().images
    single_gpu_throughputs: dict[str, float] = {}
    for gpu_count in sorted({1, torch.cuda.device_count()}):
        overrides = [
            f"data.train={image_directory}",
            f"global_batch_size={256 * gpu_count}",
            "device=cuda",
            "cuda.backend=nccl",
        ]
        throughputs = run_headrace(
            "bench", "simclr-imagenet100", *overrides, "--nproc", str(gpu_count), "--seconds", "3"
        )["samples_per_second"]
        single_gpu_throughputs = single_gpu_throughputs or throughputs
        for stage in ("model", "step"):
            speedup = throughputs[stage] / single_gpu_throughputs[stage]
            print(f"{gpu_count} GPU(s), {stage}: {throughputs[stage]:.0f} samples/s, {speedup:.2f}x")


if __name__ == "__main__":
    main()
