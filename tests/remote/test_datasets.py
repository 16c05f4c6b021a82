"""Tests datasets at URLs against their local copies."""

import functools
import http.server
import json
import random
import threading
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from remote_data import measure_disk_usage, write_shards
from tiny_runs import run_headrace, write_images

import headrace as hr
from headrace import transforms as T

# It is about a quarter of 48 shards, and allows blocks of 2 uncompressed shards.
STREAMING_LIMIT_BYTES = 1_400_000


def make_loader(source, **options):
    options = {"batch_size": 5, "shuffle": True, "cache": False, "return_index": True} | options
    return hr.Loader(source, [T.RandomResizedCrop(8)], framework="numpy", **options)


def assert_same_batches(source, expected_source, epoch_count=1, **options):
    assert source.classes == expected_source.classes
    loader, expected_loader = make_loader(source, **options), make_loader(expected_source, **options)
    for _ in range(epoch_count):
        for batch, expected_batch in zip(loader, expected_loader, strict=True):
            for array, expected_array in zip(batch, expected_batch, strict=True):
                np.testing.assert_array_equal(array, expected_array)


def list_cache_entries():
    return [json.loads(line) for line in run_headrace("cache", "--json").stdout.splitlines()]


@pytest.mark.parametrize("pattern", ["", "/train-*.tar", "/train-{000..003}.tar", "/train-001.tar"])
def test_remote_shards_equal_local_ones_and_are_downloaded_once(tmp_path, server, bucket, pattern):
    directory = write_shards(write_shards(tmp_path / "data", 4), 1, prefix="val")
    (directory / "classes.txt").write_text("ant\nbee\ncat\n")
    url = bucket.upload_directory(directory) + pattern
    for _ in range(2):
        source = hr.open(url)
        assert_same_batches(source, hr.open(f"{directory}{pattern}"))
    assert source.classes == ["ant", "bee", "cat"]
    assert source.name(0).startswith(f"s3://{bucket.name}/data/train-00")
    assert set(Counter(request.path for request in server.list_downloads(".tar")).values()) == {1}
    assert not server.list_downloads("val-000.tar")


def test_remote_packs_and_parquet_files_equal_local_ones(tmp_path, bucket):
    shards = hr.open(write_shards(tmp_path / "shards", 2))
    directory = tmp_path / "data"
    (directory / "table").mkdir(parents=True)
    hr.pack(shards, directory / "images.pack")
    images = [path.read_bytes() for path in sorted(write_images(tmp_path / "images", 9).rglob("*.png"))]
    for name in ("train-0", "train-1", "test-0"):
        table = pa.table({"image": images, "label": [index % 3 for index in range(9)]})
        pq.write_table(table, directory / "table" / f"{name}.parquet")
    url = bucket.upload_directory(directory)
    assert_same_batches(hr.open(f"{url}/images.pack"), shards)
    for split in ("train", "test"):
        assert_same_batches(hr.open(f"{url}/table", split=split), hr.open(directory / "table", split=split))


def test_a_server_without_range_requests_is_read_sequentially(tmp_path, monkeypatch):
    directory = write_shards(tmp_path / "data", 2)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=directory)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        assert_same_batches(hr.open(f"{url}/train-{{000..001}}.tar"), hr.open(directory))
        with pytest.raises(ValueError, match=r"train-002\.tar.*404"):
            hr.open(f"{url}/train-{{000..002}}.tar")
        server.shutdown()


def test_a_changed_object_is_downloaded_again(tmp_path, bucket):
    old_source = hr.open(bucket.upload_directory(write_shards(tmp_path / "old", 1)))
    new_source = hr.open(bucket.upload_directory(write_shards(tmp_path / "new", 1, seed=1)))
    assert_same_batches(new_source, hr.open(tmp_path / "new"))
    assert_same_batches(old_source, hr.open(tmp_path / "old"))


def test_invalid_urls_are_rejected_with_their_cause(tmp_path, bucket, set_cache_limit):
    url = bucket.upload_directory(write_shards(tmp_path / "data", 3))
    hr.pack(hr.open(tmp_path / "data"), write_images(tmp_path / "other", 3) / "images.pack")
    other_url = bucket.upload_directory(tmp_path / "other", "other")
    set_cache_limit(200_000)
    for path, message in [
        (f"{url}/missing.tar", "missing.tar cannot be accessed: it does not exist"),
        (f"{other_url}/red", "other/red has no tar, TFRecord or Parquet files"),
        (f"{other_url}/images.pack", "images.pack needs .* raise HEADRACE_CACHE_GB"),
        (url, "streaming its shard .*train-000.tar needs"),
        ([f"{url}/train-000.tar", tmp_path / "data" / "train-001.tar"], "list only URLs"),
    ]:
        with pytest.raises(ValueError, match=message):
            hr.open(path)


