"""Compares JPEG and PNG decoding with Pillow."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from images import make_image
from PIL import Image, ImageOps

import headrace as hr
from headrace import transforms as T

SIZES = [(1, 1), (7, 9), (16, 16), (33, 17), (120, 203)]


def decode_with_headrace(path, transforms=None, **options):
    loader = hr.Loader([path], transforms, dtype="uint8", layout="nhwc", framework="numpy", **options)
    return next(iter(loader))[0][0]


def decode_with_pillow(path):
    return np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))


JPEG_OPTIONS = [
    *(
        {"subsampling": subsampling, "progressive": progressive}
        for subsampling in range(3)
        for progressive in (False, True)
    ),
    {"quality": 100, "subsampling": 0},
    {"quality": 3},
    {"optimize": True},
    {"restart_marker_blocks": 3},
    {"restart_marker_rows": 1, "subsampling": 1},
    {"keep_rgb": True},
    {"mode": "L"},
    {"mode": "L", "progressive": True},
    {"mode": "CMYK"},
    {"comment": b"\xff\xd9 is no end here", "icc_profile": bytes(70_000)},
]


def write_jpeg(path, size, options):
    options = dict(options)
    Image.fromarray(make_image(1, *size)).convert(options.pop("mode", "RGB")).save(path, "JPEG", **options)
    return path


@pytest.mark.parametrize("options", JPEG_OPTIONS, ids=lambda options: str(options)[:50])
def test_jpeg_decoding_matches_pillow(tmp_path, options):
    for size in SIZES:
        path = write_jpeg(tmp_path / "a.jpg", size, options)
        distance = np.abs(decode_with_headrace(path).astype(int) - decode_with_pillow(path))
        assert distance.max() <= (1 if options.get("mode") == "CMYK" else 0), size


@pytest.mark.parametrize("options", JPEG_OPTIONS, ids=lambda options: str(options)[:50])
@pytest.mark.parametrize("use_pack", [False, True])
def test_jpeg_region_decoding_matches_the_full_decode(tmp_path, options, use_pack):
    path = write_jpeg(tmp_path / "a.jpg", (150, 301), options)
    full_image, source = decode_with_headrace(path), hr.ImageFiles([path])
    if use_pack:
        hr.pack(source, tmp_path / "a.pack")
        source = hr.open(tmp_path / "a.pack")
    for size in ((1, 1), (37, 50), (148, 299)):
        options = {"dtype": "uint8", "layout": "nhwc", "framework": "numpy", "cache": False}
        loader = hr.Loader(hr.Subset(source, [0] * 30), [T.RandomCrop(size)], 30, **options)
        for position, crop in enumerate(next(iter(loader))[0]):
            ((region,),) = loader.explain(position, 0)["views"]
            top, left = int(region["top"]), int(region["left"])
            assert np.array_equal(crop, full_image[top : top + size[0], left : left + size[1]]), region


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        *((mode, {}) for mode in ("1", "L", "LA", "RGB", "RGBA", "P")),
        *(("P", {"bits": bit_depth}) for bit_depth in (1, 2, 4)),
        ("P", {"transparency": 1}),
        ("RGB", {"compress_level": 0}),
        ("RGB", {"transparency": (0, 0, 0), "optimize": True}),
    ],
)
@pytest.mark.filterwarnings("ignore:Palette images")
def test_png_decoding_matches_pillow(tmp_path, mode, options):
    for size in SIZES:
        image = Image.fromarray(make_image(2, *size))
        image = image.quantize(2 ** options.get("bits", 8)) if mode == "P" else image.convert(mode)
        if mode.endswith("A"):
            image.putalpha(Image.fromarray(make_image(3, *size)[..., 0]))
        image.save(tmp_path / "a.png", **options)
        assert np.array_equal(
            decode_with_headrace(tmp_path / "a.png"), decode_with_pillow(tmp_path / "a.png")
        ), size


def test_a_16_bit_png_is_scaled_and_not_clipped(tmp_path):
    gray_image = make_image(4)[..., 0]
    Image.fromarray(gray_image.astype(np.uint16) * 257).save(tmp_path / "a.png")
    assert np.array_equal(decode_with_headrace(tmp_path / "a.png"), np.dstack(3 * [gray_image]))


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(tmp_path, orientation, suffix):
    path, exif = tmp_path / f"a.{suffix}", Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(make_image(5, 50, 90)).save(path, exif=exif)
    assert np.array_equal(decode_with_headrace(path), decode_with_pillow(path))
    assert np.array_equal(
        decode_with_headrace(path, [T.Pad((-3, -20, -17, -1))], cache=False),
        decode_with_pillow(path)[20:-1, 3:-17],
    )


def test_the_format_is_detected_from_the_content(tmp_path):
    Image.fromarray(make_image(6)).save(tmp_path / "a.JPEG", "PNG")
    assert np.array_equal(decode_with_headrace(tmp_path / "a.JPEG"), make_image(6))


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_an_evaluation_crop_matches_pillow(tmp_path, mode):
    path = write_jpeg(tmp_path / "a.jpg", (300, 450), {})
    expected = Image.open(path).resize((96, 64), Image.Resampling[mode.upper()]).crop((20, 4, 76, 60))
    transforms = [T.Resize(64, Image.Resampling[mode.upper()]), T.CenterCrop(56)]
    distance = np.abs(decode_with_headrace(path, transforms).astype(int) - np.asarray(expected))
    assert distance.mean() < 0.5 and distance.max() <= 3
    reduced_decode_distance = np.abs(
        decode_with_headrace(path, transforms, reduced_decode=True).astype(int) - np.asarray(expected)
    )
    assert distance.mean() < reduced_decode_distance.mean() < 3


def test_another_libjpeg_in_the_process_does_not_change_the_pixels(tmp_path):
    libraries = list(Path(Image.__file__).parents[1].glob("pillow.libs/libjpeg-*.so.62*"))
    if not libraries:
        pytest.skip("this Pillow installation has no libjpeg-turbo bundled")
    path = write_jpeg(tmp_path / "a.jpg", (64, 64), {})
    script = (
        "import sys, headrace as hr\n"
        "((images, _),) = hr.Loader(sys.argv[1:], dtype='uint8', layout='nhwc', framework='numpy')\n"
        "sys.stdout.buffer.write(images.tobytes())"
    )
    environment = os.environ | {"LD_PRELOAD": f"{os.environ.get('LD_PRELOAD', '')} {libraries[0]}"}
    output = subprocess.check_output([sys.executable, "-c", script, path], env=environment, timeout=60)
    assert output == decode_with_pillow(path).tobytes()


@pytest.mark.parametrize("cache", [False, True])
def test_surplus_scan_data_fails_the_crops_that_reach_the_last_row(tmp_path, cache):
    path = write_jpeg(tmp_path / "a.jpg", (128, 128), {})
    expected = decode_with_headrace(path)
    path.write_bytes(path.read_bytes()[:-2] + b"\x55" * 20 + b"\xff\xd9")
    assert np.array_equal(decode_with_headrace(path, [T.Pad((0, 0, 0, -96))], cache=cache), expected[:32])
    for transforms in (None, [T.Pad((0, -96, -96, 0))]):
        with pytest.raises(hr.InputError, match="its image data has 20 extraneous bytes"):
            decode_with_headrace(path, transforms, cache=cache)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_with_surplus_scan_data_is_not_packed(tmp_path, progressive):
    path = write_jpeg(tmp_path / "a.jpg", (128, 128), {"progressive": progressive})
    path.write_bytes(path.read_bytes()[:-2] + b"\x55" * 40 + b"\xff\xd9")
    with pytest.raises(hr.InputError, match="extraneous bytes"):
        hr.pack([path], tmp_path / "a.pack")
