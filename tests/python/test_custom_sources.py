"""Python datasets yield the same batches as files, and never deadlock."""

import gc
import io
import pickle
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from images import make_image, make_images
from PIL import Image

import headrace as hr
from headrace import transforms as T

VIEW = [T.RandomResizedCrop(24), T.RandomHorizontalFlip()]
UINT8_NHWC_OPTIONS = {"dtype": "uint8", "layout": "nhwc", "framework": "numpy"}


class FunctionDataset:
    def __init__(self, item_count, get_item):
        self.count, self.get_item, self.requests = item_count, get_item, []

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        self.requests.append(index)
        return self.get_item(index)


def load_epochs(source, view=VIEW, **options):
    loader = hr.Loader(source, view, 7, shuffle=True, framework="numpy", **options)
    return [[field.tobytes() for field in batch] for _ in range(2) for batch in loader]


def encode_image(pixels, format="PNG"):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), format)
    return buffer.getvalue()


IMAGE_CONVERTERS = {
    "bytes": lambda path: Path(path).read_bytes(),
    "memoryview": lambda path: memoryview(Path(path).read_bytes()),
    "flat array": lambda path: np.fromfile(path, np.uint8),
    "path": Path,
    "undecoded": lambda path: {"bytes": None, "path": path},
    "pillow": Image.open,
    "array": lambda path: np.asarray(Image.open(path)),
    "alpha": lambda path: np.asarray(Image.open(path).convert("RGBA")),
    "tensor": lambda path: torch.tensor(np.asarray(Image.open(path))).permute(2, 0, 1),
}


@pytest.mark.parametrize("representation", IMAGE_CONVERTERS)
def test_every_image_representation_yields_the_same_batches_as_files(image_directory, representation):
    directory_source = hr.ImageFolder(image_directory)
    dataset = FunctionDataset(
        len(directory_source),
        lambda index: (
            IMAGE_CONVERTERS[representation](directory_source.name(index)),
            directory_source.targets[index],
        ),
    )
    assert load_epochs(dataset, threads=3) == load_epochs(directory_source)


def test_a_python_dataset_supports_splits_mixup_balancing_packing_and_pickling(image_directory, tmp_path):
    directory_source, python_source = (
        hr.ImageFolder(image_directory),
        hr.PythonDataset(torchvision.datasets.ImageFolder(image_directory), threads=2),
    )
    assert python_source.classes == directory_source.classes and np.array_equal(
        python_source.targets, directory_source.targets
    )
    assert load_epochs(python_source, [*VIEW, T.MixUp()], weights="balanced") == load_epochs(
        directory_source, [*VIEW, T.MixUp()], weights="balanced"
    )
    assert load_epochs(hr.random_split(python_source, [0.7, 0.3])[0]) == load_epochs(
        hr.random_split(directory_source, [0.7, 0.3])[0]
    )
    assert load_epochs(pickle.loads(pickle.dumps(python_source))) == load_epochs(directory_source)
    hr.pack(
        list(zip(map(Path, map(directory_source.name, range(24))), directory_source.targets, strict=True)),
        tmp_path / "a.pack",
    )
    assert load_epochs(tmp_path / "a.pack") == load_epochs(directory_source)


def test_targets_are_read_from_dicts_class_names_and_a_label_array():
    def read_targets(get_item, *arguments, **options):
        return hr.PythonDataset(FunctionDataset(3, get_item), *arguments, **options).targets.tolist()

    pixels = make_image(0)
    assert read_targets(lambda index: {"img": pixels, "label": torch.tensor([index]), "id": "x"}) == [0, 1, 2]
    assert read_targets(lambda index: {"x": pixels, "y": 2 * index}, image="x", target="y") == [0, 2, 4]
    assert read_targets(lambda index: (pixels, "ba"[index % 2]), classes=["a", "b"]) == [1, 0, 1]
    assert read_targets(lambda index: pixels, [5, 4, 3]) == [5, 4, 3]
    with pytest.raises(hr.InputError, match="'image', 'fine', 'coarse'; select the target key"):
        read_targets(lambda index: {"image": pixels, "fine": 1, "coarse": 0}, target="label")
    assert hr.PythonDataset([{"image": pixels, "fine": 1}], target=False).targets is None


