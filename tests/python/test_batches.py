"""Batch contents in every format, which depend only on the seed, the epoch and the position."""

import gc

import numpy as np
import pytest
import torch
from images import make_images

import headrace as hr
from headrace import transforms as T

IMAGES = make_images(5, 9, 11)
SOURCE = hr.ArrayDataset(IMAGES, [3, 1, 4, 1, 5])
SIMCLR_VIEW = [
    T.RandomResizedCrop(40),
    T.RandomHorizontalFlip(),
    T.RandomApply([T.ColorJitter(0.8, 0.8, 0.8, 0.2)], p=0.8),
    T.RandomGrayscale(0.2),
    T.RandomApply([T.GaussianBlur(sigma=(0.1, 2.0))], p=0.5),
    T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
]
MIXING_VIEW = [
    T.RandomResizedCrop(32),
    T.RandAugment(),
    T.RandomErasing(value="random"),
    T.RandomChoice([T.MixUp(), T.CutMix()]),
]


def load_epochs(source, views, world_size=1, **options):
    """Returns the bytes of each field of each global batch for three epochs, and the cache size."""
    options |= {"shuffle": True, "return_index": True, "framework": "numpy", "world_size": world_size}
    loaders = [hr.Loader(source, views, 6 // world_size, rank=rank, **options) for rank in range(world_size)]
    steps = [
        [(*views, *other_fields) for views, *other_fields in step]
        for _ in range(3)
        for step in zip(*loaders, strict=True)
    ]
    cached_bytes = sum(loader.cached_bytes for loader in loaders)
    return [
        np.concatenate(field).tobytes() for step in steps for field in zip(*step, strict=True)
    ], cached_bytes


@pytest.mark.parametrize(
    "views",
    [[SIMCLR_VIEW, SIMCLR_VIEW, [T.Resize(30), T.CenterCrop(24)]], [MIXING_VIEW]],
    ids=["views", "mixed"],
)
def test_batches_are_identical_across_threads_ranks_cache_and_pack(image_directory, tmp_path, views):
    directory_source = hr.ImageFolder(image_directory)
    hr.pack(directory_source, tmp_path / "a.pack")
    pack_source = hr.open(tmp_path / "a.pack")
    expected, cached_bytes = load_epochs(directory_source, views, threads=1, cache=False)
    assert cached_bytes == 0
    for source in (directory_source, pack_source):
        assert load_epochs(source, views, threads=5, prefetch=4, cache=False)[0] == expected
        assert load_epochs(source, views, world_size=3, cache=False)[0] == expected
        result, cached_bytes = load_epochs(source, views, world_size=2)
        assert result == expected and cached_bytes > 200_000
        result, cached_bytes = load_epochs(source, views, cache=200_000)
        assert result == expected and 0 < cached_bytes <= 200_000
    assert load_epochs(directory_source, views, seed=1)[0] != expected


def test_a_batch_is_a_float_nchw_tensor_with_labels():
    images, labels = next(iter(hr.Loader(SOURCE, batch_size=5)))
    torch.testing.assert_close(images, torch.from_numpy(IMAGES).permute(0, 3, 1, 2) / 255)
    assert images.is_contiguous() and labels.dtype == torch.int64 and labels.tolist() == [3, 1, 4, 1, 5]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, np.float16, "bfloat16"])
@pytest.mark.parametrize("layout", ["nchw", "nhwc", "channels_last"])
def test_dtypes_and_layouts_yield_the_same_values(dtype, layout):
    expected, _ = next(iter(hr.Loader(SOURCE, SIMCLR_VIEW, 5)))
    images, _ = next(iter(hr.Loader(SOURCE, SIMCLR_VIEW, 5, dtype=dtype, layout=layout)))
    assert images.dtype == (torch.bfloat16 if "bfloat16" in str(dtype) else torch.float16)
    images = images.permute(0, 3, 1, 2) if layout == "nhwc" else images
    assert images.is_contiguous(
        memory_format=torch.contiguous_format if layout == "nchw" else torch.channels_last
    )
    assert torch.equal(images, expected.to(images.dtype))


@pytest.mark.parametrize("framework", ["numpy", "jax", "tensorflow"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "uint8"])
def test_each_framework_receives_its_tensor_type(framework, dtype):
    options = {"dtype": dtype, "return_index": True, "rank": 1, "world_size": 2}
    loader = hr.Loader(SOURCE, None, 1, framework=framework, **options)
    for batch, expected in zip(loader, hr.Loader(SOURCE, None, 1, **options), strict=True):
        assert batch[0].dtype.name == dtype
        for item, tensor in zip(batch, expected, strict=True):
            assert type(item).__module__.startswith(framework)
            assert np.array_equal(np.asarray(item).astype(float), tensor.double().numpy())
    assert len(batch[0]) == 0


def test_nested_transform_lists_yield_a_tuple_of_views():
    def get_view_widths(transforms):
        images, _ = next(iter(hr.Loader(SOURCE, transforms)))
        return [view.shape[-1] for view in images] if isinstance(images, tuple) else images.shape[-1]

    large_crop, small_crop = T.RandomResizedCrop(8), T.RandomResizedCrop(4)
    assert (
        get_view_widths([large_crop])
        == get_view_widths(large_crop)
        == get_view_widths(T.Compose([small_crop, large_crop]))
        == 8
    )
    assert get_view_widths([[large_crop]]) == [8] and get_view_widths([[], [small_crop]]) == [11, 4]
    assert get_view_widths(2 * [[large_crop]] + 3 * [[small_crop]]) == [8, 8, 4, 4, 4]
    assert get_view_widths([T.Compose([large_crop]), T.Compose([small_crop])]) == [8, 4]


@pytest.mark.parametrize("framework", ["torch", "numpy", "jax", "tensorflow"])
def test_a_batch_outlives_later_batches_the_loader_and_the_source(framework):
    loader = hr.Loader(hr.ArrayDataset(IMAGES.copy(), range(5)), SIMCLR_VIEW, 2, framework=framework)
    retained_batches = [batch for _ in range(4) for batch in loader]
    for _ in range(4):
        list(loader)
    del loader
    gc.collect()
    reference_loader = hr.Loader(hr.ArrayDataset(IMAGES, range(5)), SIMCLR_VIEW, 2, framework="numpy")
    for batch, expected in zip(
        retained_batches, [batch for _ in range(4) for batch in reference_loader], strict=True
    ):
        assert np.array_equal(batch[0], expected[0]) and np.array_equal(batch[1], expected[1])


@pytest.mark.parametrize("framework", ["torch", "numpy"])
def test_a_batch_is_writable(framework):
    loader = hr.Loader(SOURCE, None, 5, dtype="uint8", layout="nhwc", framework=framework)
    for _ in range(5):
        ((images, labels),) = loader
        assert np.array_equal(images, IMAGES) and labels[0] == 3
        images[:], labels[:] = 0, 0


def test_buffers_of_released_batches_are_reused():
    loader = hr.Loader(SOURCE, [T.Resize(128)], 5)
    assert len({images.data_ptr() for _ in range(50) for images, _ in loader}) <= 8
