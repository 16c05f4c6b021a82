"""How mask files encode their classes, and how that is inferred from the training masks."""

import tarfile

import numpy as np
import pytest
import tifffile
from mask_files import COLORS, load_masks, make_mask, to_image, to_palette_image, write_dataset
from PIL import Image, ImageDraw

import headrace as hr

pytestmark = pytest.mark.filterwarnings("ignore:.*the masks")

VOC_COLORS = [[0, 0, 0], [128, 0, 0], [0, 128, 0], [128, 128, 0]]


def make_blurred_mask(seed, resampling=Image.Resampling.BILINEAR):
    """Returns a white ellipse on black, resized to 64x48 pixels."""
    left, top = np.random.default_rng(seed).integers(0, 30, 2).tolist()
    mask = Image.new("L", (100, 90))
    ImageDraw.Draw(mask).ellipse([left, top, left + 60, top + 50], fill=255)
    return mask.resize((64, 48), resampling)


def write_shuffled_palettes(root, masks, colors):
    orders = [np.roll(np.arange(len(colors)), index) for index in range(len(masks))]
    images = [
        to_palette_image(np.argsort(order)[mask], np.array(colors)[order])
        for mask, order in zip(masks, orders, strict=True)
    ]
    return write_dataset(root, images)


@pytest.mark.parametrize("num_classes", [None, 2])
@pytest.mark.parametrize(
    "make_mask_image",
    [
        lambda mask: to_image(255 * mask).convert("RGB"),
        lambda mask: to_image(255 * mask).convert("RGBA"),
        lambda mask: to_image(mask).convert("RGB"),
        lambda mask: to_image(mask[..., None] * [200, 0, 30]),
        lambda mask: Image.fromarray((255 * mask).astype(np.uint16)),
        lambda mask: Image.fromarray((65535 * mask).astype(np.uint16)),
        lambda mask: to_image(mask[..., None] * [0, 255]),
        lambda mask: to_image(mask[..., None] * [0, 0, 0, 255] + 255 * np.array([1, 1, 1, 0])),
        lambda mask: to_image(mask[..., None] * [255, 0, 0, 255]),
    ],
)
def test_binary_masks_are_read_in_any_form(tmp_path, make_mask_image, num_classes):
    masks = [make_mask(seed, 2) for seed in range(3)] + [0 * make_mask(0)]
    source = hr.open(write_dataset(tmp_path, map(make_mask_image, masks)), num_classes=num_classes)
    assert np.array_equal(load_masks(source), masks)


def test_binary_masks_may_mix_the_formats_of_a_png_optimizer(tmp_path):
    mask = make_mask(0, 2)
    images = [to_image(255 * mask), Image.fromarray(mask > 0), to_palette_image(mask, [[0] * 3, [255] * 3])]
    assert np.array_equal(load_masks(write_dataset(tmp_path, images)), [mask] * 3)


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize(
    ("resampling", "suffix", "options"),
    [
        (Image.Resampling.BILINEAR, ".png", {}),
        (Image.Resampling.LANCZOS, ".png", {}),
        (Image.Resampling.NEAREST, ".jpg", {"quality": 30}),
        (Image.Resampling.BICUBIC, ".jpg", {"quality": 90}),
    ],
)
def test_anti_aliased_and_jpeg_masks_are_thresholded(tmp_path, mode, resampling, suffix, options):
    masks = [make_blurred_mask(seed, resampling).convert(mode) for seed in range(3)]
    write_dataset(tmp_path, masks, suffix=suffix, **options)
    expected = [np.array(Image.open(path).convert("L")) >= 128 for path in sorted(tmp_path.glob("masks/*"))]
    assert np.array_equal(load_masks(tmp_path), expected)


def test_thin_structures_keep_their_class_indices(tmp_path):
    mask = np.zeros((48, 64), int)
    mask[:, 5::10] = [1, 2, 3, 4, 5, 255]
    assert np.array_equal(load_masks(write_dataset(tmp_path, [to_image(mask)]))[0], mask)


@pytest.mark.parametrize("palette", [[0, 1, 1], [0, 1, 2], [0, 128, 255], [0, 12, 255], COLORS[:3]])
def test_jpeg_masks_with_other_values_are_rejected(tmp_path, palette):
    mask = np.arange(3).repeat(32)[None].repeat(32, 0)
    write_dataset(tmp_path, [to_image(np.array(palette)[mask])], suffix=".jpg")
    with pytest.raises(hr.InputError, match=r"00.jpg: the mask is a JPEG"):
        load_masks(tmp_path)


def test_gray_levels_are_classes_if_the_class_count_matches(tmp_path):
    mask = make_mask(0, 3)
    write_dataset(tmp_path, [to_image(np.array([0, 128, 255])[mask])])
    assert np.array_equal(load_masks(hr.open(tmp_path, num_classes=3))[0], mask)
    with pytest.raises(hr.InputError, match=r"the label 128 .* for gray levels, set `colors`"):
        load_masks(hr.open(tmp_path, num_classes=2))


