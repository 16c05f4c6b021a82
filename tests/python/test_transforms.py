"""Compares each transform, and chains of transforms, with torchvision v2 on tensors."""

import enum
import inspect
import random

import numpy as np
import pytest
import torch
from images import make_images
from PIL import Image
from replay import apply_step, make_transform_pair, replay_steps
from scipy import stats
from torchvision.transforms import v2

import headrace as hr
from headrace import transforms as T

RGB_IMAGES = make_images(12)
GRAY_IMAGES = np.ascontiguousarray(RGB_IMAGES[..., 1:2])
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
INTERPOLATION_MODES = ("nearest", "nearest-exact", "bilinear", "bicubic")
PADDING_MODES = ("constant", "edge", "reflect", "symmetric")


def make_case(name, *args, **kwargs):
    return pytest.param(name, args, kwargs, id=f"{name}{list(args)}{kwargs or ''}".replace(" ", ""))


SINGLE_TRANSFORM_CASES = [
    *(
        make_case("Resize", size, interpolation=mode)
        for size in (20, (31, 90), 100)
        for mode in INTERPOLATION_MODES
    ),
    *(make_case("Resize", (13, 22), interpolation=mode, antialias=False) for mode in INTERPOLATION_MODES[2:]),
    make_case("Resize", 40, max_size=45),
    make_case("Resize", None, max_size=30),
    make_case("Resize", (1, 1)),
    *(make_case("RandomResizedCrop", (24, 33), interpolation=mode) for mode in INTERPOLATION_MODES),
    make_case("RandomResizedCrop", 64, (0.01, 0.2), (0.3, 3)),
    *(make_case("CenterCrop", size) for size in (20, 21, (22, 19), (50, 30), (52, 66))),
    make_case("RandomCrop", 24),
    make_case("RandomCrop", (60, 70), pad_if_needed=True, fill=77),
    *(make_case("RandomCrop", 48, (3, 9), padding_mode=mode) for mode in PADDING_MODES),
    *(make_case("Pad", (1, 7, 12, 4), padding_mode=mode) for mode in PADDING_MODES),
    make_case("Pad", 5, 200),
    make_case("Pad", (-3, 4)),
    make_case("RandomHorizontalFlip"),
    make_case("RandomVerticalFlip"),
    *(make_case("ColorJitter", **{key: 0.9}) for key in ("brightness", "contrast", "saturation")),
    make_case("ColorJitter", hue=0.5),
    make_case("RandomGrayscale", 1),
    make_case("Grayscale"),
    make_case("Grayscale", 3),
    make_case("RGB"),
    make_case("GaussianBlur", 23),
    make_case("GaussianBlur", (3, 9), (1, 5)),
    make_case("RandomSolarize", 128, 1),
    make_case("RandomInvert", 1),
    *(make_case("RandomPosterize", bit_count, 1) for bit_count in (1, 4, 8)),
    *(make_case("RandomAdjustSharpness", factor, 1) for factor in (0, 0.5, 3)),
    make_case("RandomAutocontrast", 1),
    make_case("RandomEqualize", 1),
    make_case("RandomErasing", 1),
    make_case("RandomErasing", 1, (0.1, 0.5), (0.5, 2), 99),
    make_case("RandomRotation", (90, 90), expand=True),
    *(
        warp_case
        for mode in ("nearest", "bilinear")
        for warp_case in (
            make_case("RandomPerspective", 0.7, 1, interpolation=mode, fill=60),
            make_case("RandomRotation", 180, interpolation=mode),
            make_case("RandomRotation", 60, interpolation=mode, expand=True, fill=90),
            make_case("RandomRotation", 30, interpolation=mode, center=(10, 30)),
            make_case("RandomAffine", 40, (0.2, 0.3), (0.6, 1.5), (-20, 20, -10, 10), interpolation=mode),
            make_case("RandomAffine", 10, shear=15, interpolation=mode, fill=255, center=(5, 8)),
        )
    ),
]


def run_transform_pairs(images, pairs, *, repeat_count=1, use_float_reference=False, **options):
    """Yields each sample's steps, headrace's result and torchvision's, on a scale of 0 to 255."""
    source = hr.Subset(hr.ArrayDataset(images), np.tile(np.arange(len(images)), repeat_count))
    loader = hr.Loader(source, [transform for transform, _ in pairs], **options)
    for position, (batch, _) in enumerate(loader):
        (steps,) = loader.explain(position, 0)["views"]
        image = torch.from_numpy(images[position % len(images)]).permute(2, 0, 1)
        expected = replay_steps(
            image / 255 if use_float_reference else image, steps, [oracle for _, oracle in pairs]
        )
        result = batch[0] * (255.0 if batch.is_floating_point() else 1.0)
        assert result.shape == expected.shape, steps
        yield steps, result, expected * (255.0 if use_float_reference else 1.0)


