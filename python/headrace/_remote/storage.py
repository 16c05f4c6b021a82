"""Lists and reads remote files, with retries."""

from __future__ import annotations

import asyncio
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import fsspec  # type: ignore[import-untyped]

_Result = TypeVar("_Result")

# A listing fails soon, since its URL may be wrong. A transfer outlasts a short outage.
LISTING_RETRY_SECONDS = 10.0
TRANSFER_RETRY_SECONDS = 300.0
_MIN_BACKOFF_SECONDS = 0.05
_MAX_BACKOFF_SECONDS = 15.0
_SOCKET_TIMEOUT_SECONDS = 60
_VERSION_KEYS = ("ETag", "generation", "blob_id", "etag", "Last-Modified", "mtime")
_RETRIED_CLIENT_STATUSES = (408, 429)


class StorageError(Exception):
    """A failure that a retry does not repair. Its message names the URL."""

    def __init__(self, message: str, is_input_error: bool = False) -> None:
        super().__init__(message)
        self.is_input_error = is_input_error


@dataclass(frozen=True)
class RemoteFile:
    url: str
    size: int
    version: str


def is_http_url(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def get_file_system(url: str) -> Any:
    scheme = url.partition("://")[0]
    options: dict[str, Any] = {"use_listings_cache": False}
    if is_http_url(url):
        import aiohttp

        timeout = aiohttp.ClientTimeout(
            sock_connect=_SOCKET_TIMEOUT_SECONDS, sock_read=_SOCKET_TIMEOUT_SECONDS
        )
        # A signature covers the URL exactly as it is encoded.
        options |= {"encoded": "?" in url, "client_kwargs": {"timeout": timeout, "trust_env": True}}
    try:
        return fsspec.filesystem(scheme, **options)
    except (ImportError, ValueError) as error:
        raise StorageError(f"{url} cannot be opened: {error}", is_input_error=True) from error


def _find_permanent_cause(error: BaseException) -> str | None:
    """Returns the cause of a failure that the user must repair, or None if a retry may succeed."""
    # fsspec's HTTP client reports every failure as a FileNotFoundError that is caused by the actual one.
    cause = error.__cause__ if isinstance(error, FileNotFoundError) else error
    status = getattr(cause, "status", 0) or getattr(getattr(cause, "response", None), "status_code", 0)
    if status or type(cause).__module__.startswith("aiohttp") or isinstance(cause, asyncio.TimeoutError):
        is_permanent = 400 <= status < 500 and status not in _RETRIED_CLIENT_STATUSES
        return f"the server responds with HTTP status {status}" if is_permanent else None
    if isinstance(error, FileNotFoundError):
        return "it does not exist; check the URL"
    if isinstance(error, PermissionError) or "Credential" in type(error).__name__:
        return f"access is denied ({error}); check the credentials"
    return None


def call_with_retries(function: Callable[[], _Result], url: str, retry_seconds: float) -> _Result:
    """Calls `function`, which accesses `url`, until it succeeds or has failed for `retry_seconds`."""
    deadline = None
    backoff_seconds = _MIN_BACKOFF_SECONDS
    while True:
        try:
            return function()
        except StorageError:
            raise
        except Exception as error:
            if cause := _find_permanent_cause(error):
                raise StorageError(f"{url} cannot be accessed: {cause}", is_input_error=True) from error
            deadline = deadline or time.monotonic() + retry_seconds
            if time.monotonic() >= deadline:
                details = error.__cause__ or error
                raise StorageError(
                    f"{url} cannot be accessed after retries: {type(details).__name__}: {details}"
                ) from error
        time.sleep(backoff_seconds * random.uniform(0.5, 1))
        backoff_seconds = min(2 * backoff_seconds, _MAX_BACKOFF_SECONDS)


def describe_file(url: str, details: dict[str, Any]) -> RemoteFile:
    """Converts the result of fsspec's `info`, for a file that was found through `url`."""
    if details["size"] is None:
        raise StorageError(
            f"{url} has no Content-Length; download it, and pass its path", is_input_error=True
        )
    version = next((str(details[key]).strip('"') for key in _VERSION_KEYS if details.get(key)), "")
    file_url = url if is_http_url(url) else f"{url.partition('://')[0]}://{details['name']}"
    return RemoteFile(file_url, details["size"], version)


def stat_file(url: str) -> RemoteFile:
    def get_details() -> Any:
        return get_file_system(url).info(url, **({"refresh": True} if url.startswith("hf:") else {}))

    return describe_file(url, call_with_retries(get_details, url, TRANSFER_RETRY_SECONDS))


def select_files(url: str, entries: Any) -> list[RemoteFile]:
    """Returns the files among fsspec's `entries`. An object whose name ends in a slash marks a directory."""
    return [
        describe_file(url, details)
        for details in entries
        if details["type"] == "file" and not details["name"].endswith("/")
    ]
