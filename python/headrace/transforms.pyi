# Written by scripts/stubs.py.

import enum
from collections.abc import Sequence
from typing import Any

from ._transform_base import Function as Function
from ._transform_base import Transform as Transform
from ._transform_base import TransformLike

class InterpolationMode(enum.Enum):
    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"

class RandomResizedCrop(Transform):
    """Crops a region of random area and aspect ratio, and resizes it.

    Args:
        size: the size of a square output, or [height, width]
        scale: the crop's area, as a fraction of the image's
        ratio: the crop's aspect ratio (width / height)
        interpolation: the interpolation mode (nearest, nearest-exact, bilinear, bicubic)
        antialias: applies antialiasing when downscaling
    """
    def __init__(
        self,
        size: int | Sequence[int],
        scale: float | Sequence[float] = (0.08, 1),
        ratio: float | Sequence[float] = (0.75, 1.3333333333333333),
        interpolation: str | enum.Enum = "bilinear",
        antialias: bool = True,
    ) -> None: ...

class Resize(Transform):
    """Resizes the shorter side, or both sides.

    Args:
        size: the shorter side, or [height, width]
        interpolation: the interpolation mode (nearest, nearest-exact, bilinear, bicubic)
        max_size: the maximum length of the longer side
        antialias: applies antialiasing when downscaling
    """
    def __init__(
        self,
        size: int | Sequence[int] | None = None,
        interpolation: str | enum.Enum = "bilinear",
        max_size: int | None = None,
        antialias: bool = True,
    ) -> None: ...

class ResizeHeight(Transform):
    """Resizes a text line to a fixed height, preserving its aspect ratio. Batches are padded.

    Args:
        height: the output height of every text line
        max_width: wider text lines are resized to this width
        interpolation: the interpolation mode (nearest, nearest-exact, bilinear, bicubic)
        antialias: applies antialiasing when downscaling
    """
    def __init__(
        self,
        height: int,
        max_width: int | None = None,
        interpolation: str | enum.Enum = "bilinear",
        antialias: bool = True,
    ) -> None: ...

class CenterCrop(Transform):
    """Crops the center, and pads a smaller image with zeros.

    Args:
        size: the size of a square output, or [height, width]
    """
    def __init__(self, size: int | Sequence[int]) -> None: ...

class FiveCrop(Transform):
    """Crops the four corners and the center.

    Args:
        size: the size of a square output, or [height, width]
        index: selects the top left, top right, bottom left, bottom right or center crop; without it, `Loader`
            yields five views
    """
    def __init__(self, size: int | Sequence[int], index: int | None = None) -> None: ...

class RandomCrop(Transform):
    """Crops at a random position, after any padding.

    Args:
        size: the size of a square output, or [height, width]
        padding: the padding in pixels: one value, [horizontal, vertical] or [left, top, right, bottom]
        pad_if_needed: pads an image that is smaller than the crop
        fill: the fill color outside the image
        padding_mode: how padded pixels are filled (constant, edge, reflect, symmetric)
    """
    def __init__(
        self,
        size: int | Sequence[int],
        padding: int | Sequence[int] = 0,
        pad_if_needed: bool = False,
        fill: float | Sequence[float] = 0,
        padding_mode: str = "constant",
    ) -> None: ...

class Pad(Transform):
    """Pads the image on all sides.

    Args:
        padding: the padding in pixels: one value, [horizontal, vertical] or [left, top, right, bottom]
        fill: the fill color outside the image
        padding_mode: how padded pixels are filled (constant, edge, reflect, symmetric)
    """
    def __init__(
        self, padding: int | Sequence[int], fill: float | Sequence[float] = 0, padding_mode: str = "constant"
    ) -> None: ...

class RandomHorizontalFlip(Transform):
    """Flips the image horizontally.

    Args:
        p: the probability of applying the transform
    """
    def __init__(self, p: float = 0.5) -> None: ...

class RandomVerticalFlip(Transform):
    """Flips the image vertically.

    Args:
        p: the probability of applying the transform
    """
    def __init__(self, p: float = 0.5) -> None: ...

