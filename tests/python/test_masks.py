"""Image and mask directories, compared with the masks that Pillow wrote."""

import pickle
import struct
import zlib

import numpy as np
import pytest
from mask_files import COLORS, load_masks, make_mask, to_image, to_palette_image, write_dataset
from PIL import Image, ImageOps

import headrace as hr
from headrace import transforms as T


def encode_filtered_png(rows, filters):
    """Returns a grayscale PNG whose rows use `filters`, encoded according to the PNG specification."""
    rows = rows.astype(int)
    left_neighbor, upper_neighbor = (
        np.pad(rows, ((0, 0), (1, 0)))[:, :-1],
        np.pad(rows, ((1, 0), (0, 0)))[:-1],
    )
    upper_left_neighbor = np.pad(rows, ((1, 0), (1, 0)))[:-1, :-1]
    neighbors = np.stack([left_neighbor, upper_neighbor, upper_left_neighbor])
    paeth_prediction = np.take_along_axis(
        neighbors, np.abs(left_neighbor + upper_neighbor - upper_left_neighbor - neighbors).argmin(0)[None], 0
    )[0]
    predictions = [
        0 * rows,
        left_neighbor,
        upper_neighbor,
        (left_neighbor + upper_neighbor) // 2,
        paeth_prediction,
    ]
    filtered_rows = b"".join(
        bytes([filter_type, *(rows[y] - predictions[filter_type][y]) % 256])
        for y, filter_type in enumerate(filters)
    )
    header = struct.pack(">IIBBBBB", *rows.shape[::-1], 8, 0, 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(filtered_rows), b"IEND"]
    framed_chunks = (
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed_chunks)


@pytest.mark.parametrize(
    ("class_count", "make_mask_image", "options"),
    [
        (200, to_image, {}),
        (200, lambda mask: to_image(mask).convert("LA"), {}),
        (2, lambda mask: Image.fromarray(mask.astype(bool)), {}),
        (2, to_palette_image, {"bits": 1}),
        (4, to_palette_image, {"bits": 2}),
        (4, to_palette_image, {"bits": 4}),
        (4, to_palette_image, {"bits": 8, "transparency": 0}),
        (200, lambda mask: Image.fromarray(mask.astype(np.uint16)), {}),
        (60000, lambda mask: Image.fromarray(mask.astype(np.uint16)), {}),
    ],
)
def test_every_png_mode_yields_its_class_indices(tmp_path, class_count, make_mask_image, options):
    masks = [make_mask(seed, class_count) for seed in range(3)]
    source = hr.open(write_dataset(tmp_path / "set", map(make_mask_image, masks), **options))
    assert np.array_equal(load_masks(source), masks)
    hr.pack(source, tmp_path / "set.pack")
    flipped_masks = load_masks(tmp_path / "set.pack", [T.RandomHorizontalFlip(1)])
    assert np.array_equal(flipped_masks, np.flip(masks, 2))


def test_every_png_row_filter_is_decoded(tmp_path):
    masks = [make_mask(seed, 250, 40, 90) for seed in range(12)]
    write_dataset(tmp_path, map(to_image, masks))
    for seed, mask in enumerate(masks):
        filters = np.random.default_rng(seed).choice([0, 1, 2, 3, 4, 4, 4], len(mask))
        (tmp_path / f"masks/{seed:02}.png").write_bytes(encode_filtered_png(mask, filters))
    assert np.array_equal(load_masks(tmp_path), masks)


def test_rgb_masks_require_a_color_map(tmp_path):
    masks = np.array([make_mask(seed) for seed in range(2)])
    root = write_dataset(tmp_path / "set", [to_image(np.array(COLORS)[mask]) for mask in masks])
    with pytest.raises(hr.InputError, match=r"masks/00.png: the mask is RGB.* needs a color map"):
        load_masks(root)
    with pytest.raises(hr.InputError, match=r"color \(7, 7, 7\) at .* the color map lacks"):
        load_masks(hr.open(root, colors=COLORS[:3]))
    assert np.array_equal(load_masks(hr.open(root, colors=COLORS)), masks)

    named_source = hr.open(root, colors={"sky": 0, "road": "#804080", "ignore": COLORS[2], "car": 7})
    assert named_source.classes == ["sky", "road", "car"]
    assert np.array_equal(load_masks(named_source), np.array([0, 1, 255, 2])[masks])


