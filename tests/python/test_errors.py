"""Invalid input raises one clear error, and leaves the loader usable."""

import re
import shutil

import numpy as np
import pytest

import headrace as hr
from headrace import transforms as T

IMAGES = np.zeros((4, 8, 8, 3), np.uint8)
SOURCE = hr.ArrayDataset(IMAGES, range(4))
CROP_VIEW = [T.RandomResizedCrop(16, (0.05, 0.1))]


def corrupt_file(path, corruption):
    content = path.read_bytes()
    if corruption == "deleted":
        path.unlink()
    else:
        path.write_bytes(
            {"empty": b"", "text": b"<html>Not found</html>", "truncated": content[: len(content) * 9 // 10]}[
                corruption
            ]
        )


@pytest.fixture
def dataset_copy(image_directory, tmp_path):
    return shutil.copytree(image_directory, tmp_path / "copy")


@pytest.mark.parametrize("corruption", ["deleted", "empty", "text", "truncated"])
@pytest.mark.parametrize("name", ["class0/012.jpg", "class0/015.png"])
@pytest.mark.parametrize("cache", [False, True])
def test_a_corrupt_file_is_named_and_the_epoch_continues(dataset_copy, corruption, name, cache):
    loader = hr.Loader(hr.ImageFolder(dataset_copy), CROP_VIEW, 4, cache=cache, return_index=True)
    corrupt_file(dataset_copy / name, corruption)
    for _ in range(2):
        iterator = iter(loader)
        assert next(iterator)[2].tolist() == [0, 1, 2, 3]
        with pytest.raises(hr.InputError, match=re.escape(str(dataset_copy / name))):
            next(iterator)
        assert [int(index) for *_, indices in iterator for index in indices] == list(range(8, 24))


def test_skipping_is_independent_of_the_thread_count_and_lists_the_files(dataset_copy):
    corrupt_file(dataset_copy / "class0/012.jpg", "truncated")
    loaders = [
        hr.Loader(dataset_copy, CROP_VIEW, 24, on_error="skip", return_index=True, threads=thread_count)
        for thread_count in (1, 3)
    ]
    ((images, labels, indices),), (other_batch,) = loaders
    assert all(map(np.array_equal, (images, labels, indices), other_batch))
    assert indices[4] != 4 and np.array_equal(np.delete(indices.numpy(), 4), np.delete(np.arange(24), 4))
    assert labels.tolist() == loaders[0].dataset.targets[indices].tolist()
    assert list(loaders[0].skipped) == [4] and "012.jpg" in loaders[0].skipped[4]


def test_exceeding_max_skipped_raises(dataset_copy):
    for name in ("000", "003", "006"):
        corrupt_file(dataset_copy / f"class0/{name}.jpg", "empty")
    with pytest.raises(hr.InputError, match=r"3 of 24 samples are corrupt.*max_skipped"):
        list(hr.Loader(dataset_copy, CROP_VIEW, 24, on_error="skip", max_skipped=0.1))
    assert len(list(hr.Loader(dataset_copy, CROP_VIEW, 8, on_error="skip", max_skipped=0.2))) == 3


def test_a_failed_pack_preserves_the_existing_file(dataset_copy, tmp_path):
    hr.pack(dataset_copy, tmp_path / "a.pack")
    original_bytes = (tmp_path / "a.pack").read_bytes()
    corrupt_file(dataset_copy / "class0/012.jpg", "truncated")
    with pytest.raises(hr.InputError, match=r"012\.jpg"):
        hr.pack(dataset_copy, tmp_path / "a.pack")
    assert (tmp_path / "a.pack").read_bytes() == original_bytes and len(list(tmp_path.iterdir())) == 2


def test_images_of_different_sizes_raise_an_error_that_suggests_resize(image_directory):
    with pytest.raises(hr.InputError, match=r"(?i)resize"):
        list(hr.Loader(image_directory, batch_size=4))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size is 0; use an integer of 1 or more"),
        ({"batch_size": 2.5}, "batch_size is 2.5"),
        ({"batch_size": 5, "drop_last": True}, "4 samples do not fill"),
        ({"shuffle": "no"}, "shuffle is 'no'"),
        ({"seed": -1}, "seed is -1"),
        ({"threads": 10**12}, "threads is"),
        ({"cache": 0.5}, "cache is 0.5"),
        ({"dtype": np.float64}, "dtype is 'float64'; use one of float32"),
        ({"dtype": "uint8", "transforms": [T.Normalize(0.5, 0.5)]}, "uint8 cannot hold"),
        ({"layout": "chw"}, "layout is 'chw'"),
        ({"layout": "channels_last", "framework": "numpy"}, "only torch"),
        ({"framework": "pytorch"}, "use one of torch"),
        ({"device": "gpu"}, "device is 'gpu'"),
        ({"device": "cuda", "framework": "numpy"}, "numpy supports only host batches"),
        ({"rank": 2, "world_size": 2}, "rank is 2"),
        ({"world_size": 2}, "pass rank too"),
        ({"on_error": "ignore"}, "use one of raise, skip"),
        ({"max_skipped": 5}, "max_skipped is 5"),
        ({"weights": [1, 2]}, "each of 4 samples"),
        ({"weights": [1, -1, 1, 1]}, "weights of 0 or more"),
        ({"weights": [1, np.nan, 1, 1]}, "finite"),
        ({"num_samples": 2}, "needs weights"),
    ],
)
def test_invalid_loader_options_are_rejected(options, message):
    with pytest.raises(hr.InputError, match=re.escape(message)):
        len(hr.Loader(SOURCE, **options))