def assert_images_close(steps, result, expected, is_nearest_warp):
    distance = (result - expected).abs()
    assert distance.mean() <= 1, steps
    # Where a rotated pixel center falls on a pixel boundary, float rounding selects the neighbor.
    assert (distance.amax(0) > 3.001).sum() <= (8 if is_nearest_warp else 0), (steps, distance.max())


@pytest.mark.parametrize(("name", "args", "kwargs"), SINGLE_TRANSFORM_CASES)
def test_each_transform_matches_torchvision(name, args, kwargs):
    pair = make_transform_pair(name, *args, **kwargs)
    is_warp = name in ("RandomRotation", "RandomAffine", "RandomPerspective")
    is_nearest_warp = is_warp and kwargs.get("interpolation") == "nearest"
    for images, dtype in ((RGB_IMAGES, "float32"), (RGB_IMAGES[:4], "uint8"), (GRAY_IMAGES[:4], "float32")):
        for steps, result, expected in run_transform_pairs(images, [pair], dtype=dtype):
            assert_images_close(steps, result, expected, is_nearest_warp)


@pytest.mark.parametrize("name", ["RandAugment", "TrivialAugmentWide"])
@pytest.mark.parametrize(
    "kwargs", [{}, {"interpolation": "bilinear"}, {"interpolation": "bilinear", "fill": 128}]
)
def test_each_auto_augment_operation_matches_torchvision(name, kwargs):
    pair = make_transform_pair(name, *([1, 17] if name == "RandAugment" else []), **kwargs)
    seen_operations = set()
    for steps, result, expected in run_transform_pairs(RGB_IMAGES, [pair], repeat_count=12):
        assert_images_close(steps, result, expected, not kwargs)
        seen_operations.add(steps[0]["op"])
    assert len(seen_operations) == 14


@pytest.mark.parametrize("name", ["AutoAugment", "RandomPhotometricDistort"])
def test_composite_transforms_match_torchvision(name):
    pair = make_transform_pair(name, **({"interpolation": "bilinear"} if name == "AutoAugment" else {}))
    for steps, result, expected in run_transform_pairs(
        RGB_IMAGES, [pair], repeat_count=8, use_float_reference=True
    ):
        assert (result - expected).abs().mean() <= 1, steps


def test_aug_mix_is_the_weighted_sum_of_torchvisions_operations():
    transform, oracle = make_transform_pair("AugMix", 10, chain_depth=1)
    loader = hr.Loader(hr.ArrayDataset(RGB_IMAGES), [transform, T.RandomHorizontalFlip(1)], 12)
    for position, result in enumerate(next(iter(loader))[0]):
        *steps, _ = loader.explain(position, 0)["views"][0]
        image = torch.from_numpy(RGB_IMAGES[position]).permute(2, 0, 1)
        expected = image.float()
        for chain, step in zip(steps[::2], steps[1::2], strict=True):
            expected += chain["weight"] * (replay_steps(image, [step], [oracle]) - image.float())
        assert len(steps) == 6
        assert (255 * result.flip(2) - expected).abs().max() < 2, steps


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("RandomRotation", [180]),
        ("RandomAffine", [40, (0.2, 0.3), (0.6, 1.5), 20]),
        ("RandomPerspective", [0.7, 1]),
    ],
)
def test_bicubic_warps_match_pillow(name, args):
    transform, oracle = make_transform_pair(name, *args, interpolation="bicubic", fill=90)
    # A source of floats takes the general kernel.
    for images in (RGB_IMAGES, GRAY_IMAGES, RGB_IMAGES.astype(np.float32)):
        loader = hr.Loader(hr.ArrayDataset(images, value_range=(0, 255)), [transform], 12)
        for position, result in enumerate(next(iter(loader))[0]):
            (step,) = loader.explain(position, 0)["views"][0]
            image = Image.fromarray(images[position].astype(np.uint8).squeeze())
            expected = v2.functional.pil_to_tensor(apply_step(image, step, oracle))
            assert_images_close([step], 255 * result, expected, is_nearest_warp=True)