@pytest.mark.parametrize(
    ("name", "header", "line_template"),
    [
        ("labelmap.txt", "# label:color_rgb:parts:actions\n", "{name}:{},{},{}::\n"),
        ("class_dict.csv", "\ufeffname,r,g,b\r\n", '"{name}", {}, {}, {}\r\n'),
        ("label_colors.txt", "", "{} {} {}\t{name}\n"),
    ],
)
def test_a_color_map_file_in_the_dataset_root_is_detected(tmp_path, name, header, line_template):
    mask, names = make_mask(0), ["void", "road", "traffic light", "car"]
    # The order of a palette is arbitrary, and depends on the tool that wrote it.
    write_dataset(
        tmp_path / "train",
        [to_image(np.array(COLORS)[mask]), to_palette_image(3 - mask, COLORS[::-1]), to_image(mask)],
    )
    lines = (line_template.format(*color, name=name) for name, color in zip(names, COLORS, strict=True))
    (tmp_path / name).write_text(header + "".join(lines))
    source = hr.open(tmp_path / "train")
    assert source.classes == names
    assert np.array_equal(load_masks(source), [mask] * 3)


@pytest.mark.parametrize(
    "table",
    [
        "id,name,r,g,b\n2,car,0,0,192\n0,sky,0,0,0\n255,void,7,7,7\n1,road,128,64,128\n",
        ",Blue,Green,Red,Class Name\n0,0,0,0,sky\n1,128,64,128,road\n2,192,0,0,car\n3,7,7,7,ignore\n",
        "name;id;trainId;color\nvoid;0;-1;#070707\nsky;7;0;#000000\nroad;8;1;#804080\ncar;9;2;#0000c0\n",
    ],
)
def test_the_columns_of_a_color_table_are_selected_by_name(tmp_path, table):
    mask = make_mask(0)
    write_dataset(tmp_path, [to_image(np.array(COLORS)[mask])])
    (tmp_path / "class_dict.csv").write_text(table)
    source = hr.open(tmp_path)
    assert source.classes == ["sky", "road", "car"]
    assert np.array_equal(load_masks(source)[0], np.array([0, 1, 2, 255])[mask])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("1,road,128,64,128\n", ":1: this line has more than three numbers"),
        ("road,128,64,128,255\n", ":1: this line has more than three numbers"),
        ("name,r,g,b\nroad,128,64\n", ':2: this row is "road,128,64"'),
        ("id,name,r,g,b\n70000,road,1,2,3\n", ":2: the class index is 70000"),
        ("road 1 2 3\nsky 1 2 3\n", ":2: the color .1, 2, 3. is assigned to sky and to another class"),
    ],
)
def test_an_ambiguous_color_map_is_rejected(tmp_path, table, message):
    write_dataset(tmp_path, [to_image(make_mask(0))])
    (tmp_path / "class_dict.csv").write_text(table)
    with pytest.raises(hr.InputError, match="class_dict.csv" + message):
        hr.open(tmp_path)


@pytest.mark.filterwarnings("ignore:.*the masks")
def test_black_and_white_masks_have_two_classes(tmp_path):
    masks = np.array([0 * make_mask(0)] * 20 + [make_mask(1, 2)])
    write_dataset(tmp_path, map(to_image, 255 * masks))
    assert np.array_equal(load_masks(tmp_path), masks)
    assert "255 is read as class 1" in hr.open(tmp_path).remarks[0]
    with pytest.raises(hr.InputError, match="only 0 and 255, but there are 3 classes"):
        hr.open(tmp_path, num_classes=3)
    assert np.array_equal(load_masks(hr.open(tmp_path, num_classes=2, ignore_index=255)), masks)
    assert np.array_equal(load_masks(hr.open(tmp_path, ignore_index=255)), 255 * masks)
    assert np.array_equal(load_masks(hr.open(tmp_path, colors=[255, 0])), 1 - masks)


@pytest.mark.parametrize("ignore_index", [3, 255, -100])
def test_padding_has_the_ignore_index(tmp_path, ignore_index):
    mask = make_mask(0)
    source = hr.open(write_dataset(tmp_path, [to_image(mask)]), ignore_index=ignore_index)
    for derived_source in (source, hr.Subset(source, [0]), *hr.random_split(source, [1])):
        padded_masks = load_masks(pickle.loads(pickle.dumps(derived_source)), [T.Pad(2)])
        assert np.array_equal(padded_masks[0], np.pad(mask, 2, constant_values=ignore_index))


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_one_hot_masks_use_the_image_layout(tmp_path, layout):
    mask = make_mask(0)
    source = hr.open(write_dataset(tmp_path, [to_image(mask)] * 2), ignore_index=3)
    expected = np.eye(4, 3, dtype=np.float32)[np.pad(mask, 1, constant_values=3)]
    masks = load_masks(source, [T.Pad(1)], batch_size=2, one_hot=3, layout=layout)
    assert masks.dtype == np.float32
    assert np.array_equal(masks[1], expected if layout == "nhwc" else expected.transpose(2, 0, 1))
    with pytest.raises(hr.InputError, match=r"00.jpg: its mask has the label 2 .* one_hot is only 2"):
        load_masks(source, one_hot=2)


