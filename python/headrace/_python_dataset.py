"""Adapts datasets that are written in Python."""

import unicodedata
from collections.abc import Mapping, Sequence, Sized
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._native import InputError
from ._request_workers import RequestHandler, format_error, wrap_exception
from ._sample_conversion import (
    NativeSample,
    convert_boxes,
    convert_image,
    convert_label,
    convert_mask,
    convert_text,
    get_default_ignore_index,
    infer_target_kind,
    is_opaque_rgba,
)
from ._source_options import SplitReference, ValueRange
from ._sources import Source, _convert_labels, _make_reference
from ._structured_targets import Attachment, AttachmentLayout, find_per_box_keys, make_attachment
from ._validation import raise_input_error, require_int

IMAGE_KEYS = ("image", "img", "jpg", "jpeg", "png", "webp")
TARGET_KEYS = ("label", "labels", "cls", "target", "mask", "annotation", "text")
# The number of samples that are requested from `__getitems__` at once, over all threads.
_GETITEMS_BATCH_SIZE = 32
_NATIVE_BOX_KEYS = {"boxes", "labels"}


class PythonDataset(Source):
    """Wraps any object with `len()` and integer indexing, such as a torch or Hugging Face dataset.

    An item is an image, `(image, target)` or a dict. An image is a file's bytes or path, a Pillow image, or
    an array. A target is a label, a mask, `{"boxes": xyxy, "labels": ...}`, text, or any numbers, arrays,
    tuples and dicts. A loader fetches every item again in each epoch, unless its cache is enabled.

    Args:
        dataset: The dataset. It is indexed on a dedicated thread, through `__getitems__` if it defines that.
        labels: One label per item, which replaces the item's target.
        image: The image's key in a dict. By default "image" or "img".
        target: The target's key in a dict, a list of keys, or False for none. Defaults to the one
            conventional key that is present, such as "label" or "mask", and otherwise to all other keys.
        classes: The class names. Defaults to those of `dataset`, if it has any.
        value_range: The sample values that map to 0 and 1. By default, inferred from some items.
        channels: Uses the first N channels; 1 converts RGB to grayscale. By default all, and 3 for grayscale.
        like: The training set, whose classes, value range and channels this dataset then has.
        ignore_index: The label of unlabeled mask pixels. By default 255, or 65535 with over 255 classes.
        threads: The number of threads that index `dataset` concurrently. More than 1 requires thread safety.
    """

    _has_python_items = True

    def __init__(
        self,
        dataset: Any,
        labels: ArrayLike | None = None,
        *,
        image: str | None = None,
        target: str | Sequence[str] | bool | None = None,
        classes: Sequence[str] | None = None,
        value_range: ValueRange | None = None,
        channels: int | None = None,
        like: Source | SplitReference | None = None,
        ignore_index: int | None = None,
        threads: int = 1,
    ) -> None:
        if (
            isinstance(dataset, str | bytes)
            or not isinstance(dataset, Sized)
            or not hasattr(dataset, "__getitem__")
        ):
            raise TypeError(
                f"the source is a {type(dataset).__name__}; use one of headrace's, or an object that "
                "has len() and integer indexing"
            )
        if len(dataset) == 0:
            raise InputError(f"the {type(dataset).__name__} has no items; pass a non-empty dataset")
        if isinstance(classes, str):
            raise_input_error("classes", classes, "use a list of class names")
        label_array = _convert_labels(labels, len(dataset))
        reference = _make_reference(like)
        user_options: dict[str, Any] = {
            "value_range": value_range,
            "channels": channels,
            "ignore_index": ignore_index,
        }
        options = reference.merge_options(user_options)
        parser = _ItemParser(
            _disable_image_decoding(dataset),
            image,
            False if labels is not None else target,
            reference.classes or None if classes is None else classes,
            options,
        )
        self._ignore_index, self._attachment_layout = parser.ignore_index, parser.attachment_layout
        self._handler = _DatasetHandler(parser, require_int("threads", threads, 1, 1024))
        target_kind = "label" if labels is not None else parser.target_kind
        native = self._handler.request_queue.make_source(
            parser.name, len(dataset), target_kind, 3, parser.classes, label_array, parser.ignore_index
        )
        item_options: dict[str, Any] = {
            "image": image,
            "target": target,
            "classes": classes,
            "threads": threads,
        }
        rebuild_source = partial(PythonDataset, like=reference, **item_options, **user_options)
        super().__init__(native, (rebuild_source, (dataset, labels)))
        if parser.first_sample is not None and is_opaque_rgba(parser.first_sample.image):
            options.setdefault("channels", 3)
        # Items may be slow to fetch, so the first one alone decides whether more are sampled.
        self._apply_pixel_format(reference, options, probe_count=1)
        parser.accepts_floats = "value_range" in options or "float32" in self._native.get_inferred_options()
        parser.first_sample = None