@pytest.mark.parametrize(
    ("dtype", "class_count"),
    [("uint8", 200), ("uint16", 9000), ("int32", 9000), ("int64", 9), ("float32", 9)],
)
def test_tiff_masks_yield_their_class_indices(tmp_path, dtype, class_count):
    mask = make_mask(0, class_count)
    write_dataset(tmp_path, [to_image(mask)], suffix=".tif")
    tifffile.imwrite(tmp_path / "masks/00.tif", mask.astype(dtype), compression="zlib", tile=(16, 16))
    assert np.array_equal(load_masks(tmp_path)[0], mask)


def test_negative_tiff_values_are_ignored_and_fractions_are_rejected(tmp_path):
    mask = make_mask(0) - 1
    write_dataset(tmp_path, [Image.fromarray(mask.astype(np.int32))], suffix=".tif")
    assert np.array_equal(load_masks(tmp_path)[0], mask % 256)
    Image.fromarray(np.full(mask.shape, 0.5, np.float32)).save(tmp_path / "masks/00.tif")
    with pytest.raises(hr.InputError, match=r"00.tif: the mask has the value 0.5 at \(0, 0\)"):
        load_masks(tmp_path)


@pytest.mark.parametrize("suffix", [".bmp", ".tif"])
@pytest.mark.parametrize(
    ("class_count", "make_mask_image"),
    [
        (4, to_image),
        (4, to_palette_image),
        (2, lambda mask: to_image(255 * mask)),
        (2, lambda mask: Image.fromarray(mask > 0)),
    ],
)
def test_bmp_and_tiff_masks_are_read_like_pngs(tmp_path, suffix, class_count, make_mask_image):
    mask = make_mask(0, class_count)
    assert np.array_equal(
        load_masks(write_dataset(tmp_path, [make_mask_image(mask)], suffix=suffix))[0], mask
    )


@pytest.mark.parametrize(
    "colors",
    [
        [[0] * 3, [255] * 3],
        VOC_COLORS,
        [[level] * 3 for level in range(4)],
        [[9, 0, 0], [0, 0, 90], [0, 99, 0]],
    ],
)
def test_palettes_in_different_orders_are_read_by_color(tmp_path, colors):
    masks = [make_mask(seed, len(colors)) for seed in range(3)]
    training_set = hr.open(write_shuffled_palettes(tmp_path / "train", masks, colors))
    assert np.array_equal(load_masks(training_set), masks)
    write_dataset(tmp_path / "val", [to_palette_image(0 * masks[0], colors[-1:])])
    assert (load_masks(hr.open(tmp_path / "val", like=training_set)) == len(colors) - 1).all()


def test_named_classes_require_their_colors_if_palettes_differ(tmp_path):
    masks = [make_mask(seed) for seed in range(2)]
    write_shuffled_palettes(tmp_path, masks, COLORS)
    (tmp_path / "classes.txt").write_text("a\nb\nc\nd\n")
    with pytest.raises(hr.InputError, match="the classes of their 4 colors are unknown; set `colors`"):
        hr.open(tmp_path)
    assert np.array_equal(load_masks(hr.open(tmp_path, colors=COLORS)), masks)


def test_palettes_of_only_the_used_colors_are_read_by_color(tmp_path):
    mask = make_mask(0, 2)
    palettes = [[VOC_COLORS[0], VOC_COLORS[label], *[[0, 0, 0]] * 254] for label in (1, 3)]
    write_dataset(tmp_path, [to_palette_image(mask, palette) for palette in palettes])
    assert np.array_equal(load_masks(tmp_path), [mask, 3 * mask])


def test_complete_palettes_with_different_colors_keep_their_indices(tmp_path):
    masks = [make_mask(seed) for seed in range(3)]
    palettes = np.random.default_rng(0).integers(0, 256, (3, 256, 3)).tolist()
    palettes[0] = COLORS
    assert np.array_equal(load_masks(write_dataset(tmp_path, map(to_palette_image, masks, palettes))), masks)


@pytest.mark.parametrize(("training_values", "expected_value"), [([0, 1, 255], 255), ([0, 255, 255], 1)])
def test_the_validation_split_uses_the_encoding_of_the_training_split(
    tmp_path, training_values, expected_value
):
    mask = make_mask(0, 2)
    write_dataset(tmp_path / "train", [to_image(np.array(training_values)[make_mask(0, 3)])])
    write_dataset(tmp_path / "val", [to_image(255 * mask)])
    assert np.array_equal(load_masks(hr.open(tmp_path, split="val", num_classes=2))[0], expected_value * mask)


