"""The pipelines of mosaic.py: a mosaic, an affine warp, an optional mixup, HSV jitter and a flip."""

from typing import NamedTuple

HSV = (0.015, 0.7, 0.4)
TRANSLATE = 0.1
FILL = 114


class Workload(NamedTuple):
    degrees: float
    scale: tuple[float, float]
    shear: float
    mixup: bool


WORKLOADS = {
    "axis-aligned": Workload(degrees=0, scale=(0.5, 1.5), shear=0, mixup=False),
    "rotated": Workload(degrees=10, scale=(0.1, 2), shear=2, mixup=True),
}
