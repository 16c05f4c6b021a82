"""Seeded two-sample tests that each transform samples its parameters as torchvision v2 does."""

from collections import Counter

import numpy as np
import pytest
import torch
from replay import make_transform_pair
from scipy import stats
from torchvision import tv_tensors
from torchvision.transforms import RandomPerspective, v2

import headrace as hr
from headrace import transforms as T

SAMPLE_COUNT = 2000
# About a hundred comparisons are made, and a real difference yields far smaller p-values.
SIGNIFICANCE_LEVEL = 1e-4


@pytest.fixture(autouse=True)
def torch_seed():
    torch.manual_seed(0)


def sample_steps(transform, height=40, width=60):
    """Returns the steps of each of SAMPLE_COUNT samples."""
    source = hr.Subset(hr.ArrayDataset(np.zeros((1, height, width, 3), np.uint8), [0]), [0] * SAMPLE_COUNT)
    loader = hr.Loader(source, [transform])
    return [loader.explain(position)["views"][0] for position in range(SAMPLE_COUNT)]


def passes_ks_test(actual, expected):
    return stats.ks_2samp(actual, expected, method="asymp").pvalue > SIGNIFICANCE_LEVEL


def passes_chi_square_test(actual, expected):
    counters = Counter(actual), Counter(expected)
    assert counters[0].keys() == counters[1].keys()
    return (
        stats.chi2_contingency([[counter[key] for key in counters[0]] for counter in counters]).pvalue
        > SIGNIFICANCE_LEVEL
    )


def make_key_mapper(**names):
    return lambda parameters: {key: parameters[torchvision_key] for key, torchvision_key in names.items()}


def convert_affine_parameters(parameters):
    values = (parameters["angle"], *parameters["translate"], parameters["scale"], *parameters["shear"])
    return dict(
        zip(("angle", "translate_x", "translate_y", "scale", "shear_x", "shear_y"), values, strict=True)
    )


def convert_cutmix_parameters(parameters):
    left, top, right, bottom = parameters["box"]
    return {"top": top, "left": left, "height": bottom - top, "width": right - left}


convert_erasing_parameters = make_key_mapper(top="i", left="j", height="h", width="w")


@pytest.mark.parametrize(
    ("name", "args", "kwargs", "size", "convert_parameters"),
    [
        ("RandomResizedCrop", [8], {}, (40, 60), dict),
        # The image is so wide that all ten attempts often fail, which exercises the fallback.
        ("RandomResizedCrop", [8, (0.15, 1)], {}, (20, 120), dict),
        ("RandomCrop", [(38, 20), 2], {}, (40, 60), make_key_mapper(top="top", left="left")),
        ("RandomCrop", [50], {"pad_if_needed": True}, (40, 60), make_key_mapper(top="top", left="left")),
        ("RandomErasing", [1], {}, (40, 60), convert_erasing_parameters),
        ("RandomRotation", [30], {}, (40, 60), dict),
        (
            "RandomAffine",
            [(10, 50), (0.05, 0.3), (0.5, 2), (-5, 20, 3, 9)],
            {},
            (40, 60),
            convert_affine_parameters,
        ),
        ("RandomAffine", [5], {"shear": 12}, (40, 60), convert_affine_parameters),
        ("GaussianBlur", [5], {}, (40, 60), lambda parameters: {"sigma": parameters["sigma"][0]}),
        ("MixUp", [], {"alpha": 0.4}, (40, 60), dict),
        ("CutMix", [], {"alpha": 1.5}, (40, 60), convert_cutmix_parameters),
    ],
)
def test_parameter_distributions_match_torchvision(name, args, kwargs, size, convert_parameters):
    transform, oracle = make_transform_pair(name, *args, **kwargs)
    image = torch.zeros(3, *size)
    actual = [steps[0] for steps in sample_steps(transform, *size)]
    expected = [convert_parameters(oracle.make_params([image])) for _ in range(SAMPLE_COUNT)]
    for key in expected[0]:
        assert passes_ks_test([step[key] for step in actual], [step[key] for step in expected]), key
    if "width" in expected[0]:
        ratios = (
            [step["width"] / max(step["height"], 1) for step in samples] for samples in (actual, expected)
        )
        assert passes_ks_test(*ratios)


def test_color_jitter_factors_and_orders_match_torchvision():
    transform, oracle = make_transform_pair("ColorJitter", 1.5, 0.4, (0.2, 0.9), 0.2)
    keys = ["brightness", "contrast", "saturation", "hue"]
    actual = [
        {key: value for step in steps for key, value in step.items() if key != "name"}
        for steps in sample_steps(transform)
    ]
    expected = [oracle.make_params([]) for _ in range(SAMPLE_COUNT)]
    for key in keys:
        assert passes_ks_test(
            [steps[key] for steps in actual], [parameters[f"{key}_factor"] for parameters in expected]
        ), key
    assert passes_chi_square_test(
        map(tuple, actual), (tuple(keys[i] for i in parameters["fn_idx"]) for parameters in expected)
    )


