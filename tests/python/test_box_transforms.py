"""Box transforms compared with torchvision v2 and OpenCV, and box targets in each framework."""

import pickle

import cv2
import numpy as np
import pytest
import torch
from images import make_image, make_images
from PIL import Image
from replay import apply_step, make_transform_pair
from torchvision import tv_tensors
from torchvision.transforms import v2

import headrace as hr
from headrace import transforms as T

IMAGE_COUNT = 8
FILL = 114


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A dataset of PNGs of various shapes. Each has two boxes, whose label is the image's index."""
    root = tmp_path_factory.mktemp("boxes")
    for subdirectory in ("images", "labels"):
        (root / subdirectory).mkdir()
    for index in range(IMAGE_COUNT):
        Image.fromarray(make_image(index, 30 + 4 * index, 64 - 3 * index)).save(root / f"images/{index}.png")
        (root / f"labels/{index}.txt").write_text(f"{index} 0.5 0.5 1 1\n{index} 0.3 0.6 0.4 0.2\n")
    return hr.open(root)


def read_image(source, index):
    return np.asarray(Image.open(source.name(index)))


def load_samples(source, view, **options):
    """Returns each sample's HWC pixels from 0 to 255, its targets, and its sampled steps."""
    loader = hr.Loader(source, view, layout="nhwc", framework="numpy", **options)
    sampled_steps = [loader.explain(position)["views"][0] for position in range(len(source))]
    return [
        (255 * images[0], targets[0], steps)
        for (images, targets), steps in zip(loader, sampled_steps, strict=True)
    ]


def resize_to_fit(image, size):
    scale = size / max(image.shape[:2])
    shape = [round(length * scale) for length in image.shape[:2]]
    return v2.functional.resize(torch.tensor(image).permute(2, 0, 1).float(), shape).permute(1, 2, 0).numpy()


@pytest.mark.parametrize(
    "transform_pairs",
    [
        [
            make_transform_pair("RandomHorizontalFlip"),
            make_transform_pair("RandomVerticalFlip"),
            make_transform_pair("Resize", (50, 90)),
        ],
        [
            make_transform_pair("RandomResizedCrop", 40),
            make_transform_pair("Pad", (1, 7, 12, 4)),
            make_transform_pair("CenterCrop", 44),
        ],
        [make_transform_pair("RandomPerspective", 0.6, 1), make_transform_pair("RandomVerticalFlip")],
        [
            make_transform_pair("RandomAffine", 30, (0.1, 0.2), (0.6, 1.4), 10),
            make_transform_pair("RandomHorizontalFlip"),
        ],
    ],
)
def test_box_transforms_match_torchvision(source, transform_pairs):
    transforms, oracles = zip(*transform_pairs, strict=True)
    for index, (_, target, sampled_steps) in enumerate(
        load_samples(source, [*transforms, T.SanitizeBoundingBoxes(4, 50)])
    ):
        size = read_image(source, index).shape[:2]
        boxes = tv_tensors.BoundingBoxes(
            source.boxes(index)["boxes"], format="XYXY", canvas_size=size, clamping_mode="hard"
        )
        for step in sampled_steps[:-1]:
            boxes = apply_step(
                boxes, step, {type(oracle).__name__: oracle for oracle in oracles}[step["name"]]
            )
        expected, _ = v2.functional.sanitize_bounding_boxes(boxes, min_size=4, min_area=50)
        np.testing.assert_allclose(target["boxes"], expected, atol=1e-3)


