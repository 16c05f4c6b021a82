"""Checks that CPU time per epoch grows by under 5% during a run, and resident memory by under 2%.

    .venv/bin/python benchmarks/epoch_stability.py simclr-small data.limit=256 data.val_limit=256 --nproc 2

`--epochs` is 200 by default, and the first and last tenth are compared. Other arguments are passed to
`headrace train`. The measurements are those of rank 0, including its loader, evaluation and checkpoints.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import mean

GROWTH_LIMITS = {"cpu_seconds": 0.05, "rss_mb": 0.02}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=200)
    options, train_arguments = parser.parse_known_args()
    epoch_count, window_size = options.epochs, max(options.epochs // 10, 1)
    executable = Path(sys.executable).with_name("headrace")
    with tempfile.TemporaryDirectory() as run_directory:
        subprocess.run(
            [executable, "train", *train_arguments, f"epochs={epoch_count}", "--out", run_directory, "-q"],
            check=True,
        )
        records = [
            json.loads(record) for record in Path(run_directory, "metrics.jsonl").read_text().splitlines()
        ]

    is_stable = True
    for key, limit in GROWTH_LIMITS.items():
        values = [record[key] for record in records]
        early_mean, late_mean = mean(values[1 : window_size + 1]), mean(values[-window_size:])
        print(
            f"{key}: {early_mean:.4g} in epochs 2-{window_size + 1}, "
            f"{late_mean:.4g} in the last {window_size}",
            end=": ",
        )
        print(f"{late_mean / early_mean - 1:+.1%}")
        print(
            "  by tenths:",
            *(f"{mean(values[i : i + window_size]):.4g}" for i in range(0, epoch_count, window_size)),
        )
        is_stable &= late_mean / early_mean - 1 < limit
    print("at the end:", {key: value for key, value in records[-1].items() if key.startswith("val/")})
    return 0 if is_stable else 1


if __name__ == "__main__":
    sys.exit(main())