class RandomErasing(Transform):
    """Erases a random rectangle.

    Args:
        p: the probability of applying the transform
        scale: the erased fraction of the image's area
        ratio: the erased area's aspect ratio (height / width)
        value: the fill color (0 by default), or random for Gaussian noise
        inplace: has no effect
    """
    def __init__(
        self,
        p: float = 0.5,
        scale: float | Sequence[float] = (0.02, 0.33),
        ratio: float | Sequence[float] = (0.3, 3.3),
        value: Any = None,
        inplace: bool = False,
    ) -> None: ...

class RandomRotation(Transform):
    """Rotates the image counterclockwise by a random angle.

    Args:
        degrees: the maximum rotation angle in either direction, or [min, max]
        interpolation: the interpolation mode (nearest, bilinear, bicubic)
        expand: enlarges the output to contain the entire rotated image
        center: the center of rotation [x, y]; defaults to the image center
        fill: the fill color outside the image
    """
    def __init__(
        self,
        degrees: float | Sequence[float],
        interpolation: str | enum.Enum = "nearest",
        expand: bool = False,
        center: float | Sequence[float] | None = None,
        fill: float | Sequence[float] = 0,
    ) -> None: ...

class RandomAffine(Transform):
    """Applies a random rotation, translation, scale and shear.

    Args:
        degrees: the maximum rotation angle in either direction, or [min, max]
        translate: the maximum translation, as fractions of [width, height]
        scale: the [min, max] scale factor
        shear: the x shear angle, in the format of `degrees`, or [min_x, max_x, min_y, max_y]
        interpolation: the interpolation mode (nearest, bilinear, bicubic)
        fill: the fill color outside the image
        center: the center of rotation [x, y]; defaults to the image center
    """
    def __init__(
        self,
        degrees: float | Sequence[float],
        translate: float | Sequence[float] | None = None,
        scale: float | Sequence[float] | None = None,
        shear: float | Sequence[float] | None = None,
        interpolation: str | enum.Enum = "nearest",
        fill: float | Sequence[float] = 0,
        center: float | Sequence[float] | None = None,
    ) -> None: ...

class RandomPerspective(Transform):
    """Moves the image's corners inward by random distances.

    Args:
        distortion_scale: how far a corner may move inward, as a fraction of half the image
        p: the probability of applying the transform
        interpolation: the interpolation mode (nearest, bilinear, bicubic)
        fill: the fill color outside the image
    """
    def __init__(
        self,
        distortion_scale: float = 0.5,
        p: float = 0.5,
        interpolation: str | enum.Enum = "bilinear",
        fill: float | Sequence[float] = 0,
    ) -> None: ...

class ElasticTransform(Transform):
    """Moves the pixels by a smooth random field.

    Args:
        alpha: the magnitude of the displacements, or [x, y]
        sigma: their smoothness: the standard deviation in pixels of a blur, or [x, y]
        interpolation: the interpolation mode (nearest, bilinear, bicubic)
        fill: the fill color outside the image
    """
    def __init__(
        self,
        alpha: float | Sequence[float] = 50,
        sigma: float | Sequence[float] = 5,
        interpolation: str | enum.Enum = "bilinear",
        fill: float | Sequence[float] = 0,
    ) -> None: ...

class ScaleJitter(Transform):
    """Resizes the image to fit a target size multiplied by a random scale.

    Args:
        target_size: the size that the image fits into at scale 1: one value, or [width, height]
        scale_range: the [min, max] scale factor
        interpolation: the interpolation mode (nearest, nearest-exact, bilinear, bicubic)
        antialias: applies antialiasing when downscaling
    """
    def __init__(
        self,
        target_size: int | Sequence[int],
        scale_range: float | Sequence[float] = (0.1, 2),
        interpolation: str | enum.Enum = "bilinear",
        antialias: bool = True,
    ) -> None: ...

