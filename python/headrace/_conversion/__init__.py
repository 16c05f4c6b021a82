"""Converts the transform objects of other libraries to native transforms, without importing those libraries.

An object is converted only if the native result and the distribution of its parameters are the same.
"""

from . import albumentations, lightly, timm, torchvision
from .base import ImageKind, NotConvertibleError, convert_transform, expand_steps, is_convertible_class
from .lightly import get_view_transforms

__all__ = [
    "ImageKind",
    "NotConvertibleError",
    "albumentations",
    "convert_transform",
    "expand_steps",
    "get_view_transforms",
    "is_convertible_class",
    "lightly",
    "timm",
    "torchvision",
]
