"""Runs a callable that takes only an image, such as another library's transform, as a transform function."""

import importlib
import inspect
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._native import InputError
from .base import ImageKind, get_class_key, get_name


def takes_only_image(step: Any) -> bool:
    """Returns whether `step` is a callable that cannot be called with (image, generator)."""
    # The `__call__` of a torch module accepts any arguments, so its `forward` is inspected.
    method = getattr(step, "forward", step)
    if not callable(step):
        return False
    if get_class_key(method).startswith(("torchvision.", "albumentations.")):
        return True
    signature = inspect.signature(method)
    return accepts_argument_count(signature, 1) and not accepts_argument_count(signature, 2)


def accepts_argument_count(signature: inspect.Signature, argument_count: int) -> bool:
    try:
        signature.bind(*range(argument_count))
    except TypeError:
        return False
    return True


class PythonStep:
    """Passes the pixels to `step` in the type that it would have received, which `kind` gives."""

    def __init__(self, step: Any, kind: ImageKind) -> None:
        self.__name__ = get_name(step)
        self._step, self._kind = step, kind

    def __call__(self, image: NDArray[Any], target: Any, _generator: Any) -> tuple[Any, None]:
        if target is not None or image.dtype != np.uint8:
            raise InputError(
                "it takes only an 8-bit image, without masks or boxes; wrap it in a function of "
                "(image, target, generator)"
            )
        if any(get_class_key(base).startswith("albumentations.") for base in type(self._step).__mro__):
            return self._step(image=image)["image"], None
        if self._kind == ImageKind.UINT8_TENSOR:
            return self._step(importlib.import_module("torch").from_numpy(image).permute(2, 0, 1)), None
        pixels = image[..., 0] if image.shape[2] == 1 else image
        return self._step(importlib.import_module("PIL.Image").fromarray(pixels)), None