@pytest.mark.parametrize("representation", [np.int64, Image.fromarray, encode_image])
def test_masks_are_transformed_with_their_images(representation):
    images = make_images(9)
    masks = images[..., 0] // 64
    python_source = FunctionDataset(
        9, lambda index: (encode_image(images[index]), representation(masks[index]))
    )
    assert load_epochs(python_source) == load_epochs(hr.ArrayDataset(images, masks))


def test_box_and_text_targets_are_loaded():
    image, target = encode_image(make_image(0, 40, 60)), {"boxes": [[10, 5, 20, 30]], "labels": [2]}
    dataset = [(image, target), (image, {"boxes": [], "labels": []})]
    loader = hr.Loader(dataset, [T.RandomHorizontalFlip(1)], 2, **UINT8_NHWC_OPTIONS)
    for _ in range(3):
        ((_, (first_target, second_target)),) = loader
        assert first_target["boxes"].tolist() == [[40, 5, 50, 30]] and first_target["labels"].tolist() == [2]
        assert len(second_target["boxes"]) == 0
    ((_, text_targets),) = hr.Loader(
        [(image, "e\u0301"), (image, "b")], [T.ResizeHeight(20)], 2, **UINT8_NHWC_OPTIONS
    )
    assert list(text_targets["text"]) == ["é", "b"] and text_targets["widths"].tolist() == [30, 30]


def test_items_are_fetched_serially_and_cached_items_are_not_fetched_again():
    image_bytes, access_lock = encode_image(make_image(0)), threading.Lock()

    def get_item(index):
        assert access_lock.acquire(blocking=False)
        time.sleep(0.0002)
        access_lock.release()
        return image_bytes, index

    dataset = FunctionDataset(40, get_item)
    loader = hr.Loader(dataset, VIEW, 8, threads=4, cache=True, **UINT8_NHWC_OPTIONS)
    for _ in range(2):
        list(loader)
    request_count = len(dataset.requests)
    assert np.concatenate([labels for _, labels in loader]).tolist() == list(range(40))
    assert len(dataset.requests) == request_count


@pytest.mark.parametrize(
    "wrap_dataset",
    [
        lambda dataset: dataset,
        lambda dataset: hr.Subset(dataset, range(4)),
        lambda dataset: hr.random_split(dataset, [4])[0],
    ],
)
def test_random_items_are_fetched_again_in_each_epoch_by_default(wrap_dataset):
    seeds = iter(range(10_000))
    dataset = FunctionDataset(4, lambda index: (encode_image(make_image(next(seeds), 8, 8)), index))
    loader = hr.Loader(wrap_dataset(dataset), batch_size=4, **UINT8_NHWC_OPTIONS)
    assert len({images.tobytes() for _ in range(6) for images, _ in loader}) == 6
    assert loader.cached_bytes == 0


class BatchedDataset(FunctionDataset):
    def __getitems__(self, indices):
        self.requests.append(tuple(indices))
        return [self.get_item(index) for index in indices]


class TwoArgumentError(Exception):
    def __init__(self, first_argument, second_argument):
        super().__init__(first_argument, second_argument)


