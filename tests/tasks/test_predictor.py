"""Tests `hr.load_model` and the end-to-end ONNX export, for every kind of prediction."""

import csv
import io
import json
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import parity
import pytest
import torch
from PIL import Image
from tiny_runs import read_log, run_expecting_error, run_headrace

import headrace as hr

VIEWS = {
    "classify": "[{name: Resize, size: 30, interpolation: bicubic}, {name: CenterCrop, size: 24}, NORMALIZE]",
    "multilabel": "[{name: Resize, size: [24, 20]}, NORMALIZE]",
    "regress": "[{name: Resize, size: 20, max_size: 24}, {name: CenterCrop, size: 24}, NORMALIZE]",
    "segment": "[{name: Letterbox, size: 64}, NORMALIZE]",
    "detect": "[{name: Letterbox, size: [64, 96]}, NORMALIZE]",
}


@pytest.fixture(scope="module")
def get_run(tmp_path_factory, images):
    """Returns a task's run directory and the paths of its validation images."""
    runs = {}

    def train_once(task):
        if task not in runs:
            recipe = parity.make_recipe(task, images, precision="float32", eval_every=8, epochs=8)
            recipe["optimizer"] = {"name": "adamw", "lr": 0.01, "lr_scaling": "none"}
            overrides = (
                [f"data.val_views={VIEWS[task]}".replace("NORMALIZE", json.dumps(parity.NORMALIZE))]
                if task in VIEWS
                else []
            )
            runs[task] = parity.Run(tmp_path_factory.mktemp(task), recipe, *overrides).directory
        paths = (parity.prepare_dataset(task, images) / "val").rglob("*")
        return runs[task], sorted(
            path for path in paths if path.suffix in (".png", ".jpg") and path.parent.name != "masks"
        )

    return train_once


def test_every_form_of_an_image_gives_the_prediction_of_the_command(get_run):
    run, paths = get_run("classify")
    image = Image.open(paths[0])
    pixels = np.array(image)
    forms = [
        paths[0],
        str(paths[0]),
        paths[0].read_bytes(),
        image,
        image.convert("RGBA"),
        np.array(image.convert("RGBA")),
        pixels,
    ]
    forms += [
        pixels.astype(np.float32) / 255,
        pixels.astype(np.uint16) * 257,
        torch.from_numpy(pixels).permute(2, 0, 1),
    ]
    predictor = hr.load_model(run)
    _, *rows = csv.reader(io.StringIO(run_headrace("predict", run, paths[0], "--top-k", 4).stdout))
    for result in predictor.predict(forms):
        assert result["class_name"] == predictor.classes[result["label"]] == rows[0][1]
        order = np.argsort(-result["probabilities"])[:4]
        assert [predictor.classes[label] for label in order] == [row[1] for row in rows]
        assert result["probabilities"][order] == pytest.approx([float(row[2]) for row in rows], abs=5e-3)
    gray, replicated = predictor.predict([image.convert("L"), image.convert("L").convert("RGB")])
    assert gray["probabilities"] == pytest.approx(replicated["probabilities"], abs=2e-3)


def test_bad_input_is_named_and_the_predictor_stays_usable(get_run, tmp_path):
    run, paths = get_run("classify")
    predictor = hr.load_model(run)
    with pytest.raises(hr.InputError, match=r"images\[300\]"):
        predictor.predict([paths[0]] * 300 + [b"not an image"])
    with pytest.raises(hr.InputError, match="channels"):
        predictor.predict([np.zeros((20, 20, 7), np.uint8)])
    for image in (paths[0], np.zeros((8, 8, 3), np.uint8)):
        with pytest.raises(TypeError, match=r"\[image\]"):
            predictor.predict(image)
    with pytest.raises(hr.InputError, match=r"not a run|no checkpoint"):
        hr.load_model(tmp_path)
    assert predictor.predict([]) == []
    expected = [item["label"] for item in predictor.predict(paths)]
    with ThreadPoolExecutor(4) as pool:
        assert [
            items[0]["label"] for items in pool.map(predictor.predict, ([path] for path in paths))
        ] == expected