@pytest.mark.parametrize("transform_module", [T, v2])
def test_five_crop_yields_torchvisions_crops_of_one_augmented_image(transform_module):
    source = hr.ArrayDataset(RGB_IMAGES)
    augmentation = [T.RandomHorizontalFlip(), T.RandomRotation(30)]
    ((images, _),) = hr.Loader(source, augmentation, len(source))
    ((crops, _),) = hr.Loader(source, [*augmentation, transform_module.FiveCrop((20, 31))], len(source))
    assert len(crops) == 5
    for crop, expected in zip(crops, v2.FiveCrop((20, 31))(images), strict=True):
        assert (crop != expected).float().mean() < 0.002
    with pytest.raises(hr.InputError, match="FiveCrop requires 99x99 pixels"):
        next(iter(hr.Loader(source, [T.FiveCrop(99)])))


def measure_displacements(images):
    """Returns dx and dy, away from the edges, of warped images whose channels held x and y."""
    rows, columns = torch.from_numpy(np.indices(images.shape[2:]))
    return (255 * images[:, :2] - torch.stack([columns, rows]))[..., 8:-8, 8:-8]


@pytest.mark.parametrize("arguments", [(), ((20, 60), (2, 4)), (2, 0)])
def test_elastic_displacements_have_torchvisions_magnitude_and_smoothness(arguments):
    rows, columns = np.indices((70, 90), np.uint8)
    pixels = np.stack([columns, rows, rows], -1)
    ((images, _),) = hr.Loader(
        hr.ArrayDataset(np.stack([pixels] * 150)), [T.ElasticTransform(*arguments)], 150
    )
    torch.manual_seed(0)
    oracle, image = v2.ElasticTransform(*arguments), torch.from_numpy(pixels).permute(2, 0, 1) / 255
    actual, expected = map(measure_displacements, (images, torch.stack([oracle(image) for _ in images])))
    assert actual.mean().abs() < 0.05
    for compute_field in (
        lambda field: field,
        lambda field: field.diff(dim=2),
        lambda field: field.diff(dim=3),
    ):
        torch.testing.assert_close(
            compute_field(actual).std((0, 2, 3)), compute_field(expected).std((0, 2, 3)), rtol=0.06, atol=0
        )


@pytest.mark.parametrize("seed", range(80))
def test_uint8_copies_equal_the_float_result(seed):
    generator = random.Random(seed)
    # The last size makes a batch large enough for non-temporal stores.
    height, width = generator.choice([(40, 33), (37, 71), (700, 690)])
    images = np.random.default_rng(seed).integers(256, size=(4, height, width, 3), dtype=np.uint8)
    last_step = generator.choice(
        [
            T.RandomInvert(1),
            T.RandomSolarize(generator.randrange(257), 1),
            T.RandomPosterize(generator.randrange(9), 1),
            T.Pad([generator.randrange(-1, 9) for _ in range(4)], 77),
            T.RandomCrop((height, width), 5, fill=200),
            *[T.RandomVerticalFlip()] * 3,
        ]
    )
    view = [T.RandomCrop((height - 3, width - 1)), T.RandomHorizontalFlip(), last_step]
    view += [T.RandomHorizontalFlip(), T.RandomVerticalFlip()]
    view += generator.choice([[], [T.RandomErasing(1, value=90)], [T.CutMix(num_classes=4)]])
    source = hr.ArrayDataset(images[..., : generator.choice([1, 3, 3])], np.arange(4))
    options = {"layout": generator.choice(["nchw", "nhwc"]), "seed": seed}
    ((actual, _),), ((expected, _),) = (
        hr.Loader(source, view, 4, dtype=dtype, **options) for dtype in ("uint8", "float32")
    )
    assert torch.equal(actual, (255 * expected).round().byte())


def test_gaussian_noise_is_normal_independent_and_clipped():
    source = hr.ArrayDataset(np.full((4, 50, 63, 3), 102, np.uint8))
    noise = next(iter(hr.Loader(source, [T.GaussianNoise(0.1, 0.5, clip=False)], 4)))[0] - 0.4
    assert stats.kstest(noise.flatten(), stats.norm(0.1, 0.5).cdf).pvalue > 1e-3
    for axis in range(4):
        pairs = torch.stack([noise.flatten(), noise.roll(1, axis).flatten()])
        assert torch.corrcoef(pairs)[0, 1].abs() < 0.02
    clipped_images = next(iter(hr.Loader(source, [T.GaussianNoise(0.1, 0.5)], 4)))[0]
    torch.testing.assert_close(clipped_images, (noise + 0.4).clamp(0, 1))


def test_a_blur_without_a_kernel_size_matches_an_untruncated_gaussian():
    pair = T.GaussianBlur(sigma=(0.1, 4)), v2.GaussianBlur(41)
    for steps, result, expected in run_transform_pairs(RGB_IMAGES, [pair]):
        assert_images_close(steps, result, expected, False)