@pytest.mark.parametrize("dataset_class", [FunctionDataset, BatchedDataset])
@pytest.mark.parametrize(
    ("error", "expected_type"),
    [(KeyError("k"), KeyError), (StopIteration(), RuntimeError), (TwoArgumentError(1, 2), RuntimeError)],
)
def test_an_exception_reaches_the_caller_with_the_index(dataset_class, error, expected_type):
    def get_item(index):
        if index == 13:
            raise error
        return np.full((2, 2), index, np.uint8), index

    dataset = dataset_class(20, get_item)
    batches = iter(hr.Loader(dataset, None, 10, **UINT8_NHWC_OPTIONS))
    assert next(batches)[1].tolist() == list(range(10))
    with pytest.raises(
        expected_type, match=rf"{dataset_class.__name__}\[13\]: {type(error).__name__}"
    ) as exc_info:
        next(batches)
    assert exc_info.value.__cause__ is error and next(batches, None) is None
    assert any(isinstance(request, tuple) for request in dataset.requests) == (
        dataset_class is BatchedDataset
    )

    skipping_loader = hr.Loader(dataset, None, 10, on_error="skip", **UINT8_NHWC_OPTIONS)
    assert 13 not in np.concatenate([labels for _, labels in skipping_loader])
    assert list(skipping_loader.skipped) == [13] and type(error).__name__ in skipping_loader.skipped[13]


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ((np.zeros((3, 8, 8), np.float32), 0), "use one dtype for all images, or set value_range"),
        ((None, 0), "the image is a NoneType"),
        ((np.zeros((8, 8, 7), np.uint8), 0), "has 7 channels, but the dataset has 3"),
        ((make_image(0), 0.5), "the label is 0.5"),
        ((make_image(0), 0, 0), r"the label is \(0, 0\)"),
        ((b"no image", 0), "this file is not a JPEG"),
        ((b"", 0), "this file is empty"),
    ],
)
def test_an_invalid_item_is_named_in_the_error(item, message):
    with pytest.raises(hr.InputError, match=rf"list\[1\]: .*{message}"):
        list(hr.Loader([(make_image(0), 0), item], VIEW, 2, **UINT8_NHWC_OPTIONS))


def test_a_loader_in_a_reference_cycle_is_collected_and_its_threads_exit():
    threads_before = set(threading.enumerate())
    dataset = FunctionDataset(64, lambda index: (gc.collect(0), make_image(0, 8, 8))[1])
    dataset.loader = hr.Loader(dataset, [lambda image, generator, _=dataset: image], 4, **UINT8_NHWC_OPTIONS)
    next(iter(dataset.loader))
    new_threads = set(threading.enumerate()) - threads_before
    assert len(new_threads) == 2
    del dataset
    for _ in range(100):
        gc.collect()
        if not any(thread.is_alive() for thread in new_threads):
            break
    assert not any(thread.is_alive() for thread in new_threads)


SCRIPT_PREAMBLE = """
import os, signal, sys, threading, time
import numpy as np
import headrace as hr

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits none.
lock, blocked = threading.Lock(), threading.Event()

class Items:
    def __len__(self):
        return 64
    def __getitem__(self, index):
        with lock:
            time.sleep(1000 if blocked.is_set() else 0.0005)
        return np.full((4, 4), index, np.uint8), index

source = hr.PythonDataset(Items())
loader = hr.Loader(source, [lambda image, generator: image], 8, framework="numpy", threads=3)
check_epoch = lambda: np.concatenate([labels for _, labels in loader]).tolist() == list(range(64))
"""
SCRIPTS = {
    "ending in mid-epoch": "next(iter(loader))",
    "dropping a loader whose source waits for the caller's lock": """
        next(iter(loader))
        with lock:
            del loader
    """,
    "Ctrl-C while the source is blocked": """
        blocked.set()
        for wait in (check_epoch, lambda: source.targets, lambda: hr.pack(source, sys.argv[1])):
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                wait()
                sys.exit("not interrupted")
            except KeyboardInterrupt:
                pass
    """,
    "forking in mid-epoch": """
        for _ in range(5):
            next(iter(loader))
            if (child := os.fork()) == 0:
                sys.exit(not check_epoch())
            assert os.waitpid(child, 0)[1] == 0 and check_epoch()
    """,
    "a busy consumer": """
        def spin():
            while True:
                pass
        threading.Thread(target=spin, daemon=True).start()
        sys.setswitchinterval(0.0005)
        assert check_epoch()
    """,
}


@pytest.mark.parametrize("scenario", SCRIPTS)
def test_exit_interrupt_and_fork_do_not_deadlock(scenario, tmp_path):
    script = SCRIPT_PREAMBLE + textwrap.dedent(SCRIPTS[scenario])
    command = [sys.executable, "-W", "ignore", "-c", script, tmp_path / "a.pack"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert (result.returncode, result.stderr) == (0, "")
