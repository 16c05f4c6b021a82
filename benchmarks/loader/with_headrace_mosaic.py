"""headrace's mosaic pipeline, from Python."""

from collections.abc import Iterator
from pathlib import Path

from loader_benchmark import MEAN, STD, Batch, Job, serve_benchmark
from mosaic_workload import HSV, TRANSLATE, WORKLOADS

import headrace as hr
from headrace import transforms as T


def generate_batches(job: Job) -> Iterator[Batch]:
    workload = WORKLOADS[job.workload]
    view = [
        T.Mosaic(job.size),
        T.YoloAffine(job.size, workload.degrees, TRANSLATE, workload.scale, workload.shear),
        *([T.BoxMixUp(p=1)] if workload.mixup else []),
        T.RandomHSV(*HSV),
        T.RandomHorizontalFlip(),
        T.Normalize(MEAN, STD),
    ]
    source = hr.open(Path(job.list_path).parent)
    loader = hr.Loader(
        source, view, job.batch_size, shuffle=True, drop_last=True, threads=job.threads, cache=False
    )
    while True:
        for images, targets in loader:
            yield [images], [len(target["labels"]) for target in targets]


if __name__ == "__main__":
    serve_benchmark(generate_batches, f"headrace {hr.__version__}")
