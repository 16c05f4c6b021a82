"""Downloads remote files in parallel chunks."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from .storage import (
    TRANSFER_RETRY_SECONDS,
    RemoteFile,
    StorageError,
    call_with_retries,
    get_file_system,
    is_http_url,
    stat_file,
)

ProgressCallback = Callable[[int], None]

_CHUNK_BYTES = 8 << 20
_MAX_CHUNKS_PER_FILE = 4
_PARTIAL_CONTENT_STATUS = 206

_chunk_pool = ThreadPoolExecutor(16)


class _RangeIgnoredError(StorageError):
    """The HTTP server sends only entire files."""


def _open_http_stream(file: RemoteFile, headers: dict[str, str]) -> Any:
    return get_file_system(file.url).open(
        file.url, block_size=0, size=file.size, headers={"Accept-Encoding": "identity", **headers}
    )


def _require_unchanged(file: RemoteFile) -> None:
    current_file = stat_file(file.url)
    if (current_file.size, current_file.version) != (file.size, file.version):
        raise StorageError(f"{file.url} has changed since it was listed; start the job again")


def _request_range(file: RemoteFile, start: int, end: int) -> bytes:
    if is_http_url(file.url):
        with _open_http_stream(file, {"Range": f"bytes={start}-{end - 1}"}) as stream:
            if stream.r.status != _PARTIAL_CONTENT_STATUS:
                raise _RangeIgnoredError(
                    f"the server of {file.url} ignores range requests, which a dataset needs if it exceeds "
                    "the cache limit; raise HEADRACE_CACHE_GB"
                )
            data = stream.read()
    else:
        data = get_file_system(file.url).cat_file(file.url, start=start, end=end)
    if len(data) != end - start:
        _require_unchanged(file)
        raise ConnectionError(f"the response has {len(data)} of {end - start} bytes")
    return bytes(data)


def _read_chunk(file: RemoteFile, start: int, end: int) -> bytes:
    return call_with_retries(lambda: _request_range(file, start, end), file.url, TRANSFER_RETRY_SECONDS)


def _iterate_chunks(file: RemoteFile, offset: int) -> Iterator[bytes]:
    pending_chunks: deque[Future[bytes]] = deque()
    try:
        for start in range(offset, file.size, _CHUNK_BYTES):
            end = min(start + _CHUNK_BYTES, file.size)
            pending_chunks.append(_chunk_pool.submit(_read_chunk, file, start, end))
            if len(pending_chunks) == _MAX_CHUNKS_PER_FILE:
                yield pending_chunks.popleft().result()
        while pending_chunks:
            yield pending_chunks.popleft().result()
    finally:
        for chunk in pending_chunks:
            chunk.cancel()


def _write_chunks(chunks: Any, path: Path, offset: int, on_progress: ProgressCallback) -> None:
    # The process of a killed job may still write the same bytes, so this does not append.
    try:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as stream:
            stream.seek(offset)
            for chunk in chunks:
                stream.write(chunk)
                stream.flush()
                on_progress(len(chunk))
            os.fdatasync(stream.fileno())
    except OSError as error:
        if error.errno is None or isinstance(error, ConnectionError | TimeoutError):
            raise
        raise StorageError(f"{path} cannot be written ({error.strerror})") from error


def _download_sequentially(file: RemoteFile, path: Path, on_progress: ProgressCallback) -> None:
    with _open_http_stream(file, {}) as stream:
        _write_chunks(iter(partial(stream.read, _CHUNK_BYTES), b""), path, 0, on_progress)


def download_file(file: RemoteFile, path: Path, on_progress: ProgressCallback) -> None:
    """Writes `file` to `path`, which may already have its first bytes."""
    offset = path.stat().st_size if path.exists() else 0
    on_progress(offset)
    try:
        with closing(_iterate_chunks(file, offset)) as chunks:  # type: ignore[type-var]
            _write_chunks(chunks, path, offset, on_progress)
    except _RangeIgnoredError:
        download = partial(_download_sequentially, file, path, on_progress)
        call_with_retries(download, file.url, TRANSFER_RETRY_SECONDS)
    try:
        _require_unchanged(file)
    except StorageError:
        path.unlink()
        raise


def read_range(file: RemoteFile, start: int, end: int) -> bytes:
    data = _read_chunk(file, start, end)
    _require_unchanged(file)
    return data
