"""Targets of any structure are collated as in PyTorch, and their keypoints and maps follow the geometry."""

import collections
import gc
import weakref

import numpy as np
import pytest
import torch
from images import make_image
from torch.utils.data import default_collate
from torchvision import tv_tensors
from torchvision.transforms import v2

import headrace as hr
from headrace import _request_workers
from headrace import transforms as T

HEIGHT, WIDTH = 48, 60
Pair = collections.namedtuple("Pair", ["age", "attributes"])
GEOMETRIC_VIEWS = {
    "crop": [T.RandomResizedCrop(40, (0.5, 1), interpolation="nearest-exact"), T.RandomHorizontalFlip()],
    "pad": [T.RandomCrop(56, padding=8), T.RandomVerticalFlip()],
    "affine": [T.RandomAffine(40, (0.2, 0.2), (0.9, 1.3)), T.RandomHorizontalFlip()],
    "perspective": [T.RandomPerspective(0.3, 1, "nearest")],
    "elastic": [T.ElasticTransform(120, 4, "nearest"), T.RandomCrop(40)],
    "function": [T.RandomCrop(44), lambda image, _: image, T.RandomRotation(30)],
}


def make_coordinate_image():
    """Each pixel holds its own x + 1 and y + 1, so black marks the padding."""
    rows, columns = np.indices((HEIGHT, WIDTH)) + 1
    return np.stack([columns, rows, rows], -1).astype(np.uint8)


def load_batch(dataset, view=(), **options):
    loader = hr.Loader(dataset, list(view), len(dataset), dtype="uint8", layout="nhwc", **options)
    return next(iter(loader))


@pytest.mark.parametrize(
    "make_target",
    [
        lambda index: index / 4,
        lambda index: np.float32(index),
        lambda index: torch.eye(5)[index],
        lambda index: np.arange(4) % (index + 1),
        lambda index: np.full((3, 3), index, np.float32),
        lambda index: Pair(0.5 * index, torch.tensor([True, index > 1])),
        lambda index: {"pose": {"angle": np.float32([index, 1])}, "id": index, "name": f"n{index}"},
    ],
)
def test_targets_equal_those_of_default_collate(make_target):
    dataset = [(make_image(index, HEIGHT, WIDTH), make_target(index)) for index in range(5)]
    actual = load_batch(dataset, GEOMETRIC_VIEWS["crop"])[1]
    expected = default_collate([target for _, target in dataset])
    assert type(actual) is type(expected)
    if isinstance(expected, dict):
        assert actual.pop("name") == expected.pop("name")
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_further_elements_and_keys_of_an_item_form_the_target():
    image = make_image(0)
    labels, weights = load_batch([(image, index, [0, 1.5]) for index in range(2)])[1]
    assert labels.tolist() == [0, 1] and weights.tolist() == [[0, 1.5]] * 2
    items = [{"image": image, "fine": 4, "coarse": 1, "tokens": np.arange(count)} for count in (2, 3)]
    targets = load_batch(items)[1]
    assert list(targets) == ["fine", "coarse", "tokens"]
    assert [tokens.tolist() for tokens in targets["tokens"]] == [[0, 1], [0, 1, 2]]
    source = hr.PythonDataset([item | {"label": 2} for item in items], target=["label", "coarse"])
    assert {key: value.tolist() for key, value in load_batch(source)[1].items()} == {
        "label": [2, 2],
        "coarse": [1, 1],
    }


@pytest.mark.parametrize("cache", [False, True])
def test_a_target_stays_with_its_image_and_is_released(cache):
    dataset = [(np.full((8, 8, 3), index, np.uint8), np.float32([index])) for index in range(50)]
    source = hr.Subset(dataset, np.arange(200) % 50)
    loader = hr.Loader(source, batch_size=7, shuffle=True, dtype="uint8", threads=3, cache=cache)
    initial_count = len(_request_workers._attachments)
    for _ in range(3):
        for images, targets in loader:
            assert images[:, 0, 0, 0].tolist() == targets[:, 0].tolist()
    assert len(_request_workers._attachments) - initial_count < 60
    reference = weakref.ref(source)
    del loader, source
    gc.collect()
    assert reference() is None and len(_request_workers._attachments) <= initial_count


