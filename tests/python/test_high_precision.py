"""Compares the pipeline for 16-bit, float and multi-band images with torchvision v2 on float tensors."""

import numpy as np
import pytest
import tifffile
import torch
from replay import apply_step, make_transform_pair

import headrace as hr
from headrace import transforms as T

MAX_VALUE = 4095
# An eighth of a 12-bit level, or a 128th of an 8-bit level.
TOLERANCE = 0.125 / MAX_VALUE


def make_bands(channel_count, image_count=4):
    shape = (image_count, 37, 45, channel_count)
    return np.random.default_rng(channel_count).integers(0, MAX_VALUE + 1, shape, np.uint16)


def make_loader(images, view, **options):
    source = hr.ArrayDataset(images, np.arange(len(images)), value_range=(0, MAX_VALUE))
    return hr.Loader(source, view, len(images), **options)


def load_images(images, view, **options):
    return next(iter(make_loader(images, view, **options)))[0]


def to_float_tensor(images):
    return torch.from_numpy(images / MAX_VALUE).float().permute(0, 3, 1, 2)


TRANSFORM_CASES = [
    ("RandomResizedCrop", [(24, 33)], {}),
    ("Resize", [(13, 70)], {"antialias": False}),
    ("Resize", [20], {"interpolation": "nearest-exact"}),
    ("RandomCrop", [40, 6], {"fill": 0.25}),
    ("RandomVerticalFlip", [], {}),
    ("RandomAffine", [30], {"interpolation": "bilinear", "fill": 0.5}),
    ("RandomErasing", [1], {"value": 0.5}),
    ("ColorJitter", [0.5, 0.5], {}),
    ("GaussianBlur", [5, (1, 2)], {}),
    ("RandomSolarize", [0.3, 1], {}),
    ("RandomInvert", [1], {}),
    ("RandomPosterize", [3, 1], {}),
    ("RandomPosterize", [8, 1], {}),
    ("RandomAdjustSharpness", [2, 1], {}),
    ("RandomAutocontrast", [1], {}),
    ("RandomEqualize", [1], {}),
    ("Normalize", [[0.4], [0.5]], {}),
]


@pytest.mark.parametrize("channel_count", [1, 3, 6])
@pytest.mark.parametrize(
    ("name", "args", "kwargs"), TRANSFORM_CASES, ids=[case[0] for case in TRANSFORM_CASES]
)
def test_transform_matches_torchvision_on_floats(name, args, kwargs, channel_count):
    images = make_bands(channel_count)
    transform, oracle = make_transform_pair(name, *args, **kwargs)
    loader = make_loader(images, [transform])
    actual = next(iter(loader))[0]
    for position, image in enumerate(to_float_tensor(images)):
        # torchvision's color transforms accept 1 or 3 channels, so each band is a separate grayscale image.
        expected = image if channel_count == 3 else image[:, None]
        for step in loader.explain(position, epoch=0)["views"][0]:
            expected = apply_step(expected, step, oracle)
        torch.testing.assert_close(
            actual[position], expected.reshape(actual.shape[1:]), rtol=0, atol=TOLERANCE
        )


def test_autocontrast_stretches_a_signal_in_the_low_bits():
    images = 2000 + make_bands(1) % 4
    actual = load_images(images, [T.RandomAutocontrast(1)])
    torch.testing.assert_close(actual, to_float_tensor(images % 4) * MAX_VALUE / 3, rtol=0, atol=1e-3)


@pytest.mark.parametrize("cache", [False, True])
def test_files_keep_full_precision_in_every_epoch(tmp_path, cache):
    images = make_bands(5)
    for index, image in enumerate(images):
        (tmp_path / str(index)).mkdir()
        tifffile.imwrite(tmp_path / f"{index}/0.tif", image, photometric="minisblack", planarconfig="contig")
    loader = hr.Loader(hr.open(tmp_path, value_range=(0, MAX_VALUE)), [], len(images), cache=cache)
    for _ in range(2):
        ((actual, _),) = loader
        torch.testing.assert_close(actual, to_float_tensor(images), rtol=3e-7, atol=0)


