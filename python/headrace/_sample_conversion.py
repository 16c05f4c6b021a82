"""Converts the results of users' sources and transforms to the loader's native types."""

import importlib
import io
import numbers
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._native import InputError
from ._validation import raise_input_error

_EXIF_ORIENTATION = 0x0112
MAX_CHANNEL_COUNT = 16
# The values that mark an ignored pixel in native masks with one and with two bytes per label.
IGNORE_LABEL, WIDE_IGNORE_LABEL = 255, 65535


class NativeSample(NamedTuple):
    """A converted sample, as `RequestHandler.set_result` takes it."""

    image: Any
    label: int = 0
    mask: Any = None
    boxes: NDArray[np.float64] | None = None
    text: str = ""
    attachment: Any = None  # An `Attachment`, with the targets that have no native kind.


def is_pillow_image(value: Any) -> bool:
    return hasattr(value, "getbands")


def _read_encoded_bytes(value: Any) -> Any:
    """Returns the bytes of an encoded image, or None for anything else."""
    if isinstance(value, bytes | bytearray):
        return value
    if isinstance(value, memoryview | np.void):
        return value.tobytes()
    if isinstance(value, str | os.PathLike):
        return Path(value).read_bytes()
    if isinstance(value, Mapping) and "bytes" in value:  # An undecoded Hugging Face image.
        return _read_encoded_bytes(value["path"] if value["bytes"] is None else value["bytes"])
    return None


def _apply_exif_orientation(image: Any) -> Any:
    if image.getexif().get(_EXIF_ORIENTATION, 1) == 1:
        return image
    return importlib.import_module("PIL.ImageOps").exif_transpose(image)


def _has_transparent_pixels(image: Any) -> bool:
    return image.mode in ("RGBA", "LA") and image.getchannel("A").getextrema()[0] < 255


def convert_sample_type(pixels: NDArray[Any]) -> NDArray[Any]:
    """Returns contiguous uint8 or uint16 `pixels` in native byte order, and any other numbers as float32."""
    if pixels.dtype.kind == "u" and pixels.itemsize <= 2:
        return np.require(pixels, pixels.dtype.newbyteorder("="), ("C", "A"))
    with np.errstate(over="ignore"):  # The no-data value of a float64 raster becomes infinite.
        return np.require(pixels, np.float32, ("C", "A"))


def is_channels_first(shape: tuple[int, ...]) -> bool:
    """Returns whether the three dimensions of an image are [C, H, W] rather than [H, W, C]."""
    return shape[2] not in (1, 3) and (shape[0] in (1, 3) or shape[0] < shape[2])


def convert_pixels(value: Any) -> NDArray[Any]:
    """Returns contiguous uint8, uint16 or float32 pixels of shape [height, width, channels]."""
    if is_pillow_image(value):
        value = _apply_exif_orientation(value)
        # Pillow would clip values that are wider than 8 bits.
        value = (
            value if value.mode in ("L", "RGB", "I", "F") or "I;16" in value.mode else value.convert("RGB")
        )
    pixels = np.asarray(value)
    if pixels.dtype.kind not in "buif":
        description = f"a {type(value).__name__}" if pixels.dtype == object else f"an array of {pixels.dtype}"
        raise InputError(
            f"the image is {description}; use encoded bytes, a Pillow image or an array of numbers"
        )
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    # A torch tensor is channels-first, but a NumPy array with a last axis of 4 is RGBA or has 4 bands.
    elif pixels.ndim == 3 and is_channels_first(pixels.shape):
        pixels = pixels.transpose(1, 2, 0) if pixels.shape[2] != 4 or hasattr(value, "permute") else pixels
    if pixels.ndim != 3 or pixels.size == 0:
        raise InputError(f"the image has the shape {pixels.shape}; use [H, W], [H, W, C] or [C, H, W]")
    return convert_sample_type(pixels)


def limit_channels(pixels: NDArray[Any], channel_count: int | None) -> NDArray[Any]:
    """Returns `pixels` with at most `MAX_CHANNEL_COUNT` channels on the last axis.

    The native source selects the first `channel_count` of them. Without `channel_count`, more are an error.
    """
    if pixels.shape[-1] <= MAX_CHANNEL_COUNT:
        return pixels
    if channel_count is None:
        raise InputError(
            f"the pixels have the shape {pixels.shape}, with {pixels.shape[-1]} channels; use at most "
            f"{MAX_CHANNEL_COUNT}, or pass channels=N to use the first N"
        )
    return np.ascontiguousarray(pixels[..., :MAX_CHANNEL_COUNT])


def is_opaque_rgba(pixels: Any) -> bool:
    """Returns whether `pixels` has 4 uint8 channels on its last axis, and the fourth is always 255."""
    has_four_channels = getattr(pixels, "ndim", 1) > 1 and pixels.shape[-1] == 4
    return bool(has_four_channels and pixels.dtype == np.uint8 and pixels[..., 3].min(initial=255) == 255)


def convert_image(value: Any, channel_count: int | None) -> Any:
    """Returns the bytes of an encoded image, or decoded pixels."""
    encoded = _read_encoded_bytes(value)
    if encoded is not None:
        return encoded
    if is_pillow_image(value) and _has_transparent_pixels(value):
        # The native decoder keeps content that exists only in the alpha channel.
        file = io.BytesIO()
        _apply_exif_orientation(value).convert("RGBA").save(file, "PNG", compress_level=0)
        return file.getvalue()
    is_flat = getattr(value, "ndim", 0) == 1 and np.asarray(value).dtype == np.uint8
    return np.ascontiguousarray(value) if is_flat else limit_channels(convert_pixels(value), channel_count)


