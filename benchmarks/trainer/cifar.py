"""Trains simclr-cifar10 and lightly's SimCLR on the same files, for the same epochs and batch size.

Exit status 1 means that headrace's kNN accuracy is over 0.5 points below lightly's.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import torch
import yaml
from headrace_cli import run_headrace

# isort: split
import lightly_simclr

ACCURACY_TOLERANCE = 0.005


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cifar", type=Path, help="contains train/ and test/, each with class directories")
    parser.add_argument(
        "overrides", nargs="*", metavar="KEY=VALUE", help="recipe overrides, such as epochs=20"
    )
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    root, device = arguments.cifar, arguments.device
    overrides = [f"data.train={root / 'train'}", f"data.val={root / 'test'}", "eval_every=1000000"]
    with tempfile.TemporaryDirectory() as directory:
        start_time = time.perf_counter()
        options = [f"device={device}", "--nproc", "1", "--out", directory]
        result = run_headrace("train", "simclr-cifar10", *overrides, *arguments.overrides, *options)
        recipe = yaml.safe_load(Path(directory, "recipe.yaml").read_text())
    accuracy = result["metrics"]["val/knn_top1"]
    print(f"headrace: kNN accuracy {accuracy:.2%} in {time.perf_counter() - start_time:.0f} s", flush=True)

    start_time = time.perf_counter()
    torch.manual_seed(recipe["seed"])
    torch.backends.cudnn.benchmark = True
    backbone = lightly_simclr.train_backbone(
        root / "train", recipe["epochs"], recipe["global_batch_size"], device
    )
    knn_options = recipe["task"]["knn_k"], recipe["task"]["knn_temperature"]
    baseline_accuracy = lightly_simclr.measure_knn_accuracy(backbone, root, *knn_options, device)
    print(f"lightly: kNN accuracy {baseline_accuracy:.2%} in {time.perf_counter() - start_time:.0f} s")
    return int(accuracy < baseline_accuracy - ACCURACY_TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
