"""Exposes a loader's batches as a `tf.data.Dataset`."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._epoch_iterator import BoundLoader, EpochIterator, EpochState
from ._native import InputError
from ._structured_targets import map_leaves


def make_tf_dataset(
    epoch_state: EpochState, bind_loader: Callable[[], BoundLoader], layout: str, has_boxes: bool
) -> Any:
    """Returns a `tf.data.Dataset`. `bind_loader` must return a loader that yields NumPy arrays."""
    tf = importlib.import_module("tensorflow")
    bound_loader = bind_loader()
    first_batch = bound_loader.convert_batch(bound_loader.native.get_batch((epoch_state.start_cursor[0], 0)))
    present_indices = [index for index, item in enumerate(first_batch) if item is not None]

    has_widths = isinstance(first_batch[1], dict) and "widths" in first_batch[1]
    width_axis = (2 if layout == "nhwc" else 3) if has_widths else 0

    def to_tf_element(batch: tuple[Any, ...]) -> Any:
        if has_boxes:
            batch = (batch[0], _make_ragged_targets(tf, batch[1]), *batch[2:])
        elif has_widths and batch[1]["text"] is None:
            batch = (batch[0], {"widths": batch[1]["widths"]}, *batch[2:])
        else:
            batch = (batch[0], map_leaves(_convert_list, batch[1]), *batch[2:])
        return tuple(batch[index] for index in present_indices) if len(present_indices) > 1 else batch[0]

    def make_spec(array: Any) -> Any:
        if isinstance(array, tf.RaggedTensor):
            return tf.RaggedTensorSpec((None, None, *array.shape[2:]), array.dtype, ragged_rank=1)
        shape = [None if axis in (0, width_axis) else size for axis, size in enumerate(array.shape)]
        return tf.TensorSpec(shape, array.dtype)

    signature = tf.nest.map_structure(make_spec, to_tf_element(first_batch))
    dataset = tf.data.Dataset.from_generator(
        lambda: map(to_tf_element, EpochIterator(epoch_state, bind_loader)),
        output_signature=signature,
    )
    if bound_loader.world_size > 1:
        # The batches are already sharded by rank.
        options = tf.data.Options()
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
        dataset = dataset.with_options(options)
    return dataset.apply(
        tf.data.experimental.assert_cardinality(bound_loader.native.count_remaining_steps(0))
    )


def _convert_list(values: Any, key: str) -> Any:
    if not isinstance(values, list):
        return values
    if not all(isinstance(value, str | bytes) for value in values):
        raise InputError(
            f"to_tf_dataset cannot stack the target's {key or 'values'}; use strings, or one array shape"
        )
    return np.array(values, object)


def _make_ragged_targets(tf: Any, targets: list[dict[str, NDArray[Any]]]) -> dict[str, Any]:
    """Returns one ragged tensor per key, because tf.data does not support variable-length lists."""
    box_counts = np.array([len(target["labels"]) for target in targets], np.int64)
    empty_target: dict[str, NDArray[Any]] = {
        "boxes": np.empty((0, 4), np.float32),
        "labels": np.empty(0, np.int64),
    }
    return {
        key: tf.RaggedTensor.from_row_lengths(
            np.concatenate([target[key] for target in (empty_target, *targets)]), box_counts
        )
        for key in empty_target
    }