def test_letterbox_fits_and_pads(source):
    for index, (pixels, target, _) in enumerate(load_samples(source, [T.Letterbox(48)])):
        resized_image = resize_to_fit(read_image(source, index), 48)
        height, width = resized_image.shape[:2]
        top, left = (48 - height) // 2, (48 - width) // 2
        expected = np.full((48, 48, 3), FILL, np.float32)
        expected[top : top + height, left : left + width] = resized_image
        np.testing.assert_allclose(pixels, expected, atol=0.3)
        np.testing.assert_allclose(target["boxes"][0], [left, top, left + width, top + height], atol=1e-3)
    pixels, target, _ = load_samples(source, [T.Letterbox((70, 80), fill=0, center=False, scale_up=False)])[0]
    np.testing.assert_allclose(pixels, np.pad(read_image(source, 0), ((0, 40), (0, 16), (0, 0))), atol=0.01)
    assert target["boxes"][0].tolist() == [0, 0, 64, 30]


def make_reference_mosaic(source, indices, size, x, y):
    canvas, boxes = np.full((4 * size, 4 * size, 3), FILL, np.float32), []
    for corner, index in enumerate(indices):
        image = read_image(source, index)
        tile = resize_to_fit(image, size)
        height, width = tile.shape[:2]
        left, top = x - width * (corner % 2 == 0), y - height * (corner < 2)
        canvas[size + top :, size + left :][:height, :width] = tile
        scale = np.tile([width / image.shape[1], height / image.shape[0]], 2)
        boxes.append(source.boxes(index)["boxes"] * scale + [left, top, left, top])
    return canvas[size:-size, size:-size].copy(), np.concatenate(boxes).clip(0, 2 * size)


def compute_affine_matrix(step, canvas_size, size):
    """Returns the linear part and the translation that map canvas points to output points."""
    rotation = cv2.getRotationMatrix2D((0, 0), -step["angle"], step["scale"])[:, :2]
    slope_x, slope_y = np.tan(np.radians([step["shear_x"], step["shear_y"]]))
    linear_matrix = rotation @ [[1, 0], [-slope_y, 1]] @ [[1, -slope_x], [0, 1]]
    translation = (
        size / 2
        + np.array([step["translate_x"], step["translate_y"]])
        - linear_matrix.sum(1) * canvas_size / 2
    )
    return linear_matrix, translation


@pytest.mark.parametrize("options", [{}, {"degrees": 25, "scale": (0.3, 2), "shear": 5, "translate": 0.3}])
def test_a_warped_mosaic_matches_opencv(source, options):
    mosaic_samples = load_samples(source, [T.Mosaic(64)])
    warped_samples = load_samples(source, [T.Mosaic(64), T.YoloAffine(64, **options)])
    extra_indices = set()
    for index, ((mosaic, mosaic_target, _), (pixels, target, (center, step))) in enumerate(
        zip(mosaic_samples, warped_samples, strict=True)
    ):
        # Each image's first box covers the entire image, so the mosaic never crops it away.
        indices = get_tile_labels(mosaic_target, center)
        assert indices[0] == index
        extra_indices.update(indices[1:])
        canvas, boxes = make_reference_mosaic(source, indices, 64, int(center["x"]), int(center["y"]))
        np.testing.assert_allclose(mosaic, canvas, atol=0.3)

        linear_matrix, translation = compute_affine_matrix(step, 128, 64)
        pixel_center_matrix = np.column_stack([linear_matrix, translation + linear_matrix.sum(1) / 2 - 0.5])
        expected = cv2.warpAffine(canvas, pixel_center_matrix, (64, 64), borderValue=(FILL,) * 3)
        assert np.abs(pixels - expected).mean() < 0.3

        corners = boxes[:, [0, 1, 2, 1, 0, 3, 2, 3]].reshape(-1, 4, 2) @ linear_matrix.T + translation
        warped_boxes = np.hstack([corners.min(1), corners.max(1)]).clip(0, 64)
        original_sizes, warped_sizes = (
            (boxes[:, 2:] - boxes[:, :2]) * step["scale"],
            warped_boxes[:, 2:] - warped_boxes[:, :2],
        )
        keep_mask = (
            (warped_sizes.min(1) >= 2)
            & (warped_sizes.prod(1) >= 0.1 * original_sizes.prod(1))
            & (warped_sizes.max(1) <= 20 * warped_sizes.min(1))
        )
        keep_mask &= original_sizes.min(1) > 0
        np.testing.assert_allclose(target["boxes"], warped_boxes[keep_mask], atol=0.01)
        assert target["labels"].tolist() == np.repeat(indices, 2)[keep_mask].tolist()
    assert len(extra_indices) > IMAGE_COUNT // 2


