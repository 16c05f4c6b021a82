"""The datasets that a loader reads its samples from."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._native import InputError
from ._read_only import ReadOnlyAttributes
from ._sample_conversion import (
    IGNORE_LABEL,
    WIDE_IGNORE_LABEL,
    convert_sample_type,
    encode_mask_labels,
    is_channels_first,
    is_opaque_rgba,
    limit_channels,
)
from ._source_options import SplitReference, ValueRange, select_shared_options, serialize_options
from ._structured_targets import AttachmentLayout
from ._validation import raise_input_error, require_int, require_int_array

StrPath = str | os.PathLike[str]


class Source(ReadOnlyAttributes):
    """A random-access dataset, which is immutable once it is open."""

    _assignment_hint = (
        "pass transforms to Loader, other labels to ImageFiles or PythonDataset, and options to headrace.open"
    )
    _ignore_index = 255
    # Whether the samples come from Python code, which may return something else on each call.
    _has_python_items = False
    # Set if its samples have targets that stay in Python.
    _attachment_layout: AttachmentLayout | None = None
    # The options that the user set, and that `like=` passes on.
    _shared_options: Mapping[str, Any] = {}

    def __init__(
        self,
        native: _native.Source,
        reduce_value: tuple[Any, tuple[Any, ...]],
        parent: "Source | None" = None,
    ) -> None:
        self._native = native
        self._reduce_value = reduce_value
        if parent is not None:
            self._ignore_index, self._has_python_items = parent._ignore_index, parent._has_python_items
            self._shared_options, self._attachment_layout = parent._shared_options, parent._attachment_layout

    def __reduce__(self) -> tuple[Any, tuple[Any, ...]]:
        return self._reduce_value

    def __len__(self) -> int:
        return len(self._native)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self)} samples in {len(self.classes)} classes>"

    def _require_native_targets(self, consumer: str, fix: str) -> None:
        """Raises InputError if `consumer`, which receives only the native targets, would get none."""
        if self._attachment_layout is not None and self._attachment_layout.first_target is not None:
            raise InputError(
                f"the targets are not labels, masks, boxes or text, which {consumer} requires; {fix}"
            )

    @property
    def ignore_index(self) -> int:
        """The value of unlabeled pixels and of padding in the masks of its batches."""
        return self._ignore_index

    @property
    def classes(self) -> list[str]:
        """The class names, indexed by label."""
        return self._native.get_class_names()

    @property
    def channels(self) -> int:
        """The number of channels of its images, before any transform."""
        return self._native.get_channel_count()

    @cached_property
    def value_range(self) -> tuple[float, float] | dict[str, tuple[float, float]]:
        """The sample values that map to 0 and 1, or a dict of them by dtype name if its images mix dtypes."""
        ranges = self._native.get_value_ranges()
        return next(iter(ranges.values())) if len(ranges) == 1 else ranges

    @property
    def remarks(self) -> list[str]:
        """The warnings that were issued when the dataset was opened, such as the number of skipped files."""
        return self._native.get_warnings()

    @property
    def class_to_idx(self) -> dict[str, int]:
        return {name: label for label, name in enumerate(self.classes)}

    @cached_property
    def targets(self) -> NDArray[np.int64] | None:
        """Each sample's label, or None where the samples have none."""
        if not self._native.has_labels():
            return None
        labels = self._native.get_labels()
        labels.flags.writeable = False
        return labels

    @property
    def texts(self) -> list[str] | None:
        """Each sample's transcription, or None where the samples have none. `classes` is their alphabet."""
        return (
            [self._native.get_text(index) for index in range(len(self))] if self._native.has_text() else None
        )

    def boxes(self, index: int) -> dict[str, NDArray[Any]]:
        """Returns a sample's `boxes` [M, 4] as xyxy pixels after EXIF orientation, `labels` and `iscrowd`."""
        if not self._native.has_boxes():
            raise InputError('this dataset has no boxes; if it should, open it with target="boxes"')
        boxes, labels, is_crowd, _ = self._native.get_boxes(range(len(self))[index])
        return {"boxes": boxes, "labels": labels, "iscrowd": is_crowd.astype(bool)}

    @property
    def class_ids(self) -> list[int] | None:
        """The COCO category id of each label, or None for other formats."""
        return self._native.get_class_ids() or None

    def image_id(self, index: int) -> int | str | None:
        """Returns a sample's COCO image id as its file writes it, or None if it has none."""
        return self._native.get_image_id(range(len(self))[index])

    def name(self, index: int) -> str:
        """Returns the name of a sample in messages, which for a file is its path."""
        return self._native.get_sample_name(range(len(self))[index])

    @cached_property
    def _fingerprint(self) -> int:
        return self._native.compute_fingerprint()

    def _apply_pixel_format(
        self, reference: SplitReference, options: Mapping[str, Any], probe_count: int | None = None
    ) -> None:
        """Completes the construction of a source that `open` did not create."""
        self._shared_options = select_shared_options(reference.merge_options(options))
        self._native = self._native.apply_pixel_format(
            serialize_options(self._shared_options), reference.inferred_options, probe_count
        )


