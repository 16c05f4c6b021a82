"""Measures images with masks per second at 512x512 from TFRecords, for headrace and the baselines."""

import tempfile
from pathlib import Path

import numpy as np
from harness import LoaderProcess, compare_loaders, make_argument_parser, pin_to_cores, verify_first_batch
from loader_benchmark import Job
from masks_workload import CLASS_COUNT, IGNORE_INDEX, WORKLOADS, write_records

LOADERS = ("headrace_masks", "albumentations_masks", "albumentations_threads_masks", "dali_masks")


def verify_masks(loader_process: LoaderProcess, job: Job) -> None:
    masks = np.load(loader_process.startup_info["first_batch_path"])["targets"].squeeze()
    labels = set(np.unique(masks).tolist())
    if masks.shape != (job.batch_size, job.size, job.size) or labels != {*range(CLASS_COUNT), IGNORE_INDEX}:
        raise SystemExit(
            f"{loader_process.name}: its masks have the shape {masks.shape}, and the labels {labels}"
        )
    verify_first_batch(loader_process, job)


def main() -> None:
    parser = make_argument_parser(__doc__, "a directory with images/ and gray masks/, such as CamVid's")
    parser.add_argument("--rows", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--records", type=Path, help="a directory that keeps the records between runs")
    arguments = parser.parse_args()
    print(f"{pin_to_cores(arguments.threads)}; median and range of {arguments.rounds} rounds")
    with tempfile.TemporaryDirectory() as temp_directory:
        record_directory = write_records(
            arguments.photos, 512, arguments.records or Path(temp_directory, "records")
        )
        for row in arguments.rows:
            job = Job(str(record_directory), row, 512, "files", 16, arguments.threads, temp_directory)
            compare_loaders(WORKLOADS[row], LOADERS, job, arguments, verify_masks)


if __name__ == "__main__":
    main()