def convert_label(value: Any) -> int:
    scalar = (
        value if isinstance(value, int) or not hasattr(value, "shape") else np.asarray(value).squeeze()[()]
    )
    if not isinstance(scalar, numbers.Integral | np.bool_):
        raise_input_error("the label", value, "use an integer, or pass the class names as classes=")
    return int(scalar)


def get_default_ignore_index(class_count: int) -> int:
    return WIDE_IGNORE_LABEL if class_count > IGNORE_LABEL else IGNORE_LABEL


def encode_mask_labels(labels: NDArray[Any], ignore_index: int) -> NDArray[np.uint8]:
    """Returns contiguous `labels` with a new last axis, which holds the 1 or 2 bytes of each."""
    if labels.dtype == np.uint8 and ignore_index == IGNORE_LABEL:
        return np.ascontiguousarray(labels)[..., None]
    is_labeled = labels != ignore_index
    max_label = labels.max(where=is_labeled, initial=0)
    # With more than 255 classes, 255 could be a class as well as the marker of ignored pixels.
    label_limit = IGNORE_LABEL if ignore_index == IGNORE_LABEL else WIDE_IGNORE_LABEL
    if (
        labels.dtype.kind not in "iub"
        or labels.min(where=is_labeled, initial=0) < 0
        or max_label >= label_limit
    ):
        raise InputError(
            f"the mask has {labels.dtype} values from {labels.min()} to {labels.max()}; use integers "
            f"from 0 to {label_limit - 1}, and {ignore_index} to ignore a pixel, or set another ignore_index"
        )
    encoded_labels = labels.astype(np.uint8 if max_label < IGNORE_LABEL else np.uint16, order="C")
    encoded_labels[~is_labeled] = IGNORE_LABEL if max_label < IGNORE_LABEL else WIDE_IGNORE_LABEL
    return encoded_labels[..., None].view(np.uint8)


def is_encoded_mask(value: Any) -> bool:
    if isinstance(value, str):
        return value.lower().endswith(".png")
    is_undecoded_image = isinstance(value, Mapping) and "bytes" in value
    return is_undecoded_image or isinstance(value, bytes | bytearray | memoryview | np.void | os.PathLike)


def decode_array(value: Any) -> NDArray[Any]:
    """Returns the stored values of an array, a Pillow image or an encoded image, after EXIF orientation."""
    if (encoded := _read_encoded_bytes(value)) is not None:
        value = importlib.import_module("PIL.Image").open(io.BytesIO(encoded))
    return np.asarray(_apply_exif_orientation(value) if is_pillow_image(value) else value)


def convert_mask(value: Any, image: Any, ignore_index: int = IGNORE_LABEL) -> Any:
    """Returns the result of `encode_mask_labels`, or the mask's bytes if it and `image` are encoded."""
    encoded = _read_encoded_bytes(value)
    if encoded is not None and getattr(image, "ndim", 1) == 1:
        return encoded
    mask = decode_array(value if encoded is None else encoded)
    if mask.ndim == 3 and 1 in (mask.shape[0], mask.shape[2]):
        mask = mask[..., 0] if mask.shape[2] == 1 else mask[0]
    if mask.ndim != 2 or mask.size == 0:
        raise InputError(f"the mask has the shape {mask.shape}; use [H, W], with a label for each pixel")
    return encode_mask_labels(mask, ignore_index)


def convert_boxes(value: Any) -> NDArray[np.float64]:
    """Returns an array [N, 6] whose rows are x1, y1, x2, y2, label and iscrowd."""
    if not isinstance(value, Mapping) or "boxes" not in value or "labels" not in value:
        raise_input_error(
            "the target", value, 'pass boxes as {"boxes": [N, 4] of x1, y1, x2, y2 in pixels, "labels": [N]}'
        )
    corners, labels = np.asarray(value["boxes"], np.float64), np.asarray(value["labels"])
    is_crowd = np.asarray(value.get("iscrowd", np.zeros(labels.shape)))
    if corners.size == labels.size == 0:
        return np.empty((0, 6))
    if labels.ndim != 1 or corners.shape != (len(labels), 4) or is_crowd.shape != labels.shape:
        raise InputError(
            f"boxes of the shape {corners.shape} have labels of {labels.shape}; use [N, 4] and [N]"
        )
    if labels.dtype.kind not in "iu" or labels.min() < 0:
        raise_input_error("the boxes' labels", labels.tolist(), "use non-negative integers")
    is_valid = np.isfinite(corners).all(axis=1) & (corners[:, 2:] >= corners[:, :2]).all(axis=1)
    if not is_valid.all():
        raise_input_error(
            "a box", corners[~is_valid][0].tolist(), "use x1, y1, x2, y2, and not a width and a height"
        )
    return np.ascontiguousarray(np.column_stack([corners, labels, is_crowd]), np.float64)


def convert_text(value: Any) -> str:
    if not isinstance(value, str):
        raise_input_error("the text", value, "use a str")
    return value


def infer_target_kind(target: Any) -> str:
    """Returns "label", "mask", "boxes", "text", "structure" for any other target, or "" for None."""
    if target is None:
        return ""
    if is_encoded_mask(target) or (is_pillow_image(target) and target.mode != "F"):
        return "mask"
    if isinstance(target, str):
        return "text"
    if isinstance(target, Mapping):
        return "boxes" if "boxes" in target else "structure"
    if not isinstance(target, int) and not hasattr(target, "shape"):
        return "structure"
    array = np.asarray(target)
    if array.dtype.kind not in "biu":
        return "structure"
    return "mask" if array.ndim >= 2 else "label" if array.size == 1 else "structure"
