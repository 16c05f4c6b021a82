"""Times each transform on one thread, from pixels in memory to uint8 batches, against torchvision v2."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from measure import print_header, print_row
from PIL import Image, ImageOps
from torchvision import tv_tensors
from torchvision.transforms import v2

import headrace as hr
from headrace import transforms as T

BATCH_SIZE = 8
WARMUP_BATCH_COUNT = 3  # The size of the loader's batch buffer pool.
IMAGE_SIZES = (200, 632)  # The second has ten times the pixels.
# These names do no image processing themselves.
EXCLUDED_NAMES = {"Compose", "Function", "RandomApply", "RandomChoice", "InterpolationMode", "Transform"}


def make_transform_arguments(size: int) -> dict[str, dict[str, Any]]:
    """Returns arguments that apply a transform to every image, with one output size. Others use defaults."""
    output_size, always_apply_options = size * 3 // 4, {"p": 1}
    return {
        **{
            name: {"size": output_size}
            for name in ("CenterCrop", "FiveCrop", "RandomCrop", "RandomResizedCrop", "Resize")
        },
        **{name: {"size": output_size} for name in ("Letterbox", "Mosaic", "YoloAffine")},
        **dict.fromkeys(
            ("RandomAutocontrast", "RandomEqualize", "RandomErasing", "RandomGrayscale", "RandomPerspective"),
            always_apply_options,
        ),
        **dict.fromkeys(
            ("RandomHorizontalFlip", "RandomVerticalFlip", "RandomInvert", "GridMask", "BoxMixUp"),
            always_apply_options,
        ),
        **{name: {"num_classes": BATCH_SIZE} for name in ("MixUp", "CutMix")},
        "ColorJitter": {"brightness": 0.4, "contrast": 0.4, "saturation": 0.4, "hue": 0.1},
        "GaussianBlur": {"kernel_size": 9},
        "Normalize": {"mean": [0.5] * 3, "std": [0.25] * 3},
        "Pad": {"padding": size // 8},
        "RandomAdjustSharpness": {"sharpness_factor": 2, "p": 1},
        "RandomAffine": {"degrees": 20, "translate": (0.1, 0.1), "scale": (0.8, 1.2)},
        "RandomPosterize": {"bits": 4, "p": 1},
        "RandomResize": {"min_size": output_size, "max_size": output_size + 1},
        "RandomRotation": {"degrees": 30},
        "RandomShortestSize": {"min_size": output_size},
        "RandomSolarize": {"threshold": 0.5, "p": 1},
        "RandomZoomOut": {"side_range": (1.25, 1.25), "p": 1},
        "ResizeHeight": {"height": output_size},
        "TimmAugmentOp": always_apply_options,
        "ScaleJitter": {"target_size": (output_size, output_size), "scale_range": (1, 1)},
    }


def measure_microseconds(make_batch: Callable[[], object], seconds: float) -> float:
    for _ in range(WARMUP_BATCH_COUNT):
        make_batch()
    start_time, batch_count = time.perf_counter(), 0
    while time.perf_counter() - start_time < seconds:
        make_batch()
        batch_count += 1
    return 1e6 * (time.perf_counter() - start_time) / (batch_count * BATCH_SIZE)


def make_box_target(image: np.ndarray) -> dict[str, np.ndarray]:
    return {"boxes": np.float32([[0.2, 0.2, 0.8, 0.7]]) * len(image), "labels": np.zeros(1, np.int64)}


def time_headrace(name: str, options: dict[str, Any], pixels: np.ndarray, seconds: float) -> float:
    labels = np.arange(BATCH_SIZE) if name in ("MixUp", "CutMix") else None
    indices = np.arange(BATCH_SIZE * 10_000) % BATCH_SIZE
    source = hr.Subset(hr.ArrayDataset(pixels, labels), indices)
    dtype = "float32" if name == "Normalize" else "uint8"
    view = [getattr(T, name)(**options)]
    if name == "RandomIoUCrop":
        source = hr.Subset([(image, make_box_target(image)) for image in pixels], indices)
        view.append(T.Resize(pixels.shape[1:3]))
    batches = iter(hr.Loader(source, view, BATCH_SIZE, dtype=dtype, cache=False, threads=1, prefetch=1))
    return measure_microseconds(lambda: next(batches), seconds)


def time_torchvision(name: str, options: dict[str, Any], pixels: np.ndarray, seconds: float) -> float:
    images = torch.from_numpy(pixels).permute(0, 3, 1, 2)
    # torchvision's resize is fastest on channels-last images, other transforms on planar ones: time both.
    transform = getattr(v2, name)(**options | ({"threshold": 128} if name == "RandomSolarize" else {}))

    def transform_batch(images: torch.Tensor) -> object:
        if name in ("MixUp", "CutMix"):
            return transform(images / 255 if name == "MixUp" else images, torch.arange(BATCH_SIZE))
        if name == "FiveCrop":
            return [torch.stack(crops) for crops in zip(*map(transform, images), strict=True)]
        if name == "RandomIoUCrop":
            size = images.shape[2:]
            boxes = tv_tensors.BoundingBoxes(
                make_box_target(pixels[0])["boxes"], format="xyxy", canvas_size=size
            )
            return torch.stack([v2.functional.resize(transform(image, boxes)[0], size) for image in images])
        return torch.stack([transform(image / 255 if name == "Normalize" else image) for image in images])

    return min(
        measure_microseconds(lambda x=x: transform_batch(x), seconds / 2)
        for x in (images, images.contiguous())
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--seconds", type=float, default=0.15, help="the duration of one timing")
    parser.add_argument("--transforms", nargs="+", default=sorted(set(T.__all__) - EXCLUDED_NAMES))
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    paths = sorted(path for path in arguments.photos.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    photos = [Image.open(path).convert("RGB") for path in paths[-BATCH_SIZE:]]
    inputs = {size: np.stack([ImageOps.fit(photo, (size, size)) for photo in photos]) for size in IMAGE_SIZES}

    print_header("Transform", "µs per image", "torchvision", "Over torchvision")
    for name in arguments.transforms:
        cases = [
            (name, make_transform_arguments(size).get(name, {}), inputs[size], arguments.seconds)
            for size in IMAGE_SIZES
        ]
        headrace_times = [time_headrace(*case) for case in cases]
        torchvision_times = (
            [time_torchvision(*case) for case in cases]
            if hasattr(v2, name) and name != "SanitizeBoundingBoxes"
            else []
        )
        print_row(
            name,
            *(
                " / ".join(f"{value:,.0f}" for value in values)
                for values in (headrace_times, torchvision_times)
            ),
            " / ".join(
                f"{torchvision_time / value:.1f}x"
                for value, torchvision_time in zip(headrace_times, torchvision_times, strict=False)
            ),
        )


if __name__ == "__main__":
    main()
