"""Separates a dataset from the `torch.utils.data.DataLoader` that a user may pass instead."""

from __future__ import annotations

from collections.abc import Callable, Sized
from dataclasses import dataclass
from typing import Any

from ._native import InputError
from ._sources import Source


@dataclass(frozen=True)
class DatasetArgument:
    """What the trainer takes from `train_data`, `val_data` or a factory's result."""

    dataset: Any
    collate_function: Callable[[list[Any]], Any] | None = None
    worker_count: int = 0
    warnings: tuple[str, ...] = ()


def parse_dataset_argument(value: Any, name: str) -> DatasetArgument:
    """Raises InputError, naming `name`, unless `value` is a Source, a map-style dataset or its DataLoader."""
    from torch.utils import data

    if isinstance(value, DatasetArgument):
        return value
    dataset: Any = value.dataset if isinstance(value, data.DataLoader) else value
    is_indexable = isinstance(dataset, Sized) and hasattr(dataset, "__getitem__")
    if isinstance(dataset, data.IterableDataset | str | bytes) or not (
        is_indexable or isinstance(dataset, Source)
    ):
        raise InputError(
            f"{name} is a {type(dataset).__name__}, which has no random access; pass a path, a headrace "
            "Source, or a dataset with len() and integer indexing, alone or in a DataLoader"
        )
    if len(dataset) == 0:
        raise InputError(f"{name} has no items; pass a non-empty dataset")
    if dataset is value:
        return DatasetArgument(dataset)
    _reject_custom_sampling(value, name)
    ignored_options = [f"batch_size={value.batch_size}"] * (value.batch_size != 1)
    ignored_options += ["worker_init_fn"] * (value.worker_init_fn is not None)
    warning = (
        f"{name} is a DataLoader, whose {' and '.join(ignored_options)} will be ignored; the recipe sets the "
        "batch size and the seed"
    )
    return DatasetArgument(
        dataset,
        None if value.collate_fn is data.default_collate else value.collate_fn,
        value.num_workers,
        (warning,) if ignored_options else (),
    )


def _reject_custom_sampling(loader: Any, name: str) -> None:
    from torch.utils import data

    if loader.batch_sampler is None:
        raise InputError(f"{name} is a DataLoader with batch_size=None; each item must be one sample")
    sampler = loader.batch_sampler
    if type(sampler) is data.BatchSampler:
        sampler = sampler.sampler
    if type(sampler) is data.DistributedSampler:
        return
    is_complete_pass = (
        type(sampler) in (data.SequentialSampler, data.RandomSampler)
        and not getattr(sampler, "replacement", False)
        and len(sampler) == len(loader.dataset)
    )
    if not is_complete_pass:
        raise InputError(
            f"{name} is a DataLoader with a {type(sampler).__name__}, but headrace chooses the samples; "
            "remove the sampler, and use a Subset, data.limit or data.balance instead"
        )
