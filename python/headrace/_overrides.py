"""Converts the datasets and transforms in `train`'s arguments to values that a recipe can hold."""

from __future__ import annotations

import itertools
import os
import re
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ._code_file import save_object
from ._conversion import get_view_transforms
from ._dataset_argument import parse_dataset_argument
from ._function_transform import FunctionHandler
from ._transform_base import Transform, expand_compose, flatten_transforms, is_compose

_VIEWS_KEY = re.compile(r"data\.(val_)?views\b")
_DATASET_KEYS = ("data.train", "data.val", "data.test")


def _is_transform(value: Any) -> bool:
    return isinstance(value, Transform) or callable(value)


def _is_path_value(value: Any) -> bool:
    """Returns whether a recipe can hold `value` as a dataset: paths, or a factory with its arguments."""
    if isinstance(value, list | tuple):
        return all(isinstance(path, str | os.PathLike) for path in value)
    return value is None or isinstance(value, str | os.PathLike) or type(value) is dict


class OverrideConverter:
    """Saves datasets and transform functions to temporary files, which `exit_stack` deletes."""

    def __init__(self, exit_stack: ExitStack) -> None:
        self._exit_stack = exit_stack

    def convert_value(self, key: str, value: Any) -> Any:
        if key == "data" and isinstance(value, Mapping):
            return {name: self.convert_value(f"data.{name}", part) for name, part in value.items()}
        if key in _DATASET_KEYS and not _is_path_value(value):
            # The run compares the data itself when it resumes.
            argument = parse_dataset_argument(value, key)
            return self._save_code(argument, type(argument.dataset).__name__, has_fingerprint=False)
        if match := _VIEWS_KEY.match(key):
            is_entire_option = match.end() == len(key)
            return self._convert_views(value) if is_entire_option else self._convert_node(value)
        return value

    def _convert_views(self, views: Any) -> Any:
        """Accepts the forms of `Loader`'s transforms, in which recipe entries may also occur."""
        if (view_transforms := get_view_transforms(views)) is not None:
            return [self._convert_list([view]) for view in view_transforms]
        if not isinstance(views, list | tuple):
            return self._convert_list([views]) if _is_transform(views) else views
        has_several_views = any(isinstance(view, list | tuple) for view in views) or (
            len(views) > 1 and all(map(is_compose, views))
        )
        return (
            [self._convert_node(view) for view in views] if has_several_views else self._convert_list(views)
        )

    def _convert_list(self, values: Any) -> list[Any]:
        nodes: list[Any] = []
        # Consecutive objects are converted together, because ToTensor changes what later arguments mean.
        for is_transform, group in itertools.groupby(values, _is_transform):
            items = list(group)
            nodes += map(
                self._convert_node, expand_compose(flatten_transforms(items)) if is_transform else items
            )
        return nodes

    def _convert_node(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return self._convert_list(value)
        if isinstance(value, Mapping):
            if isinstance(handler := value.get("function"), FunctionHandler):
                return {
                    "name": self._save_code(handler.get_specification(), handler.name, has_fingerprint=True)
                }
            return {key: self._convert_node(part) for key, part in value.items()}
        if not _is_transform(value):
            return value
        nodes = self._convert_list([value])
        return nodes if is_compose(value) or len(nodes) != 1 else nodes[0]

    def _save_code(self, value: Any, name: str, has_fingerprint: bool) -> str:
        directory = self._exit_stack.enter_context(tempfile.TemporaryDirectory())
        # The trainer's messages contain the file name.
        path = Path(directory, re.sub(r"\W", "", name) + ".pt")
        save_object(value, path, has_fingerprint)
        return str(path)
