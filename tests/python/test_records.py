"""TFRecords written by TensorFlow and tars written by tarfile, compared with the same files unpacked."""

import os
import pickle
import resource
import tarfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from images import make_image
from shards import IMAGE_KEY, LABEL_KEY, MASK_KEY, encode_image, write_tar, write_tfrecord

import headrace as hr
from headrace import transforms as T

JPEGS = [encode_image(make_image(index), "JPEG") for index in range(12)]
MASKS = [tf.io.encode_png(make_image(index)[..., :1] // 40).numpy() for index in range(12)]
LABELED_RECORDS = [{IMAGE_KEY: jpeg, LABEL_KEY: index // 4} for index, jpeg in enumerate(JPEGS)]
MASK_RECORDS = [
    {IMAGE_KEY: jpeg, MASK_KEY: mask, "image/format": b"jpeg"}
    for jpeg, mask in zip(JPEGS, MASKS, strict=True)
]
VIEW = [T.RandomResizedCrop(24), T.RandomZoom(), T.RandomRotation(30), T.GridMask(), T.ColorJitter(0.4, 0.4)]


def load_epochs(source, **options):
    loader = hr.Loader(source, VIEW, 5, shuffle=True, framework="numpy", **options)
    return [(images.tobytes(), targets.tobytes()) for _ in range(2) for images, targets in loader]


def load_all_batches(source):
    return list(hr.Loader(source, framework="numpy"))


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    """The batches of the same samples as files in directories."""
    root = tmp_path_factory.mktemp("unpacked")
    for index, (jpeg, mask) in enumerate(zip(JPEGS, MASKS, strict=True)):
        files = {f"label/{index // 4}": jpeg, "mask/images": jpeg, "mask/masks": mask}
        for subdirectory, content in files.items():
            (root / subdirectory).mkdir(parents=True, exist_ok=True)
            (root / subdirectory / f"{index:02}.png").write_bytes(content)
    return {target: load_epochs(root / target) for target in ("label", "mask")}


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
@pytest.mark.parametrize(("target", "records"), [("label", LABELED_RECORDS), ("mask", MASK_RECORDS)])
def test_tfrecords_yield_the_same_batches_as_files(tmp_path, expected, target, records, compression):
    for shard_index, shard_records in enumerate([records[:5], [], records[5:6], records[6:]]):
        write_tfrecord(tmp_path / f"set/train-{shard_index:05}-of-00004", shard_records, compression)
    source = hr.TFRecordDataset(tmp_path / "set")
    hr.pack(source, tmp_path / "set.pack")
    for equivalent_source in (source, pickle.loads(pickle.dumps(source)), tmp_path / "set.pack"):
        assert load_epochs(equivalent_source) == expected[target]
    assert load_epochs(source, cache=False) == expected[target]


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_tars_yield_the_same_batches_as_files(tmp_path, expected, format, mode):
    for shard_index in range(2):
        files = [("__meta__/about.json", b"{}"), ("README", b"hello")]
        for index in range(6 * shard_index, 6 * shard_index + 6):
            key = f"./v1.0/{'long' * 25}/é{index}"
            files += [(f"{key}.{'JPG' if index % 2 else 'jpeg'}", JPEGS[index]), ("./v1.0/._x.jpg", b"?")]
            files += [(f"{key}.cls", b"%d\r\n" % (index // 4)), (f"{key}.seg.png", MASKS[index])]
        write_tar(tmp_path / f"shard-{shard_index}.tar", files, mode, format)
    assert load_epochs(tmp_path) == expected["mask"]
    assert load_epochs(hr.WebDataset(tmp_path, target="label")) == expected["label"]


def test_a_png_with_the_key_of_a_jpeg_is_its_mask_and_txt_is_its_text(tmp_path, expected):
    contents_by_extension = {
        "jpg": JPEGS,
        "png": MASKS,
        "txt": [f"\ufeffcafe\u0301 {index}\n".encode() for index in range(12)],
    }
    path = write_tar(
        tmp_path / "a.tar",
        [
            (f"{index}.{extension}", contents_by_extension[extension][index])
            for index in range(12)
            for extension in contents_by_extension
        ],
    )
    assert load_epochs(hr.open(path, target="mask")) == expected["mask"]
    assert load_all_batches(hr.open(path, target="text"))[3][1]["text"] == ["café 3"]


def test_shards_are_specified_by_directory_glob_range_or_list(tmp_path):
    root = tmp_path / "odd [1] {name}"
    paths = [
        write_tfrecord(root / f"part-{index + 8:03}.tfrec", LABELED_RECORDS[4 * index : 4 * index + 4])
        for index in range(3)
    ]
    (root / "part-008.idx").write_text("0 34\n")
    (root / "preview.png").write_bytes(MASKS[0])
    patterns = ["", "part-*", "part-{008..010}.tfrec", "part-{00?,010}.tfrec"]
    for shards in (*(root / pattern for pattern in patterns), paths, [root / "part-00*", paths[2]]):
        assert hr.open(shards).targets.tolist() == [0] * 4 + [1] * 4 + [2] * 4
    assert hr.open(paths[::-2]).targets.tolist() == [2] * 4 + [0] * 4
    for pattern, message in [
        ("part-{008..011}.tfrec", "part-011.tfrec does not exist"),
        ("val-*", r"val-\* matches no file"),
        ("{0..9999}{0..9999}", "more shards than the limit"),
        ("p*", "preview.png is neither a TFRecord file nor a tar"),
    ]:
        with pytest.raises(hr.InputError, match=message):
            hr.open(root / pattern)


def test_splits_in_one_directory_are_not_mixed(tmp_path):
    for name, record_count in {"train": 5, "val": 2, "trainval": 7, "train_aug": 9}.items():
        write_tfrecord(tmp_path / f"{name}-00000-of-00001.tfrecord", MASK_RECORDS[:record_count])
    with pytest.warns(match="are not named as train, val or test, and are ignored"):
        assert (len(hr.open(tmp_path)), len(hr.open(tmp_path, split="val"))) == (5, 2)
    with pytest.raises(hr.InputError, match="none is named test; choose with a glob"):
        hr.open(tmp_path, split="test")


@pytest.mark.filterwarnings("ignore:.*is not an image")
def test_class_directories_take_precedence_over_their_archives(tmp_path):
    (tmp_path / "cat").mkdir()
    (tmp_path / "cat/0.jpg").write_bytes(JPEGS[0])
    write_tar(tmp_path / "cat.tar", [("0.jpg", JPEGS[0])])
    assert hr.open(tmp_path).classes == ["cat"]


def test_the_shuffle_is_global_over_many_shards_with_few_descriptors(tmp_path):
    shard_contents = [
        write_tfrecord(tmp_path / "one", [record] * 2).read_bytes() for record in LABELED_RECORDS[::4]
    ]
    for shard_index in range(1500):
        (tmp_path / f"{shard_index:04}.tfrecord").write_bytes(shard_contents[shard_index // 500])
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 100, limits[1]))
    try:
        loader = hr.Loader(tmp_path / "*.tfrecord", [T.Resize((2, 2))], 300, True, framework="numpy")
        label_counts = np.array([np.bincount(labels) for _, labels in loader])
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert label_counts.sum(0).tolist() == [1000] * 3 and label_counts.min() > 65


def test_keys_are_configurable_and_a_missing_key_lists_the_available_ones(tmp_path, expected):
    path = write_tfrecord(
        tmp_path / "a",
        [{"pic": record[IMAGE_KEY], "kind": record[LABEL_KEY] + 1} for record in LABELED_RECORDS],
    )
    assert (
        load_epochs(hr.open(path, keys={"image": "pic", "label": "kind"}, first_label=1)) == expected["label"]
    )
    for options, message in [
        ({}, r"a, record 0: it has no image under the key image/encoded, and its keys are \[kind, pic\]"),
        ({"keys": {"image": "pic", "label": "sort"}}, r"no label under the key sort, .*\[kind, pic\]"),
        ({"keys": {"image": "pic"}, "target": "mask"}, "no mask under the key image/segmentation"),
        ({"keys": {"image": "pic", "label": "pic"}}, "record 0: pic contains .* but a number is required"),
        ({"keys": {"imgae": "pic"}}, "keys.imgae .*image"),
    ]:
        with pytest.raises(hr.InputError, match=message):
            hr.open(path, **options)


@pytest.mark.filterwarnings("ignore:.*is clipped")
def test_boxes_are_converted_to_pixels_and_use_the_label_map_classes(tmp_path):
    def make_record(*boxes):
        keys = [f"bbox/{edge}" for edge in ("xmin", "ymin", "xmax", "ymax")] + ["class/label", "class/text"]
        return {IMAGE_KEY: JPEGS[0]} | {
            f"image/object/{key}": [box[i] for box in boxes] for i, key in enumerate(keys)
        }

    records = [
        {IMAGE_KEY: JPEGS[0]},
        make_record((0.25, 0.5, 1.01, 0.75, 3, b"dog"), (0.0, 0.0, 0.5, 0.5, 1, b"cat")),
    ]
    path = write_tfrecord(tmp_path / "a.record", [*records, make_record()])
    height, width = make_image(0).shape[:2]
    empty_target, two_box_target, _ = (targets[0] for _, targets in load_all_batches(path))
    assert len(empty_target["boxes"]) == 0 and two_box_target["labels"].tolist() == [2, 0]
    assert np.allclose(
        two_box_target["boxes"], np.array([[0.25, 0.5, 1, 0.75], [0, 0, 0.5, 0.5]]) * ([width, height] * 2)
    )
    assert hr.open(path).classes == ["cat", "2", "dog"]
    hr.pack(path, tmp_path / "a.pack")
    assert np.array_equal(load_all_batches(tmp_path / "a.pack")[1][1][0]["boxes"], two_box_target["boxes"])
    assert load_all_batches(hr.open(path, classes=["dog", "cat"]))[1][1][0]["labels"].tolist() == [0, 1]

    (tmp_path / "label_map.pbtxt").write_text(
        "item { id: 1 name: '/m/1' display_name: \"a {cat}\" }  # id: 2\n"
        "item {\n name: 'dog'\n keypoints { id: 0 }\n id: 3\n}"
    )
    assert hr.open(path).classes == ["a {cat}", "dog"]
    write_tfrecord(path, [make_record((0.0, 0.0, 0.5, 0.5, 0, b""), (0.0, 0.0, 0.5, 0.5, 3, b"dog"))])
    with pytest.warns(match="1 box has no class, and is dropped"):
        assert load_all_batches(path)[0][1][0]["labels"].tolist() == [1]
    write_tfrecord(path, [make_record((10.0, 0.5, 30.0, 0.75, 3, b"dog"))])
    with pytest.raises(
        hr.InputError, match=r"record 0: image/object/bbox/xmin contains 10.* a normalized coordinate"
    ):
        hr.open(path)


def test_invalid_records_are_named_in_the_error(tmp_path):
    for invalid_record, message in [
        (
            MASK_RECORDS[2] | {MASK_KEY: encode_image(0 * make_image(0)[..., 0] + 9)},
            r"the mask has the label 9 at \(0, 0\)",
        ),
        (MASK_RECORDS[2] | {MASK_KEY: encode_image(np.zeros((3, 5)))}, "the mask has 5x3 pixels"),
        ({IMAGE_KEY: JPEGS[2]}, r"it has no mask .* its keys are \[image/encoded\]"),
        (MASK_RECORDS[2] | {IMAGE_KEY: JPEGS[2][:-99]}, "this JPEG is truncated"),
    ]:
        path = write_tfrecord(tmp_path / "a.tfrecord", [*MASK_RECORDS[:2], invalid_record])
        with pytest.raises(hr.InputError, match=f"a.tfrecord, record 2: {message}"):
            load_all_batches(hr.open(path, num_classes=7))


@pytest.mark.parametrize("compression", ["", "GZIP", "w", "w:gz"])
def test_a_shard_truncated_at_any_offset_is_rejected(tmp_path, compression):
    files = [(f"{index}.jpg", jpeg) for index, jpeg in enumerate(JPEGS[:3])]
    path = tmp_path / ("a.tar" if "w" in compression else "a.tfrecord")
    content = (
        write_tar(path, files, compression)
        if "w" in compression
        else write_tfrecord(path, LABELED_RECORDS[:3], compression)
    ).read_bytes()
    payload_bytes = len(content.rstrip(b"\0")) if compression == "w" else len(content)
    for length in [*range(5, payload_bytes, payload_bytes // 23), payload_bytes - 1]:
        path.write_bytes(content[:length])
        with pytest.raises(hr.InputError, match=r"a\.t\w+, record [0-3]: .*truncated"):
            hr.open(path)


def test_every_corrupt_byte_of_a_tfrecord_is_detected(tmp_path):
    tiny_image = encode_image(np.zeros((1, 1)))
    path = write_tfrecord(
        tmp_path / "a.tfrecord", [{IMAGE_KEY: tiny_image, LABEL_KEY: label} for label in (1, 0)]
    )
    content = path.read_bytes()
    for offset in range(len(content) // 2, len(content)):
        path.write_bytes(content[:offset] + bytes([content[offset] ^ 0x40]) + content[offset + 1 :])
        with pytest.raises(hr.InputError, match=r"record 1: .*checksum"):
            source = hr.open(path)
            assert len(source.classes) == 2
            load_all_batches(source)
    loader = hr.Loader(path, on_error="skip", framework="numpy")
    assert len(list(loader)) == 2 and list(loader.skipped) == [1]


def test_a_compressed_shard_is_decompressed_once_and_again_when_it_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path / "cache"))
    path = write_tfrecord(tmp_path / "set/a.gz", LABELED_RECORDS * 100, "GZIP")

    def list_cached_inodes():
        return [file.stat().st_ino for file in (tmp_path / "cache").glob("*/*/*") if file.name != "lock"]

    with ThreadPoolExecutor(4) as pool:
        assert list(map(len, pool.map(hr.open, [path] * 4))) == [1200] * 4
    initial_inodes = list_cached_inodes()
    assert (
        len(hr.open(path.parent)) == 1200
        and list_cached_inodes() == initial_inodes
        and len(initial_inodes) == 1
    )
    os.truncate(max((tmp_path / "cache").glob("*/*/*"), key=os.path.getsize), 1000)
    assert len(hr.open(path)) == 1200 and len(list_cached_inodes()) == 1
    assert (
        len(hr.open(write_tfrecord(path, LABELED_RECORDS, "GZIP"))) == 12 and len(list_cached_inodes()) == 1
    )
    assert os.listdir(path.parent) == ["a.gz"]
