"""Runs a trained model in the caller's process."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ._executable import find_native_executable
from ._native import InputError
from ._sample_conversion import convert_image, is_opaque_rgba, is_pillow_image

# This bounds the memory of the files that one native call holds.
_MAX_CHUNK_SIZE = 256


class Predictor:
    """A trained model with its preprocessing, from `load_model`. Calls from several threads run in turn.

    `classes` has the class names by label. `score_threshold` is the default `min_score` of a detector.
    """

    def __init__(self, run: Path, checkpoint: str, overrides: list[str], trust_code: bool) -> None:
        import torch  # noqa: F401  # The extension module needs its libraries.

        from . import _trainer

        _trainer.install_bridge(os.fsencode(find_native_executable()), True)
        # The model sets its thread's CUDA stream and autograd state, which the caller must not inherit.
        self._executor = ThreadPoolExecutor(1, "headrace-predictor")
        self._native = self._executor.submit(
            _trainer.Predictor, run, checkpoint, overrides, trust_code
        ).result()
        self.classes: list[str] = self._native.get_class_names()
        self.score_threshold: float = self._native.get_score_threshold()

    def predict(self, images: Iterable[Any], *, min_score: float | None = None) -> list[dict[str, Any]]:
        """Returns one dict for each of `images`: arrays, tensors, Pillow images, encoded bytes or paths.

        Integer arrays have the range of their type, and float arrays 0 to 1, unless the run has a
        `value_range`. Boxes with a score below `min_score` are omitted.
        """
        is_single_array = getattr(images, "ndim", 4) < 4 and getattr(images, "dtype", None) != np.dtype(
            object
        )
        if (
            isinstance(images, str | bytes | os.PathLike | Mapping)
            or is_pillow_image(images)
            or is_single_array
        ):
            raise TypeError("predict takes a list of images; pass [image] for a single one")
        score_threshold = self.score_threshold if min_score is None else min_score
        results: list[dict[str, Any]] = []
        remaining_images = iter(images)
        while chunk := [self._convert_image(image) for image in islice(remaining_images, _MAX_CHUNK_SIZE)]:
            results += self._executor.submit(
                self._native.predict_images, chunk, score_threshold, len(results)
            ).result()
        return results

    def _convert_image(self, image: Any) -> Any:
        channel_count = self._native.get_channel_count()
        value = convert_image(image.detach().cpu() if hasattr(image, "detach") else image, channel_count)
        if not isinstance(value, np.ndarray) or value.ndim == 1:
            return bytes(value)
        return np.ascontiguousarray(value[..., :3]) if channel_count <= 3 and is_opaque_rgba(value) else value


def load_model(
    run: str | os.PathLike[str],
    checkpoint: str | os.PathLike[str] = "best",
    device: str = "auto",
    trust_code: bool = False,
) -> Predictor:
    """Loads the model of a run directory.

    `checkpoint` is "best", "last" or a file; "best" is the last one if the run kept no best. `device` is
    "auto", "cpu", "cuda" or "cuda:N". A run that stores code needs `trust_code`, unless this user account
    trained it. Invalid input raises InputError.
    """
    device_type, _, index = str(device).partition(":")
    if index and device_type != "cuda":
        raise InputError(f"device is {device}; use auto, cpu, cuda or cuda:N")
    overrides = [f"device={device_type}", *([f"devices=[{index}]"] if index else [])]
    run_directory = Path(run).expanduser()
    if checkpoint == "best" and not any(run_directory.glob("checkpoints/best-*.safetensors")):
        checkpoint = "last"
    return Predictor(run_directory, os.path.expanduser(checkpoint), overrides, trust_code)