@pytest.mark.parametrize("orientation", range(2, 9))
def test_masks_are_aligned_with_their_exif_oriented_images(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored_mask = to_image(make_mask(orientation))
    write_dataset(tmp_path, [stored_mask] * 3, exif=exif)
    oriented_mask = ImageOps.exif_transpose(Image.open(tmp_path / "masks/00.png"))
    to_image(oriented_mask).save(tmp_path / "masks/01.png")
    # Only a 90-degree rotation reveals that a mask without an EXIF tag is in stored coordinates.
    to_image(stored_mask if orientation >= 5 else oriented_mask).save(tmp_path / "masks/02.png")
    for index in range(3):
        stored_mask.convert("RGB").save(tmp_path / f"images/{index:02}.jpg", exif=exif)
    assert np.array_equal(load_masks(tmp_path), [np.asarray(oriented_mask)] * 3)


def test_a_cached_epoch_reads_no_file(tmp_path):
    masks = [make_mask(seed) for seed in range(5)]
    loader = hr.Loader(
        write_dataset(tmp_path / "set", map(to_image, masks)), batch_size=5, framework="numpy", threads=1
    )
    list(loader)
    (tmp_path / "set").rename(tmp_path / "gone")
    for _ in range(6):
        assert np.array_equal(next(iter(loader))[1], masks)


def test_voc_yields_the_requested_split(tmp_path):
    masks = [make_mask(seed) for seed in range(4)]
    write_dataset(tmp_path, map(to_palette_image, masks), "JPEGImages", "SegmentationClass")
    (tmp_path / "SegmentationClass/03.png").unlink()
    with pytest.warns(match="1 of 4 images have no mask"):
        assert len(hr.open(tmp_path)) == 3
    list_directory = tmp_path / "ImageSets/Segmentation"
    list_directory.mkdir(parents=True)
    (list_directory / "train.txt").write_text("02\r\n00\r\n")
    (list_directory / "val.txt").write_text("01\n")
    (list_directory / "more.txt").write_text("/JPEGImages/01.jpg /SegmentationClass/01.png\n")
    assert np.array_equal(load_masks(tmp_path), [masks[2], masks[0]])
    for source in (hr.open(tmp_path, split="val"), list_directory / "val.txt", list_directory / "more.txt"):
        assert np.array_equal(load_masks(source), [masks[1]])
    with pytest.raises(hr.InputError, match="has no test split"):
        hr.open(tmp_path, split="test")
    (list_directory / "val.txt").write_text("01\n04\n")
    with pytest.raises(hr.InputError, match=r"val.txt:2: 04 is not in .*JPEGImages"):
        hr.open(tmp_path, split="val")


def test_mask_name_suffixes_and_split_subdirectories_are_supported(tmp_path):
    write_dataset(tmp_path, [to_image(make_mask(0))], "Images/train", "Masks/train", "_mask.PNG")
    write_dataset(tmp_path, [to_image(make_mask(1))], "Images/valid", "Masks/valid", ".jpg.png")
    assert np.array_equal(load_masks(tmp_path), [make_mask(0)])
    assert np.array_equal(load_masks(hr.open(tmp_path, split="val")), [make_mask(1)])


def test_invalid_masks_are_named_in_the_error(tmp_path):
    root = write_dataset(
        tmp_path / "set", [to_image(make_mask(0, 3)), to_image(np.pad([[9]], ((4, 0), (2, 0))))]
    )
    hr.pack(root, tmp_path / "set.pack")
    for path, name in ((root, "masks/01.png"), (tmp_path / "set.pack", "01.jpg in .*set.pack")):
        with pytest.raises(hr.InputError, match=rf"{name}: the mask has the label 9 at \(2, 4\).* 0 to 2"):
            load_masks(hr.open(path, num_classes=3))
        assert len(list(hr.Loader(hr.open(path, num_classes=3, ignore_index=9), framework="numpy"))) == 2

    to_image(make_mask(0)).save(root / "masks/01.png")
    with pytest.raises(hr.InputError, match=r"01.png: the mask has 37x21 pixels and its image 3x5"):
        load_masks(root)
    to_image(make_mask(0)).save(root / "masks/01.png", "JPEG")
    with pytest.raises(hr.InputError, match=r"01.png: the mask is a JPEG"):
        load_masks(root)
    (root / "masks/01.png").unlink()
    with pytest.raises(hr.InputError, match=r"images/01.jpg has no mask; add .*masks/01.png"):
        hr.open(root)


def test_255_is_a_class_if_there_are_more_classes(tmp_path):
    mask = make_mask(0, 3) + 254
    mask[0] = 65535
    source = hr.open(write_dataset(tmp_path, [Image.fromarray(mask.astype(np.uint16))]), num_classes=300)
    assert source.ignore_index == 65535
    assert np.array_equal(load_masks(source, [T.Pad(1)])[0], np.pad(mask, 1, constant_values=65535))
    assert load_masks(source, one_hot=300)[0, 255].sum() == (mask == 255).sum()
