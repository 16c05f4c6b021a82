"""Compares `headrace.DataLoader` with PyTorch's on the same datasets."""

import copy
import pickle
import warnings

import numpy as np
import pytest
import timm.data
import torch
from images import make_image, make_images, write_class_directories
from lightly.data import LightlyDataset
from lightly.transforms import SimCLRTransform
from lightly.transforms.multi_view_transform import MultiViewTransform
from PIL import Image
from torch.utils import data
from torch.utils._pytree import tree_flatten
from torchvision import datasets
from torchvision import transforms as v1
from torchvision.transforms import v2

import headrace as hr

# A fallback to PyTorch's loader would pass every comparison.
pytestmark = pytest.mark.filterwarnings("error:headrace.DataLoader")

RESIZE = v1.Resize((24, 32))
TRANSFORM = v1.Compose([RESIZE, v1.ToTensor()])
RANDOM_TRANSFORM = v1.Compose([v1.RandomResizedCrop(16), v1.ToTensor()])


def load_epochs(loader, epoch_count=1):
    torch.manual_seed(0)
    return [batch for _ in range(epoch_count) for batch in loader]


def assert_same_batches(actual, expected):
    (actual_values, actual_structure), (expected_values, expected_structure) = map(
        tree_flatten, (actual, expected)
    )
    assert actual_structure == expected_structure
    for value, expected_value in zip(actual_values, expected_values, strict=True):
        assert type(value) is type(expected_value)
        if not isinstance(value, torch.Tensor):
            assert value == expected_value
            continue
        assert (value.dtype, value.shape) == (expected_value.dtype, expected_value.shape)
        if value.ndim < 3:
            assert torch.equal(value, expected_value)
        else:
            distance = (value.double() - expected_value).abs().flatten(1).mean(1).max()
            assert distance <= (1 if value.dtype == torch.uint8 else 1 / 255)


def compare_loaders(dataset, *args, **kwargs):
    """Compares two epochs, and returns headrace's loader."""
    loader = hr.DataLoader(dataset, *args, **copy.deepcopy(kwargs))
    expected_loader = data.DataLoader(dataset, *args, **kwargs)
    assert_same_batches(load_epochs(loader, 2), load_epochs(expected_loader, 2))
    return loader


def make_array_dataset(dataset_class, images, targets, transform):
    """Skips the constructor, which would need the downloaded files."""
    dataset = dataset_class.__new__(dataset_class)
    vars(dataset).update(data=images, targets=targets, transform=transform, target_transform=None)
    return dataset


class SelectedClasses(datasets.ImageFolder):
    def find_classes(self, directory):
        return ["class2", "class0"], {"class2": 0, "class0": 1}


GRAY_IMAGES = torch.from_numpy(make_images(10)[..., 0])
DATASET_FACTORIES = {
    "ImageFolder": lambda root: datasets.ImageFolder(root, TRANSFORM),
    "subclass": lambda root: SelectedClasses(root, TRANSFORM),
    "target_transform": lambda root: datasets.ImageFolder(
        root,
        TRANSFORM,
        lambda label: {"weight": label / 2, "one_hot": torch.eye(3)[label], "name": str(label)},
    ),
    "uint8": lambda root: datasets.ImageFolder(
        root, v2.Compose([v2.ToImage(), v2.CenterCrop(20), v2.Grayscale()])
    ),
    "Pillow always antialiases": lambda root: datasets.ImageFolder(
        root, v1.Compose([v1.Resize((24, 32), antialias=False), v1.ToTensor()])
    ),
    "CIFAR100": lambda _: make_array_dataset(datasets.CIFAR100, make_images(10), list(range(10)), TRANSFORM),
    "FashionMNIST": lambda _: make_array_dataset(
        datasets.FashionMNIST, GRAY_IMAGES, torch.arange(10), v1.ToTensor()
    ),
    "timm": lambda root: timm.data.create_dataset("", str(root), transform=TRANSFORM),
    "lightly": lambda root: LightlyDataset(str(root), MultiViewTransform([TRANSFORM, TRANSFORM])),
    "unlabeled lightly": lambda root: LightlyDataset(str(root / "class1"), TRANSFORM),
    "Subset": lambda root: data.Subset(
        data.random_split(datasets.ImageFolder(root, TRANSFORM), [0.6, 0.4])[0],
        torch.tensor([3, -1, 3, 0, 7]),
    ),
    "ConcatDataset": lambda root: (
        data.Subset(SelectedClasses(root, TRANSFORM), range(3, 9))
        + datasets.ImageFolder(root, copy.deepcopy(TRANSFORM))
    ),
}


