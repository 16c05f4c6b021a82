"""Converts the transforms of torchvision v1 and v2, whose attributes are named like native arguments."""

import math
from typing import Any

from .. import _native
from .base import (
    STEP_GETTERS,
    Conversion,
    ImageKind,
    Node,
    NotConvertibleError,
    convert_branch,
    convert_color,
    convert_resize_arguments,
    get_interpolation_name,
    make_choice,
    make_node,
    register_converter,
    require_intensities,
    require_kind,
)

_ARGUMENT_NAMES = {
    schema.name: [option.key for option in schema.option_schemas]
    for schema in _native.get_transform_schemas()
}
_GEOMETRIC_NAMES = (
    "CenterCrop",
    "ElasticTransform",
    "Pad",
    "RandomAffine",
    "RandomHorizontalFlip",
    "RandomPerspective",
    "RandomResize",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomShortestSize",
    "RandomVerticalFlip",
    "RandomZoomOut",
    "Resize",
    "ScaleJitter",
)
_COLOR_NAMES = (
    "AugMix",
    "AutoAugment",
    "ColorJitter",
    "GaussianBlur",
    "Grayscale",
    "RGB",
    "RandAugment",
    "RandomAdjustSharpness",
    "RandomAutocontrast",
    "RandomEqualize",
    "RandomGrayscale",
    "RandomInvert",
    "RandomPhotometricDistort",
    "RandomPosterize",
    "TrivialAugmentWide",
)

STEP_GETTERS["torchvision.Compose"] = lambda compose: compose.transforms
STEP_GETTERS["torch.Sequential"] = iter
STEP_GETTERS["torch.Identity"] = STEP_GETTERS["torchvision.Identity"] = lambda _: []


def _is_v2(transform: Any) -> bool:
    return ".v2." in type(transform).__module__


def _copy_arguments(transform: Any, kind: ImageKind, **overrides: Any) -> Node:
    """Returns the native transform of the same name, with the attributes of `transform` as its arguments."""
    name = type(transform).__name__
    try:
        arguments = {key: getattr(transform, key) for key in _ARGUMENT_NAMES[name] if key not in overrides}
    except AttributeError as error:
        raise NotConvertibleError(f"this version of torchvision is not supported ({error})") from None
    if "antialias" in arguments:
        arguments |= convert_resize_arguments(arguments["interpolation"], arguments["antialias"], kind)
    elif "interpolation" in arguments:
        arguments["interpolation"] = get_interpolation_name(arguments["interpolation"])
    if "fill" in arguments:
        arguments["fill"] = convert_color(arguments["fill"], kind)
    return make_node(name, **arguments, **overrides)


@register_converter("torchvision", *_GEOMETRIC_NAMES, "SanitizeBoundingBoxes", "MixUp", "CutMix")
def _convert_same_name(transform: Any, kind: ImageKind) -> Conversion:
    return Conversion([_copy_arguments(transform, kind)], kind)


@register_converter("torchvision", *_COLOR_NAMES)
def _convert_color(transform: Any, kind: ImageKind) -> Conversion:
    require_intensities(kind)
    return _convert_same_name(transform, kind)


@register_converter("torchvision", "RandomCrop")
def _convert_random_crop(transform: Any, kind: ImageKind) -> Conversion:
    padding = transform.padding
    if _is_v2(transform) and padding is not None:
        left, right, top, bottom = padding
        padding = [left, top, right, bottom]
    return Conversion([_copy_arguments(transform, kind, padding=padding)], kind)


@register_converter("torchvision", "FiveCrop")
def _convert_five_crop(transform: Any, kind: ImageKind) -> Conversion:
    if kind != ImageKind.NATIVE:
        raise NotConvertibleError("it returns five images")
    return Conversion([make_node("FiveCrop", size=transform.size)], kind)


@register_converter("torchvision", "RandomIoUCrop")
def _convert_random_iou_crop(transform: Any, kind: ImageKind) -> Conversion:
    return Conversion([_copy_arguments(transform, kind, sampler_options=transform.options)], kind)


@register_converter("torchvision", "RandomChannelPermutation")
def _convert_channel_permutation(transform: Any, kind: ImageKind) -> Conversion:
    return Conversion([_copy_arguments(transform, kind, p=1)], kind)