class RandomShortestSize(Transform):
    """Resizes the shorter side to a length sampled from a list.

    Args:
        min_size: the candidate lengths of the shorter side
        max_size: the maximum length of the longer side
        interpolation: the interpolation mode (nearest, nearest-exact, bilinear, bicubic)
        antialias: applies antialiasing when downscaling
    """
    def __init__(
        self,
        min_size: int | Sequence[int],
        max_size: int | None = None,
        interpolation: str | enum.Enum = "bilinear",
        antialias: bool = True,
    ) -> None: ...

class RandomResize(Transform):
    """Resizes the shorter side to a random length.

    Args:
        min_size: the minimum length of the shorter side
        max_size: the exclusive upper bound of the shorter side
        interpolation: the interpolation mode (nearest, nearest-exact, bilinear, bicubic)
        antialias: applies antialiasing when downscaling
    """
    def __init__(
        self,
        min_size: int,
        max_size: int,
        interpolation: str | enum.Enum = "bilinear",
        antialias: bool = True,
    ) -> None: ...

class RandomZoomOut(Transform):
    """Puts the image at a random position on a larger canvas.

    Args:
        fill: the fill color outside the image
        side_range: the [min, max] ratio of canvas size to image size
        p: the probability of applying the transform
    """
    def __init__(
        self, fill: float | Sequence[float] = 0, side_range: float | Sequence[float] = (1, 4), p: float = 0.5
    ) -> None: ...

class RandomZoom(Transform):
    """Zooms about the center, and keeps the size.

    Args:
        scale: the [min, max] scale factor; values above 1 zoom in
        fill: the fill color outside the image
        interpolation: the interpolation mode (nearest, nearest-exact, bilinear, bicubic)
        antialias: applies antialiasing when downscaling
    """
    def __init__(
        self,
        scale: float | Sequence[float] = (0.9, 1.3),
        fill: float | Sequence[float] = 0,
        interpolation: str | enum.Enum = "bilinear",
        antialias: bool = True,
    ) -> None: ...

class GridMask(Transform):
    """Erases a regular grid of squares.

    Args:
        p: the probability of applying the transform
        period: the grid period, as a fraction of the shorter side
        ratio: the size of a hole, as a fraction of the period
        degrees: the maximum rotation angle of the grid
        fill: the fill color of the holes
    """
    def __init__(
        self,
        p: float = 0.5,
        period: float | Sequence[float] = (0.1, 0.4),
        ratio: float | Sequence[float] = (0.4, 0.4),
        degrees: float = 0,
        fill: float | Sequence[float] = 0,
    ) -> None: ...

class ColorJitter(Transform):
    """Changes brightness, contrast, saturation and hue, in random order.

    Args:
        brightness: the maximum deviation of the factor from 1, or [min, max]
        contrast: the maximum deviation of the factor from 1, or [min, max]
        saturation: the maximum deviation of the factor from 1, or [min, max]
        hue: the maximum shift, as a fraction of the hue circle, or [min, max]
    """
    def __init__(
        self,
        brightness: float | Sequence[float] | None = None,
        contrast: float | Sequence[float] | None = None,
        saturation: float | Sequence[float] | None = None,
        hue: float | Sequence[float] | None = None,
    ) -> None: ...

class RandomPhotometricDistort(Transform):
    """Applies each of four color adjustments and a channel permutation at random, as in SSD.

    Args:
        brightness: the [min, max] factor
        contrast: the [min, max] factor
        saturation: the [min, max] factor
        hue: the [min, max] shift, as a fraction of the hue circle
        p: the probability of each adjustment
    """
    def __init__(
        self,
        brightness: float | Sequence[float] = (0.875, 1.125),
        contrast: float | Sequence[float] = (0.5, 1.5),
        saturation: float | Sequence[float] = (0.5, 1.5),
        hue: float | Sequence[float] = (-0.05, 0.05),
        p: float = 0.5,
    ) -> None: ...

class GaussianNoise(Transform):
    """Adds independent Gaussian noise to each value.

    Args:
        mean: the mean of the noise, on a scale of 0 to 1
        sigma: its standard deviation, on the same scale
        clip: clamps the result to the range from 0 to 1
    """
    def __init__(self, mean: float = 0, sigma: float = 0.1, clip: bool = True) -> None: ...

