"""Finds the remote files of a dataset."""

from __future__ import annotations

import glob
import posixpath
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from .storage import (
    LISTING_RETRY_SECONDS,
    RemoteFile,
    StorageError,
    call_with_retries,
    get_file_system,
    is_http_url,
    select_files,
)

_THREAD_COUNT = 16
_METADATA_SUFFIXES = (".txt", ".csv", ".pbtxt", ".names")
_MAX_METADATA_BYTES = 4 << 20
# More such files are annotations, and not class lists.
_MAX_METADATA_FILE_COUNT = 64


def _list_matches(url: str) -> list[RemoteFile]:
    file_system = get_file_system(url)
    is_pattern = not is_http_url(url) and glob.has_magic(url)
    matches = file_system.glob(url, detail=True).values() if is_pattern else [file_system.info(url)]
    entries: list[Any] = []
    for details in matches:
        is_directory = details["type"] == "directory"
        entries += file_system.find(details["name"], detail=True).values() if is_directory else [details]
    if not entries:
        raise FileNotFoundError(url)
    return select_files(url, entries)


def list_files(urls: list[str]) -> list[RemoteFile]:
    """Returns the files that `urls` name or match, and all files below such directories."""
    with ThreadPoolExecutor(_THREAD_COUNT) as pool:
        results = pool.map(
            lambda url: call_with_retries(partial(_list_matches, url), url, LISTING_RETRY_SECONDS), urls
        )
        return [file for files in results for file in files]


def list_metadata_files(directory_url: str) -> list[RemoteFile]:
    """Returns the small text files in a directory and in its parent, as far as they can be listed."""
    files: list[RemoteFile] = []
    for url in [] if is_http_url(directory_url) else [directory_url, posixpath.dirname(directory_url)]:
        if "://" not in url:
            continue
        list_directory = partial(get_file_system(url).ls, url, detail=True)
        try:
            entries = call_with_retries(list_directory, url, LISTING_RETRY_SECONDS)
        except StorageError as error:
            if error.is_input_error:
                continue
            raise
        candidates = [
            file
            for file in select_files(url, entries)
            if file.url.endswith(_METADATA_SUFFIXES) and file.size <= _MAX_METADATA_BYTES
        ]
        files += sorted(candidates, key=lambda file: len(file.url))[:_MAX_METADATA_FILE_COUNT]
    return files
