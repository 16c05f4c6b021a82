"""Converts Albumentations' common transforms. Each has a probability `p`, which OneOf uses as a weight."""

from collections.abc import Callable
from typing import Any

from .base import (
    CONVERTERS,
    Conversion,
    ImageKind,
    Node,
    NotConvertibleError,
    get_class_key,
    get_name,
    make_choice,
    make_node,
    make_optional,
    register_converter,
    require_kind,
)

# The keys are OpenCV's constants. It never antialiases.
_INTERPOLATION_NAMES = {0: "nearest", 1: "bilinear", 2: "bicubic"}


def _require_attributes(transform: Any, **expected_values: Any) -> None:
    for name, expected in expected_values.items():
        if (value := getattr(transform, name, expected)) != expected:
            raise NotConvertibleError(f"{get_name(transform)} has {name}={value!r}")


def _make_resize(name: str, transform: Any, **arguments: Any) -> Node:
    _require_attributes(transform, area_for_downscale=None)
    interpolation = _INTERPOLATION_NAMES.get(transform.interpolation, transform.interpolation)
    return make_node(name, **arguments, interpolation=interpolation, antialias=False)


def _make_random_crop(transform: Any) -> Node:
    _require_attributes(transform, pad_if_needed=False)
    return make_node("RandomCrop", size=(transform.height, transform.width))


def _make_grayscale(transform: Any) -> Node:
    _require_attributes(transform, method="weighted_average", num_output_channels=3)
    return make_node("RandomGrayscale", p=1)


def _make_color_jitter(transform: Any) -> Node:
    names = ("brightness", "contrast", "saturation", "hue")
    return make_node("ColorJitter", **{name: getattr(transform, name) for name in names})


def _make_normalize(transform: Any) -> Node:
    _require_attributes(transform, normalization="standard", max_pixel_value=255, p=1)
    return make_node("Normalize", mean=transform.mean, std=transform.std)


def _make_center_crop(transform: Any, previous_node: Node) -> Node:
    """Albumentations rounds the offset down, unlike CenterCrop, so the input size must be known."""
    _require_attributes(transform, pad_if_needed=False)
    if previous_node.get("name") not in ("Resize", "RandomResizedCrop", "RandomCrop"):
        raise NotConvertibleError("its CenterCrop does not directly follow a resize or crop to a fixed size")
    height, width = previous_node["size"]
    y_margin, x_margin = height - transform.height, width - transform.width
    if min(x_margin, y_margin) < 0:
        raise NotConvertibleError("its CenterCrop is larger than the image")
    margins = (x_margin // 2, y_margin // 2, x_margin - x_margin // 2, y_margin - y_margin // 2)
    return make_node("Pad", padding=[-margin for margin in margins])


_NODE_FACTORIES: dict[str, Callable[[Any], Node]] = {
    "ColorJitter": _make_color_jitter,
    "HorizontalFlip": lambda _: make_node("RandomHorizontalFlip", p=1),
    "InvertImg": lambda _: make_node("RandomInvert", p=1),
    "Normalize": _make_normalize,
    "RandomCrop": _make_random_crop,
    "RandomResizedCrop": lambda crop: _make_resize(
        "RandomResizedCrop", crop, size=crop.size, scale=crop.scale, ratio=crop.ratio
    ),
    "Resize": lambda resize: _make_resize("Resize", resize, size=(resize.height, resize.width)),
    "ToGray": _make_grayscale,
    "VerticalFlip": lambda _: make_node("RandomVerticalFlip", p=1),
}


def _convert_forced(transform: Any, previous_node: Node) -> list[Node]:
    """Converts `transform` as if its probability were 1."""
    if get_class_key(type(transform)) not in CONVERTERS:
        raise NotConvertibleError(f"headrace has no equivalent of {get_name(transform)}")
    name = type(transform).__name__
    if name in _NODE_FACTORIES:
        return [_NODE_FACTORIES[name](transform)]
    if name == "CenterCrop":
        return [_make_center_crop(transform, previous_node)]
    if name == "OneOf":
        branches = [_convert_forced(branch, previous_node) for branch in transform.transforms]
        return [make_choice(branches, transform.transforms_ps)]
    if name == "ToTensorV2":
        return []
    _require_attributes(transform, processors={})
    nodes: list[Node] = []
    for step in transform.transforms:
        nodes += make_optional(_convert_forced(step, nodes[-1] if nodes else previous_node), step.p)
    return nodes


@register_converter("albumentations", "CenterCrop", "Compose", "OneOf", "ToTensorV2", *_NODE_FACTORIES)
def _convert_transform(transform: Any, kind: ImageKind) -> Conversion:
    # Albumentations takes keyword arguments, so a torchvision dataset cannot call it.
    require_kind(kind)
    nodes = make_optional(_convert_forced(transform, {}), transform.p)
    is_normalized = any(node["name"] == "Normalize" for node in nodes)
    return Conversion(nodes, ImageKind.NORMALIZED_TENSOR if is_normalized else kind)
