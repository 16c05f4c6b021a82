"""Seeded photo-like images (gradients, edges, noise), and small datasets of them."""

import numpy as np
from PIL import Image


def make_image(seed, height=47, width=61):
    rng = np.random.default_rng(seed)
    color_grid = Image.fromarray(rng.integers(0, 256, (4, 5, 3), np.uint8))
    pixels = np.asarray(color_grid.resize((width, height), Image.BICUBIC)).astype(float)
    for _ in range(4):
        top, left = rng.integers(height), rng.integers(width)
        pixels[top : top + height // 4, left : left + width // 3] = rng.integers(0, 256, 3)
    pixels = pixels * rng.uniform(0.6, 1) + rng.normal(0, 4, pixels.shape)
    return pixels.clip(0, 255).astype(np.uint8)


def make_images(count, height=47, width=61):
    return np.stack([make_image(seed, height, width) for seed in range(count)])


def write_class_directories(root, count, class_count=3):
    """Writes JPEGs of various sizes and chroma subsamplings. Every eighth image is a PNG."""
    for index in range(count):
        directory = root / f"class{index % class_count}"
        directory.mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(make_image(index, 70 + 13 * (index % 9), 90 + 17 * (index % 7)))
        if index % 8 == 7:
            image.save(directory / f"{index:03}.png")
        else:
            image.save(directory / f"{index:03}.jpg", subsampling=index % 3, progressive=index % 5 == 4)
    return root
