"""Tracks the epoch that each iterator yields, and the cursor that a checkpoint records.

An iterator reads its cursor at its first `next()`, not at `iter()`: Lightning calls `iter()` twice, and
before `set_epoch`. It consumes its epoch once a second batch is requested, so a peek at one batch, which
often happens on only one rank, changes nothing. Every iterator starts at the beginning of an epoch, except
the first that is used after a checkpoint was loaded.
"""

import os
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from . import _native
from ._request_workers import is_sample_error

# (epoch, position), where position is the number of samples that all ranks together have consumed.
Cursor = tuple[int, int]

_PEEK_WARNING_THRESHOLD = 5


class BoundLoader(NamedTuple):
    """A native loader for this process's current rank, and the converter to the user's batch format."""

    native: _native.Loader
    world_size: int
    convert_batch: Callable[[_native.Batch], Any]


class EpochState:
    def __init__(self) -> None:
        self.seek((0, 0))

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {
            "_last_cursor": self.checkpoint_cursor,
            "_active_iterator": None,
            "_peeks": [],
        }

    def seek(self, cursor: Cursor) -> None:
        self.start_cursor = cursor
        """The cursor at which the next iterator starts."""
        self._last_cursor = cursor
        self._active_iterator: weakref.ref[EpochIterator] | None = None
        self._peeks: list[weakref.ref[EpochIterator]] = []
        self._consecutive_peek_count = 0

    def set_epoch(self, epoch: int) -> None:
        # Training loops call set_epoch for the epoch that was just resumed, which must keep its position.
        self.seek(self.start_cursor if epoch == self.start_cursor[0] else (epoch, 0))

    @property
    def checkpoint_cursor(self) -> Cursor:
        """The cursor after the last batch that was returned.

        A peek counts only while its iterator is alive, and never in the middle of another iterator's epoch.
        """
        active_iterator = self._active_iterator() if self._active_iterator else None
        live_peeks = [iterator for peek in self._peeks if (iterator := peek())]
        return (
            live_peeks[-1].cursor
            if live_peeks and (not active_iterator or active_iterator.is_finished)
            else self._last_cursor
        )

    def record_peek(self, iterator: "EpochIterator") -> None:
        """Records an iterator's first step, which does not consume the epoch."""
        self._peeks = [peek for peek in self._peeks if peek()] + [weakref.ref(iterator)]
        self._consecutive_peek_count += 1
        if self._consecutive_peek_count == _PEEK_WARNING_THRESHOLD:
            warnings.warn(
                f"{_PEEK_WARNING_THRESHOLD} consecutive iterators have returned the same first batch, "
                "because a peek at one batch does not advance the epoch; reuse one iterator, exhaust it, "
                "or call set_epoch",
                stacklevel=5,
            )

    def record_step(self, iterator: "EpochIterator") -> None:
        """Records a step that consumes the iterator's epoch."""
        # The user or another iterator may have already changed the start cursor.
        if not iterator.consumes_epoch and self.start_cursor == iterator.initial_cursor:
            self.start_cursor = (iterator.epoch + 1, 0)
        self._last_cursor, self._active_iterator = iterator.cursor, weakref.ref(iterator)
        self._peeks, self._consecutive_peek_count = [], 0


class EpochIterator(Iterator[Any]):
    """Yields the batches of one epoch. After a corrupt sample, it continues with the next batch.

    It is thread-safe: each batch is returned to exactly one thread.
    """

    def __init__(self, epoch_state: EpochState, bind_loader: Callable[[], BoundLoader]) -> None:
        self._epoch_state = epoch_state
        self._bind_loader = bind_loader
        self._bound_loader: BoundLoader | None = None
        self.initial_cursor = self.cursor = (0, 0)
        self._has_stepped = self.consumes_epoch = False
        self.epoch = 0
        # Keyed by process id, because a forked child may inherit a lock that is held.
        self._locks: dict[int, threading.RLock] = {}

    def _start_epoch(self) -> BoundLoader:
        bound_loader = self._bound_loader = self._bind_loader()
        self.initial_cursor = epoch, position = self._epoch_state.start_cursor
        # With drop_last, the samples that remain after a checkpoint may not fill a larger global batch.
        self.cursor = (
            self.initial_cursor if bound_loader.native.count_remaining_steps(position) else (epoch + 1, 0)
        )
        self.epoch = self.cursor[0]
        return bound_loader

    @property
    def is_finished(self) -> bool:
        return self.cursor[0] != self.epoch

    def _advance_cursor(self, cursor: Cursor, bound_loader: BoundLoader) -> None:
        is_first_step = not self._has_stepped
        self.cursor, self._has_stepped = cursor, True
        # A single rank cannot get out of sync, so reading an epoch's only batch consumes the epoch.
        if is_first_step and not (self.is_finished and bound_loader.world_size == 1):
            self._epoch_state.record_peek(self)
        else:
            self._epoch_state.record_step(self)
            self.consumes_epoch = True

    def __next__(self) -> Any:
        with self._locks.setdefault(os.getpid(), threading.RLock()):
            return self._fetch_batch()

    def _fetch_batch(self) -> Any:
        bound_loader = self._bound_loader or self._start_epoch()
        if self.is_finished:
            if not self.consumes_epoch:
                self._advance_cursor(self.cursor, bound_loader)
            raise StopIteration
        try:
            batch = bound_loader.native.get_batch(self.cursor)
        except Exception as error:
            if is_sample_error(error):
                self._advance_cursor(bound_loader.native.get_next_cursor(self.cursor), bound_loader)
            raise
        result = bound_loader.convert_batch(batch)
        self._advance_cursor(batch.next_cursor, bound_loader)
        return result
