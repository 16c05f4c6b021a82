"""headrace on TFRecords with masks. Its masks are int64, ready for a loss."""

from collections.abc import Iterator

from loader_benchmark import MEAN, STD, Batch, Job, serve_benchmark
from masks_workload import CLASS_COUNT, DEGREES, GRID_PERIOD, GRID_RATIO, JITTER, SIGMA, ZOOM, get_probability

import headrace as hr
from headrace import transforms as T


def generate_batches(job: Job) -> Iterator[Batch]:
    probability = get_probability(job.workload)
    view = [
        T.RandomHorizontalFlip(),
        T.RandomAffine(DEGREES, scale=ZOOM, interpolation="bilinear"),
        T.GridMask(probability, GRID_PERIOD, GRID_RATIO),
        T.ColorJitter(JITTER, JITTER, JITTER),
        T.RandomAdjustSharpness(2, probability),
        T.RandomApply([T.GaussianBlur(sigma=SIGMA)], probability),
        T.RandomEqualize(probability),
        T.Normalize(MEAN, STD),
    ]
    records = hr.TFRecordDataset(job.list_path, num_classes=CLASS_COUNT)
    options = {"drop_last": True, "threads": job.threads, "cache": False, "framework": "numpy"}
    loader = hr.Loader(records, view, job.batch_size, shuffle=True, **options)
    while True:
        for images, masks in loader:
            yield [images], masks


if __name__ == "__main__":
    serve_benchmark(generate_batches, f"headrace {hr.__version__}")
