import os
import pickle

import numpy as np
import pytest
import torch
import torchvision
from images import make_images
from PIL import Image

import headrace as hr
from headrace import transforms as T

IMAGES = make_images(10, 6, 8)


def load_single_batch(source, transforms=None, **options):
    loader = hr.Loader(source, transforms, 10_000, dtype="uint8", layout="nhwc", framework="numpy", **options)
    return next(iter(loader))


def test_image_folder_matches_torchvision_classes_and_order(image_directory):
    actual, expected = hr.ImageFolder(image_directory), torchvision.datasets.ImageFolder(image_directory)
    assert actual.classes == expected.classes and actual.class_to_idx == expected.class_to_idx
    assert [(actual.name(index), actual.targets[index]) for index in range(len(actual))] == expected.samples
    for (images, labels), (image, label) in zip(
        hr.Loader(actual, dtype="uint8", layout="nhwc"), expected, strict=True
    ):
        assert np.array_equal(images[0], image) and labels.tolist() == [label]


def test_image_folder_uses_the_specified_classes(image_directory):
    source = hr.ImageFolder(image_directory, classes=["other", "class2", "class1", "class0"])
    assert source.targets.tolist() == 8 * [3] + 8 * [2] + 8 * [1]


def test_paths_list_files_and_packs_yield_the_same_samples_as_a_directory(image_directory, tmp_path):
    source = hr.ImageFolder(image_directory)
    paths = [source.name(index) for index in range(len(source))]
    list_path = tmp_path / "list.txt"
    list_path.write_text(
        "".join(f"{path} {label}\n" for path, label in zip(paths, source.targets, strict=True))
    )
    summary = hr.pack(image_directory, tmp_path / "a.pack")
    assert (summary.samples, summary.shrunk, summary.bytes) == (24, 0, (tmp_path / "a.pack").stat().st_size)
    expected = load_single_batch(source, T.CenterCrop(50))
    for other_source in (
        hr.ImageFiles(iter(paths), source.targets),
        hr.open(list_path),
        tmp_path / "a.pack",
        str(image_directory),
    ):
        assert all(map(np.array_equal, load_single_batch(other_source, T.CenterCrop(50)), expected))
    images, labels = load_single_batch(paths, T.CenterCrop(50))
    assert np.array_equal(images, expected[0]) and labels is None and hr.ImageFiles(paths).targets is None


def test_max_side_downscales_large_images(image_directory, tmp_path):
    summary = hr.pack(image_directory, tmp_path / "a.pack", max_side=120)
    original_sizes, packed_sizes = (
        [max(images.shape) for images, _ in hr.Loader(path)]
        for path in (image_directory, tmp_path / "a.pack")
    )
    assert packed_sizes == [min(size, 120) for size in original_sizes]
    assert summary.shrunk == sum(size > 120 for size in original_sizes) > 0


def test_relative_paths_stay_valid_after_chdir(image_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(image_directory)
    sources = hr.ImageFolder("."), hr.ImageFiles(["class0/000.jpg"])
    monkeypatch.chdir(tmp_path)
    for source in (*sources, *pickle.loads(pickle.dumps(sources))):
        assert np.array_equal(
            next(iter(hr.Loader(source, dtype="uint8", layout="nhwc")))[0][0],
            Image.open(image_directory / "class0/000.jpg"),
        )


def test_names_need_not_be_utf8(tmp_path):
    name = os.fsdecode(b"caf\xe9")
    (tmp_path / name).mkdir()
    (tmp_path / name / f"{name}.png").write_bytes(b"no image")
    source = hr.ImageFolder(tmp_path, classes=[name])
    assert source.classes == [name] and os.path.exists(source.name(0))
    with pytest.raises(hr.InputError, match=name):
        load_single_batch([source.name(0)])


@pytest.mark.parametrize(
    "input_images",
    [
        IMAGES,
        IMAGES.transpose(0, 3, 1, 2).copy(),
        torch.from_numpy(IMAGES),
        list(IMAGES),
        np.asfortranarray(IMAGES),
    ],
    ids=["nhwc", "nchw", "tensor", "list", "strided"],
)
def test_array_dataset_accepts_any_layout_and_container(input_images):
    images, labels = load_single_batch(
        hr.ArrayDataset(input_images, torch.arange(10, dtype=torch.uint8)[:, None])
    )
    assert np.array_equal(images, IMAGES) and labels.tolist() == list(range(10))


def test_grayscale_arrays_keep_one_channel_and_masks_are_int64():
    masks = IMAGES[..., 1].astype(np.int32)
    images, targets = load_single_batch(hr.ArrayDataset(IMAGES[..., 0], masks))
    assert (
        np.array_equal(images, IMAGES[..., :1])
        and np.array_equal(targets, masks)
        and targets.dtype == np.int64
    )


def test_a_subset_returns_indices_relative_to_itself():
    subset = hr.Subset(hr.ArrayDataset(IMAGES, range(10)), [7, 2, 7])
    images, labels, indices = load_single_batch(subset, return_index=True)
    assert (
        np.array_equal(images, IMAGES[[7, 2, 7]])
        and labels.tolist() == [7, 2, 7]
        and indices.tolist() == [0, 1, 2]
    )


@pytest.mark.parametrize("lengths", [[0.75, 0.25], [0.34, 0.33, 0.33], [6, 4]])
def test_random_split_is_disjoint_seeded_and_matches_torch_sizes(lengths):
    def get_split_labels(seed):
        return [
            subset.targets.tolist()
            for subset in hr.random_split(hr.ArrayDataset(IMAGES, range(10)), lengths, seed)
        ]

    assert sorted(label for subset in get_split_labels(0) for label in subset) == list(range(10))
    assert list(map(len, get_split_labels(0))) == list(
        map(len, torch.utils.data.random_split(range(10), lengths))
    )
    assert get_split_labels(0) == get_split_labels(0) != get_split_labels(1)


def test_weights_determine_the_sampling_frequency():
    source = hr.ArrayDataset(IMAGES, 9 * [0] + [1])
    _, labels = load_single_batch(source, weights="balanced", num_samples=4000)
    assert len(labels) == 4000 and labels.mean() == pytest.approx(0.5, abs=0.03)
    _, _, indices = load_single_batch(source, weights=torch.arange(10), num_samples=9000, return_index=True)
    assert np.bincount(indices) / 9000 == pytest.approx(np.arange(10) / 45, abs=0.015) and indices.min() == 1


def test_every_source_can_be_pickled(image_directory):
    directory_source = hr.ImageFolder(image_directory)
    for source in (
        directory_source,
        hr.open(image_directory),
        hr.Subset(directory_source, [3, 1]),
        hr.random_split(directory_source, [20, 4], 9)[1],
        hr.ArrayDataset(IMAGES, range(10)),
    ):
        unpickled_source = pickle.loads(pickle.dumps(source))
        assert all(
            map(
                np.array_equal,
                load_single_batch(unpickled_source, T.CenterCrop(5)),
                load_single_batch(source, T.CenterCrop(5)),
            )
        )