@pytest.mark.parametrize("name", DATASET_FACTORIES)
def test_known_datasets_give_pytorchs_batches_natively(image_directory, name):
    loader = compare_loaders(DATASET_FACTORIES[name](image_directory), 4, True)
    assert "Python" not in loader.explain()
    assert isinstance(loader, data.DataLoader)
    assert len(iter(loader)) == len(loader) == len(list(loader))


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 5, "drop_last": True},
        {"batch_size": 5, "shuffle": True, "num_workers": 2},
        {"batch_size": 5, "shuffle": True, "num_workers": 1, "persistent_workers": True},
        {"batch_size": 5, "shuffle": True, "generator": torch.Generator().manual_seed(3)},
        {"batch_size": 5, "sampler": data.WeightedRandomSampler(range(24), 13)},
        {"batch_size": 5, "sampler": data.DistributedSampler(range(24), 5, 4)},
        {"batch_size": 5, "sampler": data.SubsetRandomSampler(torch.arange(9, 20))},
        {"batch_sampler": [[3], [1, 1, 20], [7, -2], np.array([5, 6])]},
        {"batch_size": 5, "collate_fn": lambda items: {"items": items}},
        {"batch_size": 5, "collate_fn": tuple, "num_workers": 1},
    ],
    ids=lambda options: ",".join(options),
)
def test_options_mean_what_they_do_in_pytorch(image_directory, options):
    compare_loaders(datasets.ImageFolder(image_directory, TRANSFORM), **options)


def test_an_endless_sampler_is_read_lazily(image_directory):
    loader = hr.DataLoader(
        datasets.ImageFolder(image_directory, TRANSFORM), 3, sampler=iter(lambda: 23, None)
    )
    assert next(iter(loader))[1].tolist() == [2, 2, 2]


def mirror_image(image):
    return image.transpose(Image.FLIP_LEFT_RIGHT)


@pytest.mark.parametrize("num_workers", [0, 2])
@pytest.mark.parametrize(
    "steps",
    [
        [v1.Resize(30), mirror_image, v1.CenterCrop(24), v1.ToTensor()],
        [RESIZE, v1.Grayscale(), np.array],
        [RESIZE, v1.ToTensor(), v1.Lambda(lambda image: image.repeat(2, 1, 1))],
        [v2.ToImage(), v2.Resize((24, 32)), v2.FiveCrop(8)],
    ],
)
def test_other_callables_run_in_python_after_the_native_steps(image_directory, steps, num_workers):
    loader = compare_loaders(
        datasets.ImageFolder(image_directory, v1.Compose(steps)), 5, num_workers=num_workers
    )
    native_steps, python_steps = loader.explain().splitlines()[0].split("; Python: ")
    assert "Resize" in native_steps
    assert "is not native, because" in python_steps


def test_spawned_workers_load_natively(image_directory):
    dataset = datasets.ImageFolder(image_directory, v1.Compose([RESIZE, np.array]))
    loader = hr.DataLoader(dataset, 12, num_workers=1, multiprocessing_context="spawn")
    assert_same_batches(list(loader), list(data.DataLoader(dataset, 12)))


@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 2, "persistent_workers": True}, {"num_workers": 2, "collate_fn": list}]
)
def test_augmentation_follows_torchs_seed_and_differs_between_samples_and_epochs(image_directory, options):
    dataset = data.Subset(datasets.ImageFolder(image_directory, RANDOM_TRANSFORM), 6 * [0])

    def load_images(seed):
        torch.manual_seed(seed)
        loader = hr.DataLoader(dataset, 2, **options)
        batches = [
            data.default_collate(batch) if "collate_fn" in options else batch
            for _ in range(2)
            for batch in loader
        ]
        return torch.cat([images for images, _ in batches])

    assert torch.equal(load_images(0), load_images(0))
    assert len(torch.cat([load_images(0), load_images(1)]).unique(dim=0)) == 24


def test_without_a_sampler_ranks_get_all_samples_with_their_own_augmentation(image_directory, monkeypatch):
    def load_rank(rank):
        for name, value in {"WORLD_SIZE": 2, "RANK": rank, "MASTER_ADDR": "localhost"}.items():
            monkeypatch.setenv(name, str(value))
        (batch,) = load_epochs(hr.DataLoader(datasets.ImageFolder(image_directory, RANDOM_TRANSFORM), 24))
        return batch

    (first_images, first_labels), (second_images, second_labels) = map(load_rank, (0, 1))
    assert len(first_labels) == 24 and torch.equal(first_labels, second_labels)
    assert not torch.equal(first_images, second_images)


def test_changes_to_the_dataset_take_effect_in_the_next_epoch(image_directory):
    dataset = datasets.ImageFolder(image_directory, copy.deepcopy(TRANSFORM))
    loader = hr.DataLoader(dataset, 5)
    for change_dataset in (
        lambda: None,
        lambda: setattr(dataset.transform.transforms[0], "size", (8, 9)),
        dataset.samples.reverse,
        lambda: setattr(dataset, "transform", v1.Compose([v1.CenterCrop(9), v1.PILToTensor()])),
    ):
        change_dataset()
        assert_same_batches(list(loader), list(data.DataLoader(dataset, 5)))


