"""headrace: a fused image loader and a trainer for vision models."""

import importlib
from typing import TYPE_CHECKING

from . import distributed, transforms
from ._callbacks import Event
from ._loader import Loader
from ._module_io import load_weights, save_module
from ._native import InputError, __version__
from ._pack import PackSummary, pack
from ._predictor import Predictor, load_model
from ._python_dataset import PythonDataset
from ._sources import ArrayDataset, ImageFiles, ImageFolder, Source, TFRecordDataset, WebDataset
from ._sources import open as open  # Not in __all__, where `import *` would hide the built-in.
from ._subsets import Subset, random_split
from ._train import BestEpoch, TrainResult, train
from ._wandb import WandbCallback

__all__ = [
    "ArrayDataset",
    "BestEpoch",
    "Event",
    "ImageFiles",
    "ImageFolder",
    "InputError",
    "Loader",
    "PackSummary",
    "Predictor",
    "PythonDataset",
    "Source",
    "Subset",
    "TFRecordDataset",
    "TrainResult",
    "WandbCallback",
    "WebDataset",
    "__version__",
    "distributed",
    "load_model",
    "load_weights",
    "pack",
    "random_split",
    "save_module",
    "train",
    "transforms",
]

# These classes need torch, so they are imported on first use, and are not in __all__.
if TYPE_CHECKING:
    from ._data_loader import DataLoader as DataLoader
    from ._task import Task as Task
else:

    def __getattr__(name: str) -> object:
        module_name = {"DataLoader": "._data_loader", "Task": "._task"}.get(name)
        if module_name is None:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(module_name, __name__), name)
