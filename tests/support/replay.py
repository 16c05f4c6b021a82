"""Replays the steps that `Loader.explain` reports, with torchvision v2 as the oracle."""

import torch
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

from headrace import transforms as T

_THRESHOLD_OPERATIONS = {
    "RandomSolarize",
    "RandomPosterize",
    "RandomEqualize",
    "Solarize",
    "Posterize",
    "Equalize",
}


def make_transform_pair(name, *args, **kwargs):
    """Returns headrace's transform and torchvision's, constructed from the same arguments."""
    if "interpolation" in kwargs:
        kwargs["interpolation"] = v2.InterpolationMode(kwargs["interpolation"])
    return getattr(T, name)(*args, **kwargs), getattr(v2, name)(*args, **kwargs)


def _get_crop_region(step):
    return [int(step[key]) for key in ("top", "left", "height", "width")]


def _apply_random_crop(image, step, oracle):
    parameters = oracle.make_params([image])
    return oracle.transform(image, parameters | {"top": int(step["top"]), "left": int(step["left"])})


def _apply_erasing(image, step, oracle):
    value = torch.tensor(oracle.value)[:, None, None]
    return F.erase(image, *_get_crop_region(step), value)


def _apply_affine(image, step, oracle):
    translation = (int(step["translate_x"]), int(step["translate_y"]))
    shear = (step["shear_x"], step["shear_y"])
    return oracle.transform(
        image, {"angle": step["angle"], "translate": translation, "scale": step["scale"], "shear": shear}
    )


def _apply_perspective(tensor, step, oracle):
    height, width = F.get_size(tensor)
    corners = ("top_left", "top_right", "bottom_right", "bottom_left")
    return F.perspective(
        tensor,
        [[0, 0], [width - 1, 0], [width - 1, height - 1], [0, height - 1]],
        [[step[f"{corner}_x"], step[f"{corner}_y"]] for corner in corners],
        oracle.interpolation,
        oracle.fill,
    )


def _apply_color_jitter(image, step, oracle):
    (key,) = step.keys() - {"name"}
    if key == "order":
        return (
            F.permute_channels(image, ["RGB".index(name) for name in step[key]]) if len(image) == 3 else image
        )
    return getattr(F, f"adjust_{key}")(image, step[key])


def _apply_auto_augment(image, step, oracle):
    return oracle._apply_image_or_video_transform(
        image, step["op"], step["magnitude"], oracle.interpolation, oracle._fill
    )


def _apply_resized_crop(image, step, oracle):
    return oracle.transform(
        image, dict(zip(("top", "left", "height", "width"), _get_crop_region(step), strict=True))
    )


_RANDOM_STEP_FUNCTIONS = {
    "RandomResizedCrop": _apply_resized_crop,
    "RandomCrop": _apply_random_crop,
    "RandomErasing": _apply_erasing,
    "RandomRotation": lambda image, step, oracle: oracle.transform(image, {"angle": step["angle"]}),
    "RandomAffine": _apply_affine,
    "RandomPerspective": _apply_perspective,
    "ColorJitter": _apply_color_jitter,
    "RandomPhotometricDistort": _apply_color_jitter,
    "AugMix": _apply_auto_augment,
    "AutoAugment": _apply_auto_augment,
    "GaussianBlur": lambda image, step, oracle: oracle.transform(image, {"sigma": 2 * [step["sigma"]]}),
    "RandAugment": _apply_auto_augment,
    "TrivialAugmentWide": _apply_auto_augment,
}


def apply_step(tensor, step, oracle):
    """Applies one step to an image or to boxes."""
    if step["name"] in _RANDOM_STEP_FUNCTIONS:
        return _RANDOM_STEP_FUNCTIONS[step["name"]](tensor, step, oracle)
    return oracle.transform(tensor, oracle.make_params([tensor]))


def replay_steps(image, steps, oracles):
    """Applies `steps` to a CHW image.

    A float image is clamped to [0, 1] after each step, and quantized before a threshold operation.
    """
    oracles_by_name = {type(oracle).__name__: oracle for oracle in oracles}
    is_normalized = False
    for step in steps:
        name, oracle = step["name"], oracles_by_name[step["name"]]
        if image.is_floating_point() and step.get("op", name) in _THRESHOLD_OPERATIONS:
            quantized_image = (255 * image).round().to(torch.uint8)
            image = replay_steps(quantized_image, [step], oracles) / 255
            continue
        image = apply_step(image, step, oracle)
        is_normalized |= name == "Normalize"
        if image.is_floating_point() and not is_normalized:
            image = image.clamp(0, 1)
    return image
