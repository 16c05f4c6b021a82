"""The processes that build the batches of a dataset with its own transforms."""

from __future__ import annotations

import ctypes
import os
import signal
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import torch

from ._native import InputError
from ._shared_batch import BatchSlot, BatchWriter
from ._task_batch import Allocator
from ._worker import describe_exception

BatchFunction = Callable[[list[int], list[int], Allocator], Any]
"""Returns the batch for the sample indices and their seeds."""

_PREFETCH_DEPTH = 2
# The trainer holds the current batch, and on a GPU two earlier ones. Batches beyond these are copied.
_MAX_SHARED_BATCH_COUNT = 3
_POLL_SECONDS = 0.5
_PR_SET_PDEATHSIG = 1


class DatasetError(RuntimeError):
    """A failure of the user's dataset. The message contains its traceback."""


@dataclass
class _Worker:
    process_id: int
    connection: Connection
    exit_code: int | None = None

    def poll_exit(self, options: int = os.WNOHANG) -> bool:
        if self.exit_code is None:
            process_id, status = os.waitpid(self.process_id, options)
            self.exit_code = os.waitstatus_to_exitcode(status) if process_id != 0 else None
        return self.exit_code is not None


class BatchWorkers:
    """Forked processes that serve requests in turn. They end with `close`, or with the creating thread."""

    def __init__(self, build_batch: BatchFunction, worker_count: int, dataset_name: str) -> None:
        self.capacity = _PREFETCH_DEPTH * worker_count
        self._dataset_name = dataset_name
        self._slots = [BatchSlot() for _ in range(self.capacity + _MAX_SHARED_BATCH_COUNT)]
        self._pending_requests: deque[tuple[_Worker, int]] = deque()
        self._workers: deque[_Worker] = deque()
        # A request to a worker that has exited must not end this process.
        signal.signal(signal.SIGPIPE, signal.SIG_IGN)
        parent_id = os.getpid()
        for _ in range(worker_count):
            connection, child_connection = Pipe()
            process_id = os.fork()
            if process_id == 0:
                _run_worker(build_batch, self._slots, child_connection, parent_id)
            child_connection.close()
            self._workers.append(_Worker(process_id, connection))

    def submit_request(self, indices: list[int], seeds: list[int]) -> None:
        """Requests a batch. At most `capacity` requests may be pending."""
        pending_indices = {slot_index for _, slot_index in self._pending_requests}
        slot_index = next(
            index
            for index, slot in enumerate(self._slots)
            if index not in pending_indices and not slot.is_in_use()
        )
        worker = self._workers[0]
        self._workers.rotate(-1)
        self._pending_requests.append((worker, slot_index))
        # `receive_batch` reports a worker that has exited, in the order of the requests.
        with suppress(ConnectionError):
            worker.connection.send((slot_index, indices, seeds))

    def receive_batch(self) -> Any:
        """Waits for the batch of the oldest pending request."""
        worker, slot_index = self._pending_requests.popleft()
        reply = self._wait_for_reply(worker)
        if isinstance(reply, Exception):
            raise reply
        shared_count = sum(slot.is_in_use() for slot in self._slots)
        return self._slots[slot_index].read_batch(reply[0], reply[1], shared_count >= _MAX_SHARED_BATCH_COUNT)

    def close(self) -> None:
        for worker in self._workers:
            if worker.exit_code is None:
                os.kill(worker.process_id, signal.SIGKILL)
        for worker in self._workers:
            worker.poll_exit(options=0)
            worker.connection.close()

    def _wait_for_reply(self, worker: _Worker) -> Any:
        try:
            # A subprocess of the dataset may keep the connection open after the worker has exited.
            while not worker.connection.poll(_POLL_SECONDS):
                if worker.poll_exit():
                    raise EOFError
            return worker.connection.recv()
        except (EOFError, ConnectionError):
            worker.poll_exit(options=0)
        exit_code = worker.exit_code or 0
        cause = (
            f"exited with status {exit_code}"
            if exit_code >= 0
            else f"was killed by {signal.Signals(-exit_code).name}"
        )
        hint = ", possibly because the host ran out of memory" if exit_code == -signal.SIGKILL else ""
        raise DatasetError(f"a worker process of {self._dataset_name} {cause}{hint}")


def _run_worker(
    build_batch: BatchFunction, slots: list[BatchSlot], connection: Connection, parent_id: int
) -> NoReturn:
    try:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
        torch.set_num_threads(1)
        while os.getppid() == parent_id:
            slot_index, indices, seeds = connection.recv()
            reply: tuple[int, int] | Exception
            try:
                writer = BatchWriter(slots[slot_index])
                reply = writer.write_batch(build_batch(indices, seeds, writer.allocate_tensor))
            except (InputError, DatasetError) as error:
                reply = error
            except BaseException as error:
                reply = DatasetError(f"a batch cannot be sent to the trainer: {describe_exception(error)}")
            connection.send(reply)
    finally:
        os._exit(1)
