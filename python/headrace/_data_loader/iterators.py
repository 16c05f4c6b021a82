"""The iterators of `headrace.DataLoader`."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .fetcher import Fetcher

# A batch with a file that only the dataset's own code reads is loaded serially. Beyond this fraction of such
# batches, PyTorch's workers are faster.
_MAX_FAILED_FRACTION = 0.1


class NativeIterator(Iterator[Any]):
    """Yields the batches of `index_batches`, and keeps `prefetch_count` more in progress."""

    def __init__(
        self,
        fetcher: Fetcher,
        index_batches: Iterator[Sequence[Any]],
        first_key: int,
        prefetch_count: int,
        collate_fn: Callable[[list[Any]], Any] | None,
        load_serially: Callable[[Sequence[Any]], Any],
        start_fallback: Callable[[Iterator[Sequence[Any]]], Iterator[Any]],
    ) -> None:
        """Without `collate_fn`, batches are collated natively. `start_fallback` takes the remaining ones."""
        self._fetcher, self._index_batches, self._prefetch_count = fetcher, index_batches, prefetch_count
        self._collate_fn, self._load_serially, self._start_fallback = (
            collate_fn,
            load_serially,
            start_fallback,
        )
        self._keys = itertools.count(first_key)
        self._pending: deque[tuple[Sequence[Any], Any]] = deque()
        self._batch_count = self._failed_count = 0
        self._fallback_iterator: Iterator[Any] | None = None

    def submit_batches(self) -> None:
        submit_batch = self._fetcher.submit_batch
        for batch in itertools.islice(self._index_batches, self._prefetch_count - len(self._pending)):
            indices = list(batch)
            if self._collate_fn is None:
                self._pending.append((indices, submit_batch(indices, next(self._keys))))
            else:
                # A batch of one sample may have any size.
                self._pending.append(
                    (indices, [submit_batch([index], next(self._keys)) for index in indices])
                )

    def __next__(self) -> Any:
        if self._fallback_iterator is not None:
            return next(self._fallback_iterator)
        self.submit_batches()
        if not self._pending:
            raise StopIteration
        indices, pending = self._pending.popleft()
        self.submit_batches()
        if self._collate_fn is not None:
            return self._collate_fn(list(map(self._fetcher.complete_item, indices, pending)))
        self._batch_count += 1
        return self._fetcher.collate_batch(indices, pending) or self._load_failed_batch(indices)

    def _load_failed_batch(self, indices: Sequence[Any]) -> Any:
        batch = self._load_serially(indices)
        self._failed_count += 1
        if self._failed_count > 1 + _MAX_FAILED_FRACTION * self._batch_count:
            submitted_batches = [submitted_indices for submitted_indices, _ in self._pending]
            self._pending.clear()
            self._fallback_iterator = self._start_fallback(
                itertools.chain(submitted_batches, self._index_batches)
            )
        return batch


class MappedIterator(Iterator[Any]):
    """Applies `function` to each batch. Like PyTorch's iterators, it has a length and survives an error."""

    def __init__(
        self, batches: Iterator[Any], function: Callable[[Any], Any], get_length: Callable[[], int]
    ) -> None:
        self._batches, self._function, self._get_length = batches, function, get_length

    def __next__(self) -> Any:
        return self._function(next(self._batches))

    def __len__(self) -> int:
        return self._get_length()
