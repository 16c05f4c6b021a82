"""Tests training from and to object storage against local runs."""

import json
import shutil
import signal
import threading
from urllib.parse import parse_qs, quote, urlsplit

import pytest
from remote_data import write_shards
from s3_server import SECRET_KEY
from tiny_runs import (
    assert_same_bits,
    compute_run_distance,
    list_checkpoints,
    read_results,
    run_expecting_error,
    run_headrace,
    start_training,
    train,
    wait_until,
    write_recipe,
)

import headrace as hr

CHUNK_BYTES = 8 << 20


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    return write_recipe(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="module")
def local_run(recipe, tmp_path_factory):
    directory = tmp_path_factory.mktemp("local") / "run"
    train(recipe, directory)
    return directory


def kill_at_request(server, is_selected, recipe, output_directory, *arguments, is_ready=lambda: True):
    """Trains until the first selected request, which fails after the job has been killed."""
    has_arrived, is_killed = threading.Event(), threading.Event()

    def should_fail(request):
        if is_killed.is_set() or not is_selected(request):
            return False
        has_arrived.set()
        return is_killed.wait()

    server.should_fail = should_fail
    try:
        with start_training(recipe, output_directory, *arguments) as job:
            wait_until(lambda: job.poll() is not None or (has_arrived.is_set() and is_ready()))
            job.kill()
            assert job.wait() == -signal.SIGKILL, job.stderr.read()
    finally:
        is_killed.set()


def test_a_streamed_run_keeps_its_order_on_any_processes_and_cache(recipe, tmp_path, bucket, set_cache_limit):
    directory = write_shards(write_shards(tmp_path / "data", 14), 2, prefix="val", seed=1)
    options = ["data.val=null", "precision=float64", "epochs=2", "data.cache=false"]
    train(recipe, tmp_path / "local", f"data.train={directory}", "data.shards_per_block=2", *options)
    options.append(f"data.train={bucket.upload_directory(directory)}")
    set_cache_limit(1_400_000)
    result = train(recipe, tmp_path / "run", *options, "max_steps=11", "--nproc=2")
    assert "data.shards_per_block=2" in result.stderr
    set_cache_limit(1 << 30)
    train(recipe, tmp_path / "run", *options, "--resume")
    assert compute_run_distance(tmp_path / "run", tmp_path / "local", "model.") < 1e-6


def test_a_killed_download_continues_where_it_stopped(recipe, tmp_path, server, bucket, cache_directory):
    directory = write_shards(tmp_path / "data", 1, padding_bytes=CHUNK_BYTES // 5)
    options = ["global_batch_size=3", "data.val=null", "epochs=1"]
    train(recipe, tmp_path / "local", f"data.train={directory}", *options)
    arguments = [recipe, tmp_path / "run", f"data.train={bucket.upload_directory(directory)}", *options]

    def is_second_chunk(request):
        return request.range.startswith(f"bytes={CHUNK_BYTES}-")

    def has_first_chunk():
        return any(
            path.stat().st_size == CHUNK_BYTES for path in cache_directory.glob("download-*/*/partial")
        )

    kill_at_request(server, is_second_chunk, *arguments, is_ready=has_first_chunk)
    server.requests.clear()
    train(*arguments, "--resume")
    assert [is_second_chunk(request) for request in server.list_downloads(".tar")] == [True]
    assert_same_bits(tmp_path / "run", tmp_path / "local")


@pytest.mark.parametrize(
    ("name", "occurrence"), [("last.safetensors", 1), ("metrics.jsonl", 3), ("last.safetensors", 3)]
)
def test_a_killed_upload_resumes_on_a_new_node(
    recipe, local_run, tmp_path, server, bucket, cache_directory, name, occurrence
):
    url = f"s3://{bucket.name}/run"

    def is_selected(request):
        uploads = [
            upload for upload in server.requests if upload.method == "PUT" and upload.path.endswith(name)
        ]
        return len(uploads) == occurrence and request is uploads[-1]

    kill_at_request(server, is_selected, recipe, url, "--resume")
    shutil.rmtree(cache_directory)
    result = train(recipe, url, "--resume")
    assert ("resuming after step" in result.stderr) == (occurrence > 1)
    run = bucket.download_directory("run", tmp_path / "run")
    assert_same_bits(run, local_run)
    assert read_results(run) == read_results(local_run)
    assert list_checkpoints(run) == list_checkpoints(local_run)
    assert json.loads((run / "run.json").read_text())["state"] == "finished"


def test_a_remote_run_is_evaluated_and_never_overwritten(recipe, local_run, server, bucket):
    url = bucket.upload_directory(local_run, "run")
    assert run_headrace("eval", url).stdout == run_headrace("eval", local_run).stdout
    assert f"{url} already contains a run" in run_expecting_error("train", recipe, "--out", url)
    assert "contains no run" in run_expecting_error("eval", f"{url}2")
    with start_training(recipe, url, "epochs=100000", "--resume") as job:

        def write_status_as_another_job():
            bucket.client.put_object(Bucket=bucket.name, Key="run/run.json", Body=b"{}")
            return job.poll()

        wait_until(
            lambda: server.requests[-1].method == "PUT" and "metrics" in server.requests[-1].path,
            poll_seconds=0.001,
        )
        assert wait_until(write_status_as_another_job, poll_seconds=0.1) == 1
        assert "another job has written" in job.stderr.read()


def test_credentials_reach_no_output(recipe, tmp_path, bucket, cache_directory):
    bucket.upload_directory(write_shards(tmp_path / "data", 2))
    urls = [bucket.sign_url(f"data/train-00{index}.tar") for index in range(3)]
    signatures = [parse_qs(urlsplit(url).query)["Signature"][0] for url in urls]
    val_url = urls[1].replace("://", "://name:hidden-password@")
    outputs = [
        train(recipe, tmp_path / "run", f"data.train={urls[0]}::{urls[1]}", f"data.val={val_url}").stderr,
        run_expecting_error("train", recipe, f"data.train={urls[2]}"),
        run_expecting_error("train", recipe, f"data.trian={urls[0]}"),
        run_expecting_error("eval", tmp_path / "run"),
        run_headrace("predict", tmp_path / "run", urls[0]).stdout,
    ]
    hr.train(
        recipe, {"epochs": 1, "data.val": None}, train_data=hr.open(urls[:2]), out=tmp_path / "run" / "python"
    )
    assert (tmp_path / "run/python/checkpoints/train_data.pt").exists()
    assert "404" in outputs[1]
    assert "pass the complete URL again" in outputs[3]
    assert len(outputs[4].splitlines()) > 7
    paths = [*(tmp_path / "run").rglob("*"), *cache_directory.rglob("*")]
    text = "".join(
        [*outputs, *map(str, paths), *(path.read_text("latin-1") for path in paths if path.is_file())]
    )
    assert "train-000.tar?redacted-" in text
    for secret in [
        SECRET_KEY,
        "hidden-password",
        *signatures,
        *(quote(value, safe="") for value in signatures),
    ]:
        assert secret not in text
