"""SPDL's thread pipeline, with FFmpeg decoding, cropping and resizing. It has no color transforms."""

import itertools
import math
import random
from collections.abc import Iterator
from typing import Any

import spdl.io
import torch
from dataloader import Normalizer
from loader_benchmark import Batch, Job, format_versions, serve_benchmark
from spdl.pipeline import PipelineBuilder


def make_filter_graph(job: Job) -> str:
    if job.workload == "center":
        size = f"min(iw\\,ih)*{job.size / 256}"
        crop, flip = f"{size}:{size}", ""
    else:
        area, ratio = random.uniform(0.08, 1), math.exp(random.uniform(math.log(3 / 4), math.log(4 / 3)))
        extent = f"min(iw\\,sqrt(iw*ih*{area * ratio})):min(ih\\,sqrt(iw*ih*{area / ratio}))"
        crop = f"{extent}:(iw-ow)*{random.random()}:(ih-oh)*{random.random()}"
        flip = random.choice(["", "hflip,"])
    return f"crop={crop},scale={job.size}:{job.size}:flags=bilinear,{flip}format=pix_fmts=rgb24"


def generate_batches(job: Job) -> Iterator[Batch]:
    paths, normalize = job.read_paths(), Normalizer(job)

    def decode_sample(index: int) -> tuple[Any, int]:
        return spdl.io.decode_packets(spdl.io.demux_image(paths[index]), make_filter_graph(job)), index

    def collate_samples(items: list[tuple[Any, int]]) -> tuple[torch.Tensor, tuple[int, ...]]:
        frames, indices = zip(*items, strict=True)
        return spdl.io.to_torch(spdl.io.convert_frames(list(frames))).permute(0, 3, 1, 2), indices

    pipeline = (
        PipelineBuilder()
        .add_source(random.randrange(len(paths)) for _ in itertools.count())
        .pipe(decode_sample, concurrency=job.threads)
        .aggregate(job.batch_size)
        .pipe(collate_samples)
        .add_sink(2)
        .build(num_threads=job.threads)
    )
    with pipeline.auto_stop():
        for images, indices in pipeline:
            yield normalize([images]), indices


if __name__ == "__main__":
    serve_benchmark(generate_batches, format_versions("spdl"))
