"""Measures text-small's padding, and times its epochs against the PyTorch reference with ungrouped batches.

    .venv/bin/python benchmarks/trainer/text_epochs.py lines/train

The reference model receives preloaded batches without augmentation, each padded to its widest line. It runs
once with true lengths, as headrace does, and once without masking, which is faster but reads the padding.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import torch
import yaml
from headrace_cli import EXECUTABLE, ROOT

# isort: split
import reference_data
import reference_text
import text_data

import headrace as hr

RECIPE = yaml.safe_load((ROOT / "recipes/text-small.yaml").read_text())


def make_loader(path: str, group_by_width: bool) -> hr.Loader:
    view = reference_data.build_transforms(text_data.VIEW)
    return hr.Loader(
        path, view, RECIPE["global_batch_size"], True, drop_last=True, group_by_width=group_by_width
    )


def report_padding(path: str) -> None:
    loader = make_loader(path, group_by_width=True)
    batches = [(images.shape[3], targets["widths"]) for _ in range(10) for images, targets in loader]
    used_width = sum(int(widths.sum()) for _, widths in batches)
    padded_width = sum(width * len(widths) for width, widths in batches)
    print(
        f"padding: {1 - used_width / padded_width:.1%}, in the widths",
        *sorted({width for width, _ in batches}),
    )
    ungrouped_widths = [targets["widths"] for _, targets in make_loader(path, group_by_width=False)]
    padding_fraction = 1 - sum(widths.sum() for widths in ungrouped_widths) / sum(
        widths.max() * len(widths) for widths in ungrouped_widths
    )
    print(f"padding of ungrouped batches: {padding_fraction:.1%}")


def time_reference_epochs(path: str, masks_padding: bool) -> Iterator[float]:
    """Yields the duration of each epoch in seconds."""
    model: Any = reference_text.Text(RECIPE | {"data": {"train": path}})
    model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3, fused=True)
    loader = make_loader(path, group_by_width=False)
    while True:
        batches = [
            (images[..., : targets["widths"].max()].contiguous(), targets) for images, targets in loader
        ]
        start_time = time.perf_counter()
        for images, targets in batches:
            optimizer.zero_grad()
            model([images], targets if masks_padding else targets | {"widths": None})["loss"].backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), RECIPE["clip_norm"])
            optimizer.step()
        yield time.perf_counter() - start_time


def time_headrace_epoch(path: str) -> float:
    """Returns the duration in seconds of a run's second epoch, including data loading."""
    with tempfile.TemporaryDirectory() as run_directory:
        options = [
            f"data.train={path}",
            "data.val=null",
            "device=cpu",
            "stop_at_epoch=2",
            "--out",
            run_directory,
            "-q",
        ]
        subprocess.run([EXECUTABLE, "train", "text-small", *options], check=True)
        return float(json.loads(Path(run_directory, "metrics.jsonl").read_text().splitlines()[-1])["seconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lines", help="a directory of images with .gt.txt files")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    torch.set_flush_denormal(True)
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    report_padding(arguments.lines)

    timers = {
        "headrace": iter(lambda: time_headrace_epoch(arguments.lines), None),
        "PyTorch, true lengths": time_reference_epochs(arguments.lines, True),
        "PyTorch, unmasked padding": time_reference_epochs(arguments.lines, False),
    }
    for reference_timer in list(timers.values())[1:]:
        next(reference_timer)
    round_results = [[next(timer) for timer in timers.values()] for _ in range(arguments.rounds)]
    headrace_seconds = median(times[0] for times in round_results)
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    for name, times in zip(timers, zip(*round_results, strict=True), strict=True):
        time_range = f"{min(times):.2f} to {max(times):.2f}"
        print(
            f"{name}: {median(times):.2f} s per epoch ({time_range}), {median(times) / headrace_seconds:.2f}x"
        )


if __name__ == "__main__":
    main()