def test_normalize_is_exact_to_float_precision():
    for _, result, expected in run_transform_pairs(
        RGB_IMAGES, [make_transform_pair("Normalize", MEAN, STD)], use_float_reference=True
    ):
        assert (result - expected).abs().max() < 1e-3


def test_fills_and_thresholds_accept_fractions_and_per_channel_values():
    def load_images(*transforms):
        return next(iter(hr.Loader(hr.ArrayDataset(RGB_IMAGES), transforms, 12)))[0]

    assert torch.equal(load_images(T.RandomSolarize(0.5, 1)), load_images(T.RandomSolarize(128, 1)))
    for fill in ((51, 102, 255), (0.2, 0.4, 1.0)):
        assert load_images(T.Pad(1, fill))[0, :, 0, 0].tolist() == pytest.approx([0.2, 0.4, 1])
    padded_images = load_images(T.Normalize(MEAN, STD), T.Pad(1, -2))
    assert padded_images[0, :, 0, 0].tolist() == pytest.approx([-2, -2, -2])


def test_random_erasing_fills_with_standard_normal_noise():
    transforms = [T.Normalize(MEAN, STD), T.RandomErasing(1, (0.3, 0.3), (1, 1), "random")]
    loader = hr.Loader(hr.ArrayDataset(RGB_IMAGES), transforms, 12)
    regions = [loader.explain(position)["views"][0][-1] for position in range(12)]
    noise = torch.stack(
        [
            image[:, int(region["top"]) :, int(region["left"]) :][
                :, : int(region["height"]), : int(region["width"])
            ]
            for image, region in zip(next(iter(loader))[0], regions, strict=True)
        ]
    )
    assert abs(noise.mean()) < 0.03 and abs(noise.std() - 1) < 0.03
    assert abs((noise[0] * noise[1]).mean()) < 0.1


def make_chainable_pairs():
    return [
        make_transform_pair("RandomResizedCrop", (40, 52), (0.3, 1)),
        make_transform_pair("Resize", 36, interpolation="bicubic"),
        make_transform_pair("CenterCrop", (33, 44)),
        make_transform_pair("RandomCrop", 30, 2, pad_if_needed=True),
        make_transform_pair("Pad", (2, 5), padding_mode="reflect"),
        make_transform_pair("RandomHorizontalFlip"),
        make_transform_pair("RandomVerticalFlip"),
        make_transform_pair("RandomRotation", 40, interpolation="bilinear"),
        make_transform_pair("RandomAffine", 20, (0.1, 0.1), (0.8, 1.2), interpolation="bilinear"),
        make_transform_pair("RandomErasing", 0.8),
        make_transform_pair("ColorJitter", 0.8, 0.8, 0.8, 0.2),
        make_transform_pair("RandomGrayscale", 0.3),
        make_transform_pair("GaussianBlur", 13),
        make_transform_pair("RandomSolarize", 140, 0.8),
        make_transform_pair("RandomInvert"),
        make_transform_pair("RandomPosterize", 5, 0.8),
        make_transform_pair("RandomAdjustSharpness", 2, 0.8),
        make_transform_pair("RandomAutocontrast", 0.8),
        make_transform_pair("RandomEqualize", 0.8),
    ]


def compute_mean_distance(images, pairs, **options):
    distances = [
        (actual - expected).abs().mean()
        for _, actual, expected in run_transform_pairs(images, pairs, use_float_reference=True, **options)
    ]
    return float(np.mean(distances))


@pytest.mark.parametrize("seed", range(120))
def test_any_order_of_transforms_matches_the_float_reference(seed):
    rng = random.Random(seed)
    pairs = rng.sample(make_chainable_pairs(), rng.randint(2, 6))
    assert compute_mean_distance(RGB_IMAGES[:6] if seed % 6 else GRAY_IMAGES[:6], pairs, seed=seed) <= 1, [
        transform for transform, _ in pairs
    ]


def test_the_simclr_chain_matches_the_float_reference():
    jitter_pair, blur_pair = (
        make_transform_pair("ColorJitter", 0.8, 0.8, 0.8, 0.2),
        make_transform_pair("GaussianBlur", 23),
    )
    pairs = [
        make_transform_pair("RandomResizedCrop", 64),
        make_transform_pair("RandomHorizontalFlip"),
        (T.RandomApply([jitter_pair[0]], 0.8), jitter_pair[1]),
        make_transform_pair("RandomGrayscale", 0.2),
        (T.RandomApply([blur_pair[0]]), blur_pair[1]),
        make_transform_pair("Normalize", MEAN, STD),
    ]
    for steps, result, expected in run_transform_pairs(
        make_images(40, 120, 150), pairs, use_float_reference=True
    ):
        assert ((result - expected) * torch.tensor(STD)[:, None, None]).abs().mean() <= 1, steps