def _disable_image_decoding(dataset: Any) -> Any:
    """Makes a Hugging Face dataset return encoded images, unless its format or transform needs pixels."""
    if hasattr(dataset, "cast_column") and dataset.format["type"] is None:
        for column, feature in dataset.features.items():
            if (
                type(feature).__name__ == "Image"
                and feature.decode
                and getattr(feature, "mode", None) is None
            ):
                dataset = dataset.cast_column(column, type(feature)(decode=False))
    return dataset


class _ItemParser:
    """Splits items into image and target, by the structure of the first item."""

    def __init__(
        self,
        dataset: Any,
        image: str | None,
        target: str | Sequence[str] | bool | None,
        classes: Sequence[str] | None,
        options: Mapping[str, Any],
    ) -> None:
        self._channel_count = options.get("channels")
        self.accepts_floats = True
        self.dataset, self.name = dataset, type(dataset).__name__
        self._image_key = image
        self._target_key = None if isinstance(target, list | tuple) else target
        self._selected_keys = target if isinstance(target, list | tuple) else None
        self.attachment_layout: AttachmentLayout | None = None
        try:
            first_item = dataset[0]
            if isinstance(first_item, Mapping) and "bytes" not in first_item:
                self._choose_keys(first_item)
            first_target = self._split_item(first_item)[1]
            self.classes = [
                str(class_name)
                for class_name in (self._get_dataset_classes() if classes is None else classes)
            ]
            self._label_by_name = {class_name: label for label, class_name in enumerate(self.classes)}
            self.target_kind = (
                "label"
                if self.classes and infer_target_kind(first_target) == "text"
                else infer_target_kind(first_target)
            )
            default_ignore_index = get_default_ignore_index(len(self.classes))
            self.ignore_index = require_int(
                "ignore_index", options.get("ignore_index", default_ignore_index), -(10**9), 10**9
            )
            self._infer_attachment_layout(first_target)
            # It answers the request for item 0 while the source is constructed, and is None afterward.
            self.first_sample: NativeSample | None = self.parse_item(first_item)
        except Exception as error:
            raise wrap_exception(error, format_error(self.format_location(0), error)) from error

    def format_location(self, index: int) -> str:
        return f"{self.name}[{index}]"

    def _choose_keys(self, item: Mapping[str, Any]) -> None:
        keys = ", ".join(map(repr, item))
        self._image_key = self._image_key or next((key for key in IMAGE_KEYS if key in item), "image")
        if self._image_key not in item:
            raise InputError(
                f"the item has the keys {keys}; select the image key with PythonDataset(image=...)"
            )
        if self._target_key is None and self._selected_keys is None and "boxes" not in item:
            candidate_keys = [key for key in TARGET_KEYS if key in item]
            self._target_key = (
                False if len(item) == 1 else candidate_keys[0] if len(candidate_keys) == 1 else None
            )
        if self._target_key not in (None, False, *item):
            raise InputError(
                f"the item has the keys {keys}; select the target key with target=, or pass target=False"
            )

    def _infer_attachment_layout(self, first_target: Any) -> None:
        if self.target_kind == "structure":
            self.attachment_layout = AttachmentLayout(make_attachment(first_target).target)
        elif self.target_kind == "boxes" and first_target.keys() - _NATIVE_BOX_KEYS:
            per_box_keys = find_per_box_keys(
                lambda index: self._split_item(self.dataset[index])[1], first_target, len(self.dataset)
            )
            self.attachment_layout = AttachmentLayout(per_box_keys=per_box_keys)

    def _get_dataset_classes(self) -> Sequence[Any]:
        features = getattr(self.dataset, "features", None)
        if isinstance(features, Mapping) and self._target_key in features:
            return list(getattr(features[self._target_key], "names", []))
        names = getattr(self.dataset, "classes", None)
        return names if isinstance(names, list | tuple) else []

    def _split_item(self, item: Any) -> tuple[Any, Any]:
        key = self._target_key
        if isinstance(item, tuple | list):
            image, *others = item
            target = tuple(others) if len(others) > 1 else others[0] if others else None
        elif self._image_key is None:
            image, target = item, None
        else:
            image = item[self._image_key]
            target = item[key] if key else {name: item[name] for name in item if name != self._image_key}
        if self._selected_keys is not None:
            if not isinstance(target, Mapping) or not set(self._selected_keys) <= target.keys():
                raise_input_error("target", self._selected_keys, "list keys that every item's dict has")
            target = {name: target[name] for name in self._selected_keys}
        return image, None if key is False else target

    def parse_item(self, item: Any) -> NativeSample:
        image, target = self._split_item(item)
        image = convert_image(image, self._channel_count)
        if not self.accepts_floats and getattr(image, "dtype", None) == np.float32:
            raise InputError(
                "the image has float or signed values, unlike the sampled items, so their range is "
                "unknown; use one dtype for all images, or set value_range"
            )
        if self.target_kind == "label":
            return NativeSample(
                image,
                convert_label(self._label_by_name.get(target, target) if type(target) is str else target),
            )
        if self.target_kind == "mask":
            return NativeSample(image, mask=convert_mask(target, image, self.ignore_index))
        if self.target_kind == "boxes":
            boxes = convert_boxes(target)
            return NativeSample(
                image, boxes=boxes, attachment=self._attach_box_attributes(target, len(boxes))
            )
        if self.target_kind == "structure":
            return NativeSample(image, attachment=make_attachment(target))
        if self.target_kind == "text":
            return NativeSample(image, text=unicodedata.normalize("NFC", convert_text(target)))
        if target is not None:
            raise_input_error("the target", target, "the first item has no target, so no item may have one")
        return NativeSample(image)

    def _attach_box_attributes(self, target: Mapping[str, Any], box_count: int) -> Attachment | None:
        if self.attachment_layout is None:
            return None
        for key in self.attachment_layout.per_box_keys:
            if len(target[key]) != box_count:
                raise InputError(
                    f"the target has {box_count} boxes but {len(target[key])} rows of {key!r}; "
                    "return one row per box"
                )
        # Unlike a tuple, a list is not a container, so its rows can be selected.
        attributes = {
            key: list(value)
            if key in self.attachment_layout.per_box_keys and isinstance(value, tuple)
            else value
            for key, value in target.items()
            if key not in _NATIVE_BOX_KEYS
        }
        return make_attachment(attributes)


class _DatasetHandler(RequestHandler):
    def __init__(self, parser: _ItemParser, thread_count: int) -> None:
        self._parser = parser
        self._get_items = getattr(parser.dataset, "__getitems__", None)
        super().__init__(
            thread_count, 1 if self._get_items is None else max(_GETITEMS_BATCH_SIZE // thread_count, 1)
        )

    def compute_sample(self, request: _native.Request) -> NativeSample:
        if request.index == 0 and self._parser.first_sample is not None:
            return self._parser.first_sample
        return self._parser.parse_item(self._parser.dataset[request.index])

    def format_location(self, request: _native.Request) -> str:
        return self._parser.format_location(request.index)

    def serve_requests(self, requests: list[_native.Request]) -> None:
        served_count = 0
        if self._get_items is not None and len(requests) > 1:
            # After a failure, the remaining items are fetched one by one to identify the failing index.
            with suppress(Exception):
                items = self._get_items([request.index for request in requests])
                for request, item in list(zip(requests, items, strict=True)):
                    self.set_result(request, self._parser.parse_item(item))
                    served_count += 1
        super().serve_requests(requests[served_count:])
