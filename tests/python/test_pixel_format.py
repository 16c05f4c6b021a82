"""The options `value_range` and `channels`, and their inference, for files, arrays and packs."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

import headrace as hr

SHAPE = (4, 20, 24)


def make_integers(low, high, shape=SHAPE, dtype=np.uint16, seed=0):
    return np.random.default_rng(seed).integers(low, high + 1, shape).astype(dtype)


def make_floats(low, high, shape=SHAPE):
    return np.random.default_rng(0).uniform(low, high, shape).astype(np.float32)


def set_first_row(images, value):
    images[:, 0] = value
    return images


def write_tiffs(directory, images):
    directory.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(images):
        options = {"planarconfig": "contig"} if image.ndim == 3 else {}
        tifffile.imwrite(directory / f"{index:03}.tif", image, photometric="minisblack", **options)
    return directory


def load_batch(source, **options):
    loader = hr.Loader(source, [], len(source), layout="nhwc", framework="numpy", threads=1, **options)
    return next(iter(loader))


def load_images(source):
    return load_batch(source)[0]


def assert_scaled(actual, images, value_range):
    low, high = value_range
    expected = np.nan_to_num(np.clip((images.astype(np.float64) - low) / (high - low), 0, 1))
    expected = expected if expected.ndim == 4 else np.broadcast_to(expected[..., None], actual.shape)
    np.testing.assert_allclose(actual, expected, atol=2e-6)


RANGE_CASES = {
    "8 bits in 16": (make_integers(0, 200), (0, 255)),
    "10 bits": (make_integers(60, 900), (0, 1023)),
    "12 bits": (make_integers(100, 3000), (0, 4095)),
    "14 bits": (make_integers(0, 9000), (0, 16383)),
    "16 bits": (make_integers(0, 40000), (0, 65535)),
    "12 bits with no-data": (set_first_row(make_integers(0, 4095), 65535), (0, 4095)),
    "constant": (make_integers(3000, 3000), (0, 4095)),
    "unit floats": (make_floats(0.2, 0.7), (0, 1)),
    "signed unit floats": (make_floats(-0.9, 0.8), (-1, 1)),
    "floats to 255": (make_floats(0, 250), (0, 255)),
    "NaN": (set_first_row(make_floats(0, 1), np.nan), (0, 1)),
    "infinity": (set_first_row(make_floats(0, 1), np.inf), (0, 1)),
    "-9999": (set_first_row(make_floats(0, 1), -9999), (0, 1)),
    "-3.4e38": (set_first_row(make_floats(0, 1), -3.4e38), (0, 1)),
    "only NaN": (np.full(SHAPE, np.nan, np.float32), (0, 1)),
}


@pytest.mark.parametrize("name", RANGE_CASES)
def test_conventional_ranges_are_inferred_for_files_and_arrays(tmp_path, name):
    images, expected_range = RANGE_CASES[name]
    for source in (hr.open(write_tiffs(tmp_path, images)), hr.ArrayDataset(images), hr.PythonDataset(images)):
        assert source.value_range == expected_range
        assert_scaled(load_images(source), images, expected_range)


@pytest.mark.parametrize(
    ("images", "no_data_value"),
    [
        (make_integers(-1024, 3071, dtype=np.int16), None),
        (make_integers(-1024, 3071, dtype=np.int16), -32768),
        (make_integers(29000, 31000), None),
        (make_integers(29000, 31000), 0),
        (make_integers(2048, 2063), None),
        (make_floats(280, 310), -9999),
        (make_floats(0, 1.03), None),
        (make_floats(1e-9, 4e-7), None),
        (make_floats(-3e7, -1e7), np.nan),
    ],
)
def test_other_data_is_unclipped_and_covers_half_of_its_range(images, no_data_value):
    marked_images = images if no_data_value is None else set_first_row(images.copy(), no_data_value)
    values = load_images(hr.ArrayDataset(marked_images))[:, 1:]
    assert values.min() > 0 and values.max() < 1 and np.ptp(values) > 0.5
    assert np.corrcoef(values.ravel(), images[:, 1:].ravel())[0, 1] > 0.999999


def test_each_sample_type_has_its_own_range(tmp_path):
    bytes_image, words_image = make_integers(0, 255, (1, 9, 9), np.uint8), make_integers(0, 4095, (1, 9, 9))
    Image.fromarray(bytes_image[0]).save(tmp_path / "a.png")
    Image.fromarray(words_image[0]).save(tmp_path / "b.png")
    for value_range, high in [(None, 4095), ((0, 8000), 8000), ("dtype", 65535), ({"uint16": [0, 99]}, 99)]:
        source = hr.ImageFolder(tmp_path, value_range=value_range)
        assert (source.channels, source.value_range) == (3, {"uint8": (0, 255), "uint16": (0, high)})
        assert_scaled(load_images(source)[:1], bytes_image, (0, 255))
        assert_scaled(load_images(source)[1:], words_image, (0, high))
    assert_scaled(
        load_images(hr.ImageFiles([tmp_path / "a.png"], value_range=(50, 99))), bytes_image, (50, 99)
    )


@pytest.mark.parametrize(
    "value_range", [(5, 5), (1, 2, 3), "full", {"int16": (0, 1)}, (0, float("nan")), 4095]
)
def test_an_invalid_value_range_is_refused(value_range):
    with pytest.raises(hr.InputError, match=r"value_range is .*use \[low, high\]"):
        hr.ArrayDataset(make_integers(0, 9), value_range=value_range)


def test_corrupt_files_do_not_prevent_inference(tmp_path):
    write_tiffs(tmp_path, make_integers(0, 4095, (*SHAPE, 6)))
    (tmp_path / "000.tif").write_bytes(b"II*\0")
    source = hr.open(tmp_path)
    assert (source.channels, source.value_range) == (6, (0, 4095))


def test_like_passes_classes_range_and_channels_and_survives_pickling(tmp_path):
    val_images = make_integers(0, 900, (*SHAPE, 6))
    for class_name in ("a", "b"):
        write_tiffs(tmp_path / "first" / class_name, make_integers(0, 4095, (*SHAPE, 6)))
    paths = sorted(write_tiffs(tmp_path / "second" / "b", val_images).iterdir())
    hr.pack(tmp_path / "second", tmp_path / "second.pack")
    assert hr.open(tmp_path / "second.pack").value_range == (0, 1023)
    for options, channel_count, high in [({}, 6, 4095), ({"channels": 2, "value_range": (0, 500)}, 2, 500)]:
        train_source = hr.random_split(hr.open(tmp_path / "first", **options), [7, 1])[0]
        for source in (
            hr.open(tmp_path / "second", like=train_source),
            hr.open(tmp_path / "second.pack", like=train_source),
            hr.ImageFolder(tmp_path / "second", like=train_source),
            hr.ImageFiles(paths, [1] * 4, like=train_source),
            hr.ArrayDataset(val_images, [1] * 4, like=train_source),
            hr.PythonDataset([(image, "b") for image in val_images], like=train_source),
        ):
            images, labels = load_batch(pickle.loads(pickle.dumps(source)))
            assert_scaled(images, val_images[..., :channel_count], (0, high))
            assert labels.tolist() == [1] * 4


def test_inconsistent_channel_counts_are_refused_unless_channels_is_set(tmp_path):
    images = make_integers(0, 255, (*SHAPE, 6), np.uint8)
    write_tiffs(tmp_path / "mixed", [*images[:3], images[3, ..., :5]])
    with pytest.raises(hr.InputError, match=r"000.tif has 6 channels, but .*003.tif has 5; .* channels to 5"):
        hr.open(tmp_path / "mixed")
    assert_scaled(load_images(hr.open(tmp_path / "mixed", channels=5)), images[..., :5], (0, 255))
    with pytest.raises(hr.InputError, match=r"channels is 6, but .*003.tif has only 5"):
        hr.open(tmp_path / "mixed", channels=6)
    with pytest.raises(hr.InputError, match="has 6 channels, but the training set has 4"):
        hr.open(write_tiffs(tmp_path / "six", images), like=hr.ArrayDataset(images[..., :4]))


def test_channels_selects_the_first_bands_of_more_than_16(tmp_path):
    images = make_integers(0, 4095, (*SHAPE, 18))
    write_tiffs(tmp_path, images)
    for count in (1, 3, 16):
        for source in (
            hr.open(tmp_path, channels=count),
            hr.ArrayDataset(images, channels=count),
            hr.PythonDataset(images, channels=count),
        ):
            assert_scaled(load_images(source), images[..., :count], (0, 4095))


def test_one_channel_of_rgb_is_pillows_grayscale_and_masks_are_kept(tmp_path):
    images, masks = make_integers(0, 255, (*SHAPE, 3), np.uint8), make_integers(0, 4, dtype=np.uint8)
    for name, arrays in [("images", images), ("masks", masks)]:
        (tmp_path / name).mkdir()
        for index, array in enumerate(arrays):
            Image.fromarray(array).save(tmp_path / name / f"{index}.png")
    expected = np.stack([Image.fromarray(image).convert("L") for image in images])[..., None]
    for source in (hr.open(tmp_path, channels=1), hr.ArrayDataset(images, masks, channels=1)):
        actual_images, actual_masks = load_batch(source, dtype="uint8")
        assert actual_images.shape == expected.shape
        np.testing.assert_allclose(actual_images, expected.astype(int), atol=1)
        np.testing.assert_array_equal(actual_masks, masks)


def test_python_items_keep_their_precision():
    words, floats = make_integers(0, 4095), make_floats(0, 1, (*SHAPE, 6))
    for items, expected, high in [
        ([Image.fromarray(image) for image in words], words, 4095),
        (words.astype(">u2"), words, 4095),
        (words.astype(np.int64), words, 4095),
        ([Image.fromarray(image[..., 0]) for image in floats], floats[..., 0], 1),
        (list(torch.from_numpy(floats).permute(0, 3, 1, 2)), floats, 1),
        (floats.astype(np.float64), floats, 1),
    ]:
        assert_scaled(load_images(hr.PythonDataset(items)), expected, (0, high))


def test_a_fourth_channel_is_dropped_only_if_it_is_opaque_alpha():
    images = make_integers(0, 255, (*SHAPE, 4), np.uint8)
    assert hr.ArrayDataset(images).channels == hr.PythonDataset(images).channels == 4
    images[..., 3] = 255
    assert hr.ArrayDataset(images).channels == hr.PythonDataset(images).channels == 3


def test_a_pillow_image_keeps_content_that_exists_only_in_alpha():
    pixels = np.zeros((8, 8, 4), np.uint8)
    pixels[:4, :, 3] = 255
    image = load_images(hr.PythonDataset([Image.fromarray(pixels)]))[0]
    assert image[:4].max() == 0 and image[4:].min() == 1


def test_masks_may_have_labels_above_255():
    images, masks = make_integers(0, 255, dtype=np.uint8), make_integers(0, 300, dtype=np.int64)
    masks[0] %= 200
    items = list(zip(images, masks, strict=True))
    for source in (
        hr.ArrayDataset(images, masks),
        hr.PythonDataset(items, classes=list(map(str, range(301)))),
    ):
        assert source.ignore_index == 65535
        np.testing.assert_array_equal(load_batch(source)[1], masks)
    with pytest.raises(hr.InputError, match="or set another ignore_index"):
        load_batch(hr.PythonDataset(items))
    masks[:, 0] = -1
    for source in (hr.ArrayDataset(images, masks, ignore_index=-1), hr.PythonDataset(items, ignore_index=-1)):
        np.testing.assert_array_equal(load_batch(source)[1], masks)


@pytest.mark.parametrize("options", [{}, {"channels": 4, "value_range": (100, 2000)}])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int16])
def test_a_pack_has_the_pixels_of_its_source(tmp_path, dtype, options):
    images = make_integers(0, 4095, (3, 21, 23, 5), dtype)
    for source in (
        hr.open(write_tiffs(tmp_path / "images", images), **options),
        hr.ArrayDataset(images, **options),
    ):
        hr.pack(source, tmp_path / "a.pack")
        pack = hr.open(tmp_path / "a.pack")
        assert (pack.channels, pack.value_range) == (source.channels, source.value_range)
        np.testing.assert_array_equal(load_images(pack), load_images(source))


def test_max_side_keeps_the_sample_type_and_does_not_spread_no_data(tmp_path):
    words, floats = make_integers(29000, 31000, (*SHAPE, 6)), make_floats(0, 1, (*SHAPE, 2))
    floats[:, ::5, ::7] = [np.nan, -3.4e38]
    for images in (words, floats):
        source = hr.ArrayDataset(images)
        assert hr.pack(source, tmp_path / "a.pack", max_side=12).shrunk == len(images)
        original = torch.from_numpy(load_images(source)).permute(0, 3, 1, 2)
        expected = torch.nn.functional.interpolate(original, (10, 12), mode="bilinear", antialias=True)
        np.testing.assert_allclose(
            load_images(hr.open(tmp_path / "a.pack")), expected.permute(0, 2, 3, 1), atol=2e-4
        )


def test_a_version_1_pack_keeps_its_scaling_and_channels(tmp_path):
    """The pack holds `bands` as a 16-bit PNG, a 3-page TIFF and an RGBX TIFF. Never regenerate it."""
    bands = (np.arange(4 * 6 * 8).reshape(4, 6, 8) * 21).astype(np.uint16)
    pack = hr.open(Path(__file__).parents[1] / "data" / "version1_16_bit.pack")
    images = load_images(pack)
    assert_scaled(images[:2], bands[[3, 0]], (0, 65535))
    assert_scaled(images[2:], (bands[:3] >> 4).transpose(1, 2, 0)[None], (0, 255))
    assert hr.ArrayDataset(bands, like=pack).value_range == (0, 65535)
    hr.pack(pack, tmp_path / "a.pack")
    np.testing.assert_array_equal(load_images(hr.open(tmp_path / "a.pack")), images)


@pytest.mark.parametrize("position", [(0, 0, 0), (2, 7, 9), (3, 19, 23)])
@pytest.mark.parametrize(
    ("images", "outlier"),
    [(make_floats(0, 1.5), 5000), (make_floats(0, 1, (*SHAPE, 5)), -70), (make_integers(100, 3000), 60000)],
)
def test_a_hot_pixel_does_not_change_the_range(images, outlier, position):
    changed_images = images.copy()
    changed_images[position] = outlier
    assert hr.ArrayDataset(changed_images).value_range == hr.ArrayDataset(images).value_range


@pytest.mark.parametrize(
    ("background", "region"),
    [
        (make_integers(90, 110), np.s_[1, 5, 5:7]),
        (make_integers(90, 110), np.s_[1, ::5, ::5]),
        (make_integers(100, 100), np.s_[1, 5, 5]),
        (make_integers(0, 0), np.s_[1, 5, 5]),
    ],
)
def test_sparse_bright_content_is_not_clipped(background, region):
    images = background.copy()
    images[region] = 3000
    assert hr.ArrayDataset(images).value_range == (0, 4095)
