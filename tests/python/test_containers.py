"""Tests LMDB databases and Parquet files, as the packages lmdb and pyarrow write them."""

import contextlib
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import lmdb
import pytest
from table_data import encode_image, read_samples, write_parquet

import headrace as hr


def write_lmdb(path, labels, sample_count=None):
    with lmdb.open(str(path), map_size=1 << 40) as database, database.begin(write=True) as transaction:
        transaction.put(b"num-samples", str(sample_count or len(labels)).encode())
        for number, label in enumerate(labels, 1):
            # The padding moves every other value to an overflow page.
            transaction.put(b"image-%09d" % number, encode_image(number) + bytes(number % 2 * 5000))
            transaction.put(b"label-%09d" % number, label.encode())
    (path / "lock.mdb").unlink()
    return path


def test_lmdb_has_transcriptions_and_is_not_written_to(tmp_path):
    texts = [f"word é {index}" for index in range(200)]
    path = write_lmdb(tmp_path / "words", texts)
    for source in (hr.open(path), hr.open(path, "text"), hr.open(path / "data.mdb", target="text")):
        assert read_samples(source) == (list(range(1, 201)), texts)
    assert os.listdir(path) == ["data.mdb"]


def test_lmdb_labels_may_be_classes(tmp_path):
    source = hr.open(write_lmdb(tmp_path / "pets", ["dog", "cat"]), target="label")
    assert (source.classes, read_samples(source)) == (["cat", "dog"], ([1, 2], [1, 0]))


def test_lmdb_with_a_missing_key_is_rejected(tmp_path):
    with pytest.raises(hr.InputError, match="has no LMDB key image-000000002, although num-samples is 2"):
        hr.open(write_lmdb(tmp_path / "words", ["a"], sample_count=2))


def test_corrupt_lmdb_raises_input_error_instead_of_crashing(tmp_path):
    path = write_lmdb(tmp_path / "words", 40 * ["a"]) / "data.mdb"
    original_bytes = path.read_bytes()
    for size in (0, 100, 8192, len(original_bytes) // 2, len(original_bytes) - 4096):
        path.write_bytes(original_bytes[:size])
        with pytest.raises(hr.InputError, match="LMDB"):
            hr.open(path.parent)
    generator, rejected_count = random.Random(0), 0
    for _ in range(30):
        corrupt_bytes = bytearray(original_bytes)
        for page_offset in generator.sample(range(0, len(original_bytes), 4096), 12):
            corrupt_bytes[page_offset + generator.randrange(140)] = generator.randrange(256)
        path.write_bytes(corrupt_bytes)
        rejected_count += 1
        with contextlib.suppress(hr.InputError):
            hr.open(path.parent)
            rejected_count -= 1
    assert rejected_count > 0


def test_parquet_repository_has_splits_and_class_names(tmp_path):
    names = ["1", "0", "cat"]
    write_parquet(tmp_path / "data/train-00000-of-00002.parquet", range(150), names, label=50 * [0, 1, 2])
    write_parquet(tmp_path / "data/train-00001-of-00002.parquet", [150], names, label=[1])
    write_parquet(tmp_path / "data/validation-00000-of-00001.parquet", [7], names, label=[2])
    write_parquet(tmp_path / "data/test-00000-of-00001.parquet", [8], names, label=[-1])
    for source in (hr.open(tmp_path), hr.open(tmp_path / "data/train-*")):
        assert (source.classes, read_samples(source)) == (names, (list(range(151)), 50 * [0, 1, 2] + [1]))
    assert read_samples(hr.open(tmp_path, split="val")) == ([7], [2])
    assert read_samples(hr.open(tmp_path, split="val", classes=["cat", "0", "1"])) == ([7], [0])
    assert read_samples(hr.open(tmp_path, split="test")) == ([8], None)


def test_parquet_columns_of_each_kind(tmp_path):
    columns = {"label": [1, -1], "labels": [[0, 1], []], "text": ["a\u2028b", "c"], "score": [0.5, 2.0]}
    path = write_parquet(tmp_path / "a.parquet", [1, 2], ["x", "y"], **columns, objects=2 * [{"bbox": [[1]]}])
    assert read_samples(hr.open(path, target="text")) == ([1, 2], columns["text"])
    assert read_samples(hr.open(path, label_columns="labels")) == ([1, 2], [[1, 1], [0, 0]])
    assert read_samples(hr.open(path, label_columns="score")) == ([1, 2], [[0.5], [2]])
    with pytest.warns(UserWarning, match=r"1 row\(s\) have the label -1"):
        assert read_samples(hr.open(path, label_columns="label")) == ([1], [1])
    with pytest.raises(hr.InputError, match="'objects', so its labels may describe regions"):
        hr.open(path)


def test_parquet_with_a_second_image_column_has_masks(tmp_path):
    masks = [{"bytes": encode_image(label), "path": None} for label in (2, 0)]
    path = write_parquet(tmp_path / "a.parquet", [10, 20], annotation=masks, scene_category=[1, 0])
    for source in (hr.open(path), hr.open(path, target="mask", label_columns="annotation")):
        assert read_samples(source) == ([10, 20], [8 * [8 * [2]], 8 * [8 * [0]]])
    assert read_samples(hr.open(path, target="label")) == ([10, 20], [1, 0])


def test_parquet_is_converted_once_until_it_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path / "cache"))
    jpeg_bytes = encode_image(128, "JPEG")
    path = write_parquet(tmp_path / "a.parquet", [jpeg_bytes, b"corrupt"], label=[0, 1])
    with ThreadPoolExecutor(3) as executor:
        source, *_ = executor.map(hr.open, 3 * [path])
    with pytest.raises(hr.InputError, match=r"a\.parquet, row 2"):
        read_samples(source)
    (pack_path,) = (tmp_path / "cache").rglob("*.pack")
    assert jpeg_bytes in pack_path.read_bytes()
    modification_time = pack_path.stat().st_mtime_ns
    assert len(hr.open(path)) == 2 and pack_path.stat().st_mtime_ns == modification_time
    del source, _
    pack_path.write_bytes(b"")
    assert len(hr.open(path)) == 2
    write_parquet(path, [5], label=[0])
    assert read_samples(hr.open(path)) == ([5], [0])
    assert len(list((tmp_path / "cache").rglob("*.pack"))) == 1


def test_invalid_parquet_data_is_rejected(tmp_path):
    for configuration in ("small", "large"):
        path = write_parquet(tmp_path / configuration / "train-00000-of-00001.parquet", [1], label=[0])
    with pytest.raises(hr.InputError, match=r"has Parquet files in both .*large and .*small"):
        hr.open(tmp_path)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(hr.InputError, match="is not a valid Parquet file"):
        hr.open(path)


def test_missing_pyarrow_gives_an_install_hint(tmp_path):
    path = write_parquet(tmp_path / "a.parquet", [1], label=[0])
    (tmp_path / "pyarrow.py").write_text("raise ModuleNotFoundError(name='pyarrow')")
    search_path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-c", f"import headrace; headrace.open({str(path)!r})"]
    result = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": search_path}, capture_output=True, text=True
    )
    assert result.stderr.endswith("-m pip install pyarrow`\n")
