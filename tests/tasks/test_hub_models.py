"""Tests transformers' detectors and segmenters as `model`, from tiny random configurations."""

import box_scenes
import hub_models
import numpy as np
import parity
import pytest
import reference_data
import torch
import transformers
from parity import Run, assert_close, compute_distance
from PIL import Image
from safetensors.torch import load_file
from tiny_runs import assert_same_bits, get_last_checkpoint, read_log, train

import headrace as hr


def make_recipe(task, images, name, **options):
    recipe = parity.make_recipe(task, images, model={"name": name, **options}, backbone=None)
    recipe["task"] = {"name": task} | ({"classes": parity.CLASS_COUNT} if task == "segment" else {})
    return recipe


def make_labels(task, targets, images):
    if task == "segment":
        return targets
    size = torch.tensor([images.shape[3], images.shape[2]])
    return [
        {
            "class_labels": target["labels"],
            "boxes": torch.cat(
                [(corners[:, :2] + corners[:, 2:]) / 2 / size, (corners[:, 2:] - corners[:, :2]) / size], 1
            ),
        }
        for target in targets
        for corners in [target["boxes"].double()]
    ]


@pytest.mark.parametrize(
    ("task", "model_type", "options"),
    [
        ("detect", "detr", {"dropout": 0.0}),
        ("detect", "rt_detr", {"num_denoising": 0}),
        ("segment", "segformer", {"classifier_dropout_prob": 0.0, "drop_path_rate": 0.0}),
    ],
)
def test_two_processes_compute_the_gradients_of_the_model_s_own_loss(
    tmp_path, images, task, model_type, options
):
    model, name = hub_models.write_transformers_model(tmp_path / "model", model_type)
    recipe = make_recipe(task, images, name, **options)
    recipe["optimizer"]["lr"] = 0
    run = Run(tmp_path / "run", recipe, "max_steps=1", process_count=2)

    model.config.update(options | {"num_labels": parity.CLASS_COUNT})
    reference = type(model)(model.config).double().train()
    reference.load_state_dict(run.get_tensors("model.model."), strict=False)
    (pixels,), targets = next(reference_data.iterate_batches(recipe))
    torch.set_default_dtype(torch.float64)
    try:
        loss = reference(pixels, labels=make_labels(task, targets, pixels)).loss
    finally:
        torch.set_default_dtype(torch.float32)
    loss.backward()
    assert run.read_log("steps")[0]["train/loss"] == pytest.approx(loss.item(), rel=1e-6)
    gradients = {key: value.grad for key, value in reference.named_parameters() if value.grad is not None}
    actual = run.get_tensors("optimizer.momentum.model.")
    assert compute_distance({key: actual[key] for key in gradients}, gradients) < 1e-6


@pytest.mark.parametrize("model_type", ["rt_detr", "d_fine"])
def test_a_detector_with_denoising_queries_trains_and_resumes(tmp_path, model_type):
    _, name = hub_models.write_transformers_model(tmp_path / "model", model_type)
    data = box_scenes.write_yolo(tmp_path / "data", 3)
    overrides = [f"model={name}", f"data.train={data}", "epochs=2", "threads=1"]
    train("finetune-detect", tmp_path / "uninterrupted", *overrides)
    train("finetune-detect", tmp_path / "run", *overrides, "max_steps=3")
    train("finetune-detect", tmp_path / "run", *overrides, "--resume")
    assert_same_bits(tmp_path / "run", tmp_path / "uninterrupted")
    assert all(
        np.isfinite(line["train/loss"]) and 0 <= line["val/map"] <= 1 for line in read_log(tmp_path / "run")
    )


def test_classes_that_match_by_name_keep_their_weights(tmp_path):
    model, name = hub_models.write_transformers_model(tmp_path / "model", "detr")
    data = box_scenes.write_yolo(tmp_path / "data", 3)
    train(
        "finetune-detect",
        tmp_path / "run",
        f"model={name}",
        f"data.train={data}",
        "data.names=[red, green, blue]",
        "max_steps=0",
        "eval_every=0",
    )
    rows = load_file(get_last_checkpoint(tmp_path / "run"))["model.model.class_labels_classifier.weight"]
    stored_rows = model.class_labels_classifier.weight.detach()
    # The last row is the background's.
    assert_close({"rows": rows[[0, 1, 3]]}, {"rows": stored_rows[[3, 1, 4]]}, 0)
    assert not (rows[2] == stored_rows).any()


@pytest.mark.parametrize(
    ("model_type", "processor_class"), [("detr", "DetrImageProcessor"), ("rt_detr", "RTDetrImageProcessor")]
)
def test_predictions_equal_those_of_the_model_s_processor(tmp_path, model_type, processor_class):
    model, name = hub_models.write_transformers_model(tmp_path / "model", model_type)
    data = box_scenes.write_yolo(tmp_path / "data", 4)
    data.write_text("train: images/train\nval: images/val\n")
    train(
        "finetune-detect",
        tmp_path / "run",
        f"model={name}",
        f"data.train={data}",
        f"data.names={hub_models.STORED_CLASS_NAMES}",
        "max_steps=0",
        "eval_every=0",
    )
    image = Image.open(next(tmp_path.glob("data/images/val/*")))
    processor = getattr(transformers, processor_class).from_pretrained(tmp_path / "model")
    outputs = model(**processor(image, return_tensors="pt"))
    (expected,) = processor.post_process_object_detection(outputs, 0, [image.size[::-1]])
    (actual,) = hr.load_model(tmp_path / "run").predict([image], min_score=0)
    index = expected["scores"].argmax()
    assert actual["labels"][0] == expected["labels"][index]
    assert actual["scores"][0] == pytest.approx(expected["scores"][index].item(), abs=5e-3)
    assert actual["boxes"][0] == pytest.approx(
        np.clip(expected["boxes"][index].tolist(), 0, image.size * 2), abs=0.5
    )
