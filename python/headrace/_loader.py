"""The loader, a replacement for PyTorch's DataLoader."""

import json
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._attachments import AttachmentCollator
from ._distributed import resolve_rank_and_world_size
from ._epoch_iterator import BoundLoader, EpochIterator, EpochState
from ._frameworks import FRAMEWORKS, HOST_DEVICE, parse_device, parse_dtype, resolve_framework
from ._native import InputError
from ._read_only import ReadOnlyAttributes
from ._source_conversion import Indexable, as_source
from ._sources import Source, StrPath
from ._tf_dataset import make_tf_dataset
from ._transform_base import Views, contains_target_function, parse_views, to_json
from ._validation import raise_input_error, require_bool, require_choice, require_fraction, require_int

STATE_VERSION = 1
_MAX_COUNT = 2**62


@dataclass(frozen=True)
class _LoaderKey:
    """The settings that can change after construction. A change rebuilds the native loader."""

    rank: int
    world_size: int
    device: int
    seed: int


class Loader(ReadOnlyAttributes):
    """Yields batches of `(images, targets)`, which worker threads prefetch.

    Each iterator yields one full epoch, and the epoch advances automatically. A batch stays valid for as long
    as it is referenced.

    Args:
        source: A dataset, a path that `headrace.open` accepts, a list of image paths, or any object that
            `PythonDataset` accepts.
        transforms: A list of transforms yields one tensor. A list of lists yields a tuple of views.
        batch_size: The number of samples per batch on this rank.
        shuffle: Whether to reshuffle the samples in each epoch.
        drop_last: Whether to drop the last global batch if it is incomplete.
        seed: Determines the order and the augmentation, together with the epoch and the position. It must be
            the same on all ranks.
        weights: "balanced", or one sampling weight per sample. Samples are then drawn with replacement.
        num_samples: The number of samples per epoch, with `weights`. Defaults to the size of the dataset.
        group_by_width: Whether to batch text lines of similar width together, which reduces padding. Enabled
            by default with `shuffle` or `weights`.
        threads: The number of worker threads. Defaults to the number of cores per local rank.
        prefetch: The number of batches to prefetch.
        cache: Whether to cache decoded images in up to a quarter of the memory per local rank, or the cache
            size in bytes. Defaults to True, except for a `PythonDataset`, whose items may be random.
        device: "cpu", "cuda" for the framework's current GPU, or "cuda:N".
        dtype: "float32", "float16" or "bfloat16", scaled to 0-1 before Normalize, or "uint8".
        layout: "nchw", "nhwc", or "channels_last": torch's NCHW shape on NHWC memory.
        framework: "torch", "numpy", "jax" or "tensorflow". Defaults to torch if installed, else NumPy.
        rank: The rank of this process. By default it is read for each epoch, from the process group or else
            from the environment.
        world_size: The number of ranks. By default it is read in the same way as `rank`.
        return_index: Whether a batch has a third element with each sample's index in the source.
        one_hot: The number of classes, to return masks as one-hot float32 in the layout of the images.
            Ignored pixels are 0 in every channel.
        on_error: "raise" to raise on a corrupt sample, or "skip" to replace it with another sample.
        max_skipped: The fraction of the samples that may be skipped before the loader fails.
        reduced_decode: Whether JPEGs may decode at a smaller scale. This is faster for large images, but
            changes the pixels.
        gpu_decode: The fraction of the JPEG files that the GPU decodes. The default depends on the GPU's
            hardware decoders and on `threads`.
        device_cache: The maximum size in bytes of the GPU cache of decoded images, which is used only if all
            images fit. Defaults to an eighth of the GPU's memory, unless `cache` is disabled.
    """

    _assignment_hint = "pass options to the constructor of a new Loader, and use set_epoch for the epoch"

    def __init__(
        self,
        source: Source | StrPath | Indexable,
        transforms: Views = None,
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        drop_last: bool = False,
        seed: int = 0,
        weights: Literal["balanced"] | ArrayLike | None = None,
        num_samples: int | None = None,
        group_by_width: bool | None = None,
        threads: int | None = None,
        prefetch: int = 2,
        cache: bool | int | None = None,
        device: Any = "cpu",
        dtype: Any = "float32",
        layout: Literal["nchw", "nhwc", "channels_last"] = "nchw",
        framework: Literal["torch", "numpy", "jax", "tensorflow"] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        return_index: bool = False,
        one_hot: int | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        max_skipped: float = 0.01,
        reduced_decode: bool = False,
        gpu_decode: float | None = None,
        device_cache: bool | int | None = None,
    ) -> None:
        self._source = as_source(source)
        self._views, self._returns_view_tuple = parse_views(transforms)
        self._batch_size = require_int("batch_size", batch_size, 1)
        self._shuffle = require_bool("shuffle", shuffle)
        self._drop_last = require_bool("drop_last", drop_last)
        self._seed = require_int("seed", seed, 0, 2**64 - 1)
        self._weights = _parse_weights(weights, self._source)
        if num_samples is not None and weights is None:
            raise_input_error(
                "num_samples", num_samples, "num_samples needs weights; for fewer samples, use Subset"
            )
        self._epoch_sample_count = (
            0 if num_samples is None else require_int("num_samples", num_samples, 1, _MAX_COUNT)
        )
        self._group_by_width = (
            None if group_by_width is None else require_bool("group_by_width", group_by_width)
        )
        self._thread_count = require_int("threads", threads or 0)
        self._prefetch = require_int("prefetch", prefetch, 1)
        if cache is None:
            cache = device_cache is True or not self._source._has_python_items
        self._cache_bytes = None if cache is True else require_int("cache", cache or 0, 0, _MAX_COUNT)
        self._framework = resolve_framework(framework)
        self._device = parse_device(device, self._framework)
        self._dtype = parse_dtype(dtype)
        self._layout = require_choice("layout", str(layout).lower(), ("nchw", "nhwc", "channels_last"))
        if self._layout == "channels_last" and self._framework != "torch":
            raise_input_error("layout", layout, 'only torch supports it; use "nhwc"')
        self._rank = None if rank is None else require_int("rank", rank)
        self._world_size = None if world_size is None else require_int("world_size", world_size, 1)
        self._return_index = require_bool("return_index", return_index)
        if isinstance(one_hot, bool):
            raise_input_error("one_hot", one_hot, "use the number of classes")
        self._one_hot_class_count = 0 if one_hot is None else require_int("one_hot", one_hot, 1, 65535)
        self._on_error = require_choice("on_error", on_error, ("raise", "skip"))
        self._max_skipped = require_fraction("max_skipped", max_skipped)
        self._reduced_decode = require_bool("reduced_decode", reduced_decode)
        self._gpu_decode = None if gpu_decode is None else require_fraction("gpu_decode", gpu_decode)
        self._device_cache_bytes = (
            None
            if device_cache is None or device_cache is True
            else require_int("device_cache", device_cache or 0, 0, _MAX_COUNT)
        )

        self._epoch_state = EpochState()
        self._cached_native: tuple[_LoaderKey, _native.Loader] | None = None
        # Invalid options should fail here, although the rank may not be known yet.
        FRAMEWORKS[self._framework](self._dtype)
        self._is_grouped = self._get_native_loader(
            _LoaderKey(self._rank or 0, self._world_size or (self._rank or 0) + 1, HOST_DEVICE, self._seed)
        ).is_bucketed()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_cached_native": None}

    def _get_native_loader(self, key: _LoaderKey) -> _native.Loader:
        if self._cached_native is None or self._cached_native[0] != key:
            options = _native.LoaderOptions()
            sampler_options = options.sampler
            sampler_options.batch_size = self._batch_size * key.world_size
            sampler_options.shuffle = self._shuffle
            sampler_options.drop_last = self._drop_last
            sampler_options.draw_count = self._epoch_sample_count
            sampler_options.seed = key.seed
            sampler_options.rank = key.rank
            sampler_options.world_size = key.world_size
            sampler_options.group_by_width = self._group_by_width
            if self._weights is not None:
                sampler_options.set_weights(self._weights)
            options.thread_count, options.prefetch_depth = self._thread_count, self._prefetch
            options.cache_bytes = self._cache_bytes
            options.set_device(key.device)
            options.dtype = _native.DType[self._dtype]
            options.layout = _native.Layout.nchw if self._layout == "nchw" else _native.Layout.nhwc
            options.on_error = (
                _native.OnError.skip if self._on_error == "skip" else _native.OnError.raise_error
            )
            options.max_skipped_fraction, options.use_reduced_decode = self._max_skipped, self._reduced_decode
            options.ignore_index = self._source.ignore_index
            options.returns_attachments = self._source._attachment_layout is not None
            options.one_hot_class_count = self._one_hot_class_count
            options.gpu_decode_fraction = self._gpu_decode
            options.device_cache_bytes = self._device_cache_bytes
            self._cached_native = key, _native.Loader(self._source._native, to_json(self._views), options)
        return self._cached_native[1]

    def _bind_loader(self, framework_override: str | None = None) -> BoundLoader:
        adapter = FRAMEWORKS[framework_override or self._framework](self._dtype)
        rank, world_size = resolve_rank_and_world_size(self._rank, self._world_size)
        device = adapter.get_current_gpu() if self._device is None else self._device
        wrap_array, source = adapter.wrap_array, self._source._native
        has_masks, has_labels = source.has_masks(), source.has_labels()
        has_text, has_boxes, has_vectors = source.has_text(), source.has_boxes(), source.has_vectors()
        attachment_layout, ignore_index = self._source._attachment_layout, self._source.ignore_index
        has_target_function = contains_target_function(self._views[0])

        def convert_batch(batch: _native.Batch) -> tuple[Any, ...]:
            views = [wrap_array(view) for view in batch.views]
            if self._layout == "channels_last":
                views = [view.permute(0, 3, 1, 2) for view in views]
            targets = (
                wrap_array(batch.masks) if has_masks else wrap_array(batch.labels) if has_labels else None
            )
            if has_vectors:
                targets = wrap_array(batch.vectors)
            if self._one_hot_class_count and self._layout == "channels_last":
                targets = wrap_array(batch.masks).permute(0, 3, 1, 2)
            if device != HOST_DEVICE and targets is not None:
                targets = adapter.to_device_of(targets, views[0])
            if has_boxes:
                corners, labels, _, box_counts = batch.get_boxes()
                columns = (adapter.split_rows(rows, box_counts, views[0]) for rows in (corners, labels))
                targets = [{"boxes": boxes, "labels": labels} for boxes, labels in zip(*columns, strict=True)]
            if attachment_layout is not None:
                collator = AttachmentCollator(
                    batch, partial(adapter.convert_numpy, images=views[0]), ignore_index, has_target_function
                )
                targets = collator.collate_batch(attachment_layout, len(views[0]), targets)
            if batch.has_widths:
                # The widths stay on the host, where packed sequences and the CTC loss expect lengths.
                targets = {"text": batch.texts if has_text else None, "widths": wrap_array(batch.widths)}
            images = tuple(views) if self._returns_view_tuple else views[0]
            return (images, targets, wrap_array(batch.indices)) if self._return_index else (images, targets)

        return BoundLoader(
            self._get_native_loader(_LoaderKey(rank, world_size, device, self._seed)),
            world_size,
            convert_batch,
        )

    def __iter__(self) -> Iterator[Any]:
        return EpochIterator(self._epoch_state, self._bind_loader)

    def __len__(self) -> int:
        """Returns the number of batches in a full epoch, which is the same on every rank."""
        return self._bind_loader().native.count_remaining_steps(0)

    @property
    def epoch(self) -> int:
        """The epoch that the next iterator yields."""
        return self._epoch_state.start_cursor[0]

    def set_epoch(self, epoch: int) -> None:
        """Sets the epoch of the next iterator. An epoch that was just resumed keeps its position."""
        self._epoch_state.set_epoch(require_int("epoch", epoch, 0, _MAX_COUNT))

    @property
    def dataset(self) -> Source:
        return self._source

    @property
    def batch_size(self) -> int:
        return self._batch_size

    @property
    def sampler(self) -> "_Sampler":
        """An object with `set_epoch`, which Lightning and most DDP loops call on `loader.sampler`."""
        return _Sampler(self.set_epoch)

    def _compute_order_fingerprint(self) -> str:
        order = "shuffled" if self._shuffle else "in order"
        if self._weights is not None:
            sample_count = self._epoch_sample_count or len(self._source)
            order = f"weighted {zlib.crc32(self._weights.data):08x} x {sample_count}"
        if self._is_grouped:
            _, world_size = resolve_rank_and_world_size(self._rank, self._world_size)
            order += f", grouped by width in global batches of {self._batch_size * world_size}"
        return f"{len(self._source)} samples {self._source._fingerprint:016x}, {order}"

    def state_dict(self) -> dict[str, Any]:
        """Returns the state after the last yielded batch. It is JSON-serializable, and equal on all ranks."""
        epoch, position = self._epoch_state.checkpoint_cursor
        order = self._compute_order_fingerprint()
        return {
            "version": STATE_VERSION,
            "epoch": epoch,
            "position": position,
            "seed": self._seed,
            "order": order,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restores the seed and the position, so that the next iterator yields the rest of that epoch.

        The batch size and the world size may differ from those of the loader that saved `state`. If text
        lines are grouped by width, their product must stay the same within an epoch.
        """
        if not isinstance(state, Mapping) or "version" not in state:
            raise_input_error("the state", state, "pass the result of state_dict()")
        if require_int("the state's version", state["version"]) > STATE_VERSION:
            raise_input_error("the state's version", state["version"], "upgrade headrace to read it")
        epoch, position = (
            require_int(f"the state's {key}", state.get(key), 0, _MAX_COUNT) for key in ("epoch", "position")
        )
        seed = require_int("the state's seed", state.get("seed"), 0, 2**64 - 1)
        if position > 0 and state.get("order") != self._compute_order_fingerprint():
            raise InputError(
                f"the state was saved mid-epoch on other data ({state.get('order')}) than this "
                f"loader's ({self._compute_order_fingerprint()}); use the same data, or set_epoch({epoch})"
            )
        self._seed = seed
        self._epoch_state.seek((epoch, position))

    def explain(self, position: int, epoch: int | None = None) -> dict[str, Any]:
        """Describes the sample at `position` of `epoch`, which defaults to the next iterator's epoch.

        Returns its `index`, its `name`, and `views`: for each view, the applied transforms and their sampled
        parameters. Positions count through the global batches, in which rank 0's samples come first.
        """
        epoch = self.epoch if epoch is None else require_int("epoch", epoch, 0, _MAX_COUNT)
        return dict(
            json.loads(
                self._bind_loader().native.explain((epoch, require_int("position", position, 0, _MAX_COUNT)))
            )
        )

    @property
    def skipped(self) -> dict[int, str]:
        """The corrupt samples that this process has replaced so far, as a dict from index to reason."""
        return dict(self._cached_native[1].get_skipped_samples()) if self._cached_native else {}

    @property
    def cached_bytes(self) -> int:
        return self._cached_native[1].get_cached_bytes() if self._cached_native else 0

    def to_tf_dataset(self) -> Any:
        """Returns a `tf.data.Dataset` of known length, which Keras needs under a distribution strategy."""
        if self._device != HOST_DEVICE or self._layout == "channels_last":
            raise InputError('to_tf_dataset requires device="cpu" and the layout "nhwc" or "nchw"')
        return make_tf_dataset(
            self._epoch_state,
            lambda: self._bind_loader("numpy"),
            self._layout,
            self._source._native.has_boxes(),
        )


@dataclass(frozen=True)
class _Sampler:
    set_epoch: Callable[[int], None]


def _parse_weights(weights: Any, source: Source) -> NDArray[np.float64] | None:
    if weights is None:
        return None
    if isinstance(weights, str):
        require_choice("weights", weights, ("balanced",))
        if not source._native.has_labels():
            raise_input_error(
                "weights", weights, "the samples have no labels to balance; pass one weight per sample"
            )
        return source._native.compute_balanced_weights()
    array = np.array(np.asarray(weights), np.float64)
    if array.shape != (len(source),):
        raise InputError(f"weights has the shape {array.shape}; pass one for each of {len(source)} samples")
    return array