def get_tile_labels(target, center):
    """Returns the labels of the boxes that have a corner at the mosaic's center."""
    touches_center = np.isclose(target["boxes"].reshape(-1, 2, 2), [center["x"], center["y"]]).any(1).all(1)
    return target["labels"][touches_center].tolist()


def test_yolo_affine_keeps_a_box_that_was_already_narrow(tmp_path):
    Image.fromarray(make_image(0, 100, 100)).save(tmp_path / "pole.png")
    (tmp_path / "pole.txt").write_text("0 0.5 0.5 0.03 0.9\n")
    _, target, _ = load_samples(
        hr.open(tmp_path, "yolo"), [T.YoloAffine(100, translate=0, scale=0, min_visible=1)]
    )[0]
    np.testing.assert_allclose(target["boxes"], [[48.5, 5, 51.5, 95]], atol=1e-3)


def test_box_mixup_blends_two_samples_and_keeps_the_boxes_of_both(source):
    unmixed_samples = load_samples(source, [T.Letterbox(40)])
    mixed_samples = load_samples(source, [T.Letterbox(40), T.BoxMixUp(p=1), T.RandomHorizontalFlip(1)])
    for index, (pixels, target, steps) in enumerate(mixed_samples):
        (primary_pixels, primary_target, _), (other_pixels, other_target, _) = (
            unmixed_samples[index],
            unmixed_samples[target["labels"][-1]],
        )
        weight = steps[1]["lam"]
        np.testing.assert_allclose(
            pixels[:, ::-1], weight * primary_pixels + (1 - weight) * other_pixels, atol=0.01
        )
        all_boxes = np.vstack([primary_target["boxes"], other_target["boxes"]])
        np.testing.assert_allclose(
            target["boxes"], all_boxes[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [40, 0, 40, 0], atol=1e-3
        )


def test_hsv_jitter_matches_opencv(source):
    for index, (pixels, _, (step,)) in enumerate(load_samples(source, [T.RandomHSV(0.3, 0.9, 0.9)])):
        hsv = cv2.cvtColor(read_image(source, index) / np.float32(255), cv2.COLOR_RGB2HSV)
        hsv[..., 0] = (hsv[..., 0] + 360 * step["hue"]) % 360
        hsv[..., 1:] = (hsv[..., 1:] * [step["saturation"], step["value"]]).clip(0, 1)
        np.testing.assert_allclose(pixels, 255 * cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB), atol=0.02)


def test_channel_permutation_samples_every_order(source):
    orders = set()
    for pixels, _, (step,) in load_samples(hr.Subset(source, [0] * 40), [T.RandomChannelPermutation()]):
        orders.add(step["order"])
        np.testing.assert_allclose(
            pixels, read_image(source, 0)[..., list(map("RGB".index, step["order"]))], atol=0.01
        )
    assert len(orders) == 6


def test_after_its_last_epoch_a_mosaic_is_a_letterbox(source):
    loader = hr.Loader(source, [T.Mosaic(32, until_epoch=1), T.BoxMixUp(1, until_epoch=1)], IMAGE_COUNT)
    (mosaic_images, _), (letterbox_images, _) = next(iter(loader)), next(iter(loader))
    assert mosaic_images.shape[2:] == (64, 64)
    assert torch.equal(letterbox_images, next(iter(hr.Loader(source, [T.Letterbox(32)], IMAGE_COUNT)))[0])


