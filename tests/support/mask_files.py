"""Writes and loads small datasets of images and masks."""

import numpy as np
from PIL import Image

import headrace as hr

COLORS = [[0, 0, 0], [128, 64, 128], [0, 0, 192], [7, 7, 7]]


def make_mask(seed, class_count=4, height=21, width=37):
    """Returns a mask of constant patches in which 2% of the pixels are random."""
    rng = np.random.default_rng(seed)
    mask = rng.integers(0, class_count, (height // 6 + 1, width // 13 + 1)).repeat(6, 0).repeat(13, 1)
    mask = mask[:height, :width]
    return np.where(rng.random(mask.shape) < 0.02, rng.integers(0, class_count, mask.shape), mask)


def to_image(mask):
    return Image.fromarray(np.asarray(mask, np.uint8))


def to_palette_image(mask, colors=COLORS):
    image = to_image(mask)
    image.putpalette(np.ravel(colors).tolist())
    return image


def write_dataset(
    root, masks, image_subdirectory="images", mask_subdirectory="masks", suffix=".png", **options
):
    (root / image_subdirectory).mkdir(parents=True, exist_ok=True)
    (root / mask_subdirectory).mkdir(parents=True, exist_ok=True)
    for index, mask in enumerate(masks):
        Image.new("RGB", mask.size, (index, 9, 9)).save(root / image_subdirectory / f"{index:02}.jpg")
        mask.save(root / mask_subdirectory / f"{index:02}{suffix}", **options)
    return root


def load_masks(source, transforms=None, **options):
    loader = hr.Loader(source, transforms, framework="numpy", **options)
    return np.concatenate([masks for _, masks in loader])
