"""Measures the trainer's own time per step, with a trivial Python module and tiny cached images.

The overhead is the step time minus that of the same forward pass, loss and backward pass in plain PyTorch. It
therefore includes the loader, the optimizer, the seeding of generators and all bookkeeping.
"""

import json
import statistics
import time
from pathlib import Path

IMAGE_SIZE, BATCH_SIZE, CLASS_COUNT = 4, 2, 2
STEPS_PER_ROUND, ROUND_COUNT = 1000, 9


def print_overhead(directory: Path) -> None:
    import numpy as np
    import torch
    from PIL import Image

    import headrace as hr

    # One epoch spans all rounds, and the second one reads only from the cache.
    steps_per_epoch = STEPS_PER_ROUND * (ROUND_COUNT + 1)
    for label in range(CLASS_COUNT):
        image_path = directory / f"{label}.png"
        pixels = np.random.default_rng(label).integers(256, size=(IMAGE_SIZE, IMAGE_SIZE, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(image_path)
        (class_directory := directory / "tiny" / str(label)).mkdir(parents=True)
        for index in range(steps_per_epoch * BATCH_SIZE // CLASS_COUNT):
            (class_directory / f"{index}.png").symlink_to(image_path)

    torch.set_num_threads(1)
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * IMAGE_SIZE**2, CLASS_COUNT))
    images = torch.rand(BATCH_SIZE, 3, IMAGE_SIZE, IMAGE_SIZE).to(memory_format=torch.channels_last)
    labels = torch.arange(BATCH_SIZE) % CLASS_COUNT
    step_seconds, pytorch_seconds, round_end_times = [], [], []

    def time_round(event: hr.Event) -> None:
        """Times the PyTorch calls while the trainer waits for this callback."""
        if event.kind != "step" or event.step <= steps_per_epoch:
            return
        start_time = time.perf_counter()
        for _ in range(STEPS_PER_ROUND):
            torch.nn.functional.cross_entropy(module(images), labels).backward()
        if round_end_times:
            step_seconds.append(start_time - round_end_times[-1])
            pytorch_seconds.append(time.perf_counter() - start_time)
        round_end_times.append(time.perf_counter())

    recipe = {
        "task": {"name": "classify", "label_smoothing": 0},
        "data": {"train": str(directory / "tiny"), "views": [{"name": "Resize", "size": IMAGE_SIZE}]},
        "optimizer": {"name": "sgd", "lr": 0.01},
        "global_batch_size": BATCH_SIZE,
        "device": "cpu",
        "threads": 1,
        "epochs": 2,
        "log_every": STEPS_PER_ROUND,
        "eval_every": 0,
    }
    (recipe_path := directory / "overhead.yaml").write_text(json.dumps(recipe))
    hr.train(
        recipe_path, model=module, callbacks=[time_round], nproc=1, out=directory / "overhead", quiet=True
    )

    def format_microseconds(round_seconds: list[float]) -> str:
        values = [1e6 * seconds / STEPS_PER_ROUND for seconds in round_seconds]
        return f"{statistics.median(values):.0f} ({min(values):.0f}-{max(values):.0f})"

    overheads = [total - pytorch for total, pytorch in zip(step_seconds, pytorch_seconds, strict=True)]
    print("\n| Step, microseconds | PyTorch's forward, loss and backward | Overhead |\n|--:|--:|--:|")
    print(f"| {' | '.join(map(format_microseconds, (step_seconds, pytorch_seconds, overheads)))} |")
