"""The threads that run users' sources and transforms for the loader.

The loader's native threads never acquire the GIL. They post requests, which Python daemon threads serve.
Therefore code that holds the GIL, such as a destructor, never waits for a thread that needs it.
"""

import atexit
import errno
import itertools
import os
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from . import _native
from ._sample_conversion import NativeSample
from ._structured_targets import Attachment

# The maximum time that a fork, or interpreter shutdown, waits for running calls.
_PAUSE_TIMEOUT_SECONDS = 2


@dataclass
class _Failure:
    """An exception from user code, retained for as long as the loader may report it."""

    error: BaseException
    message: str
    native: _native.ReferenceHandle | None = None


@dataclass
class _RetainedAttachment:
    """The attachment of a sample, retained for as long as the loader may put the sample in a batch."""

    attachment: Attachment
    native: _native.ReferenceHandle | None = None


@dataclass
class _Worker:
    request_queue: _native.RequestQueue
    busy_lock: threading.RLock


_handlers: "weakref.WeakSet[RequestHandler]" = weakref.WeakSet()
_workers: dict[int, _Worker] = {}
_failures: "weakref.WeakValueDictionary[int, _Failure]" = weakref.WeakValueDictionary()
_failure_ids = itertools.count()
_attachments: "weakref.WeakValueDictionary[int, _RetainedAttachment]" = weakref.WeakValueDictionary()
_attachment_ids = itertools.count()
_fork_state = threading.local()

describe_traceback: Callable[[BaseException], str] | None = None
"""The trainer sets this, because only the message of a failure reaches its user."""


class RequestHandler(ABC):
    """Serves a request queue until it is garbage collected. Its threads reference it only weakly."""

    def __init__(self, thread_count: int, max_batch_size: int = 1) -> None:
        self.request_queue = _native.RequestQueue()
        self._thread_count, self._max_batch_size = thread_count, max_batch_size
        self._failures: dict[int, _Failure] = {}
        self._attachments: dict[int, _RetainedAttachment] = {}
        self._attachment_limit = 0
        weakref.finalize(self, self.request_queue.close).atexit = False
        _handlers.add(self)
        self._start_workers()

    @abstractmethod
    def compute_sample(self, request: _native.Request) -> NativeSample: ...

    @abstractmethod
    def format_location(self, request: _native.Request) -> str:
        """Returns the prefix of the error message for `request`."""

    def serve_requests(self, requests: list[_native.Request]) -> None:
        for request in requests:
            try:
                self.set_result(request, self.compute_sample(request))
            except BaseException as error:
                self._fail_request(request, error)

    def set_result(self, request: _native.Request, sample: NativeSample) -> None:
        fields = (sample.image, sample.label, sample.mask, sample.boxes, sample.text)
        if sample.attachment is None:
            self.request_queue.set_result(request, *fields, None, None)
            return
        if len(self._attachments) >= self._attachment_limit:
            _discard_unreferenced(self._attachments)
            self._attachment_limit = len(self._attachments) * 5 // 4
        attachment_id = next(_attachment_ids)
        entry = _attachments[attachment_id] = _RetainedAttachment(sample.attachment)
        entry.native = self.request_queue.set_result(
            request, *fields, attachment_id, sample.attachment.get_points()
        )
        self._attachments[attachment_id] = entry

    def _fail_request(self, request: _native.Request, error: BaseException) -> None:
        _discard_unreferenced(self._failures)
        failure_id, failure = (
            next(_failure_ids),
            _Failure(error, format_error(self.format_location(request), error)),
        )
        self._failures[failure_id] = _failures[failure_id] = failure
        message = failure.message.encode(errors="replace")
        failure.native = self.request_queue.set_exception(
            request, message, failure_id, not _is_resource_error(error)
        )

    def _start_workers(self) -> None:
        for _ in range(self._thread_count):
            arguments = weakref.ref(self), self.request_queue, self._max_batch_size
            threading.Thread(target=_run_worker, args=arguments, name="headrace-python", daemon=True).start()


def _discard_unreferenced(entries: dict[int, Any]) -> None:
    for key, entry in entries.copy().items():
        if entry.native and not entry.native.is_referenced():
            entries.pop(key, None)


def get_attachment(attachment_id: int) -> Attachment:
    return _attachments[attachment_id].attachment


def _run_worker(
    handler_ref: "weakref.ref[RequestHandler]", request_queue: _native.RequestQueue, max_batch_size: int
) -> None:
    worker = _workers[threading.get_ident()] = _Worker(request_queue, threading.RLock())
    try:
        while requests := request_queue.pop_requests(max_batch_size):
            with worker.busy_lock:
                if handler := handler_ref():
                    handler.serve_requests(requests)
                del handler
    finally:
        # However this thread exits, no request may keep waiting for it.
        request_queue.close()
        del _workers[threading.get_ident()]


def _is_resource_error(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
    return isinstance(error, MemoryError)


def format_error(location: str, error: BaseException) -> str:
    if describe_traceback is not None:
        return f"{location}: {describe_traceback(error)}"
    return f"{location}: {error}" if type(error) is _native.InputError else f"{location}: {error!r}"


def wrap_exception(error: BaseException, message: str) -> BaseException:
    """Returns an exception with `message`, caused by `error`, and of the same type if possible."""
    wrapped: BaseException = RuntimeError(message)
    # A StopIteration would end the epoch silently.
    if not isinstance(error, StopIteration):
        try:
            same_type_error = type(error)(message)
            wrapped = (
                same_type_error if message in (str(same_type_error), *same_type_error.args[:1]) else wrapped
            )
        except Exception:
            pass  # The exception's constructor requires other arguments.
    wrapped.__cause__ = error
    return wrapped


def get_request_exception(failure_id: int) -> BaseException:
    """Returns the exception that the native module raises for a failed request."""
    failure = _failures[failure_id]
    wrapped = wrap_exception(failure.error, failure.message)
    vars(wrapped)["_is_sample_error"] = True
    return wrapped


def is_sample_error(error: BaseException) -> bool:
    """Returns whether `error` comes from a sample of a batch, rather than from the wait for the batch."""
    return isinstance(error, _native.InputError) or hasattr(error, "_is_sample_error")


def _pause_workers() -> list[_Worker]:
    """Pauses the workers between calls, where they hold no user locks, and returns those that paused."""
    deadline = time.monotonic() + _PAUSE_TIMEOUT_SECONDS
    workers = _workers.copy().values()
    return [
        worker for worker in workers if worker.busy_lock.acquire(timeout=max(deadline - time.monotonic(), 0))
    ]


def _pause_before_fork() -> None:
    # A worker that forks, for a source that starts subprocesses, must not wait for the other workers.
    _fork_state.paused_workers = [] if threading.get_ident() in _workers else _pause_workers()


def _resume_in_parent() -> None:
    for worker in _fork_state.paused_workers:
        worker.busy_lock.release()


def _restart_in_child() -> None:
    _workers.clear()
    for handler in list(_handlers):
        handler.request_queue.reset_after_fork()
        handler._start_workers()


def _shut_down_workers() -> None:
    # A daemon thread that is inside a C++ library at interpreter shutdown may abort the process.
    for worker in _workers.copy().values():
        worker.request_queue.close()
    _pause_workers()


os.register_at_fork(
    before=_pause_before_fork, after_in_parent=_resume_in_parent, after_in_child=_restart_in_child
)
atexit.register(_shut_down_workers)
