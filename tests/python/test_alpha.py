"""Images whose content is in the alpha channel, compared with Pillow's alpha compositing."""

import numpy as np
import pytest
import tifffile
from images import make_image
from PIL import Image, ImageDraw

import headrace as hr
from headrace import transforms as T

BLACK, GRAY, WHITE, RED = (0, 0, 0), (127, 127, 127), (255, 255, 255), (255, 40, 40)
FILE_VARIANTS = [("png", {}), ("tiff", {}), ("bmp", {}), ("webp", {"lossless": True, "exact": True})]


def draw_text(left_color, right_color, transparent_color):
    """Returns RGBA pixels of anti-aliased text, whose two halves have the given colors."""
    alpha = Image.new("L", (100, 40))
    ImageDraw.Draw(alpha).text((4, 4), "Hg 42 ok", 255, font_size=22)
    colors = np.where(np.arange(100)[:, None] < 50, left_color, right_color)
    return np.dstack([np.where(np.atleast_3d(alpha) > 0, colors, transparent_color), alpha]).astype(np.uint8)


def composite_with_pillow(pixels, background):
    image = Image.fromarray(pixels)
    return np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, background), image))[..., :3]


def assert_pixels_equal(path, expected, tolerance=1):
    for left, top, right, bottom in ((0, 0, 0, 0), (10, 12, 70, 20), (0, 0, 98, 38)):
        transforms = [T.Pad((-left, -top, -right, -bottom))]
        loader = hr.Loader([path], transforms, cache=False, dtype="uint8", layout="nhwc", framework="numpy")
        pixels = next(iter(loader))[0][0].astype(int)
        assert np.abs(pixels - expected[top : 40 - bottom, left : 100 - right]).max() <= tolerance


@pytest.mark.parametrize(("suffix", "options"), FILE_VARIANTS, ids=str)
@pytest.mark.parametrize(
    ("colors", "background"),
    [
        ((BLACK, BLACK, BLACK), WHITE),
        ((WHITE, WHITE, WHITE), BLACK),
        ((BLACK, BLACK, WHITE), WHITE),
        ((RED, RED, RED), WHITE),
        ((RED, RED, BLACK), BLACK),
        ((RED, WHITE, BLACK), BLACK),
        ((RED, BLACK, BLACK), WHITE),
        ((WHITE, BLACK, BLACK), GRAY),
    ],
    ids=str,
)
def test_text_is_composited_over_a_contrasting_background(tmp_path, suffix, options, colors, background):
    path, pixels = tmp_path / f"a.{suffix}", draw_text(*colors)
    Image.fromarray(pixels).save(path, **options)
    assert_pixels_equal(path, composite_with_pillow(pixels, background))


def test_other_encodings_of_black_text_are_composited(tmp_path):
    pixels = draw_text(BLACK, BLACK, BLACK)
    expected, image = composite_with_pillow(pixels, WHITE), Image.fromarray(pixels)
    palette_image = Image.fromarray(pixels[..., 3])
    palette_image.putpalette(bytes(768))
    palette_image.save(tmp_path / "palette.png", transparency=bytes(range(256)))
    image.convert("LA").save(tmp_path / "gray.png")
    image.convert("LA").save(tmp_path / "gray.tif")
    image.save(tmp_path / "lossy.webp")
    image.save(tmp_path / "a.avif", quality=100, speed=10)
    for path in tmp_path.iterdir():
        assert_pixels_equal(path, expected)


def test_premultiplied_tiff_colors_are_not_multiplied_twice(tmp_path):
    pixels = draw_text(RED, RED, BLACK)
    expected = composite_with_pillow(pixels, BLACK)
    tifffile.imwrite(
        tmp_path / "a.tif", np.dstack([expected, pixels[..., 3]]), extrasamples=["assocalpha"], tile=(32, 32)
    )
    assert_pixels_equal(tmp_path / "a.tif", expected)


@pytest.mark.parametrize(("suffix", "options"), FILE_VARIANTS, ids=str)
@pytest.mark.parametrize("kind", ["mask", "cutout", "transparent"])
def test_a_photograph_keeps_its_colors(tmp_path, suffix, options, kind):
    path, colors = tmp_path / f"a.{suffix}", make_image(0, 40, 100) | 32
    alpha = np.zeros((40, 100), np.uint8)
    if kind != "transparent":
        alpha[5:35, 20:80] = 100
        alpha[5:35, 21:79] = 255
    if kind == "cutout":
        colors[alpha == 0] = 0
    Image.fromarray(np.dstack([colors, alpha])).save(path, **options)
    assert_pixels_equal(path, colors, tolerance=0)
