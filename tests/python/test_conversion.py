"""Tests that converted transform objects give the results and the distributions of the originals."""

import os
import random

import numpy as np
import pytest
import torch
import torchvision
from images import make_images
from lightly import transforms as lightly_transforms
from PIL import Image
from scipy import stats
from timm.data import auto_augment, create_transform
from torchvision import transforms as v1
from torchvision.transforms import v2

import headrace as hr
from headrace import transforms as T

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
import albumentations as A

IMAGES = make_images(8, 67, 90)
SAMPLE_COUNT = 600
SIGNIFICANCE_LEVEL = 1e-4


@pytest.fixture(autouse=True)
def fixed_seeds():
    torch.manual_seed(0)
    random.seed(0)
    np.random.seed(0)


def load_batch(transform, images=IMAGES, sample_count=8):
    """Returns the loader and its first batch."""
    source = hr.Subset(hr.ArrayDataset(images), np.arange(sample_count) % len(images))
    loader = hr.Loader(source, transform, sample_count)
    return loader, next(iter(loader))[0]


def list_deterministic_pipelines(module):
    def to_tensor():
        if module is v1:
            return [v1.ToTensor()]
        return [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]

    modes = module.InterpolationMode
    pillow_steps = [
        *(module.Resize((31, 40), mode) for mode in (modes.NEAREST, modes.BILINEAR, modes.BICUBIC)),
        module.Resize(30, max_size=35),
        module.CenterCrop((70, 33)),
        module.Pad((1, 2, 3, 4), fill=(1, 20, 200)),
        module.Pad(3, padding_mode="reflect"),
        module.RandomCrop((73, 94), padding=(1, 2, 3, 4), fill=1),
        module.RandomResizedCrop(40, (2, 2), (1, 1)),
        module.RandomHorizontalFlip(1),
        module.RandomVerticalFlip(1),
        module.RandomRotation((20, 20), modes.BICUBIC, expand=True, fill=200),
        module.RandomAffine((10, 10), scale=(1.2, 1.2), shear=(5, 5, 9, 9), interpolation=modes.BILINEAR),
        module.ColorJitter(brightness=(1.3, 1.3)),
        module.ColorJitter(contrast=(0.6, 0.6)),
        module.Grayscale(),
        module.RandomGrayscale(1),
        module.GaussianBlur((3, 7), (1.5, 1.5)),
        module.RandomSolarize(0.5, 1),
        module.RandomSolarize(100, 1),
        module.RandomPosterize(3, 1),
        module.RandomInvert(1),
        module.RandomEqualize(1),
        module.RandomAutocontrast(1),
        module.RandomAdjustSharpness(2, 1),
        module.RandomApply(torch.nn.ModuleList([module.RandomInvert(1)]), 1),
        module.RandomChoice([module.RandomInvert(1), module.CenterCrop(4)], [1, 0]),
    ]
    tensor_steps = [
        *(module.Resize((31, 40), mode, antialias=False) for mode in (modes.NEAREST, modes.BILINEAR)),
        module.Pad(2, fill=1),
        module.RandomSolarize(0.5, 1),
        torch.nn.Sequential(module.Normalize([0.5], [1]), module.Pad(2, fill=-1)),
    ]
    return [
        *(module.Compose([step, *to_tensor()]) for step in pillow_steps),
        *(module.Compose([*to_tensor(), step]) for step in tensor_steps),
    ]


def assert_within_one_level(actual, expected, std=1):
    assert actual.shape == expected.shape
    assert (255 * std * (actual - expected)).abs().flatten(1).mean(1).max() <= 1


@pytest.mark.parametrize(
    "transform",
    [*list_deterministic_pipelines(v1), *list_deterministic_pipelines(v2)],
    ids=lambda pipeline: "-".join(type(step).__name__ for step in pipeline.transforms),
)
def test_deterministic_torchvision_pipelines_give_the_same_pixels(transform):
    expected = torch.stack([transform(Image.fromarray(image)) for image in IMAGES])
    assert_within_one_level(load_batch(transform)[1], expected)


@pytest.mark.parametrize(
    "transform",
    [
        torchvision.models.ResNet50_Weights.DEFAULT.transforms(),
        torchvision.models.EfficientNet_B0_Weights.DEFAULT.transforms(),
        create_transform(48, crop_pct=0.9, interpolation="bicubic"),
        create_transform((3, 40, 56), crop_mode="squash"),
    ],
)
def test_evaluation_presets_give_the_same_pixels(transform):
    expected = torch.stack([transform(Image.fromarray(image)) for image in IMAGES])
    assert_within_one_level(load_batch(transform)[1], expected, std=0.229)