class RandomGrayscale(Transform):
    """Converts the image to grayscale, and keeps its channel count.

    Args:
        p: the probability of applying the transform
    """
    def __init__(self, p: float = 0.1) -> None: ...

class Grayscale(Transform):
    """Converts the image to grayscale, with 1 or 3 channels.

    Args:
        num_output_channels: the number of output channels: 1 or 3
    """
    def __init__(self, num_output_channels: int = 1) -> None: ...

class RGB(Transform):
    """Converts a grayscale image to 3 channels."""
    def __init__(self) -> None: ...

class GaussianBlur(Transform):
    """Blurs with a random sigma.

    Args:
        kernel_size: an odd size, or [width, height]; by default, it is derived from sigma
        sigma: the standard deviation in pixels
    """
    def __init__(
        self, kernel_size: int | Sequence[int] | None = None, sigma: float | Sequence[float] = (0.1, 2)
    ) -> None: ...

class RandomSolarize(Transform):
    """Inverts the values at or above a threshold.

    Args:
        threshold: values at or above this threshold are inverted
        p: the probability of applying the transform
    """
    def __init__(self, threshold: float, p: float = 0.5) -> None: ...

class RandomInvert(Transform):
    """Inverts all values.

    Args:
        p: the probability of applying the transform
    """
    def __init__(self, p: float = 0.5) -> None: ...

class RandomPosterize(Transform):
    """Drops the low bits of each value.

    Args:
        bits: the number of bits to keep per channel
        p: the probability of applying the transform
    """
    def __init__(self, bits: int, p: float = 0.5) -> None: ...

class RandomAdjustSharpness(Transform):
    """Sharpens or blurs the image.

    Args:
        sharpness_factor: 0 blurs, 1 changes nothing, 2 sharpens
        p: the probability of applying the transform
    """
    def __init__(self, sharpness_factor: float, p: float = 0.5) -> None: ...

class RandomAutocontrast(Transform):
    """Stretches each channel to the full intensity range.

    Args:
        p: the probability of applying the transform
    """
    def __init__(self, p: float = 0.5) -> None: ...

class RandomEqualize(Transform):
    """Equalizes each channel's histogram.

    Args:
        p: the probability of applying the transform
    """
    def __init__(self, p: float = 0.5) -> None: ...

class Normalize(Transform):
    """Subtracts a mean and divides by a standard deviation.

    Args:
        mean: the per-channel mean, on a scale of 0 to 1
        std: the per-channel standard deviation, on a scale of 0 to 1
        inplace: has no effect
    """
    def __init__(
        self, mean: float | Sequence[float], std: float | Sequence[float], inplace: bool = False
    ) -> None: ...

class AutoAugment(Transform):
    """Applies a random pair of operations from a learned policy.

    Args:
        policy: the dataset on which the policy was learned (imagenet, cifar10, svhn)
        interpolation: the interpolation mode (nearest, bilinear, bicubic)
        fill: the fill color outside the image
    """
    def __init__(
        self,
        policy: str = "imagenet",
        interpolation: str | enum.Enum = "nearest",
        fill: float | Sequence[float] | None = None,
    ) -> None: ...

class AugMix(Transform):
    """Averages the image with the results of several random chains of operations.

    Args:
        severity: the number of magnitudes to draw from
        mixture_width: the number of chains of operations
        chain_depth: the length of a chain; -1 draws it from 1 to 3
        alpha: the parameter of the Dirichlet distributions of the weights
        all_ops: also changes brightness, color, contrast and sharpness
        interpolation: the interpolation mode (nearest, bilinear, bicubic)
        fill: the fill color outside the image
    """
    def __init__(
        self,
        severity: int = 3,
        mixture_width: int = 3,
        chain_depth: int = -1,
        alpha: float = 1,
        all_ops: bool = True,
        interpolation: str | enum.Enum = "bilinear",
        fill: float | Sequence[float] | None = None,
    ) -> None: ...

