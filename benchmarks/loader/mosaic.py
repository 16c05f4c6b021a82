"""Measures 640-pixel mosaics with boxes per second, for headrace and OpenCV in alternating rounds."""

import random
import tempfile
from pathlib import Path

import numpy as np
from harness import LoaderProcess, compare_loaders, make_argument_parser, pin_to_cores, verify_first_batch
from inputs import write_file_list
from loader_benchmark import Job
from mosaic_workload import WORKLOADS

LOADERS = ("headrace_mosaic", "opencv_mosaic")
BOXES_PER_IMAGE = 7  # The approximate mean of the COCO training set.


def write_yolo_dataset(photos: Path, temp_directory: Path) -> Path:
    """Links to the photos, writes a label file of random boxes for each, and returns the list's path."""
    rng, root = random.Random(0), temp_directory / "yolo"
    for directory in ("images", "labels"):
        (root / directory).mkdir(parents=True)
    lines = []
    for line in write_file_list("photos", photos, temp_directory).read_text().splitlines():
        path, index = line.rsplit(" ", 1)
        (root / f"images/{index}.jpg").symlink_to(path)
        box_sizes = [(rng.uniform(0.05, 0.4), rng.uniform(0.05, 0.4)) for _ in range(BOXES_PER_IMAGE)]
        (root / f"labels/{index}.txt").write_text(
            "".join(
                f"0 {rng.uniform(0.2, 0.8)} {rng.uniform(0.2, 0.8)} {width} {height}\n"
                for width, height in box_sizes
            )
        )
        lines.append(f"{root}/images/{index}.jpg {index}\n")
    (root / "list").write_text("".join(lines))
    return root / "list"


def verify_box_counts(loader_process: LoaderProcess, job: Job) -> None:
    """Checks that the box counts, which each loader reports as its targets, are plausible for a mosaic."""
    boxes_per_mosaic = np.load(loader_process.startup_info["first_batch_path"])["targets"].mean() / (
        2 if WORKLOADS[job.workload].mixup else 1
    )
    if not BOXES_PER_IMAGE < boxes_per_mosaic < 4 * BOXES_PER_IMAGE:
        raise SystemExit(f"{loader_process.name}: a mosaic has {boxes_per_mosaic:.1f} boxes")
    verify_first_batch(loader_process, job)


def main() -> None:
    parser = make_argument_parser(__doc__)
    parser.add_argument("--rows", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    arguments = parser.parse_args()
    print(f"{pin_to_cores(arguments.threads)}; median and range of {arguments.rounds} rounds")
    with tempfile.TemporaryDirectory() as temp_directory:
        list_path = write_yolo_dataset(arguments.photos, Path(temp_directory))
        for row in arguments.rows:
            job = Job(str(list_path), row, 640, "files", 16, arguments.threads, temp_directory)
            compare_loaders(f"{row}: {WORKLOADS[row]}", LOADERS, job, arguments, verify_box_counts)


if __name__ == "__main__":
    main()