@pytest.mark.parametrize(("extension", "shards_per_block"), [("tar", 2), ("tar.gz", 1)])
def test_a_streamed_dataset_equals_the_local_one_within_the_limit(
    tmp_path, server, bucket, cache_directory, set_cache_limit, extension, shards_per_block
):
    directory = write_shards(tmp_path / "data", 48, extension=extension)
    url = bucket.upload_directory(directory)
    local_source = hr.open(write_shards(tmp_path / "plain", 48), shards_per_block=shards_per_block)
    set_cache_limit(STREAMING_LIMIT_BYTES)
    rng, usages = random.Random(0), []

    def should_fail(request):
        usages.append(measure_disk_usage(cache_directory))
        return rng.random() < 0.05

    server.should_fail = should_fail
    source = hr.open(url)
    assert_same_batches(source, local_source, epoch_count=2, batch_size=3, threads=2, prefetch=1)
    assert_same_batches(source, local_source, shuffle=False)
    # Decompressed copies are slightly larger than their estimates.
    assert (
        STREAMING_LIMIT_BYTES / 2 < max(usages) <= STREAMING_LIMIT_BYTES * (1 if extension == "tar" else 1.1)
    )


def test_a_streamed_epoch_downloads_each_shard_once_and_reuses_the_index(
    tmp_path, server, bucket, set_cache_limit
):
    url = bucket.upload_directory(write_shards(tmp_path / "data", 48))
    set_cache_limit(STREAMING_LIMIT_BYTES)

    def count_complete_downloads():
        requests = server.list_downloads(".tar")
        server.requests.clear()
        return sum(int(request.range.rpartition("-")[2]) % 10240 == 10239 for request in requests)

    hr.open(url)
    assert count_complete_downloads() >= 48
    source = hr.open(url)
    server.requests.clear()
    indices = np.concatenate([batch[2] for batch in make_loader(source)])
    assert sorted(indices) == list(range(len(source)))
    # The first two blocks of the next epoch are prefetched.
    assert 48 - 12 <= len(server.list_downloads(".tar")) <= 48 + 4
    server.requests.clear()
    hr.open(url)
    # The schema comes from the first 256 records, which are in 33 shards.
    assert count_complete_downloads() < 44


def test_an_object_that_changes_during_streaming_is_never_skipped(tmp_path, bucket, set_cache_limit):
    set_cache_limit(STREAMING_LIMIT_BYTES)
    source = hr.open(bucket.upload_directory(write_shards(tmp_path / "old", 24)))
    bucket.upload_directory(write_shards(tmp_path / "new", 24, seed=1))
    with pytest.raises(RuntimeError, match="has changed since it was listed"):
        list(make_loader(source, on_error="skip"))
    with pytest.raises(ValueError, match="weighted or balanced sampling"):
        make_loader(source, weights=np.ones(len(source)))


def test_the_least_recently_used_files_that_are_not_held_are_evicted(tmp_path, bucket, set_cache_limit):
    directory = write_shards(write_shards(tmp_path / "data", 10), 1, prefix="compressed", extension="tar.gz")
    url = bucket.upload_directory(directory)
    set_cache_limit(3.5 * (directory / "train-000.tar").stat().st_size)

    def list_cached_names():
        return {Path(entry["path"]).name.split(".")[0] for entry in list_cache_entries()}

    held_source = hr.open(f"{url}/train-000.tar")
    hr.open(directory / "compressed-000.tar.gz")
    assert list_cached_names() == {"train-000", "compressed-000"}
    for index in (3, 6, 3, 9):
        hr.open(f"{url}/train-{index:03}.tar")
    assert list_cached_names() == {"train-000", "train-003", "train-009"}
    assert "in use" in run_headrace("cache", "--clear").stdout
    assert list_cached_names() == {"train-000"}
    assert_same_batches(held_source, hr.open(directory / "train-000.tar"))
