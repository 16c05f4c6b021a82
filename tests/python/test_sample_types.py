"""16-bit, float and multi-band files, compared with tifffile, imagecodecs and NumPy."""

import random

import imagecodecs
import numpy as np
import pytest
import tifffile
from images import make_image
from PIL import Image, ImageOps

import headrace as hr
from headrace import transforms as T

DTYPES = ["u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8"]


def make_samples(shape, dtype, seed=0):
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "f":
        return rng.normal(0, 100, shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def assert_samples_equal(path, expected, tolerance=0, **options):
    """Compares the entire image and random crops with `expected`, exactly for 8-bit and 16-bit integers."""
    expected = np.atleast_3d(expected).astype(float)
    low, high = min(expected.min(), 0), max(expected.max(), 255)
    source = hr.open(path.parent, value_range=(low, high), **options)
    if expected.shape[2] == 1 and "channels" not in options:
        expected = expected.repeat(3, 2)
    height, width = expected.shape[:2]
    for size, count in (((height, width), 1), ((height // 3 + 1, width // 2 + 1), 4)):
        loader = hr.Loader(
            hr.Subset(source, [0] * count),
            [T.RandomCrop(size)],
            count,
            cache=False,
            layout="nhwc",
            framework="numpy",
            threads=1,
        )
        for position, crop in enumerate(next(iter(loader))[0]):
            ((region,),) = loader.explain(position, 0)["views"]
            top, left = int(region["top"]), int(region["left"])
            np.testing.assert_allclose(
                crop.astype(float) * (high - low) + low,
                expected[top : top + size[0], left : left + size[1]],
                rtol=0,
                atol=tolerance + 1e-6 * (high - low),
            )


def load_first_image(path, **options):
    return next(iter(hr.Loader(hr.open(path.parent, **options), framework="numpy")))[0][0]


@pytest.mark.parametrize("seed", range(150))
def test_random_tiff_layouts_match_tifffile(tmp_path, seed):
    rng, path = random.Random(seed), tmp_path / "a.tif"
    dtype, channel_count = rng.choice(DTYPES + 4 * DTYPES[:2]), rng.randint(1, 16)
    samples = make_samples((rng.randint(2, 70), rng.randint(2, 90), channel_count), dtype, seed)
    compression = rng.choice([None, None, None, "lzw", "zlib", "zstd", "packbits"])
    options = {"byteorder": rng.choice("<>"), "bigtiff": rng.random() < 0.3, "compression": compression}
    if rng.random() < 0.5:
        options["tile"] = (16 * rng.randint(1, 4), 16 * rng.randint(1, 4))
    else:
        options["rowsperstrip"] = rng.randint(1, 80)
    options["predictor"] = compression in ("lzw", "zlib", "zstd") and dtype[1] != "8" and rng.random() < 0.5
    scale = 1
    if compression is None and dtype in ("u1", "u2") and rng.random() < 0.5:
        bit_depth = options["bitspersample"] = rng.choice([1, 2, 4] if dtype == "u1" else [10, 12, 14])
        samples >>= 8 * samples.itemsize - bit_depth
        scale = 255 // (2**bit_depth - 1) if bit_depth < 8 else 1
    # Without planarconfig, each channel is a page.
    planar_config = rng.choice(["contig", "separate", None]) if channel_count > 1 else None
    stored_samples = samples if planar_config == "contig" else samples.transpose(2, 0, 1)
    tifffile.imwrite(path, stored_samples, photometric="minisblack", planarconfig=planar_config, **options)
    expected = tifffile.imread(path) * scale
    assert_samples_equal(path, expected if planar_config == "contig" else expected.transpose(1, 2, 0))


@pytest.mark.parametrize("chunk_options", [{"rowsperstrip": 16}, {"tile": (32, 48)}], ids=str)
def test_tiff_color_spaces_are_converted(tmp_path, chunk_options):
    path, rgb = tmp_path / "a.tif", make_image(0, 70, 100)
    cmyk, gray = make_samples((70, 100, 4), "u1"), make_samples((70, 100), "u2")
    color_map = make_samples((3, 256), "u2")
    for samples, options, expected, tolerance in (
        (cmyk, {"photometric": "separated"}, Image.frombytes("CMYK", (100, 70), cmyk).convert("RGB"), 1),
        (
            rgb,
            {"photometric": "ycbcr", "subsampling": (1, 1)},
            Image.frombytes("YCbCr", (100, 70), rgb).convert("RGB"),
            2,
        ),
        (rgb, {"compression": "jpeg"}, None, 1),
        (gray, {"photometric": "miniswhite"}, 65535 - gray, 0),
        (rgb[..., 0] > 99, {"photometric": "miniswhite"}, 255 * (rgb[..., 0] <= 99), 0),
        (rgb[..., 0], {"colormap": color_map}, color_map.T[rgb[..., 0]] >> 8, 0),
    ):
        tifffile.imwrite(path, samples, **options, **chunk_options)
        assert_samples_equal(path, tifffile.imread(path) if expected is None else expected, tolerance)


@pytest.mark.parametrize(
    ("dtype", "extra_sample", "options", "channel_count"),
    [
        ("u1", "unspecified", {}, 4),
        ("u1", "unassalpha", {}, 4),
        ("u1", "unassalpha", {"channels": 3}, 3),
        ("u2", "unassalpha", {}, 4),
    ],
)
def test_a_fourth_tiff_sample_with_intermediate_values_is_a_band(
    tmp_path, dtype, extra_sample, options, channel_count
):
    samples = make_samples((20, 30, 4), dtype)
    tifffile.imwrite(tmp_path / "a.tif", samples, photometric="rgb", extrasamples=[extra_sample])
    assert_samples_equal(tmp_path / "a.tif", samples[..., :channel_count], **options)


def test_a_tiff_cutout_drops_its_alpha_unless_the_training_set_has_a_fourth_band(tmp_path):
    samples = make_samples((20, 30, 4), "u1")
    for name in ("bands", "cutouts"):
        (tmp_path / name).mkdir()
        tifffile.imwrite(tmp_path / name / "a.tif", samples, photometric="rgb", extrasamples=["unassalpha"])
        samples[..., 3] = np.where(np.arange(30) < 10, 0, 255)
    assert hr.open(tmp_path / "cutouts").channels == 3
    assert hr.open(tmp_path / "cutouts", like=hr.open(tmp_path / "bands")).channels == 4


def test_thumbnails_and_reduced_resolution_pages_are_not_bands(tmp_path):
    samples = make_samples((20, 30, 2), "u2")
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(samples[::4, ::4, 0], subfiletype=1)
        writer.write(samples[..., 0])
        writer.write(make_image(0, 10, 15))
        writer.write(samples[..., 0] > 0, subfiletype=4, photometric="mask")
        writer.write(samples[..., 1])
    assert_samples_equal(tmp_path / "a.tif", samples)


def test_pages_of_different_types_need_the_channels_option(tmp_path):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, make_image(0))
    tifffile.imwrite(path, make_image(1)[..., 0], append=True)
    with pytest.raises(hr.InputError, match=r"page 2 of this TIFF differs .* set `channels` to 3"):
        load_first_image(path)
    assert_samples_equal(path, make_image(0), channels=3)


@pytest.mark.parametrize("planar_config", ["contig", "separate", None])
def test_40_channels_need_the_channels_option(tmp_path, planar_config):
    path, samples = tmp_path / "a.tif", make_samples((20, 30, 40), "u2")
    stored_samples = samples if planar_config == "contig" else samples.transpose(2, 0, 1)
    tifffile.imwrite(path, stored_samples, planarconfig=planar_config)
    with pytest.raises(hr.InputError, match=r"has 40 channels .* over the limit of 16"):
        load_first_image(path)
    for channel_count in (1, 5):
        assert_samples_equal(path, samples[..., :channel_count], channels=channel_count)


def test_a_channels_last_array_that_tifffile_stores_as_one_page_per_row(tmp_path):
    path, samples = tmp_path / "a.tif", make_samples((40, 50, 8), "u2")
    tifffile.imwrite(path, samples)
    assert_samples_equal(path, samples)
    tifffile.imwrite(path, samples, compression="zlib")
    with pytest.raises(hr.InputError, match='pass planarconfig="contig"'):
        load_first_image(path)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_orientation_applies_to_multi_band_floats(tmp_path, orientation):
    path, samples = tmp_path / "a.tif", make_samples((70, 90, 5), "f4")
    tifffile.imwrite(path, samples, planarconfig="contig", extratags=[(274, "H", 1, orientation)])
    bands = [Image.fromarray(samples[..., channel]) for channel in range(5)]
    for band in bands:
        band.getexif()[274] = orientation
    assert_samples_equal(path, np.dstack([ImageOps.exif_transpose(band) for band in bands]))


@pytest.mark.parametrize("suffix", ["tif", "npy"])
def test_a_file_that_is_large_enough_to_be_memory_mapped(tmp_path, suffix):
    path, samples = tmp_path / f"a.{suffix}", make_samples((600, 600, 3), "u2")
    (np.save if suffix == "npy" else tifffile.imwrite)(path, samples)
    assert_samples_equal(path, samples)


@pytest.mark.parametrize("channel_count", [1, 2, 3, 4])
@pytest.mark.parametrize("filter_name", ["NONE", "SUB", "UP", "AVG", "PAETH"])
def test_16_bit_png_keeps_its_samples(tmp_path, channel_count, filter_name):
    path, samples = tmp_path / "a.png", make_samples((21, 37, channel_count), "u2")
    path.write_bytes(imagecodecs.png_encode(samples, filter=imagecodecs.PNG.FILTER[filter_name]))
    assert_samples_equal(path, samples[..., : 1 if channel_count < 3 else 3])


@pytest.mark.parametrize(("signature", "channel_count"), [("P5", 1), ("P6", 3)])
@pytest.mark.parametrize("max_value", [15, 255, 1023, 65535])
def test_netpbm_samples_are_scaled_only_below_8_bits(tmp_path, signature, channel_count, max_value):
    path, samples = tmp_path / "a.pgm", make_samples((21, 37, channel_count), "u2") & max_value
    header = f"{signature}\n37 21\n{max_value}\n".encode()
    path.write_bytes(header + samples.astype(">u2" if max_value > 255 else "u1").tobytes())
    assert_samples_equal(path, samples * (17 if max_value == 15 else 1))


@pytest.mark.parametrize("bit_depth", [10, 12])
def test_avif_keeps_its_bit_depth(tmp_path, bit_depth):
    path, samples = tmp_path / "a.avif", make_image(0).astype("u2") << (bit_depth - 8)
    path.write_bytes(
        imagecodecs.avif_encode(samples, 90, speed=10, bitspersample=bit_depth, pixelformat="yuv444")
    )
    assert_samples_equal(path, imagecodecs.imread(path), tolerance=2)


@pytest.mark.parametrize("dtype", [*DTYPES, "bool"])
def test_npy_layouts_match_numpy(tmp_path, dtype):
    rng, path = random.Random(dtype), tmp_path / "a.npy"
    for shape, is_channels_first in (
        ((20, 30), False),
        ((20, 30, 5), False),
        ((20, 30, 5), True),
        ((8, 9, 3), True),
        ((9, 9, 12), False),
    ):
        samples = make_samples(shape, dtype) if dtype != "bool" else make_samples(shape, "i1") > 0
        array = samples.transpose(2, 0, 1) if is_channels_first else samples
        np.save(path, np.array(array, array.dtype.newbyteorder(rng.choice("<>")), order=rng.choice("CF")))
        assert_samples_equal(path, samples * 255 if dtype == "bool" else samples)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((8, 50, 8)), r"could be \[H, W, C\] or \[C, H, W\]"),
        (np.zeros((9, 9, 103)), "103 channels"),
        (np.zeros(5), "has 1 dimensions"),
        (np.zeros((0, 5)), "no pixels"),
        (np.zeros((4, 4), object), "pickled object dtype"),
        (np.zeros((4, 4), complex), "unsupported dtype"),
        (np.zeros((4, 4), "u1,f4"), "structured dtype"),
    ],
)
def test_an_npy_file_that_is_not_one_image_is_rejected(tmp_path, array, message):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(hr.InputError, match=message):
        load_first_image(tmp_path / "a.npy")


def test_a_truncated_npy_file_is_rejected(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, make_image(0))
    content = path.read_bytes()
    for size in (7, 40, len(content) - 1):
        path.write_bytes(content[:size])
        with pytest.raises(hr.InputError, match="truncated"):
            load_first_image(path)


def test_npy_sidecars_are_not_samples(tmp_path):
    for class_name in ("cat", "dog"):
        (tmp_path / class_name / "features").mkdir(parents=True)
        Image.fromarray(make_image(0)).save(tmp_path / class_name / "a.jpg")
        np.save(tmp_path / class_name / "a.npy", make_image(0))
        np.save(tmp_path / class_name / "features/a.npy", np.zeros(8))
    with pytest.warns(UserWarning, match="4 files are not images"):
        assert len(hr.open(tmp_path)) == 2
