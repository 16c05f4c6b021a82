"""Runs Python functions as transforms."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._conversion.python_step import accepts_argument_count, takes_only_image
from ._native import InputError
from ._request_workers import RequestHandler
from ._sample_conversion import NativeSample, convert_boxes, convert_mask, convert_pixels, convert_sample_type

USAGE_HINT = "use those of headrace.transforms, or a function of (image, generator)"
# A float result above this is on another scale than 0-1.
_MAX_FLOAT_VALUE = 4
_PROBE_SHAPE = (251, 263, 3)


def _accepts_target(function: Any) -> bool:
    """Returns whether `function` accepts (image, target, generator) rather than (image, generator)."""
    definition = function if inspect.isroutine(function) else type(function)
    name = f"{definition.__module__}.{definition.__qualname__}"
    message = f"{name} is not one of headrace's transforms; {USAGE_HINT}"
    if callable(function) and not takes_only_image(function):
        signature = inspect.signature(getattr(function, "forward", function))
        for argument_count in (2, 3):
            if accepts_argument_count(signature, argument_count):
                return argument_count == 3
    raise TypeError(message)


class FunctionSpecification(NamedTuple):
    """The arguments of a `FunctionHandler`, as a run stores them."""

    function: Callable[..., Any]
    thread_count: int


class FunctionHandler(RequestHandler):
    """Serves the requests for one transform function, for all loaders that use it."""

    def __init__(self, function: Callable[..., Any], thread_count: int) -> None:
        self.function, self.accepts_target = function, _accepts_target(function)
        self.name: str = getattr(function, "__name__", type(function).__name__)
        super().__init__(thread_count)
        self.function_id = self.request_queue.register_function(self.accepts_target)

    def probe_randomness(self) -> tuple[bool, bool]:
        """Returns whether the function draws from its generator, and whether it resizes a test image."""
        image = np.random.default_rng(0).integers(256, size=_PROBE_SHAPE, dtype=np.uint8)
        boxes = {
            "boxes": np.array([[8, 8, 40, 40]], np.float32),
            "labels": np.zeros(1, np.int64),
            "iscrowd": np.zeros(1, bool),
        }
        generator = np.random.default_rng(0)
        initial_state = generator.bit_generator.state
        is_resized = False
        target_lists: list[list[Any]] = [[image[..., 0] % 2], [boxes], [None]]
        for targets in target_lists if self.accepts_target else [[]]:
            # The function may need other inputs. The loader reports its errors on real samples.
            with suppress(Exception):
                result = self.function(image.copy(), *targets, generator)
                is_resized = convert_pixels(result[0] if targets else result).shape[:2] != image.shape[:2]
                break
        return generator.bit_generator.state != initial_state, is_resized

    def get_specification(self) -> FunctionSpecification:
        return FunctionSpecification(self.function, self._thread_count)

    def __reduce__(self) -> tuple[Any, tuple[Any, ...]]:
        return FunctionHandler, (self.function, self._thread_count)

    def format_location(self, request: _native.Request) -> str:
        return f"the transform {self.name}, on sample {request.index} ({request.get_sample_name()})"

    def compute_sample(self, request: _native.Request) -> NativeSample:
        generator = np.random.Generator(np.random.PCG64(request.key))
        input_image = request.get_image()
        if not self.accepts_target:
            return NativeSample(_convert_result(self.function(input_image, generator), input_image))
        result = self.function(input_image, _read_target(request), generator)
        if not isinstance(result, tuple) or len(result) != 2:
            raise InputError(f"the function returned a {type(result).__name__}; return (image, target)")
        image, target = _convert_result(result[0], input_image), result[1]
        if request.target == "mask":
            return NativeSample(image, mask=convert_mask(target, image=image))
        return NativeSample(image, boxes=convert_boxes(target) if request.target == "boxes" else None)


def _check_float_result(result: NDArray[Any]) -> None:
    """Rejects the result of a function that assumes 8-bit pixels. Noise may exceed 0-1, and is clamped."""
    fix = "return floats from 0 to 1, as received for a 16-bit or float image"
    if result.dtype.kind not in "fb":
        raise InputError(f"the image is an array of {result.dtype}; {fix}")
    if (max_value := np.fmax.reduce(result, axis=None)) > _MAX_FLOAT_VALUE:
        raise InputError(f"the image has values up to {max_value:g}; {fix}")


def _convert_result(result: Any, input_image: NDArray[Any]) -> NDArray[Any]:
    channel_count = input_image.shape[2]
    has_input_layout = (
        isinstance(result, np.ndarray) and result.shape[2:] == (channel_count,) and result.size > 0
    )
    pixels = convert_sample_type(result) if has_input_layout else convert_pixels(result)
    if input_image.dtype == np.float32:
        _check_float_result(np.asarray(result))
    elif pixels.dtype == np.uint16:
        pixels = (pixels >> 8).astype(np.uint8)
    elif pixels.dtype != np.uint8:
        raise InputError(
            f"the image is an array of {np.asarray(result).dtype}; return a Pillow image or uint8 pixels "
            "from 0 to 255, and leave ToTensor and Normalize to the loader"
        )
    if channel_count in (1, 3) and pixels.shape[2] == 4:  # The function added alpha.
        return np.ascontiguousarray(pixels[..., :3])
    if pixels.shape[2] != channel_count and not {channel_count, pixels.shape[2]} <= {1, 3}:
        raise InputError(
            f"the image has the shape {pixels.shape}; return {channel_count} channels, as received"
        )
    return pixels


def _read_target(request: _native.Request) -> Any:
    if request.target == "mask":
        return request.get_mask()[..., 0]
    if request.target == "boxes":
        rows = np.array(request.get_boxes()).reshape(-1, 6)
        corners, labels, is_crowd = rows[:, :4], rows[:, 4], rows[:, 5]
        return {
            "boxes": corners.astype(np.float32),
            "labels": labels.astype(np.int64),
            "iscrowd": is_crowd > 0,
        }
    return None