def test_concurrent_iterators_and_pickled_copies_are_independent(image_directory):
    loader = hr.DataLoader(datasets.ImageFolder(image_directory, TRANSFORM), 5)
    expected = list(loader)
    next(iter(loader))
    for batches in zip(*zip(loader, loader, pickle.loads(pickle.dumps(loader)), strict=True), strict=True):
        assert_same_batches(list(batches), expected)


def write_unusual_files(directory):
    directory.mkdir()
    image = Image.fromarray(make_image(0))
    exif = Image.Exif()
    exif[0x0112] = 6
    transparent_image = Image.fromarray(np.dstack([image, make_image(1)[..., 0] // 128 * 255]))
    for name in ("jpg", "png", "webp"):
        image.save(directory / f"rotated.{name}", exif=exif)
    for name in ("png", "webp", "tif"):
        transparent_image.save(directory / f"transparent.{name}")
    image.save(directory / "rotated.tif", tiffinfo={0x0112: 3})
    image.quantize(8).save(directory / "palette.png", transparency=1)
    for mode, name in [
        ("L", "jpg"),
        ("CMYK", "jpg"),
        ("LA", "png"),
        ("1", "png"),
        ("P", "bmp"),
        ("CMYK", "tif"),
    ]:
        (transparent_image if mode == "LA" else image).convert(mode).save(directory / f"{mode}.{name}")
    first_page, *other_pages = image.split()
    first_page.save(directory / "pages.tif", save_all=True, append_images=other_pages)
    Image.fromarray(make_image(0)[..., 0].astype(np.uint16) * 3).save(directory / "16-bit.png")
    image.save(directory / "gif.png", "GIF")


def test_unusual_files_have_the_pixels_of_the_datasets_loader(tmp_path):
    write_unusual_files(write_class_directories(tmp_path, 40) / "unusual")
    compare_loaders(datasets.ImageFolder(tmp_path, v1.Compose([v1.CenterCrop(40), v1.PILToTensor()])))


def test_a_corrupt_file_raises_the_datasets_error_and_the_epoch_continues(tmp_path):
    (write_class_directories(tmp_path, 6) / "class0/000.jpg").write_bytes(b"text")
    batches = iter(hr.DataLoader(datasets.ImageFolder(tmp_path, TRANSFORM), 2))
    with pytest.raises(Image.UnidentifiedImageError, match=r"000\.jpg"):
        next(batches)
    assert [labels.tolist() for _, labels in batches] == [[1, 1], [2, 2]]


class InvertedImages(datasets.ImageFolder):
    def __getitem__(self, index):
        image, label = super().__getitem__(index)
        return 1 - image, label


class Counter(data.IterableDataset):
    def __iter__(self):
        return iter(range(7))


def make_gif_dataset(root):
    (root / "gifs").mkdir()
    for index in range(12):
        Image.fromarray(make_image(index)).save(root / f"gifs/{index}.png", "GIF")
    return datasets.ImageFolder(root, TRANSFORM)


@pytest.mark.parametrize(
    ("make_dataset", "reason"),
    [
        (lambda root, _: InvertedImages(root, TRANSFORM), "InvertedImages loads its own items"),
        (lambda root, _: data.Subset(InvertedImages(root, TRANSFORM), [1, 2]), "InvertedImages loads"),
        (lambda *_: Counter(), "Counter loads its own items"),
        (
            lambda root, _: datasets.ImageFolder(
                root, TRANSFORM, loader=lambda path: Image.open(path).convert("L")
            ),
            "its own loader",
        ),
        (
            lambda root, _: datasets.ImageFolder(root, v1.Compose([mirror_image, TRANSFORM])),
            "mirror_image is not native",
        ),
        (
            lambda root, _: (
                datasets.ImageFolder(root, TRANSFORM)
                + datasets.ImageFolder(root, v1.Compose([TRANSFORM, v1.RandomInvert(1)]))
            ),
            "different transforms",
        ),
        (lambda _, empty_directory: make_gif_dataset(empty_directory), "many of its batches"),
    ],
)
def test_other_datasets_go_to_pytorch_with_one_warning(image_directory, tmp_path, make_dataset, reason):
    dataset = make_dataset(image_directory, tmp_path)
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always")
        loader = compare_loaders(dataset, 2)
    (message,) = (str(warning.message) for warning in caught_warnings if "headrace" in str(warning.message))
    assert reason in message
    assert loader.explain() == message


def test_explain_lists_the_steps_of_each_view(image_directory):
    lines = hr.DataLoader(LightlyDataset(str(image_directory), SimCLRTransform(16))).explain().splitlines()
    assert [line[:43] for line in lines] == [
        f"view {index}: native: decoding, RandomResizedCrop" for index in (0, 1)
    ]


def test_device_moves_every_tensor(image_directory):
    with pytest.warns(UserWarning, match="InvertedImages"):
        assert next(iter(hr.DataLoader(InvertedImages(image_directory, TRANSFORM), device="meta")))[0].is_meta
    images, labels = next(
        iter(hr.DataLoader(datasets.ImageFolder(image_directory, TRANSFORM), device="meta"))
    )
    assert images.is_meta and labels.is_meta
