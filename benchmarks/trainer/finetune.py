"""Runs the `finetune` recipe on a small subset of a dataset, next to a plain timm script."""

import argparse
import random
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import timm
import torch
import yaml
from headrace_cli import disable_malloc_trimming, run_headrace
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

# isort: split
from baselines import BenchmarkConfig, measure_throughput


def link_subset(source: Path, destination: Path, image_count: int) -> Path:
    """Links a seeded random sample of each class directory."""
    directories = sorted(source.iterdir())
    for directory in directories:
        (destination / directory.name).mkdir(parents=True)
        for path in random.Random(0).sample(sorted(directory.iterdir()), image_count // len(directories)):
            (destination / directory.name / path.name).symlink_to(path.resolve())
    return destination


def iterate_timm_steps(name: str, recipe: dict[str, Any]) -> Iterator[None]:
    """Trains with AdamW, and the recipe's image size, batch size and augmentation."""
    disable_malloc_trimming()
    size_option = {"img_size": recipe["data"]["image_size"]}
    model = timm.create_model(name, pretrained=True, num_classes=10, **size_option)
    config = timm.data.resolve_data_config(size_option, model=model)
    transform = timm.data.create_transform(**config, is_training=True, scale=(0.6, 1), color_jitter=0)
    dataset = ImageFolder(recipe["data"]["train"], transform)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    while True:
        for images, labels in DataLoader(dataset, recipe["global_batch_size"], shuffle=True, drop_last=True):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
            yield


def compare_throughput(name: str, recipe_path: Path, round_count: int = 3, seconds: float = 7) -> None:
    """Alternates between the two trainers, since a shared machine's speed varies over minutes."""
    recipe = yaml.safe_load(recipe_path.read_text())
    steps, config = iterate_timm_steps(name, recipe), BenchmarkConfig(recipe, "cpu", worker_count=0)
    for _ in range(round_count):
        result = run_headrace("bench", str(recipe_path), "--only=step", f"--seconds={seconds}", "-q")
        actual, baseline = result["samples_per_second"]["step"], measure_throughput(steps, config, 1, seconds)
        print(f"{actual:.1f} images/s, timm {baseline:.1f}, {actual / baseline:.2f}x", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="a directory with train/ and test/, each with 10 class directories"
    )
    parser.add_argument(
        "--model", default="vit_tiny_patch16_224.augreg_in21k_ft_in1k", help="the name of a ViT in timm"
    )
    parser.add_argument("--speed-only", action="store_true", help="skips the training run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        train_path = link_subset(arguments.data / "train", directory / "train", 1000)
        test_path = link_subset(arguments.data / "test", directory / "test", 2000)
        overrides = [f"data.train={train_path}", f"backbone.weights=timm/{arguments.model}"]
        if arguments.speed_only:
            overrides += ["max_steps=0", "eval_every=0"]
        start_time = time.perf_counter()
        run_headrace("train", "finetune", *overrides, "--out", f"{directory}/run")
        if not arguments.speed_only:
            print(f"training took {time.perf_counter() - start_time:.0f} s", flush=True)
            metrics = run_headrace(
                "eval", f"{directory}/run", "--split", "test", f"data.test={test_path}", "-q"
            )
            print(f"test top-1: {metrics['test/top1']:.2%}", flush=True)
        compare_throughput(arguments.model, directory / "run/recipe.yaml")


if __name__ == "__main__":
    main()
