"""Subsets and random splits of a dataset."""

import math
from collections.abc import Sequence

from numpy.typing import ArrayLike

from ._source_conversion import Indexable, as_source
from ._sources import Source, StrPath
from ._validation import raise_input_error, require_fraction, require_int, require_int_array


class Subset(Source):
    """The samples of `source` at `indices`, in that order. An index may repeat."""

    def __init__(self, source: Source | StrPath | Indexable, indices: ArrayLike) -> None:
        index_array = require_int_array("indices", indices)
        parent = as_source(source)
        super().__init__(parent._native.make_subset(index_array), (Subset, (parent, index_array)), parent)


def random_split(
    source: Source | StrPath | Indexable, lengths: Sequence[float], seed: int = 0
) -> list[Source]:
    """Splits `source` into disjoint random subsets, which are the same on every rank.

    `lengths` are sample counts, or fractions that sum to 1.
    """
    source, seed = as_source(source), require_int("seed", seed, 0, 2**64 - 1)
    if all(hasattr(length, "__index__") for length in lengths):
        sizes = [require_int("a length", length, 1, 2**62) for length in lengths]
    else:
        if not math.isclose(sum(lengths), 1):
            raise_input_error("lengths", lengths, "use counts, or fractions that sum to 1")
        sizes = [math.floor(len(source) * require_fraction("a fraction", length)) for length in lengths]
        for index in range(len(source) - sum(sizes)):
            sizes[index % len(sizes)] += 1
    return [
        Source(subset, (_rebuild_split, (source, sizes, seed, split_index)), source)
        for split_index, subset in enumerate(source._native.split_randomly(sizes, seed))
    ]


def _rebuild_split(source: Source, sizes: list[int], seed: int, split_index: int) -> Source:
    return random_split(source, sizes, seed)[split_index]