def test_a_reused_target_buffer_and_an_empty_batch_are_handled():
    class Dataset:
        buffer = np.zeros(2)

        def __len__(self):
            return 4

        def __getitem__(self, index):
            self.buffer[:] = index
            return make_image(0), {"values": self.buffer}

    assert load_batch(Dataset())[1]["values"][:, 0].tolist() == [0, 1, 2, 3]
    assert load_batch(Dataset(), rank=4, world_size=5)[1]["values"].shape == (0, 2)


@pytest.mark.parametrize("view_name", GEOMETRIC_VIEWS)
def test_maps_of_any_dtype_and_layout_follow_their_pixels(view_name):
    image = make_coordinate_image()
    target = {
        "depth": image[..., 0] + np.float32(0.25),
        "flow": image[..., :2].astype(np.float64),
        "planes": torch.from_numpy(image).permute(2, 0, 1).half(),
        "mask": image[..., 1],
    }
    images, targets = load_batch([(image, target)] * 12, GEOMETRIC_VIEWS[view_name])
    is_inside = images[..., 0] > 0
    assert len({sample.numpy().tobytes() for sample in images}) > 6
    assert torch.equal(targets["depth"], torch.where(is_inside, images[..., 0] + 0.25, 0))
    assert torch.equal(targets["flow"], images[..., :2].double())
    assert torch.equal(targets["planes"], images.permute(0, 3, 1, 2).half())
    assert torch.equal(targets["mask"], torch.where(is_inside, images[..., 1].long(), 255))


def test_a_bare_depth_map_keeps_its_size_with_reduced_decoding(image_directory):
    source = hr.ImageFolder(image_directory)
    path = next(name for name in map(source.name, range(len(source))) if name.endswith(".jpg"))
    height, width = load_batch([path])[0].shape[1:3]
    depth = np.random.default_rng(0).random((height, width), np.float32)
    targets = load_batch([(path, depth)], [T.Resize((5, 6))], reduced_decode=True)[1]
    expected = v2.functional.resize(torch.from_numpy(depth)[None], [5, 6], v2.InterpolationMode.NEAREST_EXACT)
    assert torch.equal(targets, expected)


@pytest.mark.parametrize("view_name", GEOMETRIC_VIEWS)
def test_keypoints_follow_their_pixels_and_become_invisible_outside(view_name):
    points = np.random.default_rng(0).integers(2, (WIDTH - 2, HEIGHT - 2), (40, 2))
    target = {"keypoints": np.column_stack([points, np.full(40, 2)])}
    images, targets = load_batch([(make_coordinate_image(), target)] * 12, GEOMETRIC_VIEWS[view_name])
    errors = []
    for image, keypoints in zip(images, targets["keypoints"], strict=True):
        limits = torch.tensor([image.shape[1], image.shape[0]])
        is_visible = keypoints[:, 2] == 2
        assert (is_visible | (keypoints[:, 2] == 0)).all()
        assert ((keypoints[is_visible, :2] + 0.5 - limits / 2).abs() <= limits / 2).all()
        x, y = torch.minimum(keypoints[is_visible, :2].round().long().clamp_min(0), limits - 1).T
        errors.append((image[y, x, :2] - 1.0 - torch.from_numpy(points)[is_visible]).abs().amax(1))
    errors = torch.cat(errors)
    assert len(errors) > 200 and (errors <= 1).float().mean() > 0.97


def test_flipped_and_cropped_keypoints_equal_torchvisions():
    points = tv_tensors.KeyPoints([[20.0, 15.5], [31, 30]], canvas_size=(HEIGHT, WIDTH))
    view = [v2.RandomHorizontalFlip(1), v2.Pad(3), v2.CenterCrop(40), v2.RandomVerticalFlip(1)]
    targets = load_batch([(make_image(0, HEIGHT, WIDTH), points)], view)[1]
    assert torch.equal(targets[0], v2.Compose(view)(points))


def make_detection_item(index):
    lefts = np.arange(1 + index % 4) * 14.0
    boxes = np.stack([lefts, lefts * 0 + 10, lefts + 8, lefts * 0 + 20], -1)
    labels = 10 * index + np.arange(len(boxes))
    return make_image(index, HEIGHT, WIDTH), {
        "boxes": boxes,
        "labels": labels,
        "image_id": torch.tensor([index]),
        "size": [HEIGHT, WIDTH],
        "area": labels * 2.0,
        "names": [str(label) for label in labels],
        "keypoints": (boxes[:, None, :2] + boxes[:, None, 2:]) / 2 - 0.5,
    }