@pytest.mark.parametrize(
    ("training_mask", "validation_mask", "message", "encoding"),
    [
        (to_image(255 * make_mask(0, 2)), to_image(make_mask(0, 2)), "value 1 at .* is binary", "indices"),
        (
            to_image(255 * make_mask(0, 2)),
            to_image(make_mask(0, 2)[..., None] * [0, 255]),
            "only in its alpha",
            "binary",
        ),
        (make_blurred_mask(0), to_image(np.full((9, 9), 7)), r"area of the value 7 at \(0, 0\)", "threshold"),
        (
            to_palette_image(make_mask(0)),
            to_palette_image(0 * make_mask(0), COLORS[::-1]),
            r"\(7, 7, 7\) at index 0, but the training masks have that color at index 3",
            "indices",
        ),
    ],
)
def test_a_mask_that_contradicts_the_encoding_is_rejected(
    tmp_path, training_mask, validation_mask, message, encoding
):
    write_dataset(tmp_path / "train", [training_mask])
    write_dataset(tmp_path / "val", [validation_mask])
    with pytest.raises(hr.InputError, match=f"val/masks/00.png: .*{message}"):
        load_masks(hr.open(tmp_path, split="val"))
    assert load_masks(hr.open(tmp_path, split="val", mask_encoding=encoding)).max() <= 1


def test_shards_use_the_encoding_of_the_training_split(tmp_path):
    mask = make_mask(0, 2)
    for split, foreground_value in (("train", 1), ("val", 255)):
        root = write_dataset(tmp_path / "files" / split, [to_image(foreground_value * mask)])
        with tarfile.open(tmp_path / f"{split}-0.tar", "w") as shard:
            shard.add(root / "images/00.jpg", "0.jpg")
            shard.add(root / "masks/00.png", "0.seg.png")
    training_set = hr.open(tmp_path / "train-0.tar", num_classes=2)
    with pytest.raises(hr.InputError, match="the training masks have only 0 and 1"):
        hr.open(tmp_path / "val-0.tar", like=training_set)
    assert np.array_equal(load_masks(tmp_path / "val-0.tar")[0], mask)


@pytest.mark.parametrize("num_classes", [None, 2])
def test_training_masks_with_both_foreground_values_are_refused(tmp_path, num_classes):
    mask = make_mask(0, 2)
    write_dataset(tmp_path, [to_image(mask), to_image(255 * mask)])
    with pytest.raises(hr.InputError, match=r"01\.png has only 0 and 255, but .*00\.png has only 0 and 1"):
        hr.open(tmp_path, num_classes=num_classes)
    for options in ({"mask_encoding": "indices"}, {"ignore_index": 255}):
        source = hr.open(tmp_path, num_classes=num_classes, **options)
        assert np.array_equal(load_masks(source), [mask, 255 * mask])


def test_a_foreground_of_255_outside_the_sample_is_refused(tmp_path):
    mask = make_mask(0, 2)
    write_dataset(tmp_path, 199 * [to_image(mask)] + [to_image(255 * mask)])
    with pytest.raises(hr.InputError, match=r"199\.png.* has only 0 and 255"):
        load_masks(hr.open(tmp_path))


@pytest.mark.parametrize("num_classes", [None, 2])
def test_a_validation_foreground_of_255_is_refused(tmp_path, num_classes):
    mask = make_mask(0, 2)
    write_dataset(tmp_path / "train", [to_image(mask)])
    write_dataset(tmp_path / "val", [to_image(255 * mask)])
    with pytest.raises(hr.InputError, match="only 0 and 255, but the training masks have only 0 and 1"):
        hr.open(tmp_path, split="val", num_classes=num_classes)
    for options in ({"mask_encoding": "indices"}, {"ignore_index": 255}):
        source = hr.open(tmp_path, split="val", num_classes=num_classes, **options)
        assert np.array_equal(load_masks(source), [255 * mask])


def pack_masks(directory, masks, **options):
    hr.pack(
        hr.open(write_dataset(directory, map(to_image, masks)), **options), directory.with_suffix(".pack")
    )
    return directory.with_suffix(".pack")


@pytest.mark.filterwarnings("ignore:.*the masks")
def test_a_pack_with_another_encoding_than_the_training_set_is_rejected(tmp_path):
    training_set = hr.open(pack_masks(tmp_path / "train", [make_mask(0, 3)]))
    masks = [255 * make_mask(1, 2)]
    with pytest.raises(hr.InputError, match=r"mask_encoding=binary, .* again with mask_encoding=indices"):
        hr.open(pack_masks(tmp_path / "val", masks), like=training_set)
    path = pack_masks(tmp_path / "fixed", masks, mask_encoding="indices")
    assert np.array_equal(load_masks(hr.open(path, like=training_set)), masks)


@pytest.mark.filterwarnings("ignore:.*the masks")
def test_a_pack_with_other_colors_than_the_training_set_is_rejected(tmp_path):
    colors = np.array(COLORS)
    training_set = hr.open(pack_masks(tmp_path / "train", [colors[make_mask(0)]], mask_encoding="colors"))
    path = pack_masks(tmp_path / "val", [colors[make_mask(1, 2)]], mask_encoding="colors")
    with pytest.raises(hr.InputError, match="pack it again with 'colors="):
        hr.open(path, like=training_set)
