"""Converts lightly's multi-view transforms."""

from typing import Any

from .base import (
    STEP_GETTERS,
    Conversion,
    ImageKind,
    get_class_key,
    make_node,
    make_optional,
    register_converter,
    require_kind,
)

# These classes only call their attribute `transform`.
_WRAPPER_NAMES = (
    "BYOLView1Transform",
    "BYOLView2Transform",
    "DINOViewTransform",
    "IBOTViewTransform",
    "IJEPATransform",
    "MSNViewTransform",
    "RandomRotateDegrees",
    "SimCLRViewTransform",
    "SimSiamViewTransform",
    "SmoGViewTransform",
    "SwaVViewTransform",
    "ToTensor",
    "VICRegViewTransform",
)
STEP_GETTERS.update({f"lightly.{name}": lambda wrapper: [wrapper.transform] for name in _WRAPPER_NAMES})


def get_view_transforms(transform: Any) -> list[Any] | None:
    """Returns the transform of each view if `transform` returns a list of views, and otherwise None."""
    method_key = get_class_key(type(transform).__call__)
    if method_key in ("lightly.MultiViewTransform.__call__", "lightly.MultiViewTransformV2.__call__"):
        return list(transform.transforms)
    return [transform.transform] if method_key == "lightly.MAETransform.__call__" else None


@register_converter("lightly", "GaussianBlur")
def _convert_gaussian_blur(transform: Any, kind: ImageKind) -> Conversion:
    require_kind(kind, ImageKind.PILLOW)
    return Conversion(
        make_optional([make_node("GaussianBlur", sigma=transform.sigmas)], transform.prob), kind
    )


@register_converter("lightly", "RandomSolarization")
def _convert_solarization(transform: Any, kind: ImageKind) -> Conversion:
    require_kind(kind, ImageKind.PILLOW)
    return Conversion(
        [make_node("RandomSolarize", threshold=int(transform.threshold), p=transform.prob)], kind
    )


@register_converter("lightly", "RandomRotate")
def _convert_rotation(transform: Any, kind: ImageKind) -> Conversion:
    rotation = make_node("RandomRotation", degrees=2 * [transform.angle])
    return Conversion(make_optional([rotation], transform.prob), kind)