@pytest.mark.parametrize("compression", ["zlib", "lzw"])
@pytest.mark.parametrize("byte_order", ["<", ">"])
@pytest.mark.parametrize(
    "layout",
    [{"planarconfig": "contig", "tile": (16, 16)}, {"planarconfig": "separate", "rowsperstrip": 7}, {}],
    ids=["tiles", "planes", "pages"],
)
def test_crop_of_a_tiff_with_a_predictor_is_exact(tmp_path, compression, byte_order, layout):
    images = make_bands(5, image_count=1)
    (tmp_path / "class").mkdir()
    options = {"compression": compression, "byteorder": byte_order, "predictor": True, **layout}
    samples = images[0] if "tile" in layout else images[0].transpose(2, 0, 1)
    tifffile.imwrite(tmp_path / "class/0.tif", samples, photometric="minisblack", **options)
    source = hr.ImageFolder(tmp_path, value_range=(0, MAX_VALUE))
    ((actual, _),) = hr.Loader(source, [T.CenterCrop(21)], 1, cache=False)
    torch.testing.assert_close(actual, to_float_tensor(images)[..., 8:29, 12:33])


def test_uint8_output_rounds_only_the_result():
    images, view = make_bands(16), [T.Resize((20, 70)), T.ColorJitter((8, 8))]
    expected = 255 * load_images(images // 8, view).permute(0, 2, 3, 1)
    assert (load_images(images // 8, view, dtype="uint8", layout="nhwc") - expected).abs().max() <= 0.501


def test_8_bit_bands_keep_the_uint8_definition_of_posterize():
    images = make_bands(4).astype(np.uint8)
    loader = hr.Loader(hr.ArrayDataset(images), [T.RandomPosterize(2, 1)], 4, dtype="uint8", layout="nhwc")
    np.testing.assert_array_equal(next(iter(loader))[0], images & 0xC0)


def test_fill_mean_and_std_take_one_value_per_channel():
    images = make_bands(6)
    fill, mean, std = torch.linspace(0.1, 0.9, 18).reshape(3, 6, 1, 1)
    view = [T.Pad(1, fill.ravel().tolist()), T.Normalize(mean.ravel().tolist(), std.ravel().tolist())]
    expected = fill.repeat(4, 1, 39, 47)
    expected[..., 1:-1, 1:-1] = to_float_tensor(images)
    torch.testing.assert_close(load_images(images, view), (expected - mean) / std)


def test_mixup_blends_at_full_precision():
    images = make_bands(6)
    loader = make_loader(images, [T.MixUp(num_classes=4)])
    weight, expected = loader.explain(0, epoch=0)["views"][0][0]["lam"], to_float_tensor(images)
    torch.testing.assert_close(next(iter(loader))[0], weight * expected + (1 - weight) * expected.roll(1, 0))


def test_wrong_value_count_names_both_counts():
    with pytest.raises(hr.InputError, match="mean has 3 values, but the image has 6 channels; use one value"):
        make_loader(make_bands(6), [T.Normalize([0.5] * 3, [0.5] * 6)])
    with pytest.raises(hr.InputError, match="fill has 2 values, but the image has 3 channels"):
        load_images(make_bands(3), [T.Pad(1, (1, 2))])


@pytest.mark.parametrize(
    "transform",
    [
        T.ColorJitter(saturation=0.1),
        T.ColorJitter(hue=0.1),
        T.RandomGrayscale(),
        T.Grayscale(),
        T.RGB(),
        T.RandomHSV(),
        T.RandomChannelPermutation(),
    ],
    ids=repr,
)
def test_rgb_transform_rejects_bands_when_the_loader_is_built(transform):
    with pytest.raises(
        hr.InputError, match=f"{type(transform).__name__}.* requires an RGB .* has 4 channels"
    ):
        make_loader(make_bands(4), [T.RandomApply([transform], p=0.001)])


def test_rand_augment_accepts_bands():
    actual = load_images(make_bands(5, image_count=32), [T.RandAugment(4)])
    assert actual.shape == (32, 5, 37, 45)
    assert 0 <= actual.min() < actual.max() <= 1.0001


@pytest.mark.parametrize("channel_count", [1, 3, 4])
def test_function_receives_and_returns_floats(channel_count):
    images = make_bands(channel_count)
    view = [T.RandomHorizontalFlip(1), lambda image, generator: np.sqrt(image, dtype=np.float64)]
    torch.testing.assert_close(load_images(images, view), to_float_tensor(images).flip(-1).sqrt())


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda image, generator: image.astype(np.uint8), "array of uint8; return floats from 0 to 1"),
        (lambda image, generator: 255 - image, "values up to 25.*; return floats from 0 to 1"),
    ],
)
def test_function_that_assumes_8_bit_pixels_is_rejected(function, message):
    with pytest.raises(hr.InputError, match=message):
        load_images(make_bands(3), [function])