@pytest.mark.parametrize("name", ["RandAugment", "TrivialAugmentWide"])
def test_auto_augment_after_a_crop_matches_the_float_reference(name):
    pairs = [
        make_transform_pair("RandomResizedCrop", 48),
        make_transform_pair(name),
        make_transform_pair("RandomErasing"),
    ]
    assert compute_mean_distance(RGB_IMAGES, pairs, repeat_count=10) <= 1


@pytest.mark.parametrize("seed", range(30))
def test_masks_are_transformed_with_their_images_and_padded_with_255(seed):
    pairs = random.Random(seed).sample(make_chainable_pairs(), 5)
    masks = RGB_IMAGES[:4, ..., 0] // 32
    loader = hr.Loader(
        hr.ArrayDataset(RGB_IMAGES[:4], masks), [transform for transform, _ in pairs], seed=seed
    )
    oracles = [oracle for _, oracle in pairs]
    for oracle in oracles:
        is_resize = "Resize" in type(oracle).__name__
        oracle.interpolation = v2.InterpolationMode("nearest-exact" if is_resize else "nearest")
    for position, (images, transformed_masks) in enumerate(loader):
        geometric_suffixes = ("Crop", "Resize", "Pad", "Flip", "Rotation", "Affine")
        steps = [
            step
            for step in loader.explain(position, 0)["views"][0]
            if step["name"].endswith(geometric_suffixes)
        ]
        # uint8 arithmetic wraps around, so torchvision's fill of 0 becomes 255.
        expected = replay_steps(torch.from_numpy(masks[position : position + 1]) + 1, steps, oracles) - 1
        assert transformed_masks.dtype == torch.int64 and transformed_masks.shape[1:] == images.shape[2:]
        assert float((transformed_masks != expected).float().mean()) < 0.005, steps


@pytest.mark.parametrize("name", ["MixUp", "CutMix"])
def test_mixup_and_cutmix_match_torchvision(name):
    transform, oracle = make_transform_pair(name, alpha=2.0, num_classes=5)
    labels = torch.arange(12) % 5
    loader = hr.Loader(hr.ArrayDataset(RGB_IMAGES, labels), [transform], 4)
    for batch_index, (images, soft_labels) in enumerate(loader):
        ((step,),) = loader.explain(4 * batch_index, 0)["views"]
        if name == "CutMix":
            top, left, height, width = (int(step[key]) for key in ("top", "left", "height", "width"))
            step = {
                "box": (left, top, left + width, top + height),
                "lam_adjusted": 1 - width * height / (47 * 61),
            }
        batch_labels = labels[4 * batch_index : 4 * batch_index + 4]
        parameters = step | {"labels": batch_labels, "batch_size": 4}
        unmixed_images = (
            torch.from_numpy(RGB_IMAGES[4 * batch_index : 4 * batch_index + 4]).permute(0, 3, 1, 2) / 255
        )
        assert (images - oracle.transform(unmixed_images, parameters)).abs().max() <= 1 / 255
        torch.testing.assert_close(soft_labels, oracle.transform(batch_labels, parameters))


@pytest.mark.parametrize("name", sorted(set(T.__all__) & set(dir(v2)) - {"Transform", "InterpolationMode"}))
def test_arguments_have_torchvisions_order_and_defaults(name):
    expected = {
        key: parameter.default
        for key, parameter in inspect.signature(getattr(v2, name)).parameters.items()
        if key not in ("labels_getter", "args", "kwargs")
    }
    actual = inspect.signature(getattr(T, name)).parameters
    assert list(actual) == [
        *expected,
        *{"RandomChannelPermutation": ["p"], "FiveCrop": ["index"]}.get(name, []),
    ]
    for key, default in expected.items():
        if isinstance(default, enum.Enum):
            assert actual[key].default == default.value
        elif default is not inspect.Parameter.empty:
            assert (actual[key].default or 0) == (default or 0), key


@pytest.mark.parametrize(
    ("fill", "expected"),
    [(1.0, [255] * 3), ((1.0, 0, 0), [255, 0, 0]), (0.2, [51] * 3), (1, [1] * 3), (128.0, [128] * 3)],
)
def test_a_float_fill_up_to_one_is_a_fraction_and_an_integer_is_a_gray_level(fill, expected):
    source = hr.ArrayDataset(np.zeros((1, 4, 4, 3), np.uint8))
    ((images, _),) = hr.Loader(source, [T.Pad(1, fill=fill)], dtype="uint8", framework="numpy")
    assert images[0, :, 0, 0].tolist() == expected
