"""Tests pretraining from other networks: distillation, DINOv2's weights and timm's backbones."""

import json
import math
import shutil

import hub_models
import numpy as np
import parity
import pytest
import reference_data
import torch
import transformers
from parity import Run, assert_close, make_recipe
from safetensors.torch import load_file, save_file
from tiny_runs import assert_same_bits, read_log, run_expecting_error, run_headrace, train

import headrace as hr


def test_cached_teacher_features_are_those_of_the_evaluation_view(tmp_path, images, make_reference):
    recipe = make_recipe("distill", images)
    overrides = ["task.cache_teacher=true", f"data.val_views={json.dumps([parity.NORMALIZE])}"]
    run = Run(tmp_path / "resumed", recipe, *overrides, "max_steps=1", process_count=3)
    model = make_reference(recipe)
    indices = reference_data.list_sample_indices(recipe)[0, :7]
    teacher_images = reference_data.load_all_samples(images / "train")[0][indices]
    sum(model(*next(reference_data.iterate_batches(recipe)), teacher_images).values()).backward()
    # The cache is float32.
    assert_close(
        run.get_momentum_buffers(), {name: value.grad for name, value in model.named_parameters()}, 1e-5
    )

    assert_same_bits(
        *(
            Run(tmp_path / name, recipe, *overrides, process_count=3).directory
            for name in ("resumed", "uninterrupted")
        )
    )


def test_only_training_needs_the_teacher_and_a_changed_one_is_rejected(tmp_path, images):
    teacher = parity.write_teacher(tmp_path / "teacher")
    run = Run(tmp_path, make_recipe("distill", images, teacher=teacher), "max_steps=2")
    weights = load_file(teacher["weights"])
    save_file(weights | {"bn1.bias": weights["bn1.bias"] + 1}, teacher["weights"])
    assert "the teacher's weights differ" in run_expecting_error(
        "train", tmp_path / "input.yaml", "--out", run.directory, "--resume"
    )
    shutil.rmtree(tmp_path / "teacher")
    assert "val/knn_top1" in run.evaluate(1)
    assert hr.load_model(run.directory).predict([images / "val/0/0.png"])[0]["embedding"].shape == (40,)


def test_the_teacher_and_the_student_may_both_be_python_models(tmp_path, images):
    _, teacher_name = hub_models.write_transformers_model(tmp_path / "teacher", "dinov2")
    _, student_name = hub_models.write_timm_model(tmp_path / "student", "test_efficientnet")
    recipe = make_recipe(
        "distill",
        images,
        backbone={"weights": student_name},
        teacher={"weights": teacher_name},
        precision="float32",
    )
    run = Run(tmp_path, recipe, "optimizer.lr=3", "task.teacher_size=null", process_count=2)
    first_loss, last_loss = (line["train/loss"] for line in run.read_log("metrics"))
    assert last_loss < first_loss / 2
    assert run.state["model.projector.3.weight"].shape == (16, 24)


def test_a_run_is_a_teacher(tmp_path, images):
    teacher_run = Run(tmp_path / "teacher", make_recipe("mae", images), "max_steps=1")
    run = Run(
        tmp_path,
        make_recipe("distill", images, teacher={"weights": str(teacher_run.directory)}),
        "max_steps=1",
    )
    assert run.state["model.projector.3.weight"].shape == (192, 24)


def test_dinov2_continues_from_the_weights_of_transformers(tmp_path, images):
    torch.manual_seed(0)
    config = transformers.Dinov2Config(
        hidden_size=384, num_attention_heads=6, num_hidden_layers=2, image_size=40, patch_size=8
    )
    model = transformers.Dinov2Model(config).eval()
    for parameter in model.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    model.save_pretrained(tmp_path / "model")
    backbone = {
        "name": "dinov2_small",
        "depth": 2,
        "patch": 8,
        "image_size": 40,
        "weights": f"hf-hub:{tmp_path / 'model'}",
    }
    recipe = make_recipe("dinov2", images, backbone=backbone, precision="float32")
    run = Run(tmp_path, recipe, "max_steps=0", f"data.val_views={json.dumps([parity.NORMALIZE])}")
    assert_close(run.get_tensors("model.teacher.backbone."), run.get_tensors("model.backbone."), 0)

    results = hr.load_model(run.directory).predict(sorted(images.glob("val/*/*.png")))
    expected = (
        model(reference_data.load_all_samples(images / "val")[0].float()).pooler_output.detach().numpy()
    )
    assert np.stack([result["embedding"] for result in results]) == pytest.approx(expected, abs=1e-4)

    train(
        "dinov2",
        tmp_path / "continued",
        *(f"backbone.{key}={value}" for key, value in backbone.items()),
        f"data.train={images / 'train'}",
        *("data.image_size=32", "task.prototypes=8", "global_batch_size=7", "epochs=1", "device=cpu"),
    )
    assert math.isfinite(read_log(tmp_path / "continued")[0]["train/loss"])
    run_headrace("export", tmp_path / "continued", tmp_path / "backbone.safetensors")
    timm_model = hub_models.timm.create_model("vit_small_patch14_dinov2", depth=2, patch_size=8, img_size=40)
    timm_model.load_state_dict(load_file(tmp_path / "backbone.safetensors"))


@pytest.mark.parametrize(
    ("task", "arguments"),
    [
        ("nnbyol", {"model_name": "wide_resnet50_2", "layers": [1] * 4, "channels": [8] * 4}),
        ("vibcreg", {"model_name": "poolformer_s12"}),
        (
            "ressl",
            {
                "model_name": "swin_tiny_patch4_window7_224",
                **hub_models.TIMM_ARGUMENTS["swin_tiny_patch4_window7_224"],
            },
        ),
    ],
)
def test_the_other_backbones_of_solo_learn_come_from_timm(tmp_path, images, task, arguments):
    backbone = {"name": "timm:create_model", "num_classes": 0, **arguments}
    recipe = make_recipe(task, images, backbone=backbone, precision="float32", epochs=1, eval_every=1)
    (tmp_path / "input.yaml").write_text(json.dumps(recipe))
    result = train(tmp_path / "input.yaml", tmp_path / "run", "data.image_size=32", "optimizer.lr=0.01")
    assert "no gradient" not in result.stderr
    assert math.isfinite(read_log(tmp_path / "run")[0]["train/loss"])
