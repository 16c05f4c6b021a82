"""Trains, exports and previews with 16-bit and multi-band images."""

import json

import numpy as np
import onnx
import pytest
import tifffile
import timm
import torch
from box_scenes import write_yolo
from PIL import Image
from safetensors.torch import load_file, save_file
from timm.models import adapt_input_conv
from tiny_runs import get_last_checkpoint, read_log, read_metadata, run_expecting_error, run_headrace, train

SIZE = 32
SEGMENT_OVERRIDES = (
    "task={classes: 2, width: 16}",
    "backbone={name: resnet18, width: 8, stem: small}",
    "data.views[0].min_size=32",
    "data.views[0].max_size=40",
    "data.views[1].size=32",
    "epochs=15",
    "eval_every=15",
    "device=cpu",
)


def write_tiff(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(
        path, pixels, photometric="minisblack", planarconfig="contig" if pixels.ndim == 3 else None
    )


def make_six_band_image(mask, rng):
    """Only band 5 depends on the mask."""
    pixels = rng.integers(0, 3000, (*mask.shape, 6), dtype=np.uint16)
    pixels[..., 4] = 2000 * mask.astype(np.uint16) + rng.integers(0, 1500, mask.shape)
    return pixels


def make_low_bit_image(mask, rng):
    """Only the low 4 of 12 bits depend on the mask."""
    return (3072 + 8 * mask.astype(np.uint16) + rng.integers(0, 8, mask.shape)).astype(np.uint16)


def write_segmentation_set(directory, make_image):
    rng = np.random.default_rng(0)
    for split, image_count in [("train", 32), ("val", 8)]:
        (directory / split / "masks").mkdir(parents=True)
        for index in range(image_count):
            mask = rng.integers(0, 2, (2, 2), dtype=np.uint8).repeat(SIZE // 2, 0).repeat(SIZE // 2, 1)
            write_tiff(directory / split / "images" / f"{index}.tif", make_image(mask, rng))
            Image.fromarray(mask).save(directory / split / "masks" / f"{index}.png")
    return f"data.train={directory / 'train'}", f"data.val={directory / 'val'}"


def write_class_set(directory, channel_count):
    rng = np.random.default_rng(0)
    for index in range(8):
        pixels = rng.integers(0, 4096, (SIZE, SIZE, channel_count), dtype=np.uint16)
        write_tiff(directory / "ab"[index % 2] / f"{index}.tif", pixels)
    return f"data.train={directory}", f"data.val={directory}", "global_batch_size=4", "device=cpu"


@pytest.mark.parametrize("make_image", [make_six_band_image, make_low_bit_image])
def test_the_signal_is_learned_and_predict_uses_the_stored_range(tmp_path, make_image):
    data_overrides = write_segmentation_set(tmp_path, make_image)
    result = train("segment-small", tmp_path / "run", *SEGMENT_OVERRIDES, *data_overrides)
    assert "data.value_range={uint16: [" in result.stderr
    assert read_log(tmp_path / "run")[-1]["val/miou"] > 0.9
    # A range that is inferred from one of these images alone would differ from the training set's.
    for label in (0, 1):
        path = tmp_path / "inputs" / f"{label}.tif"
        write_tiff(path, make_image(np.full((SIZE, SIZE), label), np.random.default_rng(1)))
        run_headrace("predict", tmp_path / "run", path, "--out", tmp_path / f"out{label}")
        assert (
            np.mean(np.asarray(Image.open(tmp_path / f"out{label}" / "masks" / f"{label}.png")) == label)
            > 0.9
        )


def test_built_in_views_are_adapted_but_the_users_views_are_not(tmp_path):
    overrides = write_class_set(tmp_path / "images", 6)
    message = "adapted the built-in views to 6 channels: removed ColorJitter's saturation and hue, removed Ra"
    assert message in train("simclr-small", tmp_path / "run", *overrides, "max_steps=1").stderr
    train("simclr-small", tmp_path / "run", *overrides, "max_steps=2", "--resume")
    assert message in run_headrace("preview", "simclr-small", *overrides, "--out", tmp_path / "a.png").stderr
    assert "RandomGrayscale requires an RGB" in run_expecting_error(
        "train", "classify-small", *overrides, "data.views=[RandomGrayscale]", "--out", tmp_path / "other"
    )


def test_a_preview_shows_the_first_three_channels_in_the_value_range(tmp_path):
    write_tiff(
        tmp_path / "images" / "a" / "0.tif", np.full((SIZE, SIZE, 5), [819, 4095, 0, 99, 99], np.uint16)
    )
    run_headrace(
        "preview", "classify-small", f"data.train={tmp_path / 'images'}", "--out", tmp_path / "a.png"
    )
    assert (np.asarray(Image.open(tmp_path / "a.png")) == [51, 255, 0]).all(axis=2).sum() >= 27 * 27


def test_a_detector_trains_on_four_bands_from_rgb_weights(tmp_path):
    overrides = [
        f"data.train={write_yolo(tmp_path, 2, (4, 2))}",
        "global_batch_size=2",
        "max_steps=1",
        "device=cpu",
    ]
    overrides += ["data.views[0].size=64", "data.views[1].size=64"]
    train("detect-small", tmp_path / "rgb", *overrides)
    for path in list(tmp_path.glob("images/*/*")):
        pixels = np.asarray(Image.open(path))
        write_tiff(path.with_suffix(".tif"), np.dstack([pixels, pixels[..., 0]]).astype(np.uint16) * 16)
        path.unlink()
    result = train("detect-small", tmp_path / "bands", *overrides, f"backbone.weights={tmp_path / 'rgb'}")
    assert "averaged Normalize's mean, averaged Normalize's std, removed RandomHSV" in result.stderr


@pytest.mark.parametrize(
    ("name", "timm_name", "key", "channel_count"),
    [
        ("resnet18", "resnet18", "conv1.weight", 2),
        ("mobilenetv3_small", "mobilenetv3_small_100", "conv_stem.weight", 16),
    ],
)
def test_the_first_convolution_is_adapted_as_in_timm(tmp_path, name, timm_name, key, channel_count):
    weights = timm.create_model(timm_name).state_dict()
    save_file(weights, tmp_path / "rgb.safetensors")
    backbone = f"backbone={{name: {name}, weights: {tmp_path / 'rgb.safetensors'}}}"
    overrides = write_class_set(tmp_path / "images", channel_count)
    train("classify-small", tmp_path / "run", *overrides, "backbone=null", backbone, "max_steps=0")
    actual = load_file(get_last_checkpoint(tmp_path / "run"))[f"model.backbone.{key}"]
    torch.testing.assert_close(actual, adapt_input_conv(channel_count, weights[key]))


def test_exports_record_the_pixel_format(tmp_path):
    overrides = (*write_class_set(tmp_path / "images", 6), "max_steps=0")
    train("classify-small", tmp_path / "run", *overrides)
    for name in ("a.safetensors", "a.onnx"):
        run_headrace("export", tmp_path / "run", tmp_path / name)
    onnx_metadata = {entry.key: entry.value for entry in onnx.load(tmp_path / "a.onnx").metadata_props}
    for metadata in (read_metadata(tmp_path / "a.safetensors"), onnx_metadata):
        assert json.loads(metadata["channels"]) == 6
        assert json.loads(metadata["value_range"]) == {
            "uint8": [0, 255],
            "uint16": [0, 4095],
            "float32": [0, 1],
        }
    result = train(
        "classify-small", tmp_path / "other", *overrides, f"backbone.weights={tmp_path / 'a.safetensors'}"
    )
    assert "was trained with data.value_range={uint16: [0, 4095]}" in result.stderr