class RandAugment(Transform):
    """Applies several random operations with a fixed magnitude.

    Args:
        num_ops: the number of operations to apply in sequence
        magnitude: the magnitude of all operations; less than num_magnitude_bins
        num_magnitude_bins: the number of discrete magnitudes
        interpolation: the interpolation mode (nearest, bilinear, bicubic)
        fill: the fill color outside the image
    """
    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: str | enum.Enum = "nearest",
        fill: float | Sequence[float] | None = None,
    ) -> None: ...

class TrivialAugmentWide(Transform):
    """Applies one random operation with a random magnitude.

    Args:
        num_magnitude_bins: the number of discrete magnitudes
        interpolation: the interpolation mode (nearest, bilinear, bicubic)
        fill: the fill color outside the image
    """
    def __init__(
        self,
        num_magnitude_bins: int = 31,
        interpolation: str | enum.Enum = "nearest",
        fill: float | Sequence[float] | None = None,
    ) -> None: ...

class TimmAugmentOp(Transform):
    """Applies one operation of timm's RandAugment and AutoAugment.

    Args:
        op: the operation, by its name in timm (AutoContrast, Equalize, Invert, Rotate, Posterize,
            PosterizeIncreasing, PosterizeOriginal, Solarize, SolarizeIncreasing, SolarizeAdd, Color,
            ColorIncreasing, Contrast, ContrastIncreasing, Brightness, BrightnessIncreasing, Sharpness,
            SharpnessIncreasing, ShearX, ShearY, TranslateX, TranslateY, TranslateXRel, TranslateYRel,
            Desaturate, GaussianBlur, GaussianBlurRand)
        p: the probability of applying the transform
        magnitude: the mean magnitude; 10 is the full strength
        magnitude_std: the standard deviation of the magnitude; over 100, it is uniform from 0
        magnitude_max: the limit of the sampled magnitude
        interpolation: the interpolation mode (nearest, bilinear, bicubic)
        fill: the fill color outside the image
        translate_pixels: the distance of TranslateX and TranslateY at magnitude 10
        translate_fraction: the same for TranslateXRel and TranslateYRel, relative to the image
    """
    def __init__(
        self,
        op: str = "Rotate",
        p: float = 0.5,
        magnitude: float = 10,
        magnitude_std: float = 0,
        magnitude_max: float = 10,
        interpolation: str | enum.Enum = "bicubic",
        fill: float | Sequence[float] = 128,
        translate_pixels: float = 250,
        translate_fraction: float = 0.45,
    ) -> None: ...

class MixUp(Transform):
    """Blends each image and its label with the one before it in the global batch.

    Args:
        alpha: the parameter of the beta distribution of the mixing weight
        num_classes: the length of a mixed label; defaults to the source's class count
    """
    def __init__(self, alpha: float = 1, num_classes: int | None = None) -> None: ...

class CutMix(Transform):
    """Pastes in a rectangle of the image before it in the global batch, and blends the labels.

    Args:
        alpha: the parameter of the beta distribution of the mixing weight
        num_classes: the length of a mixed label; defaults to the source's class count
    """
    def __init__(self, alpha: float = 1, num_classes: int | None = None) -> None: ...

class Letterbox(Transform):
    """Resizes the image to fit inside a size, and pads it to that size.

    Args:
        size: the size of a square output, or [height, width]
        fill: the fill color outside the image
        center: pads all sides if true; otherwise, only the right and bottom
        scale_up: upscales an image that is smaller than size
        interpolation: the interpolation mode (nearest, nearest-exact, bilinear, bicubic)
        antialias: applies antialiasing when downscaling
    """
    def __init__(
        self,
        size: int | Sequence[int],
        fill: float | Sequence[float] = 114,
        center: bool = True,
        scale_up: bool = True,
        interpolation: str | enum.Enum = "bilinear",
        antialias: bool = True,
    ) -> None: ...