def test_prediction_leaves_the_caller_s_state_unchanged(tmp_path, images):
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 6, 3), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    overrides = {"epochs": 1, "global_batch_size": 7, "threads": 1}
    run = hr.train(
        "classify-small", overrides, model=model, train_data=images / "train", out=tmp_path, quiet=True
    ).run

    def get_state():
        return (
            torch.get_rng_state().tolist(),
            random.getstate(),
            torch.get_num_threads(),
            torch.is_grad_enabled(),
        )

    state = get_state()
    (result,) = hr.load_model(run).predict([np.zeros((28, 28, 3), np.uint8)])
    assert get_state() == state
    logits = hr.load_weights(model, run)(torch.full((1, 3, 28, 28), -0.449 / 0.226))
    assert result["probabilities"] == pytest.approx(logits.softmax(1)[0].tolist(), abs=1e-5)


def test_masks_text_and_boxes_equal_those_of_the_command(get_run, tmp_path):
    run, paths = get_run("segment")
    message = run_headrace("predict", run, paths[0], "--out", tmp_path / "masks").stderr
    assert f"wrote {tmp_path / 'masks'}" in message and "for 1 image" in message
    assert np.array_equal(
        hr.load_model(run).predict(paths[:1])[0]["mask"], Image.open(next(tmp_path.glob("masks/masks/*")))
    )

    run, paths = get_run("text")
    _, *rows = csv.reader(io.StringIO(run_headrace("predict", run, *paths).stdout))
    results = hr.load_model(run).predict(paths)
    assert [item["text"] for item in results] == [row[1] for row in rows]
    assert [item["confidence"] for item in results] == pytest.approx(
        [float(row[2]) for row in rows], rel=1e-4
    )

    run, paths = get_run("detect")
    threshold = read_log(run)[-1]["val/score_threshold"]
    assert threshold != 0.25
    boxes = [
        box for box in json.loads(run_headrace("predict", run, *paths).stdout) if box["score"] >= threshold
    ]
    results = hr.load_model(run).predict(paths)
    assert np.concatenate([item["boxes"][:, :2] for item in results]) == pytest.approx(
        np.array([box["bbox"][:2] for box in boxes])
    )
    assert f"{len(boxes)} boxes" in run_headrace("predict", run, *paths, "--out", tmp_path / "boxes").stderr
    assert "--top-k applies only" in run_expecting_error("predict", run, *paths, "--top-k", 2)


def test_a_pack_s_name_is_not_in_output_names(get_run, tmp_path):
    run, paths = get_run("segment")
    run_headrace("pack", paths[0].parents[1], tmp_path / "val.pack")
    run_headrace("predict", run, tmp_path / "val.pack", "--out", tmp_path / "predicted")
    assert sorted(path.name for path in tmp_path.glob("predicted/masks/*")) == [path.name for path in paths]


@pytest.mark.parametrize("task", [*VIEWS, "text"])
def test_the_end_to_end_export_maps_pixels_to_the_same_results(get_run, tmp_path, task):
    run, paths = get_run(task)
    run_headrace("export", run, tmp_path / "model.onnx", "--end-to-end")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    predictor = hr.load_model(run)
    channel_count = session.get_inputs()[0].shape[2]
    for path, (width_factor, height_factor) in zip(paths, [(1, 1), (2.3, 1.6), (1.2, 2.1)], strict=False):
        image = Image.open(path).convert("RGB" if channel_count == 3 else "L")
        pixels = np.atleast_3d(
            image.resize((int(image.width * width_factor), int(image.height * height_factor)))
        )
        actual = dict(
            zip(
                [item.name for item in session.get_outputs()],
                session.run(None, {"image": pixels}),
                strict=True,
            )
        )
        (expected,) = predictor.predict([pixels])
        if task == "text":
            assert "".join(actual["characters"]) == expected["text"]
        elif task == "segment":
            assert np.mean(actual["mask"] == expected["mask"]) > 0.97
        else:
            for name, values in actual.items():
                assert values == pytest.approx(
                    expected[name], rel=1e-2, abs=0.3 if name == "boxes" else 2e-2
                ), name
