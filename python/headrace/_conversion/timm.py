"""Converts the transforms that timm's `create_transform` builds."""

import math
from typing import Any

from .base import (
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
    require_kind,
)

# TimmAugmentOp draws a uniform magnitude above 100, and JSON has no infinity.
_UNIFORM_MAGNITUDE_STD = 1000


def _list_interpolations(interpolation: Any) -> list[Any]:
    """timm draws from a tuple of modes for each sample."""
    return list(interpolation) if isinstance(interpolation, list | tuple) else [interpolation]


def _choose_uniformly(nodes: list[Node]) -> Node:
    return nodes[0] if len(nodes) == 1 else make_choice([node] for node in nodes)


@register_converter("timm", "RandomResizedCropAndInterpolation")
def _convert_random_resized_crop(transform: Any, kind: ImageKind) -> Conversion:
    arguments = {"size": transform.size, "scale": transform.scale, "ratio": transform.ratio}
    nodes = [
        make_node("RandomResizedCrop", **arguments, **convert_resize_arguments(mode, True, kind))
        for mode in _list_interpolations(transform.interpolation)
    ]
    return Conversion([_choose_uniformly(nodes)], kind)


@register_converter("timm", "AugmentOp")
def _convert_augment_op(op: Any, kind: ImageKind) -> Conversion:
    require_kind(kind, ImageKind.PILLOW)
    if 100 < op.magnitude_std < math.inf:
        raise NotConvertibleError("its magnitude_std is over 100")
    arguments = {
        "op": op.name,
        "p": op.prob,
        "magnitude": op.magnitude,
        "magnitude_std": min(op.magnitude_std, _UNIFORM_MAGNITUDE_STD),
        "magnitude_max": op.magnitude_max or None,
        "fill": convert_color(op.kwargs["fillcolor"], kind),
        "translate_pixels": op.hparams.get("translate_const"),
        "translate_fraction": op.hparams.get("translate_pct"),
    }
    is_geometric = op.name.startswith(("Rotate", "Shear", "Translate"))
    modes = _list_interpolations(op.kwargs["resample"]) if is_geometric else [None]
    nodes = [
        make_node("TimmAugmentOp", **arguments, interpolation=get_interpolation_name(mode)) for mode in modes
    ]
    return Conversion([_choose_uniformly(nodes)], kind)


@register_converter("timm", "RandAugment")
def _convert_rand_augment(transform: Any, kind: ImageKind) -> Conversion:
    if transform.choice_weights is not None:
        raise NotConvertibleError("it draws weighted operations without replacement")
    choice = make_choice(convert_branch([op], kind) for op in transform.ops)
    return Conversion(transform.num_layers * [choice], kind)


@register_converter("timm", "AutoAugment")
def _convert_auto_augment(transform: Any, kind: ImageKind) -> Conversion:
    return Conversion([make_choice(convert_branch(ops, kind) for ops in transform.policy)], kind)


@register_converter("timm", "RandomErasing")
def _convert_random_erasing(transform: Any, kind: ImageKind) -> Conversion:
    require_kind(kind, ImageKind.FLOAT_TENSOR, ImageKind.NORMALIZED_TENSOR)
    if transform.rand_color or (transform.min_count, transform.max_count) != (1, 1):
        raise NotConvertibleError("it erases with a random color, or several times")
    node = make_node(
        "RandomErasing",
        p=transform.probability,
        scale=(transform.min_area, transform.max_area),
        ratio=[math.exp(bound) for bound in transform.log_aspect_ratio],
        value="random" if transform.per_pixel else 0,
    )
    return Conversion([node], kind)