def _make_reference(like: Source | SplitReference | None) -> SplitReference:
    if isinstance(like, Source):
        return SplitReference(like.classes, like._shared_options, like._native.get_inferred_options())
    if not isinstance(like, SplitReference | None):
        raise_input_error("like", like, "pass the training set's Source")
    return like or SplitReference()


def _open_native(
    path: StrPath, classes: Sequence[str] | None, reference: SplitReference, **options: Any
) -> _native.Source:
    if isinstance(classes, str):
        raise_input_error("classes", classes, "use a list of class names")
    native = _native.Source.open(
        os.path.expanduser(path),
        serialize_options(options),
        reference.classes if classes is None else classes,
        reference.inferred_options,
    )
    for warning in native.get_warnings():
        warnings.warn(f"{_native.redact_urls(os.fspath(path))}: {warning}", stacklevel=3)
    return native


def _join_absolute_paths(paths: StrPath | Iterable[StrPath]) -> str:
    """Returns the absolute paths as one string, separated by `::`."""
    entries = [paths] if isinstance(paths, str | bytes | os.PathLike) else list(paths)
    if not entries:
        raise_input_error("the list of shards", entries, "pass at least one path")
    path_strings = [os.fsdecode(entry) for entry in entries]
    shard_paths = (
        shard_path
        for path_string in path_strings
        for shard_path in ([path_string] if os.path.exists(path_string) else path_string.split("::"))
    )
    return "::".join(
        _redact_url(shard_path) if "://" in shard_path else os.path.abspath(os.path.expanduser(shard_path))
        for shard_path in shard_paths
    )


def _redact_url(url: str) -> str:
    """A run stores a pickled source, so child processes get the credentials from the environment instead."""
    redacted_url = _native.redact_urls(url)
    if redacted_url != url:
        os.environ[f"HEADRACE_URL_{redacted_url.rpartition('-')[2]}"] = url
    return redacted_url


def open(
    path: StrPath | Iterable[StrPath],
    format: str = "auto",
    classes: Sequence[str] | None = None,
    *,
    like: Source | SplitReference | None = None,
    **options: Any,
) -> Source:
    """Opens any dataset that a recipe's `data.train` accepts. Shards may be a directory, glob or list.

    `format` specifies the format if it cannot be detected from the path. For a validation set, pass the
    training set as `like`, so that both have the same `classes`, `value_range`, `channels` and mask
    encoding. `split` selects "train", "val" or "test" if the path contains several splits, and `target`
    selects "label", "mask", "boxes", "text" or "vector" if the data has several kinds of target. The other
    options are the format options of a recipe's `data`.

    For masks, `num_classes` makes any other label an error, and `ignore_index` is the label of unlabeled
    pixels and of padding: by default 255, or 65535 with over 255 classes.
    """
    for key in ("annotations", "names"):
        if isinstance(options.get(key), str | os.PathLike):
            options[key] = os.path.abspath(os.path.expanduser(options[key]))
        elif options.get(key) is not None:
            raise_input_error(key, options[key], "pass a path; pass a list of class names as `classes`")
    if isinstance(options.get("image_root"), str | os.PathLike):
        options["image_root"] = os.path.abspath(os.path.expanduser(options["image_root"]))
    absolute_path = _join_absolute_paths(path)
    reference = _make_reference(like)
    options = reference.merge_options(options)
    reduce_value = (partial(open, like=reference, **options), (absolute_path, format, classes))
    if not isinstance(path, str | os.PathLike):
        path = absolute_path
    source = Source(_open_native(path, classes, reference, format=format, **options), reduce_value)
    source._shared_options = select_shared_options(options)
    if options.get("ignore_index") is not None:
        source._ignore_index = int(options["ignore_index"])
    elif source._native.has_masks() and (options.get("num_classes") or len(source.classes)) > 255:
        source._ignore_index = 65535
    return source


class ImageFolder(Source):
    """A directory with one subdirectory of images per class, in torchvision's order, or with only images.

    For a validation set, pass the training set as `like`. The options are those of `open`.
    """

    def __init__(
        self,
        root: StrPath,
        *,
        classes: Sequence[str] | None = None,
        value_range: ValueRange | None = None,
        channels: int | None = None,
        like: Source | SplitReference | None = None,
    ) -> None:
        reference = _make_reference(like)
        options = self._shared_options = reference.merge_options(
            {"value_range": value_range, "channels": channels}
        )
        absolute_root = os.path.abspath(os.path.expanduser(root))
        reduce_value = (partial(open, like=reference, **options), (absolute_root, "folder", classes))
        super().__init__(_open_native(root, classes, reference, format="folder", **options), reduce_value)


class _ShardedSource(Source):
    _format: str

    def __init__(
        self, shards: StrPath | Iterable[StrPath], *, classes: Sequence[str] | None = None, **options: Any
    ) -> None:
        source = open(shards, self._format, classes, **options)
        super().__init__(source._native, source._reduce_value, source)


