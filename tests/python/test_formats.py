"""Formats other than JPEG and PNG, compared with Pillow, and directories with unrelated files."""

import struct
from pathlib import Path

import numpy as np
import pytest
from images import make_image
from PIL import Image, ImageOps

import headrace as hr
from headrace import transforms as T

UINT8_NHWC_OPTIONS = {"dtype": "uint8", "layout": "nhwc", "framework": "numpy"}
FILE_VARIANTS = [
    ("webp", "RGB", {}),
    ("webp", "RGB", {"quality": 5}),
    ("webp", "RGB", {"lossless": True}),
    ("webp", "RGBA", {}),
    ("webp", "RGBA", {"lossless": True}),
    *(("bmp", mode, {}) for mode in ("1", "L", "P", "RGB", "RGBA")),
    *(("tiff", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "CMYK")),
    *(
        ("tiff", mode, {"compression": compression, "strip_size": 2000})
        for mode in ("L", "RGB", "RGBA")
        for compression in ("tiff_lzw", "tiff_adobe_deflate", "packbits")
    ),
    ("tiff", "1", {"compression": "group4"}),
    ("tiff", "RGB", {"compression": "jpeg"}),
    ("tiff", "RGB", {"big_tiff": True}),
    ("ppm", "RGB", {}),
    ("pgm", "L", {}),
]
parametrize_file_variants = pytest.mark.parametrize(("suffix", "mode", "options"), FILE_VARIANTS, ids=str)


def decode_with_headrace(path, transforms=None):
    return next(iter(hr.Loader([path], transforms, cache=False, **UINT8_NHWC_OPTIONS)))[0][0]


def decode_with_pillow(path):
    with path.open("rb") as file:
        return np.asarray(ImageOps.exif_transpose(Image.open(file)).convert("RGB"))


def write_image(path, size, mode, options):
    image = Image.fromarray(make_image(1, *size)).convert(mode)
    if mode.endswith("A"):
        alpha = make_image(2, *size)[..., 0]
        # A fourth TIFF sample with mostly intermediate values is a band.
        is_cutout = path.suffix == ".tiff" and mode == "RGBA"
        image.putalpha(Image.fromarray(np.uint8(255) * (alpha > 127) if is_cutout else alpha))
    image.save(path, **options)
    return path


@parametrize_file_variants
def test_full_and_region_decoding_match_pillow_from_files_cache_and_pack(tmp_path, suffix, mode, options):
    for size in ((1, 1), (7, 9), (70, 101)):
        path = write_image(tmp_path / f"a.{suffix}", size, mode, options)
        full_image = decode_with_headrace(path)
        assert np.abs(full_image.astype(int) - decode_with_pillow(path)).max() <= (mode == "CMYK"), size
    hr.pack([path], tmp_path / "a.pack")
    for source, cache in (([path], False), ([path], True), (tmp_path / "a.pack", False)):
        loader = hr.Loader(
            hr.Subset(source, [0] * 20), [T.RandomCrop((19, 30))], 20, cache=cache, **UINT8_NHWC_OPTIONS
        )
        for position, crop in enumerate(next(iter(loader))[0]):
            ((region,),) = loader.explain(position, 0)["views"]
            top, left = int(region["top"]), int(region["left"])
            assert np.array_equal(crop, full_image[top : top + 19, left : left + 30]), region


@parametrize_file_variants
def test_a_truncated_file_raises_for_any_crop(tmp_path, suffix, mode, options):
    path = write_image(tmp_path / f"a.{suffix}", (70, 101), mode, options)
    content = path.read_bytes()
    for fraction in (0.02, 0.3, 0.6, 0.8):
        path.write_bytes(content[: int(fraction * len(content))])
        with pytest.raises(hr.InputError, match=rf"a\.{suffix}"):
            decode_with_headrace(path, [T.Pad((0, 0, -100, -69))])