@pytest.mark.parametrize(
    ("create_object", "message"),
    [
        (lambda: hr.ImageFolder("no/such/directory"), "no/such/directory"),
        (lambda: hr.open(".", format="zip"), "zip"),
        (lambda: hr.ImageFiles("a.jpg"), "a list of paths"),
        (lambda: hr.ImageFiles(["a.jpg"], [1, 2]), "2 labels for 1 images"),
        (lambda: hr.Loader([]), "empty"),
        (lambda: hr.ArrayDataset(IMAGES * 1j), "complex128; use integers or floats"),
        (lambda: hr.ArrayDataset(np.zeros((4, 20, 20, 17), np.uint8)), "use at most 16"),
        (lambda: hr.ArrayDataset(IMAGES, [0.5, 1, 2, 3]), "list of integers"),
        (lambda: hr.ArrayDataset(IMAGES, np.eye(4, dtype=int)), "shape (4, 4)"),
        (lambda: hr.ArrayDataset(IMAGES, np.full((4, 8, 8), -1)), "from 0 to 254"),
        (lambda: hr.ArrayDataset(IMAGES, np.zeros((4, 8, 7), int)), "use the images'"),
        (lambda: hr.Subset(SOURCE, [4]), "4"),
        (lambda: hr.Subset(SOURCE, [True, False]), "bool"),
        (lambda: hr.random_split(SOURCE, [0.5, 0.4]), "sum to 1"),
        (lambda: hr.random_split(SOURCE, [3, 3]), "smaller sizes"),
        (lambda: T.RandomGrayscale(1.5), "RandomGrayscale.p is 1.5; use a value from 0 to 1"),
        (lambda: T.Resize(32, "lanczos"), "Resize.interpolation is lanczos"),
        (lambda: T.Normalize(0.5, float("nan")), "Normalize.std is"),
    ],
)
def test_invalid_sources_and_transforms_are_rejected(create_object, message):
    with pytest.raises(hr.InputError, match=re.escape(message)):
        create_object()


def test_unsupported_objects_raise_errors_that_name_the_alternative(image_directory):
    for transforms in (["RandomHorizontalFlip"], [lambda: None]):
        with pytest.raises(TypeError, match=r"use those of headrace\.transforms"):
            hr.Loader(SOURCE, transforms)
    with pytest.raises(TypeError, match=r"write RandomHorizontalFlip\(\)"):
        hr.Loader(SOURCE, [T.RandomHorizontalFlip])
    with pytest.raises(TypeError, match="mixes lists"):
        hr.Loader(SOURCE, [CROP_VIEW, T.RGB()])
    with pytest.raises(TypeError, match="an object that has len"):
        hr.Loader(image_directory.iterdir())
    with pytest.raises(TypeError, match=r"CenterCrop\(size\)"):
        T.CenterCrop(side=3)
    with pytest.raises(AttributeError, match="remove it"):
        T.ToTensor()


def test_assigning_an_attribute_raises(image_directory):
    source, transform = hr.ImageFolder(image_directory), T.RandomHorizontalFlip()
    loader = hr.Loader(source)
    for target, names in (
        (source, ("targets", "transform", "ignore_index", "samples")),
        (loader, ("transforms", "shuffle", "seed", "batch_size", "num_workers")),
        (transform, ("p",)),
    ):
        for name in names:
            with pytest.raises(AttributeError, match=f"{name} cannot be assigned"):
                setattr(target, name, 1)


def test_a_subclass_may_add_attributes_but_not_assign_options(image_directory):
    class NamedLoader(hr.Loader):
        pass

    loader = NamedLoader(image_directory)
    loader.name = "train"
    assert loader.name == "train"
    with pytest.raises(AttributeError, match="shuffle cannot be assigned"):
        loader.shuffle = True
