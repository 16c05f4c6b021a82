"""Writes a dataset as a single pack file."""

import os
from typing import NamedTuple

from ._source_conversion import Indexable, as_source
from ._sources import Source, StrPath
from ._validation import require_int


class PackSummary(NamedTuple):
    samples: int
    tiled: int
    """The number of JPEGs for which a crop decodes only the tiles that it overlaps."""
    shrunk: int
    """The number of images that `max_side` downscaled."""
    bytes: int


def pack(
    source: Source | StrPath | Indexable,
    path: StrPath,
    *,
    max_side: int | None = None,
    threads: int | None = None,
) -> PackSummary:
    """Writes `source` as one file, which yields the same pixels and faster crops. Read it with `open`.

    `max_side` downscales larger images, which changes their pixels. The file is written atomically.
    """
    side_limit = 0 if max_side is None else require_int("max_side", max_side, 1)
    thread_count = require_int("threads", threads or 0)
    source = as_source(source)  # A PythonDataset serves requests only while it is referenced.
    source._require_native_targets(
        "a pack", "select one with PythonDataset(target=...), or pass target=False"
    )
    return PackSummary(*source._native.write_pack(os.path.expanduser(path), side_limit, thread_count))