@pytest.mark.parametrize(("suffix", "mode"), [("webp", "RGB"), ("tiff", "RGB"), ("tiff", "P")])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_orientation_is_applied(tmp_path, suffix, mode, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = write_image(tmp_path / f"a.{suffix}", (50, 90), mode, {"exif": exif})
    assert np.array_equal(
        decode_with_headrace(path, [T.Pad((-3, -20, -17, -1))]), decode_with_pillow(path)[20:-1, 3:-17]
    )


def test_only_the_first_frame_of_a_webp_is_decoded(tmp_path):
    multi_frame_options = {"save_all": True, "append_images": [Image.fromarray(make_image(7, 20, 30))]}
    path = write_image(tmp_path / "a.webp", (20, 30), "RGB", multi_frame_options)
    assert np.array_equal(decode_with_headrace(path), decode_with_pillow(path))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_avif_with_rotation_and_mirroring_matches_pillow(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = write_image(
        tmp_path / "a.avif", (30, 50), "RGB", {"exif": exif, "subsampling": "4:4:4", "speed": 10}
    )
    crop = decode_with_headrace(path, [T.Pad((-3, -10, -7, -1))])
    assert np.abs(crop.astype(int) - decode_with_pillow(path)[10:-1, 3:-7]).max() <= 2
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(hr.InputError, match=r"a\.avif: this AVIF or HEIC image cannot be decoded"):
        decode_with_headrace(path)


def test_a_heic_gradient_is_decoded():
    y, x = np.mgrid[:64, :80]
    pixels = decode_with_headrace(Path(__file__).parents[1] / "fuzz/seeds/image/gradient.heic")
    assert np.abs(pixels - np.dstack([3 * x, 3 * y, x + y])).mean() < 3


PALETTE = bytes(range(0, 256, 4))


@pytest.mark.parametrize(
    ("height", "bit_depth", "compression", "color_table", "pixel_data"),
    [
        (2, 8, 1, PALETTE, bytes([3, 5, 0, 3, 1, 2, 3, 0, 0, 0, 6, 9, 0, 1])),
        (2, 4, 2, PALETTE, bytes([2, 0x5A, 0, 4, 0x12, 0x34, 0, 0, 6, 0x9C, 0, 1])),
        (2, 4, 0, PALETTE, bytes(range(17, 25))),
        (-2, 24, 0, b"", bytes(range(40))),
        (2, 16, 0, b"", bytes(range(100, 220, 5))),
        (2, 16, 3, struct.pack("<3I", 0xF800, 0x7E0, 0x1F), bytes(range(100, 220, 5))),
    ],
)
def test_bmp_variants_that_pillow_cannot_write_match_pillow(
    tmp_path, height, bit_depth, compression, color_table, pixel_data
):
    header = struct.pack(
        "<IiiHHI3III", 40, 6, height, 1, bit_depth, compression, 0, 0, 0, 16 * (bit_depth <= 8), 0
    )
    path = tmp_path / "a.bmp"
    path.write_bytes(
        b"BM" + struct.pack("<III", 0, 0, 54 + len(color_table)) + header + color_table + pixel_data
    )
    assert np.array_equal(decode_with_headrace(path), decode_with_pillow(path))


def test_ignored_files_are_counted_and_unsupported_formats_are_named(tmp_path):
    directory = tmp_path / "mes données" / "é 1"
    for ignored_name in (".DS_Store", "._a.jpg", "Thumbs.db", "__MACOSX/a.jpg", ".ipynb_checkpoints/a.jpg"):
        (directory / ignored_name).parent.mkdir(parents=True, exist_ok=True)
        (directory / ignored_name).write_text("ignored")
    write_image(directory / "a b.WEBP", (8, 8), "RGB", {})
    (directory / "link.Png").symlink_to(directory / "a b.WEBP")
    assert hr.open(directory.parent).remarks == []

    for name in ("notes.txt", "a.json", "moving.gif"):
        (directory / name).write_text("other")
    (directory / "phone.JXL").write_bytes(b"\xff\x0a" + bytes(20))
    with pytest.warns(UserWarning) as recorded_warnings:
        source = hr.open(directory.parent)
    assert [str(warning.message).split(": ", 1)[1] for warning in recorded_warnings] == source.remarks
    assert source.remarks == [
        "1 image is in a format that cannot be read (é 1/phone.JXL); convert to JPEG or PNG",
        "1 image is ignored because of its format or location (é 1/moving.gif)",
        "2 files are not images and are ignored (é 1/a.json, é 1/notes.txt)",
    ]
    batches = iter(hr.Loader(source, **UINT8_NHWC_OPTIONS))
    assert np.array_equal(next(batches)[0], next(batches)[0])
    with pytest.raises(hr.InputError, match=r"phone\.JXL: this image is in JPEG XL format"):
        next(batches)
