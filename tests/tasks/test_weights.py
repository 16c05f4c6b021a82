"""Compares the backbones with timm and torchvision through `backbone.weights`, `predict` and `export`."""

import csv
import io
import json
import shutil

import numpy as np
import parity
import pytest
import reference_data
import timm
import torch
import torchvision
from parity import CLASS_COUNT, NORMALIZE, Run, assert_close, make_recipe
from safetensors.torch import load_file, save_file
from tiny_runs import run_expecting_error, run_headrace

import headrace as hr
from headrace import transforms

IMAGE_SIZE = 32
VIEW = [{"name": "Resize", "size": IMAGE_SIZE}, NORMALIZE]
VIT_OPTIONS = {"depth": 2, "patch": 8, "image_size": IMAGE_SIZE}


def build_timm_vit(variant, **options):
    return timm.create_model(
        f"vit_{variant}_patch16_224", depth=2, patch_size=8, img_size=IMAGE_SIZE, **options
    )


def build_torchvision_vit(width, **options):
    return torchvision.models.VisionTransformer(IMAGE_SIZE, 8, 2, width // 64, width, 4 * width, **options)


def get_model_factories(timm_name, torchvision_name):
    return lambda **options: timm.create_model(timm_name, **options), getattr(
        torchvision.models, torchvision_name
    )


# Each value has headrace's backbone options, the timm model factory and the torchvision model factory.
BACKBONES = {
    "resnet18": ({}, *get_model_factories("resnet18", "resnet18")),
    "resnet50": ({}, *get_model_factories("resnet50", "resnet50")),
    "convnext_tiny": ({}, *get_model_factories("convnext_tiny", "convnext_tiny")),
    "mobilenetv3_small": ({}, *get_model_factories("mobilenetv3_small_100", "mobilenet_v3_small")),
    "mobilenetv3_large": ({}, *get_model_factories("mobilenetv3_large_100", "mobilenet_v3_large")),
} | {
    f"vit_{variant}": (
        VIT_OPTIONS,
        lambda variant=variant, **options: build_timm_vit(variant, **options),
        lambda width=width, **options: build_torchvision_vit(width, **options),
    )
    for variant, width in [("tiny", 192), ("small", 384), ("base", 768)]
}


def load_images(directory, image_size=IMAGE_SIZE):
    view = [transforms.Resize(image_size), transforms.Normalize(NORMALIZE["mean"], NORMALIZE["std"])]
    return next(iter(hr.Loader(hr.ImageFolder(directory), view, batch_size=100)))[0]


@torch.no_grad()
def perturb_weights(model, images):
    """Adds noise to constant parameters, and sets batch norm statistics that keep the features nonzero."""
    for parameter in model.parameters():
        if parameter.min() == parameter.max():
            parameter.add_(torch.randn_like(parameter), alpha=0.1)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    model.train()(torch.cat([images, torch.randn_like(images)]))
    return model.eval()


@torch.no_grad()
def compute_outputs(model, images):
    """Returns the input features and the logits of the last linear layer."""
    captured_features = []
    head = [module for module in model.modules() if isinstance(module, torch.nn.Linear)][-1]
    head.register_forward_pre_hook(lambda _, inputs: captured_features.append(inputs[0]))
    logits = model.eval()(images)
    return captured_features[0], logits


def make_classifier_recipe(images, backbone, **overrides):
    recipe = make_recipe("classify", images, backbone=backbone, precision="float32", **overrides)
    recipe["data"]["views"] = VIEW
    return recipe


def predict_embeddings(run, directory, *overrides):
    run_headrace("predict", run.directory, directory, *overrides, "--out", run.directory / "features.npy")
    return torch.from_numpy(np.load(run.directory / "features.npy"))


def parse_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.mark.parametrize("name", BACKBONES)
def test_imported_weights_reproduce_the_features_and_export_to_timm_and_torchvision(tmp_path, images, name):
    options, *factories = BACKBONES[name]
    torch.manual_seed(0)
    batch = load_images(images / "val")
    models = dict(
        zip(
            ["timm", "torchvision"],
            (build_model(num_classes=CLASS_COUNT) for build_model in factories),
            strict=True,
        )
    )
    # The libraries alternate as the source, so that each model family is loaded from both.
    source_model = perturb_weights(
        models["timm" if list(BACKBONES).index(name) % 2 else "torchvision"], batch
    )
    expected = compute_outputs(source_model, batch)
    assert expected[0].std(0).mean() > 1e-2
    save_file(source_model.state_dict(), tmp_path / "source.safetensors")

    backbone = {"name": name, "weights": str(tmp_path / "source.safetensors"), **options}
    run = Run(tmp_path, make_classifier_recipe(images, backbone), "max_steps=0")
    (tmp_path / "source.safetensors").unlink()
    actual_features = predict_embeddings(run, images / "val")
    assert (actual_features - expected[0]).norm() < 1e-4 * expected[0].norm()
    for library, model in models.items():
        run_headrace("export", run.directory, tmp_path / "out.safetensors", "--names", library)
        model.load_state_dict(load_file(tmp_path / "out.safetensors"), strict=True)
        for actual, expected_output in zip(
            compute_outputs(model, batch), (actual_features, expected[1]), strict=True
        ):
            assert (actual - expected_output).norm() < 1e-4 * expected_output.norm(), library
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize(
    ("backbone", "build_model"),
    [
        (
            {"name": "vit_tiny", **VIT_OPTIONS, "image_size": 16},
            lambda: timm.create_model(
                "vit_tiny_patch16_224",
                depth=2,
                patch_size=8,
                img_size=16,
                dynamic_img_size=True,
                num_classes=0,
            ),
        ),
        (
            {"name": "convnext_tiny", "width": 4},
            lambda: timm.create_model("convnext_tiny", dims=(4, 8, 16, 32), num_classes=0),
        ),
        ({"name": "mobilenetv3_small"}, lambda: timm.create_model("mobilenetv3_small_100", num_classes=0)),
    ],
    ids=["vit", "convnext", "mobilenet"],
)
def test_gradients_on_three_processes_match_timm(tmp_path, images, backbone, build_model):
    """One rank has no samples, and the ViT's position embeddings are resized."""
    recipe = make_classifier_recipe(images, backbone, global_batch_size=2) | {"precision": "float64"}
    recipe["data"]["views"] = [[{"name": "Resize", "size": 64}, NORMALIZE]]
    initial_run = Run(tmp_path / "start", recipe, "max_steps=0")
    model = torch.nn.Sequential()
    model.backbone = build_model()
    model.fc = torch.nn.Linear(initial_run.state["model.fc.weight"].shape[1], CLASS_COUNT)
    model.double().load_state_dict(initial_run.get_tensors("model."))
    views, labels = next(reference_data.iterate_batches(recipe))
    torch.nn.functional.cross_entropy(model(views[0]), labels, label_smoothing=0.1).backward()
    gradients = {name: parameter.grad for name, parameter in model.named_parameters()}
    # timm resizes position embeddings in float32.
    tolerance = 1e-5 if backbone["name"] == "vit_tiny" else 1e-8
    assert (
        parity.compute_distance(
            Run(tmp_path / "step", recipe, "max_steps=1", process_count=3).get_tensors("optimizer.momentum."),
            gradients,
        )
        < tolerance
    )


def test_mismatched_tensors_are_reported_and_the_run_can_start_afterwards(tmp_path, images):
    weights = timm.create_model("resnet18").state_dict()
    weights["layer1.2.conv1.weight"] = weights.pop("layer1.1.conv1.weight")
    weights["bn1.bias"] = torch.zeros(3)
    save_file(weights, tmp_path / "bad.safetensors")
    torch.save(weights, tmp_path / "pickled.pth")
    overrides = [
        f"data.train={images / 'train'}",
        "data.val=null",
        "data.limit=null",
        "global_batch_size=7",
        "max_steps=0",
    ]
    command = ["train", "finetune-small", *overrides, "--out", tmp_path / "run"]
    message = run_expecting_error(*command, f"backbone.weights={tmp_path / 'bad.safetensors'}")
    assert "layer1.1.conv1.weight is missing" in message
    assert "layer1.2.conv1.weight is unexpected" in message
    assert "bn1.bias has the shape [3], not [64]" in message
    assert "is unexpected" in run_expecting_error(*command, f"backbone.weights={tmp_path / 'pickled.pth'}")
    assert "backbone.weights is runs/pretrained" in run_expecting_error(*command)
    run_headrace(*command, "backbone.weights=null", "backbone.width=4")


@pytest.fixture(scope="module")
def pretrained_run(tmp_path_factory, images):
    return Run(tmp_path_factory.mktemp("byol"), make_recipe("byol", images, precision="float32", epochs=1))


@pytest.mark.parametrize("kind", ["linear", "finetune"])
def test_linear_evaluation_and_fine_tuning_start_from_a_run(tmp_path, images, pretrained_run, kind):
    data = {"train": str(images / "train"), "val": str(images / "val"), "limit": None, "views": [NORMALIZE]}
    recipe = {
        "extends": f"{kind}-small",
        "backbone": {"weights": str(pretrained_run.directory)},
        "data": data,
    }
    run = Run(
        tmp_path,
        recipe,
        "global_batch_size=7",
        "epochs=2",
        "task.knn=true",
        "task.knn_k=5",
        "device=cpu",
        "threads=1",
        process_count=2,
    )
    initial_weights, final_weights = (
        compared_run.get_tensors("model.backbone.") for compared_run in (pretrained_run, run)
    )
    assert all(torch.equal(initial_weights[name], final_weights[name]) for name in initial_weights) == (
        kind == "linear"
    )
    assert (final_weights["conv1.weight"] - initial_weights["conv1.weight"]).abs().max() < 0.01
    assert run.evaluate(1) == run.evaluate(3)
    if kind == "linear":
        assert (
            run.evaluate(1)["val/knn_top1"]
            == pretrained_run.evaluate(1, "data.val_batch_size=7")["val/knn_top1"]
        )


def test_a_teacher_starts_from_the_loaded_weights(tmp_path, images, pretrained_run):
    recipe = make_recipe(
        "mocov3", images, precision="float32", backbone={"weights": str(pretrained_run.directory)}
    )
    run = Run(tmp_path, recipe, "max_steps=0")
    assert_close(run.get_tensors("model.teacher.backbone."), pretrained_run.get_tensors("model.backbone."), 0)


def test_self_supervised_export_writes_the_backbone_and_does_not_overwrite_a_checkpoint(
    tmp_path, pretrained_run
):
    run_headrace("export", pretrained_run.directory, tmp_path / "out.safetensors")
    assert_close(load_file(tmp_path / "out.safetensors"), pretrained_run.get_tensors("model.backbone."), 0)
    assert "would be overwritten" in run_expecting_error(
        "export", pretrained_run.directory, pretrained_run.directory / "checkpoints/last.safetensors"
    )
    assert ".safetensors" in run_expecting_error("export", pretrained_run.directory, tmp_path / "out.pth")


def test_predicted_labels_match_the_evaluation_accuracy(tmp_path, images):
    run = Run(tmp_path, make_classifier_recipe(images, {"name": "resnet18", "width": 4}))
    rows = parse_csv(run_headrace("predict", run.directory, images / "val").stdout)
    matches = [row["path"].split("/")[-2] == row["label"] for row in rows]
    assert (len(rows), np.mean(matches)) == (13, pytest.approx(run.evaluate(1)["val/top1"]))

    names = ['a,"b".png', "=1+1.png"]
    for name in names:
        shutil.copy(rows[0]["path"], tmp_path / name)
    run_headrace("predict", run.directory, *names, "--out", "labels.csv", cwd=tmp_path)
    saved_rows = parse_csv((tmp_path / "labels.csv").read_text())
    assert [(row["path"], row["label"]) for row in saved_rows] == [
        (str(tmp_path / name), rows[0]["label"]) for name in names
    ]

    (tmp_path / "truncated.png").write_bytes((tmp_path / names[0]).read_bytes()[:50])
    assert "truncated.png" in run_expecting_error(
        "predict", run.directory, tmp_path, "--out", tmp_path / "labels.csv"
    )
    assert parse_csv((tmp_path / "labels.csv").read_text()) == saved_rows


def test_a_class_name_is_escaped_against_csv_formula_injection(tmp_path, images):
    shutil.copytree(images / "train", tmp_path / "train" / "=cmd()")
    run = Run(
        tmp_path,
        make_classifier_recipe(images, {"name": "resnet18", "width": 4}),
        f"data.train={tmp_path / 'train'}",
        "data.val=null",
        "data.precheck=false",
        "max_steps=0",
    )
    assert {
        row["label"] for row in parse_csv(run_headrace("predict", run.directory, images / "val").stdout)
    } == {"'=cmd()"}


def test_grayscale_and_rgb_runs_accept_each_others_weights_and_images(tmp_path, images, pretrained_run):
    gray_pixels = np.random.default_rng(0).integers(256, size=(7, 24, 24), dtype=np.uint8)
    (tmp_path / "gray.idx").write_bytes(
        np.array([0x803, *gray_pixels.shape], ">u4").tobytes() + gray_pixels.tobytes()
    )
    view = [{"name": "Normalize", "mean": 0.5, "std": 0.25}]
    recipe = make_recipe(
        "simclr", images, precision="float32", backbone={"weights": str(pretrained_run.directory)}
    )
    run = Run(
        tmp_path,
        recipe,
        f"data.train={tmp_path / 'gray.idx'}",
        "data.val=null",
        f"data.views={json.dumps([view, view])}",
        "max_steps=0",
    )
    assert run.state["model.backbone.conv1.weight"].shape[1] == 1
    expected = predict_embeddings(pretrained_run, tmp_path / "gray.idx")
    assert (predict_embeddings(run, tmp_path / "gray.idx") - expected).norm() < 1e-4 * expected.norm()
    assert (
        len(predict_embeddings(run, images / "val"))
        == len(parse_csv((run.directory / "features.paths.csv").read_text()))
        == 13
    )
