"""Times a detector's training step on one repeated batch against PyTorch, and the loss's fraction of it.

The loss time is that of a step whose network only returns constant feature maps, so it is an upper bound.
"""

import argparse
import functools
import itertools
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import headrace_cli
import reference_models
import torch
import yaml
from baselines import BenchmarkConfig, Timer, measure_throughput
from reference_data import build_transforms

import headrace as hr

BIN_COUNT = 17


class ConstantFeatureMaps(torch.nn.Module):
    def __init__(self, image_size: int, class_count: int) -> None:
        super().__init__()
        self.maps = torch.nn.ParameterList(
            torch.randn(1, image_size // stride, image_size // stride, 4 * BIN_COUNT + class_count)
            for stride in (8, 16, 32)
        )

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        return [
            feature_map.expand(images.size(0), -1, -1, -1).permute(0, 3, 1, 2) for feature_map in self.maps
        ]


def make_pytorch_timer(config: BenchmarkConfig, source: hr.Source) -> Timer:
    """Returns a timer of the reference model, with channels-last and a fused optimizer, and without EMA."""
    recipe = config.recipe
    model = reference_models.build_reference_model(recipe, 3, len(source.classes))
    model.to(config.device, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    specs = [{"name": spec} if isinstance(spec, str) else spec for spec in recipe["data"]["views"]]
    view = build_transforms([{key: spec[key] for key in spec if key != "until_epoch"} for spec in specs])
    images, targets = next(
        iter(hr.Loader(source, view, batch_size=recipe["global_batch_size"], shuffle=True))
    )
    images = images.to(config.device, memory_format=torch.channels_last)

    def iterate_steps() -> Iterator[None]:
        for _ in itertools.count():
            with torch.autocast(config.device, torch.bfloat16, enabled=config.device == "cuda"):
                levels = model.compute_levels(images)
            optimizer.zero_grad()
            model.compute_losses(levels, targets)["loss"].backward()
            optimizer.step()
            yield

    return functools.partial(measure_throughput, iterate_steps(), config, 2 if config.device == "cpu" else 8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a detection dataset")
    parser.add_argument(
        "--recipe", choices=["detect-small", "detect-yolo-nas-s"], default="detect-yolo-nas-s"
    )
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--seconds", type=float, default=2, help="the duration of each timing")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    recipe: dict[str, Any] = yaml.safe_load(
        subprocess.check_output([headrace_cli.EXECUTABLE, "recipes", arguments.recipe])
    )
    recipe["global_batch_size"] = arguments.batch
    source = hr.open(arguments.data, target="boxes")
    command = ["bench", arguments.recipe, f"data.train={arguments.data}", f"device={arguments.device}"]
    command += [f"global_batch_size={arguments.batch}"]

    def measure_headrace(*overrides: str) -> float:
        result = headrace_cli.run_headrace(
            *command, *overrides, "--only=model", f"--seconds={arguments.seconds}", "--quiet"
        )
        return float(result["samples_per_second"]["model"])

    headrace_cli.disable_malloc_trimming()
    measure_pytorch = make_pytorch_timer(BenchmarkConfig(recipe, arguments.device, worker_count=0), source)
    with tempfile.TemporaryDirectory() as directory:
        module_path = Path(directory) / "fixed.pt"
        hr.save_module(
            ConstantFeatureMaps(recipe["data"]["views"][0]["size"], len(source.classes)), module_path
        )
        round_results = [
            (measure_headrace(), measure_pytorch(arguments.seconds), measure_headrace(f"model={module_path}"))
            for _ in range(arguments.rounds)
        ]
    step_throughput, baseline_throughput, loss_throughput = map(
        statistics.median, zip(*round_results, strict=True)
    )
    speedup = step_throughput / baseline_throughput
    print(f"headrace {step_throughput:.3g} images/s, PyTorch {baseline_throughput:.3g}: {speedup:.2f}x")
    print(f"assignment and loss: at most {step_throughput / loss_throughput:.1%} of the step")


if __name__ == "__main__":
    main()
