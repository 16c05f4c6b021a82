"""Zooms, scale jitter and GridMask, and the labels of masks after any chain of transforms."""

import random

import numpy as np
import pytest
import torch
from images import make_images
from replay import make_transform_pair
from scipy import stats
from torchvision.transforms.v2 import functional as F

import headrace as hr
from headrace import transforms as T

RGB_IMAGES = make_images(4)
HEIGHT, WIDTH = RGB_IMAGES.shape[1:3]


def apply_transform(transform, image_count=4):
    """Yields each sample's input, its single step, and its result."""
    loader = hr.Loader(hr.ArrayDataset(RGB_IMAGES[:image_count]), [transform], dtype="uint8")
    for position, (images, _) in enumerate(loader):
        ((step,),) = loader.explain(position, 0)["views"]
        yield torch.from_numpy(RGB_IMAGES[position]).permute(2, 0, 1), step, images[0]


def to_torchvision_parameters(step):
    height, width = int(step["height"]), int(step["width"])
    if step["name"] != "RandomZoomOut":
        return {"size": [height, width]}
    left, top = -int(step["left"]), -int(step["top"])
    return {"padding": [left, top, width - WIDTH - left, height - HEIGHT - top]}


@pytest.mark.parametrize(
    "arguments",
    [
        ("ScaleJitter", (90, 40), (0.3, 2)),
        ("RandomShortestSize", [20, 33, 70], 80),
        ("RandomResize", 20, 70),
        ("RandomZoomOut", 77, (1, 3), 1),
    ],
    ids=lambda arguments: arguments[0],
)
def test_results_and_parameter_distributions_match_torchvision(arguments):
    transform, oracle = make_transform_pair(*arguments)
    for image, step, result in apply_transform(transform):
        assert (result.int() - oracle.transform(image, to_torchvision_parameters(step))).abs().max() <= 1

    torch.manual_seed(0)
    loader = hr.Loader(hr.ArrayDataset(RGB_IMAGES), [transform])
    steps = [loader.explain(0, epoch)["views"][0][0] for epoch in range(500)]
    (key,) = to_torchvision_parameters(steps[0])
    expected = np.array([oracle.make_params([image])[key] for _ in steps])
    actual = np.array([to_torchvision_parameters(step)[key] for step in steps])
    for column in range(expected.shape[1]):
        assert stats.ks_2samp(actual[:, column], expected[:, column], method="asymp").pvalue > 0.001


@pytest.mark.parametrize("scale", [0.6, 1.5])
def test_a_zoom_equals_a_resize_about_the_center(scale):
    for image, _, result in apply_transform(T.RandomZoom((scale, scale))):
        zoomed_image = F.resize(image, [int(HEIGHT * scale), int(WIDTH * scale)])
        top, left = int((zoomed_image.shape[1] - HEIGHT) / 2), int((zoomed_image.shape[2] - WIDTH) / 2)
        assert (result.int() - F.crop(zoomed_image, top, left, HEIGHT, WIDTH)).abs().max() <= 1


def test_grid_mask_fills_a_rotated_grid_of_squares():
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    for image, step, result in apply_transform(T.GridMask(1, (0.2, 0.3), 0.5, 45, fill=(1, 2, 3))):
        grid_coordinates = (x + 1j * y) * np.exp(1j * np.radians(step["angle"])) / step["period"]
        hole_mask = ((grid_coordinates.real + step["phase_x"]) % 1 < 0.5) & (
            (grid_coordinates.imag + step["phase_y"]) % 1 < 0.5
        )
        expected = np.where(hole_mask, np.reshape([1, 2, 3], (3, 1, 1)), image)
        assert (result.numpy() != expected).any(0).sum() <= 2
        assert 0.2 < hole_mask.mean() < 0.3 and 0.2 <= step["period"] / HEIGHT <= 0.3


def make_random_transforms(rng):
    def sample_interpolation():
        return {"interpolation": rng.choice(["nearest", "nearest-exact", "bilinear", "bicubic"])}

    padding_mode = rng.choice(["constant", "edge", "reflect", "symmetric"])
    return [
        T.Resize((rng.randint(9, 90), rng.randint(9, 90)), **sample_interpolation()),
        T.RandomResizedCrop(rng.randint(9, 70), **sample_interpolation()),
        T.ScaleJitter((60, 50), (0.4, 2), **sample_interpolation()),
        T.RandomZoom((0.5, 2), fill=9, **sample_interpolation()),
        T.RandomZoomOut(9, (1, 2), 1),
        T.RandomCrop(rng.randint(9, 70), pad_if_needed=True, padding_mode=padding_mode),
        T.Pad(rng.randint(0, 8), fill=9, padding_mode=padding_mode),
        T.RandomRotation(180, "bilinear", expand=rng.random() < 0.5),
        T.RandomAffine(30, (0.3, 0.3), (0.5, 2), 20, "bilinear", fill=9),
        T.RandomHorizontalFlip(),
        T.RandomVerticalFlip(),
        T.RandAugment(interpolation="bilinear"),
        T.GridMask(1, degrees=90, fill=9),
        T.RandomErasing(1),
        T.ColorJitter(0.5, 0.5, 0.5),
        T.RandomAdjustSharpness(2),
        T.GaussianBlur(),
        T.RandomEqualize(),
    ]


def test_augmented_masks_contain_only_source_labels_and_the_ignore_index():
    for seed in range(300):
        rng, numpy_rng = random.Random(seed), np.random.default_rng(seed)
        # The labels are far apart and random per pixel, so any interpolation would create new values.
        labels = [rng.sample(range(10, 250, 20), 3) for _ in RGB_IMAGES]
        masks = np.array([numpy_rng.choice(source_labels, (HEIGHT, WIDTH)) for source_labels in labels])
        chain = rng.sample(make_random_transforms(rng), rng.randint(1, 7))
        loader = hr.Loader(hr.ArrayDataset(RGB_IMAGES, masks), chain, seed=seed, framework="numpy", threads=1)
        for source_labels, (images, transformed_masks) in zip(labels, loader, strict=True):
            assert transformed_masks.shape[1:] == images.shape[2:]
            assert set(np.unique(transformed_masks)) <= {*source_labels, 255}, (seed, chain)