def test_reduced_decode_scales_each_mosaic_tile_separately(tmp_path):
    for index, length in enumerate((64, 130, 260, 520)):
        Image.fromarray(make_image(index, 32, 32)).resize((length, length)).save(
            tmp_path / f"{index}.jpg", quality=95
        )
    full_decode_images, reduced_decode_images = (
        next(iter(hr.Loader(hr.open(tmp_path), [T.Mosaic(64)], 4, reduced_decode=reduced_decode)))[0]
        for reduced_decode in (False, True)
    )
    assert 0 < 255 * (full_decode_images - reduced_decode_images).abs().mean() < 2


def test_letterbox_and_yolo_affine_transform_masks():
    masks = np.zeros((4, 47, 61), np.uint8)
    masks[:, 10:30, 20:50] = 1
    dataset = hr.ArrayDataset(np.repeat(255 * masks[..., None], 3, 3), masks)
    view = [T.Letterbox(64, fill=0), T.YoloAffine(80, 20, fill=0), T.RandomHorizontalFlip()]
    images, transformed_masks = next(iter(hr.Loader(dataset, view, 4)))
    assert set(transformed_masks.unique().tolist()) == {0, 1, 255}
    assert ((images[:, 0] > 0.5) != (transformed_masks == 1)).float().mean() < 0.005


@pytest.mark.parametrize(
    ("view", "message"),
    [
        ([T.MixUp()], "use BoxMixUp"),
        ([T.Normalize(0.5, 0.5), T.Mosaic(8)], "put Normalize after it"),
        ([T.BoxMixUp(1)], "put it after Letterbox"),
        ([T.Mosaic(8, until_epoch=-1)], "use a non-negative epoch"),
        ([T.Mosaic(8)] * 12, "over 255 other images"),
    ],
)
def test_invalid_transform_sequences_are_rejected(source, view, message):
    with pytest.raises(hr.InputError, match=message):
        list(hr.Loader(source, view))


@pytest.mark.parametrize(
    ("targets", "name"), [([0, 1], "class labels"), (np.zeros((2, 47, 61), int), "masks")]
)
def test_mosaic_rejects_labels_and_masks(targets, name):
    with pytest.raises(hr.InputError, match=f"this dataset has {name}"):
        hr.Loader(hr.ArrayDataset(make_images(2), targets), [T.Mosaic(8)])


@pytest.mark.parametrize("framework", ["torch", "jax", "tensorflow"])
def test_each_framework_gets_a_dict_for_each_image(source, framework):
    view = [T.Letterbox(32), T.SanitizeBoundingBoxes(27)]
    images, targets = next(iter(hr.Loader(source, view, IMAGE_COUNT, framework=framework)))
    _, expected = next(
        iter(hr.Loader(pickle.loads(pickle.dumps(source)), view, IMAGE_COUNT, framework="numpy"))
    )
    assert {target["boxes"].shape for target in expected} == {(0, 4), (1, 4)}
    for target, expected_target in zip(targets, expected, strict=True):
        assert list(target) == ["boxes", "labels"]
        for key, value in target.items():
            assert type(value) is type(images)
            np.testing.assert_array_equal(value, expected_target[key])


def test_a_tf_dataset_has_ragged_boxes(source):
    batches = list(hr.Loader(source, [T.Letterbox(16)], 5, layout="nhwc").to_tf_dataset())
    assert batches[1][1]["labels"].to_list() == [[5, 5], [6, 6], [7, 7]]
    assert batches[1][1]["boxes"].bounding_shape().numpy().tolist() == [3, 2, 4]


def test_a_rank_without_samples_gets_an_empty_list(source):
    images, targets = list(hr.Loader(source, [T.Letterbox(16)], 1, rank=2, world_size=3))[-1]
    assert (len(images), targets) == (0, [])


def test_a_torchvision_detector_accepts_the_batches(source):
    from torchvision.models.detection import ssdlite320_mobilenet_v3_large

    model = ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=IMAGE_COUNT)
    model.transform.fixed_size = (64, 64)
    images, targets = next(iter(hr.Loader(source, [T.Mosaic(64), T.YoloAffine(64)], 2)))
    assert sum(model(list(images), targets).values()).isfinite()
