"""Images of colored patches with their masks, and the parity test case that uses them."""

import numpy as np
from PIL import Image

CLASS_COUNT = 6
COLORS = np.array(
    [[220, 40, 40], [40, 220, 40], [40, 40, 220], [220, 220, 40], [30, 30, 30], [200, 200, 200]]
)


def write_masks(directory, ignore_index=255):
    """Writes 23 training and 13 validation images of varying size, ordered by their dominant class."""
    rng = np.random.default_rng(0)
    for split, image_count in [("train", 23), ("val", 13)]:
        for subdirectory in ("images", "masks"):
            (directory / split / subdirectory).mkdir(parents=True)
        for index in range(image_count):
            patches = np.where(
                rng.random((3, 3)) < 0.5,
                index * CLASS_COUNT // image_count,
                rng.integers(CLASS_COUNT, size=(3, 3)),
            )
            size = tuple(rng.integers(41, 70, size=2).tolist())
            mask = np.array(Image.fromarray(patches.astype(np.uint8)).resize(size, Image.Resampling.NEAREST))
            image = COLORS[mask] + rng.integers(-30, 30, size=(*mask.shape, 3))
            mask[:, index : index + 3] = ignore_index
            Image.fromarray(image.astype(np.uint8)).save(directory / split / "images" / f"{index:02}.png")
            Image.fromarray(mask).save(directory / split / "masks" / f"{index:02}.png")
    return directory


PARITY_CASE = {
    "task": {
        "name": "segment",
        "classes": CLASS_COUNT,
        "class_weights": [0.5, 1, 2, 0, 1, 3],
        "dice": 0.7,
        "output_stride": 8,
        "width": 16,
        "rates": [1, 3],
    },
    "backbone": {"name": "resnet18", "width": 5},
    "views": [
        [
            {"name": "RandomCrop", "size": [45, 52], "pad_if_needed": True},
            {"name": "RandomHorizontalFlip"},
            {"name": "Normalize", "mean": [0.5] * 3, "std": [0.25] * 3},
        ]
    ],
    "write": write_masks,
}