@pytest.mark.parametrize(
    ("name", "args"),
    [
        *((name, []) for name in ("RandAugment", "TrivialAugmentWide", "AugMix")),
        ("AugMix", [10, 1, 2, 1.0, False]),
        *(("AutoAugment", [policy]) for policy in v2.AutoAugmentPolicy),
    ],
)
def test_auto_augment_operations_and_magnitudes_match_torchvision(name, args):
    transform, oracle = make_transform_pair(name, *args)
    actual = [
        (step["op"], step["magnitude"]) for steps in sample_steps(transform) for step in steps if "op" in step
    ]
    expected = []
    oracle._apply_image_or_video_transform = lambda image, *step, **_: (expected.append(step[:2]), image)[1]
    image = torch.zeros(3, 40, 60)
    for _ in range(SAMPLE_COUNT):
        oracle(image)
    assert len(actual) == pytest.approx(len(expected), rel=0.05)
    assert passes_chi_square_test((op for op, _ in actual), (op for op, _ in expected))
    for op in {op for op, _ in expected}:
        actual_magnitudes, expected_magnitudes = (
            np.round([magnitude for name, magnitude in samples if name == op], 3)
            for samples in (actual, expected)
        )
        assert passes_ks_test(actual_magnitudes, expected_magnitudes), op
        assert np.abs(actual_magnitudes).max() == pytest.approx(
            np.abs(expected_magnitudes).max(), rel=0.08
        ), op


def test_aug_mix_weights_have_the_dirichlet_distribution():
    actual = [steps[0]["weight"] for steps in sample_steps(T.AugMix(alpha=0.4))]
    generator = np.random.default_rng(0)
    expected = generator.beta(0.4, 0.4, SAMPLE_COUNT) * generator.dirichlet(3 * [0.4], SAMPLE_COUNT)[:, 0]
    assert passes_ks_test(actual, expected)


def test_perspective_corners_match_torchvision():
    actual = [list(step.values())[1:] for (step,) in sample_steps(T.RandomPerspective(0.6, 1))]
    expected = [np.ravel(RandomPerspective.get_params(60, 40, 0.6)[1]) for _ in range(SAMPLE_COUNT)]
    assert all(map(passes_chi_square_test, np.transpose(actual), np.transpose(expected)))


def test_photometric_distortions_match_torchvision():
    transform, oracle = make_transform_pair("RandomPhotometricDistort", p=0.7)
    actual = [
        {key: value for step in steps for key, value in step.items()} for steps in sample_steps(transform)
    ]
    expected = [oracle.make_params([torch.zeros(3, 4, 4)]) for _ in range(SAMPLE_COUNT)]
    for key in ("brightness", "contrast", "saturation", "hue"):
        expected_factors = [parameters[f"{key}_factor"] or -1 for parameters in expected]
        assert passes_ks_test([steps.get(key, -1) for steps in actual], expected_factors), key
    assert passes_chi_square_test(
        ("order" in steps for steps in actual),
        (parameters["channel_permutation"] is not None for parameters in expected),
    )


def test_iou_crops_and_their_boxes_match_torchvision():
    transform, oracle = make_transform_pair("RandomIoUCrop", trials=5)
    boxes = np.array([[5, 5, 30, 25], [35, 10, 58, 38]], np.float32)
    item = np.zeros((40, 60, 3), np.uint8), {"boxes": boxes, "labels": np.arange(2)}
    loader = hr.Loader(SAMPLE_COUNT * [item], [transform])
    actual = [
        {"box_count": len(targets[0]["labels"])} | (loader.explain(position, 0)["views"][0] or [{}])[0]
        for position, (_, targets) in enumerate(loader)
    ]
    inputs = [torch.zeros(3, 40, 60), tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=(40, 60))]
    expected = [oracle.make_params(inputs) for _ in range(SAMPLE_COUNT)]
    for key in ("top", "left", "height", "width"):
        assert passes_ks_test(*([crop.get(key, -1) for crop in crops] for crops in (actual, expected))), key
    assert passes_chi_square_test(
        (crop["box_count"] for crop in actual),
        (int(sum(crop.get("is_within_crop_area", [2]))) for crop in expected),
    )


@pytest.mark.parametrize(
    ("name", "args"),
    [
        *((name, []) for name in ("RandomHorizontalFlip", "RandomVerticalFlip", "RandomGrayscale")),
        *((name, []) for name in ("RandomInvert", "RandomAutocontrast", "RandomEqualize", "RandomErasing")),
        *((name, [4]) for name in ("RandomSolarize", "RandomPosterize", "RandomAdjustSharpness")),
    ],
)
def test_a_transform_is_applied_with_its_probability(name, args):
    for kwargs in ({}, {"p": 0.8}):
        transform, oracle = make_transform_pair(name, *args, **kwargs)
        assert (
            stats.binomtest(sum(map(len, sample_steps(transform))), SAMPLE_COUNT, oracle.p).pvalue
            > SIGNIFICANCE_LEVEL
        )


def test_containers_choose_with_their_probabilities():
    length_counts = Counter(map(len, sample_steps(T.RandomApply([T.RGB(), T.Grayscale()], 0.3))))
    assert (
        length_counts.keys() == {0, 2}
        and stats.binomtest(length_counts[2], SAMPLE_COUNT, 0.3).pvalue > SIGNIFICANCE_LEVEL
    )
    name_counts = Counter(
        step["name"] for (step,) in sample_steps(T.RandomChoice([T.RGB(), T.Grayscale()], [1, 3]))
    )
    assert stats.binomtest(name_counts["RGB"], SAMPLE_COUNT, 0.25).pvalue > SIGNIFICANCE_LEVEL


def test_transforms_views_and_epochs_are_sampled_independently():
    source = hr.Subset(hr.ArrayDataset(np.zeros((1, 8, 8, 3), np.uint8)), [0] * SAMPLE_COUNT)
    loader = hr.Loader(source, 2 * [[T.RandomRotation(90), T.RandomRotation(90)]])
    angles = [
        [
            step["angle"]
            for epoch in (0, 1)
            for view in loader.explain(position, epoch)["views"]
            for step in view
        ]
        for position in range(SAMPLE_COUNT)
    ]
    assert np.abs(np.corrcoef(np.transpose(angles)) - np.eye(8)).max() < 0.1
