import uuid

import pytest
from remote_data import Bucket
from s3_server import run_s3_server


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def server(monkeypatch):
    with run_s3_server() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def bucket(server):
    bucket = Bucket(server.make_client(), f"bucket-{uuid.uuid4().hex[:8]}")
    bucket.client.create_bucket(Bucket=bucket.name)
    return bucket


@pytest.fixture
def set_cache_limit(monkeypatch):
    return lambda byte_count: monkeypatch.setenv("HEADRACE_CACHE_GB", str(byte_count / 2**30))
