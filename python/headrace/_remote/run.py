"""Synchronizes a run in object storage with its local working copy."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path, PurePosixPath

from fsspec.callbacks import Callback  # type: ignore[import-untyped]

from .download import ProgressCallback, download_file
from .storage import (
    LISTING_RETRY_SECONDS,
    TRANSFER_RETRY_SECONDS,
    RemoteFile,
    StorageError,
    call_with_retries,
    get_file_system,
    select_files,
)

# An upload to these replaces an object atomically.
_SCHEMES = ("s3://", "gs://", "gcs://")
_STATUS_NAME = "run.json"
_LAST_CHECKPOINT_NAME = "checkpoints/last.safetensors"
_TOP_LEVEL_NAMES = (
    *(_STATUS_NAME, "recipe.yaml", "metrics.jsonl", "steps.jsonl", "report.html"),
    *("checkpoints", "tensorboard", "samples"),
)
_THREAD_COUNT = 4


def _is_run_file(name: str) -> bool:
    parts = PurePosixPath(name).parts
    return parts[0] in _TOP_LEVEL_NAMES and not any(part.startswith(".") for part in parts)


def _get_local_version(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


class RemoteRun:
    """A run that `download_files` copies to `directory`, and `upload_changes` copies back."""

    def __init__(self, url: str, directory: Path) -> None:
        if not url.startswith(_SCHEMES):
            raise StorageError(f"{url} cannot store a run; use an s3:// or gs:// URL", is_input_error=True)
        self._url = url
        self._directory = directory
        self._file_system = get_file_system(url)
        self._uploaded_versions: dict[str, tuple[int, int, int]] = {}
        self._status_file: RemoteFile | None = None

    def _list_files(self, retry_seconds: float) -> dict[str, RemoteFile]:
        find_files = partial(self._file_system.find, self._url, detail=True)
        files = select_files(self._url, call_with_retries(find_files, self._url, retry_seconds).values())
        names = (file.url.removeprefix(self._url + "/") for file in files)
        return {name: file for name, file in zip(names, files, strict=True) if _is_run_file(name)}

    def download_files(self, may_exist: bool, on_progress: ProgressCallback) -> None:
        files = self._list_files(LISTING_RETRY_SECONDS)
        if files and not may_exist:
            raise StorageError(
                f"{self._url} already contains a run; add --resume to continue it, or choose another --out",
                is_input_error=True,
            )
        self._status_file = files.get(_STATUS_NAME)
        for name, file in files.items():
            path = self._directory / name
            path.parent.mkdir(parents=True, exist_ok=True)
            download_file(file, path, on_progress)
            self._uploaded_versions[name] = _get_local_version(path)

    def _upload_file(self, name: str, on_progress: ProgressCallback) -> None:
        path, url = self._directory / name, f"{self._url}/{name}"
        version = _get_local_version(path)
        if version == self._uploaded_versions.get(name):
            return
        if name.startswith("checkpoints/"):
            callback = Callback(hooks={"progress": lambda *_, **__: on_progress(0)})
            upload = partial(self._file_system.put_file, str(path), url, callback=callback)
        else:
            # A log grows during its upload.
            upload = partial(self._file_system.pipe_file, url, path.read_bytes())
        call_with_retries(upload, url, TRANSFER_RETRY_SECONDS)
        self._uploaded_versions[name] = version

    def _upload_status(self, on_progress: ProgressCallback) -> None:
        if self._list_files(TRANSFER_RETRY_SECONDS).get(_STATUS_NAME) != self._status_file:
            raise StorageError(f"another job has written to {self._url}")
        self._upload_file(_STATUS_NAME, on_progress)
        self._status_file = self._list_files(TRANSFER_RETRY_SECONDS).get(_STATUS_NAME)

    def upload_changes(self, on_progress: ProgressCallback) -> None:
        paths = (path for path in self._directory.rglob("*") if path.is_file())
        names = set(filter(_is_run_file, (path.relative_to(self._directory).as_posix() for path in paths)))
        self._upload_status(on_progress)
        # A checkpoint needs its logs and its code, except that logs without any checkpoint are an error.
        has_checkpoint = _LAST_CHECKPOINT_NAME in self._uploaded_versions
        prerequisites = {name for name in names if has_checkpoint or name.startswith("checkpoints/")}
        last_checkpoint = names & {_LAST_CHECKPOINT_NAME}
        with ThreadPoolExecutor(_THREAD_COUNT) as pool:
            for group in (prerequisites - last_checkpoint, last_checkpoint, names - prerequisites):
                list(pool.map(partial(self._upload_file, on_progress=on_progress), group))
        for name in self._uploaded_versions.keys() - names:
            url = f"{self._url}/{name}"
            call_with_retries(partial(self._file_system.rm_file, url), url, TRANSFER_RETRY_SECONDS)
            del self._uploaded_versions[name]
