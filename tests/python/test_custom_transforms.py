"""Python functions as transforms."""

import pickle

import numpy as np
import pytest
from images import make_images

import headrace as hr
from headrace import transforms as T

UINT8_NHWC_OPTIONS = {"dtype": "uint8", "layout": "nhwc", "framework": "numpy"}
IMAGES = make_images(6)
MASKS = IMAGES[..., 0] // 64


def load_epoch(source, view, epoch=0, batch_size=6, **options):
    loader = hr.Loader(source, view, batch_size, **UINT8_NHWC_OPTIONS | options)
    loader.set_epoch(epoch)
    return list(loader)


def add_noise(image, generator):
    return image ^ generator.integers(0, 16, image.shape, np.uint8)


def test_a_function_runs_at_its_position_in_the_list(image_directory):
    def mirror_and_crop(image, generator):
        image[:] = image[:, ::-1]
        return image[2:]

    resize, center_crop = T.Resize((30, 40)), T.CenterCrop(20)
    built_in_view = [resize, T.RandomHorizontalFlip(1), T.Pad((0, -2, 0, 0)), center_crop]
    for cache in (False, True):
        custom_batches = load_epoch(
            image_directory,
            [[resize, mirror_and_crop, center_crop], [resize], [mirror_and_crop, resize]],
            batch_size=24,
            cache=cache,
        )
        expected = load_epoch(
            image_directory, [built_in_view, [resize], [*built_in_view[1:3], resize]], batch_size=24
        )
        for actual_view, expected_view in zip(custom_batches[0][0], expected[0][0], strict=True):
            assert np.abs(actual_view.astype(int) - expected_view).max() <= 1


def test_the_generator_depends_only_on_seed_epoch_position_and_view():
    source = hr.ArrayDataset(np.zeros((6, 4, 4, 3), np.uint8))

    def load_image_bytes(**options):
        batches = load_epoch(source, [[add_noise], [add_noise]], **options)
        return [
            image.tobytes() for views, _ in batches for pair in zip(*views, strict=True) for image in pair
        ]

    baseline = load_image_bytes()
    assert len({*baseline, *load_image_bytes(epoch=1), *load_image_bytes(seed=1)}) == 36
    assert load_image_bytes(threads=3, batch_size=2) == baseline
    assert load_image_bytes(batch_size=3, rank=1, world_size=2) == baseline[6:]
    loader = hr.Loader(source, [T.Function(add_noise, threads=3)], 6, **UINT8_NHWC_OPTIONS)
    assert [image.tobytes() for image in next(iter(pickle.loads(pickle.dumps(loader))))[0]] == baseline[::2]


def test_a_function_works_with_random_apply_cutmix_and_explain():
    source, invert_image = hr.ArrayDataset(IMAGES, range(6)), lambda image, generator: 255 - image
    loader = hr.Loader(source, [T.RandomApply([invert_image], p=0.5)], 6, **UINT8_NHWC_OPTIONS)
    is_applied = [loader.explain(position)["views"] == [[{"name": "Function"}]] for position in range(6)]
    assert 0 < sum(is_applied) < 6
    assert np.array_equal(
        next(iter(loader))[0], np.where(np.reshape(is_applied, (6, 1, 1, 1)), 255 - IMAGES, IMAGES)
    )
    ((mixed_images, soft_labels),) = load_epoch(source, [invert_image, T.CutMix()])
    ((expected, expected_soft_labels),) = load_epoch(hr.ArrayDataset(255 - IMAGES, range(6)), [T.CutMix()])
    assert np.array_equal(mixed_images, expected) and np.array_equal(soft_labels, expected_soft_labels)


def test_masks_are_preserved_or_passed_to_the_function():
    source, crop = hr.ArrayDataset(IMAGES, MASKS), T.Pad((-1, -2, -3, -4))
    flip, region = T.RandomVerticalFlip(1), (slice(None), slice(-5, 1, -1), slice(1, -3))
    ((_, masks),) = load_epoch(source, [crop, add_noise, flip])
    assert np.array_equal(masks, MASKS[region])
    ((images, masks),) = load_epoch(
        source, [crop, lambda image, mask, _: (image[:, :9], mask[:, :9] + 1), flip]
    )
    assert np.array_equal(images, IMAGES[region][:, :, :9]) and np.array_equal(
        masks, MASKS[region][:, :, :9] + 1
    )
    with pytest.raises(hr.InputError, match=r"accept \(image, target, generator\)"):
        load_epoch(source, [lambda image, _: image[1:]])
    with pytest.raises(hr.InputError, match="differ in size"):
        load_epoch(source, [lambda image, mask, _: (image[1:], mask)])


def test_boxes_are_preserved_or_passed_to_the_function():
    def shift_boxes(image, target, generator):
        assert target["boxes"].tolist() == [[41, 5, 51, 30]]
        return image[:, 1:], {"boxes": target["boxes"] - [1, 0, 1, 0], "labels": target["labels"] + 1}

    source = [(IMAGES[0], {"boxes": [[10, 5, 20, 30]], "labels": [2]})]
    ((_, (target,)),) = load_epoch(source, [T.RandomHorizontalFlip(1), add_noise, shift_boxes, T.Pad((0, 3))])
    assert target["boxes"].tolist() == [[40, 8, 50, 33]] and target["labels"].tolist() == [3]


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_an_exception_reaches_the_caller_with_the_index(on_error):
    def fail_on_sample_4(image, generator):
        return image if not np.array_equal(image, IMAGES[4]) else 1 / 0

    with pytest.raises(ZeroDivisionError, match=r"fail_on_sample_4, on sample 4 \(images\[4\]\)") as exc_info:
        load_epoch(hr.ArrayDataset(IMAGES), [fail_on_sample_4], shuffle=True, on_error=on_error)
    assert exc_info.value.__cause__.__traceback__ is not None


@pytest.mark.parametrize(
    ("view", "message"),
    [
        ([lambda image, _: None], "the image is a NoneType"),
        ([lambda image, _: image / 2], "the image is an array of float64"),
        ([lambda image, target, _: image], r"return \(image, target\)"),
        ([T.Normalize([0.5], [0.5]), add_noise], "before Normalize"),
    ],
)
def test_invalid_function_results_and_positions_are_rejected(view, message):
    with pytest.raises(hr.InputError, match=message):
        load_epoch(hr.ArrayDataset(IMAGES), view, dtype="float32")