@pytest.mark.parametrize("view", [[T.RandomCrop(30)], [T.Mosaic(40), T.RandomCrop(50), T.BoxMixUp(1)]])
@pytest.mark.parametrize("first_index", [0, 1])
def test_per_box_values_follow_their_boxes_and_other_keys_are_kept(view, first_index):
    indices = range(first_index, 12)
    targets = load_batch(list(map(make_detection_item, indices)), view)[1]
    assert any(len(target["boxes"]) != 1 + index % 4 for index, target in zip(indices, targets, strict=True))
    for index, target in zip(indices, targets, strict=True):
        assert target["image_id"].tolist() == [index] and target["size"].tolist() == [HEIGHT, WIDTH]
        assert target["area"].tolist() == (2 * target["labels"]).tolist()
        assert target["names"] == [str(label) for label in target["labels"].tolist()]
        centers = (target["boxes"][:, :2] + target["boxes"][:, 2:]) / 2
        assert ((target["keypoints"][:, 0] + 0.5 - centers).abs() <= 5).all()


def test_instance_masks_follow_their_boxes():
    image, target = make_detection_item(3)
    masks = np.zeros((4, HEIGHT, WIDTH), bool)
    for mask, (left, top, right, bottom) in zip(masks, target["boxes"].astype(int), strict=True):
        mask[top:bottom, left:right] = True
    dataset = [(image, {"boxes": target["boxes"], "labels": target["labels"], "masks": masks})] * 8
    for result in load_batch(dataset, [T.RandomCrop((40, 30)), T.RandomHorizontalFlip()])[1]:
        assert torch.equal(
            result["masks"].sum((1, 2)).float(), result["boxes"].view(-1, 2, 2).diff(dim=1).prod(2)[:, 0]
        )
    with pytest.raises(hr.InputError, match="cannot combine the target's masks"):
        load_batch(dataset, [T.Mosaic(40)])


def test_a_function_that_returns_boxes_omits_the_per_box_keys():
    view = [lambda image, target, _: (image, {key: value[:1] for key, value in target.items()})]
    targets = load_batch(list(map(make_detection_item, range(4))), view)[1]
    assert [set(target) for target in targets] == [{"boxes", "labels", "image_id", "size"}] * 4


@pytest.mark.parametrize(
    ("targets", "view", "message"),
    [
        ([np.zeros((24, 30), np.float32)], [], r"shape \(24, 30\), but its image has 48 rows"),
        ([{"depth": np.zeros((WIDTH, HEIGHT))}], [], "the target's depth has the shape"),
        ([{"objects": {"bbox": [[1, 2, 3, 4]]}}], [], "boxes under the key 'bbox'"),
        ([{"keypoints": np.zeros(10)}], [], r"keypoints have the shape \(10,\)"),
        ([{"a": 1.0}, {"b": 1.0}], [], r"has the keys \['a'\] where another has the keys \['b'\]"),
        ([0.5], [T.MixUp(num_classes=2)], "support only class labels"),
        ([0.5], [T.Mosaic(32)], "support only boxes"),
        ([np.zeros((HEIGHT, WIDTH))], [lambda image, _: image[:9]], "changed the image size"),
        ([{"keypoints": [[1, 2]]}], [lambda image, _: image[:9]], "changed the image size"),
        ([{"keypoints": [[1, 2]]}], [lambda image, target, _: (image, target)], "cannot follow a transform"),
    ],
)
def test_targets_that_would_be_wrong_are_rejected(targets, view, message):
    with pytest.raises(hr.InputError, match=message):
        load_batch([(make_image(0, HEIGHT, WIDTH), target) for target in targets], view)


def test_a_pack_rejects_targets_that_it_cannot_store(tmp_path):
    with pytest.raises(hr.InputError, match="which a pack requires"):
        hr.pack([(make_image(0), 0.5)], tmp_path / "a.pack")


@pytest.mark.parametrize("framework", ["numpy", "jax", "tensorflow"])
def test_every_framework_receives_the_targets(framework):
    dataset = [(make_image(0), {"value": np.float32(index), "name": "a"}) for index in range(3)]
    images, targets = load_batch(dataset, framework=framework)
    assert type(targets["value"]) is type(images) and np.asarray(targets["value"]).tolist() == [0, 1, 2]
    if framework == "tensorflow":
        ((_, targets),) = hr.Loader(dataset, batch_size=3).to_tf_dataset()
        assert targets["name"].numpy().tolist() == [b"a"] * 3