class TFRecordDataset(_ShardedSource):
    """TFRecord files, optionally compressed: a file, a directory, a glob or a list.

    The options are those of `open`. `keys` overrides the default feature names, as in `{"image": "jpeg",
    "label": "class"}`.
    """

    _format = "tfrecord"


class WebDataset(_ShardedSource):
    """Tar files, optionally gzipped: a file, a directory, a glob or a list.

    The options are those of `open`. `keys` overrides the default file extensions, as in `{"mask":
    "label.png"}`.
    """

    _format = "webdataset"


def _convert_labels(labels: ArrayLike | None, image_count: int) -> NDArray[np.int64]:
    if labels is None:
        return np.empty(0, np.int64)
    array = np.asarray(labels)
    array = require_int_array("labels", array[:, 0] if array.shape[1:] == (1,) else array)
    if len(array) != image_count:
        raise InputError(f"there are {len(array)} labels for {image_count} images; pass one label per image")
    return array


class ImageFiles(Source):
    """Image files by path, with an optional label for each. The options are those of `open`."""

    def __init__(
        self,
        paths: Iterable[StrPath],
        labels: ArrayLike | None = None,
        *,
        value_range: ValueRange | None = None,
        channels: int | None = None,
        like: Source | SplitReference | None = None,
    ) -> None:
        if isinstance(paths, str | bytes | os.PathLike):
            raise_input_error(
                "paths", paths, "use a list of paths, or headrace.open for a directory or a list file"
            )
        paths = list(paths)
        reference = _make_reference(like)
        options: dict[str, Any] = {"value_range": value_range, "channels": channels}
        super().__init__(
            _native.Source.from_files(paths, _convert_labels(labels, len(paths))),
            (partial(ImageFiles, like=reference, **options), ()),
        )
        self._apply_pixel_format(reference, options)

    def __reduce__(self) -> tuple[Any, tuple[Any, ...]]:
        # The native table's paths are absolute, and use much less memory than the original list.
        return self._reduce_value[0], ([self.name(index) for index in range(len(self))], self.targets)


class ArrayDataset(Source):
    """Images in memory: [N, H, W, C], [N, C, H, W] or grayscale [N, H, W], with C from 1 to 16.

    `targets` holds labels [N] or masks [N, H, W]. `ignore_index` is the label of unlabeled pixels: by default
    255, or 65535 if the masks have larger labels. The other options are those of `open`. A contiguous
    channels-last array of uint8, uint16 or float32 is not copied, so do not modify it.
    """

    def __init__(
        self,
        images: ArrayLike,
        targets: ArrayLike | None = None,
        *,
        value_range: ValueRange | None = None,
        channels: int | None = None,
        like: Source | SplitReference | None = None,
        ignore_index: int | None = None,
    ) -> None:
        reference = _make_reference(like)
        options = reference.merge_options(
            {"value_range": value_range, "channels": channels, "ignore_index": ignore_index}
        )
        pixels = limit_channels(_convert_images(np.asarray(images)), options.get("channels"))
        if is_opaque_rgba(pixels):
            options.setdefault("channels", 3)
        targets = None if targets is None else np.asarray(targets)
        masks = None
        if targets is not None and targets.ndim == 3:
            if targets.shape != pixels.shape[:3]:
                raise InputError(
                    f"the masks have the shape {targets.shape}; use the images' {pixels.shape[:3]}"
                )
            has_wide_labels = targets.max(initial=0) > IGNORE_LABEL
            options.setdefault("ignore_index", WIDE_IGNORE_LABEL if has_wide_labels else IGNORE_LABEL)
            self._ignore_index = require_int("ignore_index", options["ignore_index"], -(10**9), 10**9)
            masks = encode_mask_labels(targets, self._ignore_index)
        labels = _convert_labels(targets if masks is None else None, len(pixels))
        # With fewer rows than channels, only the original layout is unambiguous.
        pickled_pixels = pixels.transpose(0, 3, 1, 2) if is_channels_first(pixels.shape[1:]) else pixels
        rebuild_source = partial(
            ArrayDataset,
            like=reference,
            value_range=value_range,
            channels=channels,
            ignore_index=ignore_index,
        )
        super().__init__(
            _native.Source.from_arrays(pixels, labels, masks),
            (rebuild_source, (pickled_pixels, targets)),
        )
        self._apply_pixel_format(reference, options)


def _convert_images(images: NDArray[Any]) -> NDArray[Any]:
    if images.dtype.kind not in "buif":
        raise InputError(f"images has the dtype {images.dtype}; use integers or floats")
    if images.ndim not in (3, 4):
        raise InputError(f"images has the shape {images.shape}; use [N, H, W], [N, H, W, C] or [N, C, H, W]")
    if images.ndim == 3:
        return convert_sample_type(images[..., None])
    return convert_sample_type(
        images.transpose(0, 2, 3, 1) if is_channels_first(images.shape[1:]) else images
    )
