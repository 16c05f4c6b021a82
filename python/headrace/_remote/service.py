"""Serves the requests of `remote::Client`.

Standard input delivers one socket for each request. A request is a line of JSON with an `operation`, which is
a method of `_Operations`, and its `arguments`. The response has any number of lines with a `byte_count`, then
one with an `error` or a `result`, and then the result's binary data.
"""

from __future__ import annotations

import dataclasses
import json
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any


class _CanceledError(BaseException):
    """The client has closed the socket. Retries do not catch it."""


class _Operations:
    """The modules are imported on demand, so that a request reports a missing package."""

    def list_files(self, _: Callable[[int], None], urls: list[str]) -> Any:
        from .listing import list_files

        return list_files(urls)

    def list_metadata_files(self, _: Callable[[int], None], directory_url: str) -> Any:
        from .listing import list_metadata_files

        return list_metadata_files(directory_url)

    def download_file(self, on_progress: Callable[[int], None], file: dict[str, Any], path: str) -> None:
        from .download import download_file
        from .storage import RemoteFile

        download_file(RemoteFile(**file), Path(path), on_progress)

    def read_range(self, _: Callable[[int], None], file: dict[str, Any], start: int, end: int) -> bytes:
        from .download import read_range
        from .storage import RemoteFile

        return read_range(RemoteFile(**file), start, end)

    def download_run(self, on_progress: Callable[[int], None], url: str, path: str, may_exist: bool) -> None:
        from .run import RemoteRun

        self._run = RemoteRun(url, Path(path))
        self._run.download_files(may_exist, on_progress)

    def upload_run(self, on_progress: Callable[[int], None]) -> None:
        self._run.upload_changes(on_progress)


def _serve_request(connection: socket.socket, operations: _Operations) -> None:
    send_lock = threading.Lock()

    def send_response(payload: bytes = b"", **fields: Any) -> None:
        try:
            with send_lock:
                connection.sendall(json.dumps(fields, default=dataclasses.asdict).encode() + b"\n" + payload)
        except OSError as error:
            raise _CanceledError from error

    with connection, connection.makefile("rb") as stream, suppress(_CanceledError):
        try:
            request = json.loads(stream.readline())
            result = getattr(operations, request["operation"])(
                lambda byte_count: send_response(byte_count=byte_count), **request["arguments"]
            )
        except ModuleNotFoundError as error:
            command = f"{sys.executable} -m pip install {error.name}"
            send_response(
                error=f"a URL needs {error.name}; install it with `{command}`", is_input_error=False
            )
        except Exception as error:
            message = " ".join(str(error).split())
            send_response(error=message, is_input_error=getattr(error, "is_input_error", False))
        else:
            send_response(result, result=None) if isinstance(result, bytes) else send_response(result=result)


def main(_: str) -> None:
    # Slurm signals every process of a job, which then uploads its checkpoint.
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP):
        signal.signal(signal_number, signal.SIG_IGN)
    # The libraries log URLs with their credentials.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    operations = _Operations()
    control_socket = socket.socket(fileno=sys.stdin.fileno())
    while descriptors := socket.recv_fds(control_socket, 1, 1)[1]:
        connection = socket.socket(fileno=descriptors[0])
        threading.Thread(target=_serve_request, args=(connection, operations), daemon=True).start()
    os._exit(0)
