"""Scores 256 images by kNN against a bank of ImageNet's size, and reports the time and the peak memory."""

import resource
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from headrace_cli import EXECUTABLE, run_headrace

BANK_SIZE, QUERY_COUNT, IMAGE_SIZE = 1_300_000, 256, 2


def write_idx(path: Path, values: np.ndarray) -> None:
    path.write_bytes(np.array([0x800 + values.ndim, *values.shape], ">u4").tobytes() + values.tobytes())


def main() -> None:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        # The images are tiny, so that computing their 512 features takes little time.
        for split, sample_count in [("train", BANK_SIZE), ("val", QUERY_COUNT)]:
            write_idx(
                directory / f"{split}-images",
                rng.integers(256, size=(sample_count, IMAGE_SIZE, IMAGE_SIZE), dtype=np.uint8),
            )
            write_idx(directory / f"{split}-labels", rng.integers(100, size=sample_count, dtype=np.uint8))
        paths = f"train: {directory}/train-images, val: {directory}/val-images"
        data_override = f"data={{{paths}, views: [[], []], val_batch_size: 4096}}"
        run_headrace(
            "train",
            "simclr-imagenet100",
            data_override,
            "max_steps=0",
            "eval_every=0",
            "-q",
            "--out",
            f"{directory}/run",
        )
        start_time = time.perf_counter()
        subprocess.run([EXECUTABLE, "eval", directory / "run", "-q"], check=True)
        seconds = time.perf_counter() - start_time
    peak_gib = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    print(
        f"{seconds:.0f} s, {peak_gib:.1f} GiB peak memory; the bank is {BANK_SIZE * 512 * 4 / 2**30:.1f} GiB"
    )


if __name__ == "__main__":
    main()