@register_converter("torchvision", "RandomSolarize")
def _convert_random_solarize(transform: Any, kind: ImageKind) -> Conversion:
    require_intensities(kind)
    threshold = math.ceil(transform.threshold * (1 if kind.is_8_bit else 255))
    return Conversion([_copy_arguments(transform, kind, threshold=threshold)], kind)


@register_converter("torchvision", "GaussianNoise")
def _convert_gaussian_noise(transform: Any, kind: ImageKind) -> Conversion:
    require_kind(kind, ImageKind.FLOAT_TENSOR)
    return _convert_same_name(transform, kind)


@register_converter("torchvision", "RandomErasing")
def _convert_random_erasing(transform: Any, kind: ImageKind) -> Conversion:
    is_random = transform.value is None or isinstance(transform.value, str)
    require_kind(
        kind,
        ImageKind.NORMALIZED_TENSOR,
        ImageKind.FLOAT_TENSOR,
        *([] if is_random else [ImageKind.UINT8_TENSOR]),
    )
    value = "random" if is_random else convert_color(transform.value, kind)
    return Conversion([_copy_arguments(transform, kind, value=value)], kind)


@register_converter("torchvision", "Normalize")
def _convert_normalize(transform: Any, kind: ImageKind) -> Conversion:
    require_kind(kind, ImageKind.FLOAT_TENSOR, ImageKind.NORMALIZED_TENSOR)
    return Conversion([_copy_arguments(transform, kind)], ImageKind.NORMALIZED_TENSOR)


@register_converter("torchvision", "RandomApply")
def _convert_random_apply(transform: Any, kind: ImageKind) -> Conversion:
    nodes = convert_branch(transform.transforms, kind)
    return Conversion([make_node("RandomApply", transforms=nodes, p=transform.p)], kind)


@register_converter("torchvision", "RandomChoice")
def _convert_random_choice(transform: Any, kind: ImageKind) -> Conversion:
    branches = [convert_branch([branch], kind) for branch in transform.transforms]
    return Conversion([make_choice(branches, transform.p)], kind)


@register_converter("timm", "MaybeToTensor")
@register_converter("torchvision", "ToTensor")
def _convert_to_tensor(_: Any, kind: ImageKind) -> Conversion:
    return Conversion([], ImageKind.FLOAT_TENSOR if kind in (ImageKind.NATIVE, ImageKind.PILLOW) else kind)


@register_converter("timm", "MaybePILToTensor")
@register_converter("torchvision", "PILToTensor", "ToImage")
def _convert_to_uint8_tensor(_: Any, kind: ImageKind) -> Conversion:
    return Conversion([], ImageKind.UINT8_TENSOR if kind.is_8_bit else kind)


@register_converter("torchvision", "ToPureTensor")
def _convert_to_pure_tensor(_: Any, kind: ImageKind) -> Conversion:
    return Conversion([], kind)


@register_converter("torchvision", "ToPILImage")
def _convert_to_pillow(transform: Any, kind: ImageKind) -> Conversion:
    require_kind(kind, ImageKind.UINT8_TENSOR)
    if transform.mode is not None:
        raise NotConvertibleError("it sets a mode")
    return Conversion([], ImageKind.PILLOW)


@register_converter("torchvision", "ToDtype", "ConvertImageDtype")
def _convert_dtype(transform: Any, kind: ImageKind) -> Conversion:
    require_kind(kind, ImageKind.UINT8_TENSOR, ImageKind.FLOAT_TENSOR, ImageKind.NORMALIZED_TENSOR)
    if str(transform.dtype) == ("torch.uint8" if kind.is_8_bit else "torch.float32"):
        return Conversion([], kind)
    if str(transform.dtype) != "torch.float32" or not getattr(transform, "scale", True):
        raise NotConvertibleError("it converts to something other than float32 with scale=True")
    return Conversion([], ImageKind.FLOAT_TENSOR)


@register_converter("torchvision", "ImageClassification")
def _convert_classification_preset(preset: Any, kind: ImageKind) -> Conversion:
    """Converts the result of `weights.transforms()`."""
    require_intensities(kind)
    resize_arguments = convert_resize_arguments(preset.interpolation, preset.antialias, kind)
    nodes = [
        make_node("Resize", size=preset.resize_size, **resize_arguments),
        make_node("CenterCrop", size=preset.crop_size),
        make_node("Normalize", mean=preset.mean, std=preset.std),
    ]
    return Conversion(nodes, ImageKind.NORMALIZED_TENSOR)