@pytest.mark.parametrize(
    "steps",
    [
        *([A.Resize(31, 40, interpolation=constant)] for constant in (0, 1, 2)),
        [A.Resize(50, 51), A.CenterCrop(43, 44)],
        [A.RandomCrop(67, 90), A.HorizontalFlip(p=1), A.VerticalFlip(p=0)],
        [A.RandomResizedCrop((30, 20), (1, 1), (90 / 67, 90 / 67))],
        [A.OneOf([A.InvertImg(p=0.1), A.ToGray(p=0)], p=1)],
        [A.ToGray(p=1)],
        [A.ColorJitter((1.2, 1.2), (1, 1), (1, 1), (0, 0), p=1)],
    ],
    ids=lambda steps: "-".join(type(step).__name__ for step in steps),
)
def test_albumentations_pipelines_give_the_same_pixels(steps):
    transform = A.Compose([*steps, A.Normalize((0.1, 0.2, 0.3), (1, 1, 1)), A.ToTensorV2()])
    expected = torch.stack([transform(image=image)["image"] for image in IMAGES])
    assert_within_one_level(load_batch(transform)[1], expected)


@pytest.mark.parametrize("op_name", auto_augment.NAME_TO_OP)
def test_each_timm_operation_has_timms_arguments_and_pixels(op_name):
    hparams = {
        "magnitude_std": 3,
        "translate_const": 30,
        "interpolation": Image.BICUBIC,
        "img_mean": (9, 99, 199),
    }
    op = auto_augment.AugmentOp(op_name, 0.8, 7, hparams)
    loader, images = load_batch(op, sample_count=SAMPLE_COUNT)
    arguments = [
        steps[0]["argument"] if steps else None
        for steps in (loader.explain(position, 0)["views"][0] for position in range(SAMPLE_COUNT))
    ]
    apply_op = auto_augment.gaussian_blur if op_name == "GaussianBlurRand" else op.aug_fn
    for position, argument in enumerate(arguments[:16]):
        expected = Image.fromarray(IMAGES[position % len(IMAGES)])
        if argument is not None:
            values = [int(argument) if argument.is_integer() else argument] if op.level_fn else []
            expected = apply_op(expected, *values, **op.kwargs)
        assert_within_one_level(images[position, None], v1.functional.to_tensor(expected)[None])

    if op_name != "GaussianBlurRand":
        op.aug_fn = lambda _, argument=0, **__: argument
        expected_arguments = [op(None) for _ in range(SAMPLE_COUNT)]
        samples = (
            [-1000 if value is None else round(value, 6) for value in values]
            for values in (arguments, expected_arguments)
        )
        assert stats.ks_2samp(*samples, method="asymp").pvalue > SIGNIFICANCE_LEVEL