class YoloAffine(Transform):
    """Applies a random affine transform with a fixed output size, and drops mostly clipped boxes.

    Args:
        size: the size of a square output, or [height, width]
        degrees: the maximum rotation angle in either direction, or [min, max]
        translate: the maximum translation, as a fraction of the output size
        scale: the [min, max] scale factor, or its maximum deviation from 1
        shear: the maximum shear angle along each axis, in degrees
        fill: the fill color outside the image
        min_size: drops boxes with a side under this many pixels
        min_visible: drops boxes whose visible area fraction is below this
        max_aspect: drops clipped boxes whose aspect ratio is above this
    """
    def __init__(
        self,
        size: int | Sequence[int],
        degrees: float | Sequence[float] = 0,
        translate: float = 0.1,
        scale: float | Sequence[float] = (0.5, 1.5),
        shear: float = 0,
        fill: float | Sequence[float] = 114,
        min_size: float = 2,
        min_visible: float = 0.1,
        max_aspect: float = 20,
    ) -> None: ...

class RandomIoUCrop(Transform):
    """Crops a random region that overlaps a box, and drops the boxes whose centers are outside it.

    Args:
        min_scale: the minimum width and height of the crop, relative to the image
        max_scale: their maximum
        min_aspect_ratio: the minimum of the crop's width / height
        max_aspect_ratio: its maximum
        sampler_options: the thresholds for the largest IoU of the crop and a box, of which one is drawn; 1
            keeps the image
        trials: the number of crops to try for each drawn threshold
    """
    def __init__(
        self,
        min_scale: float = 0.3,
        max_scale: float = 1,
        min_aspect_ratio: float = 0.5,
        max_aspect_ratio: float = 2,
        sampler_options: float | Sequence[float] | None = None,
        trials: int = 40,
    ) -> None: ...

class RandomHSV(Transform):
    """Shifts the hue, and scales HSV's saturation and value.

    Args:
        hue: the maximum shift, as a fraction of the hue circle
        saturation: the maximum deviation of the saturation factor from 1
        value: the maximum deviation of the value factor from 1
        p: the probability of applying the transform
    """
    def __init__(
        self, hue: float = 0.015, saturation: float = 0.7, value: float = 0.4, p: float = 1
    ) -> None: ...

class RandomChannelPermutation(Transform):
    """Randomly permutes the channels.

    Args:
        p: the probability of applying the transform
    """
    def __init__(self, p: float = 1) -> None: ...

class SanitizeBoundingBoxes(Transform):
    """Drops small boxes.

    Args:
        min_size: the minimum width and height of a box, in pixels
        min_area: the minimum area of a box, in pixels
    """
    def __init__(self, min_size: float = 1, min_area: float = 1) -> None: ...

class Mosaic(Transform):
    """Tiles four images of up to `size` around a random point, on a canvas of twice that size.

    Args:
        size: the size of a square output, or [height, width]
        p: the probability of applying the transform
        until_epoch: the zero-based epoch from which it is disabled; in a recipe, -10 means the last 10 epochs
        fill: the fill color outside the image
    """
    def __init__(
        self,
        size: int | Sequence[int],
        p: float = 1,
        until_epoch: int | None = None,
        fill: float | Sequence[float] = 114,
    ) -> None: ...

class BoxMixUp(Transform):
    """Blends the image with another, and keeps the boxes of both.

    Args:
        p: the probability of applying the transform
        until_epoch: the zero-based epoch from which it is disabled; in a recipe, -10 means the last 10 epochs
        alpha: the parameter of the beta distribution of the mixing weight
    """
    def __init__(self, p: float = 0.5, until_epoch: int | None = None, alpha: float = 32) -> None: ...

class Compose(Transform):
    """Applies a list of transforms in order.

    Args:
        transforms: a list of transforms
    """
    def __init__(self, transforms: Sequence[TransformLike]) -> None: ...

class RandomApply(Transform):
    """Applies a list of transforms, or none of them.

    Args:
        transforms: a list of transforms
        p: the probability of applying the transform
    """
    def __init__(self, transforms: Sequence[TransformLike], p: float = 0.5) -> None: ...

class RandomChoice(Transform):
    """Applies one of a list of transforms.

    Args:
        transforms: a list of transforms
        p: a weight for each transform; equal by default
    """
    def __init__(
        self, transforms: Sequence[TransformLike], p: float | Sequence[float] | None = None
    ) -> None: ...
