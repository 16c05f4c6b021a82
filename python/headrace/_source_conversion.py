"""Converts any supported dataset argument to a `Source`."""

import os
from typing import Any, Protocol

from ._python_dataset import PythonDataset
from ._sources import ImageFiles, Source, StrPath, open


class Indexable(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...


def as_source(source: Source | StrPath | Indexable) -> Source:
    if isinstance(source, Source):
        return source
    if isinstance(source, str | os.PathLike):
        return open(source)
    if isinstance(source, list | tuple) and all(isinstance(path, str | os.PathLike) for path in source):
        return ImageFiles(source)
    return PythonDataset(source)