def compute_statistics(images):
    """Returns statistics of each image that respond to its color, geometry and sharpness."""
    height, width = images.shape[2:]
    return [
        *images.mean((2, 3)).T,
        images.std((1, 2, 3)),
        images.std(1).mean((1, 2)),
        images[:, :, : height // 2].mean((1, 2, 3)) - images[:, :, height // 2 :].mean((1, 2, 3)),
        images[..., : width // 2].mean((1, 2, 3)) - images[..., width // 2 :].mean((1, 2, 3)),
        images.diff(dim=3).square().mean((1, 2, 3)).sqrt(),
    ]


@pytest.mark.parametrize(
    "transform",
    [
        v1.Compose([v1.RandomResizedCrop(32), v1.RandomHorizontalFlip(), v1.AutoAugment(), v1.ToTensor()]),
        v1.Compose([v1.RandomCrop(32, 4), v1.ToTensor(), v1.RandomErasing(0.9, value="random")]),
        v2.Compose(
            [v2.ToImage(), v2.RandomResizedCrop(32), v2.AugMix(), v2.ToDtype(torch.float32, scale=True)]
        ),
        create_transform(32, is_training=True, interpolation="random"),
        create_transform(
            32, is_training=True, auto_augment="rand-m9-mstd0.5-inc1", re_prob=0.5, re_mode="pixel"
        ),
        create_transform(32, is_training=True, auto_augment="v0", interpolation="bicubic"),
        lightly_transforms.SimCLRTransform(32, rr_prob=0.5),
        lightly_transforms.BYOLTransform(*2 * [lightly_transforms.BYOLView2Transform(32)]),
        lightly_transforms.DINOTransform(32, local_crop_size=16, n_local_views=1),
    ],
    ids=["v1", "erasing", "v2", "timm", "rand", "v0", "simclr", "byol", "dino"],
)
def test_random_pipelines_have_the_same_distribution(transform):
    actual = load_batch(transform, IMAGES[:1], SAMPLE_COUNT)[1]
    outputs = [transform(Image.fromarray(IMAGES[0])) for _ in range(SAMPLE_COUNT)]
    expected = torch.utils.data.default_collate(outputs)
    view_pairs = zip(actual, expected, strict=True) if isinstance(expected, list) else [(actual, expected)]
    for actual_view, expected_view in view_pairs:
        statistics = zip(compute_statistics(actual_view), compute_statistics(expected_view), strict=True)
        for index, samples in enumerate(statistics):
            # The noise hides differences of a gray level between values that many samples share.
            noisy_samples = (sample + 0.02 * torch.randn(SAMPLE_COUNT) for sample in samples)
            assert stats.ks_2samp(*noisy_samples, method="asymp").pvalue > SIGNIFICANCE_LEVEL, index


def test_a_detection_pipeline_transforms_the_boxes():
    item = IMAGES[0], {"boxes": [[5, 5, 60, 50], [35, 10, 88, 38]], "labels": [0, 1]}
    converted_view = [v2.ToImage(), v2.RandomIoUCrop(), v2.RandomZoomOut(), v2.SanitizeBoundingBoxes(20)]
    native_view = [T.RandomIoUCrop(), T.RandomZoomOut(), T.SanitizeBoundingBoxes(20)]
    torch.testing.assert_close(*(list(hr.Loader(9 * [item], view)) for view in (converted_view, native_view)))


def test_converted_and_native_transforms_can_be_mixed():
    mixed_view = [v2.Resize(20), T.RandomInvert(1), v1.ToTensor(), v1.Normalize([0.5], [0.2]), v1.Pad(1, -1)]
    native_view = [T.Resize(20), T.RandomInvert(1), T.Normalize([0.5], [0.2]), T.Pad(1, -1)]
    assert torch.equal(load_batch(mixed_view)[1], load_batch(native_view)[1])


class WideCrop(v2.RandomResizedCrop):
    pass


@pytest.mark.parametrize(
    "steps",
    [
        [v1.Resize(8, v1.InterpolationMode.LANCZOS)],
        [v1.CenterCrop(20), lambda image: image.rotate(90)],
        [v2.CenterCrop(20), v2.ToImage(), v2.Lambda(lambda image: image.flip(0)), v2.RandomInvert(1)],
        [WideCrop(8, (1, 1), (9, 9))],
    ],
)
def test_other_callables_run_in_python_at_their_position(steps):
    pixels = make_images(3)
    ((actual, _),) = hr.Loader(hr.ArrayDataset(pixels), steps, 3, dtype="uint8")
    expected = [v2.functional.to_image(v1.Compose(steps)(Image.fromarray(image))) for image in pixels]
    assert torch.equal(actual, torch.stack(expected))


def test_other_albumentations_transforms_run_in_python_unless_there_are_masks():
    pixels, transform = make_images(3), A.Transpose(p=1)
    ((actual, _),) = hr.Loader(hr.ArrayDataset(pixels), transform, 3, dtype="uint8", layout="nhwc")
    assert np.array_equal(actual, pixels.swapaxes(1, 2))
    with pytest.raises(hr.InputError, match=r"Transpose.*without masks or boxes"):
        list(hr.Loader(hr.ArrayDataset(pixels, pixels[..., 0] % 2), transform))


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        ([v1.ToTensor(), v1.Normalize([0], [1]), v1.ColorJitter(0.5)], "receives a normalized tensor"),
        ([v1.ToTensor(), v1.Lambda(torch.neg)], "Lambda cannot run natively"),
        ([v2.ToImage(), v2.ToDtype(torch.float32)], "ToDtype.*an array of float32"),
        (A.Compose([A.Normalize(normalization="image")]), "Compose.*an array of float"),
    ],
)
def test_a_python_step_on_floats_is_rejected(transform, message):
    with pytest.raises((TypeError, hr.InputError), match=message):
        load_batch(transform)
