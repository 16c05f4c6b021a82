"""The options of a source, and those that it passes to the other splits of its dataset."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

ValueRange = str | Sequence[float] | Mapping[str, Sequence[float]]
"""The type of the `value_range` option: "auto", "dtype", (low, high), or a range for each dtype name."""

# These options define what stored values mean, so all splits of a dataset need the same ones.
_SHARED_KEYS = (
    "value_range",
    "channels",
    "colors",
    "mask_encoding",
    "num_classes",
    "ignore_index",
    "text_direction",
)


@dataclass(frozen=True)
class SplitReference:
    """What `like=` takes from a source. It is pickled in place of that source."""

    classes: Sequence[str] = ()
    user_options: Mapping[str, Any] = field(default_factory=dict)
    inferred_options: str = ""
    """A YAML map."""

    def merge_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Returns `user_options`, updated with the `options` that are not None."""
        return {**self.user_options, **{key: value for key, value in options.items() if value is not None}}


def select_shared_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: options[key] for key in _SHARED_KEYS if key in options}


def _to_json_value(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else os.fspath(value)


def serialize_options(options: Mapping[str, Any]) -> str:
    return json.dumps(options, default=_to_json_value, ensure_ascii=False)
