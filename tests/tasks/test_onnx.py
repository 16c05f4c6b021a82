"""Tests that ONNX Runtime reproduces `predict` from only the exported file and the images."""

import csv
import io
import json

import box_scenes
import custom_modules
import numpy as np
import onnxruntime
import pytest
import reference_data
import torch
from parity import CLASS_COUNT, NORMALIZE, Run, load_reference_model, make_recipe
from PIL import Image
from tiny_runs import run_expecting_error, run_headrace
from torch.jit._script import script as compile_torchscript
from torch.nn import functional

import headrace as hr


class ExportedModel:
    """Trains a short run, exports it to ONNX, and opens the file in ONNX Runtime."""

    def __init__(self, directory, recipe, key=None, module=None):
        if module:
            hr.save_module(module, directory / "custom.pt")
            recipe = recipe | {key: str(directory / "custom.pt")}
        self.run = Run(directory, recipe, "optimizer.lr=0.5", "clip_norm=10")
        self.export_stderr = run_headrace("export", self.run.directory, directory / "model.onnx").stderr
        self.session = onnxruntime.InferenceSession(directory / "model.onnx")
        self.metadata = self.session.get_modelmeta().custom_metadata_map
        self.shapes = {
            node_arg.name: node_arg.shape
            for node_arg in self.session.get_inputs() + self.session.get_outputs()
        }

    def make_loader(self, source, batch_size):
        view = reference_data.build_transforms(json.loads(self.metadata["preprocessing"]))
        return hr.Loader(source, view, batch_size=batch_size, framework="numpy")

    def __call__(self, **inputs):
        return self.session.run(None, inputs)

    def run_predict(self, *arguments):
        return run_headrace("predict", self.run.directory, *arguments).stdout


def parse_csv_rows(text):
    return list(csv.reader(io.StringIO(text)))[1:]


def assert_outputs_match_predict(model, directory, images):
    pixels, _ = next(iter(model.make_loader(hr.ImageFolder(images), 13)))
    embeddings, logits = model(images=pixels)
    model.run_predict(images, "--out", directory / "embeddings.npy")
    np.testing.assert_allclose(embeddings, np.load(directory / "embeddings.npy"), rtol=0, atol=1e-4)
    _, labels, probabilities = zip(*parse_csv_rows(model.run_predict(images)), strict=True)
    assert [json.loads(model.metadata["classes"])[index] for index in logits.argmax(1)] == list(labels)
    assert torch.tensor(logits).softmax(1).amax(1).tolist() == pytest.approx(
        list(map(float, probabilities)), abs=1e-4
    )


def test_export_of_a_float64_vit_classifier_with_ema_matches_predict(tmp_path, images):
    backbone = {"name": "vit_tiny", "depth": 2, "patch": 8, "image_size": 16}
    model = ExportedModel(
        tmp_path, make_recipe("classify", images, backbone=backbone, ema=0.5, precision="float64")
    )
    assert_outputs_match_predict(model, tmp_path, images / "val")
    assert model.shapes == {
        "images": ["batch", 3, 24, 24],
        "embeddings": ["batch", 192],
        "logits": ["batch", CLASS_COUNT],
    }
    assert json.loads(model.metadata["preprocessing"])[-1] == NORMALIZE


def test_export_of_simclr_with_a_custom_model_matches_predict(tmp_path, images):
    recipe = make_recipe("simclr", images, precision="float32")
    # One batch norm uses batch statistics, so both runtimes receive all images in one batch.
    recipe["data"]["val_batch_size"] = 13
    module = custom_modules.MixedLayers(10, drop_rate=0.2)
    assert_outputs_match_predict(ExportedModel(tmp_path, recipe, "model", module), tmp_path, images / "val")


@pytest.mark.parametrize("is_custom", [False, True], ids=["built-in", "custom"])
def test_text_export_matches_predict_at_any_width(tmp_path, images, is_custom):
    recipe = make_recipe("text", images, precision="float32")
    alphabet = hr.open(recipe["data"]["train"]).classes
    model = ExportedModel(tmp_path, recipe, "model", is_custom and custom_modules.Crnn(len(alphabet) + 1))
    assert json.loads(model.metadata["alphabet"]) == list(alphabet)
    assert model.metadata["text_direction"] == "ltr"
    assert model.shapes["images"] == ["batch", 1, 32, "width"]

    # The custom network also reads the padding, so both runtimes process one line at a time.
    predictions = parse_csv_rows(model.run_predict(recipe["data"]["val"], "data.val_batch_size=1"))
    batches = model.make_loader(hr.open(recipe["data"]["val"]), 1 if is_custom else 5)
    line_outputs = [
        line
        for pixels, targets in batches
        for line in zip(*model(images=pixels, widths=targets["widths"]), strict=True)
    ]
    for (logits, length), (_, text, confidence) in zip(line_outputs, predictions, strict=True):
        log_probs = torch.tensor(logits[:length]).log_softmax(1)
        labels = log_probs.argmax(1).unique_consecutive()
        labels = labels[labels > 0]
        assert "".join(alphabet[label - 1] for label in labels) == text
        loss = functional.ctc_loss(log_probs, labels, [length], [len(labels)], reduction="sum")
        assert loss.item() == pytest.approx(-np.log(float(confidence)), abs=1e-4)


class StridedSegmenter(torch.nn.Module):
    """Like a U-Net, accepts only heights and widths that are multiples of its stride."""

    def __init__(self):
        super().__init__()
        self.down = torch.nn.Conv2d(3, 8, 4, 4)
        self.up = torch.nn.ConvTranspose2d(8, 3, 4, 4)
        self.classify = torch.nn.Conv2d(6, CLASS_COUNT, 1)

    def forward(self, images):
        return self.classify(torch.cat([images, self.up(self.down(images))], 1))


def test_segmentation_export_matches_predict_at_any_size(tmp_path, images):
    recipe = make_recipe("segment", images, precision="float32")
    model = ExportedModel(tmp_path, recipe)
    assert model.shapes["logits"] == ["batch", CLASS_COUNT, "height", "width"]
    model.run_predict(recipe["data"]["val"], "data.val_batch_size=1", "--out", tmp_path / "predicted")
    reference = load_reference_model(recipe, model.run.get_tensors("model.")).eval()
    for index, (pixels, _) in enumerate(model.make_loader(hr.open(recipe["data"]["val"]), 1)):
        (logits,) = model(images=pixels)
        predicted_mask = np.array(Image.open(tmp_path / "predicted/masks" / f"{index:02}.png"), np.int64)
        assert (logits[0].max(0) - np.take_along_axis(logits[0], predicted_mask[None], 0)).max() <= 1e-4
        expected = reference.compute_logits(torch.tensor(pixels).double(), pixels.shape[2:])
        np.testing.assert_allclose(logits, expected.detach(), rtol=0, atol=1e-4)


def test_detection_export_matches_predict(tmp_path, images):
    recipe = make_recipe("detect", images, precision="float32")
    recipe["task"] = recipe["task"] | {"min_score": 0}
    model = ExportedModel(tmp_path, recipe)
    assert json.loads(model.metadata["class_ids"]) == box_scenes.CATEGORY_IDS
    # The images have the view's size, so view coordinates equal original coordinates.
    source_images = np.random.default_rng(0).integers(256, size=(3, 64, 96, 3), dtype=np.uint8)
    for index, image in enumerate(source_images):
        Image.fromarray(image).save(tmp_path / f"{index}.png")
    detections = json.loads(model.run_predict(*sorted(tmp_path.glob("*.png"))))
    boxes, scores = model(images=next(iter(model.make_loader(hr.ArrayDataset(source_images, [0] * 3), 3)))[0])
    assert len(detections) > 30
    for detection in detections:
        x, y, width, height = detection["bbox"]
        label = json.loads(model.metadata["classes"]).index(detection["category"])
        corner_errors = np.abs(
            boxes[detection["image_id"]].clip(0, [96, 64] * 2) - [x, y, x + width, y + height]
        ).max(1)
        assert (
            np.maximum(
                corner_errors, np.abs(scores[detection["image_id"], :, label] - detection["score"])
            ).min()
            <= 1e-4
        )


def test_export_reports_a_required_size_multiple(tmp_path, images):
    recipe = make_recipe("segment", images, max_steps=0)
    recipe["data"]["views"] = [{"name": "RandomCrop", "size": 32}]
    model = ExportedModel(tmp_path, recipe, "model", StridedSegmenter())
    assert "multiples of 64" in model.export_stderr
    assert model(images=np.zeros((2, 3, 64, 448), np.float32))[0].shape == (2, CLASS_COUNT, 64, 448)


class BatchSizeDependentConv(torch.nn.Conv2d):
    def forward(self, images):
        feature_map = self._conv_forward(images, self.weight, self.bias)
        return feature_map if images.size(0) > 1 else -feature_map


def test_export_rejects_an_incorrect_trace_and_keeps_the_existing_file(tmp_path, images):
    hr.save_module(BatchSizeDependentConv(3, 4, 3), tmp_path / "custom.pt")
    run = Run(tmp_path, make_recipe("classify", images, backbone=str(tmp_path / "custom.pt"), max_steps=0))
    earlier_run = Run(tmp_path / "earlier", make_recipe("classify", images, max_steps=0))
    run_headrace("export", earlier_run.directory, tmp_path / "model.onnx")
    earlier_bytes = (tmp_path / "model.onnx").read_bytes()
    assert "the output embeddings differs between ONNX Runtime" in run_expecting_error(
        "export", run.directory, tmp_path / "model.onnx"
    )
    assert (tmp_path / "model.onnx").read_bytes() == earlier_bytes


class ValueDependentConv(torch.nn.Conv2d):
    """Passes its input's values to Python, in the way that `kind` selects."""

    def __init__(self, kind):
        super().__init__(3, 4, 3)
        self.kind = kind

    def forward(self, images):
        feature_map = super().forward(images)
        assert images.isfinite().all()
        if self.kind == "branch":
            means = images.new_zeros(2)
            means[0] = images.mean()
            return feature_map if means.sum() > 0 else -feature_map
        if self.kind == "list":
            return feature_map if images.mean([0, 2, 3]).tolist()[0] > 0 else -feature_map
        # For the traced images, the first branch would fail in an operator, unlike an assertion.
        outliers = images[images > 1e3]
        return feature_map / outliers.max() if outliers.shape[0] > 0 else feature_map


def test_export_rejects_data_dependent_control_flow(tmp_path, images):
    hr.save_module(ValueDependentConv("branch"), tmp_path / "custom.pt")
    run = Run(tmp_path, make_recipe("classify", images, backbone=str(tmp_path / "custom.pt"), max_steps=0))
    for kind in ["branch", "list", "mask"]:
        hr.save_module(ValueDependentConv(kind), run.directory / "checkpoints/module.pt")
        message = run_expecting_error("export", run.directory, tmp_path / "model.onnx", "--trust-code")
        assert "torch.where" in message and "test_onnx.py:" in message
    assert not (tmp_path / "model.onnx").exists()


class TransformerSegmenter(torch.nn.Module):
    """Accepts any size. It asserts on its input's shape and values, and reads a buffer as a scalar."""

    def __init__(self, activation):
        super().__init__()
        self.embed = torch.nn.Conv2d(3, 8, 3, 16, 1)
        layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.encoder = torch.nn.TransformerEncoder(layer, 2)
        self.activation = activation
        self.classify = torch.nn.Linear(8, CLASS_COUNT)
        self.register_buffer("gain", torch.tensor(2.0))

    def forward(self, images):
        assert images.shape[1] == 3 and not images.isnan().any(), "invalid images"
        feature_map = self.embed(images)
        _, _, height, width = feature_map.shape
        tokens = self.activation(self.encoder(feature_map.flatten(2).transpose(1, 2)))
        logits = self.classify(tokens).transpose(1, 2).reshape(len(images), -1, height, width)
        return functional.interpolate(logits * float(self.gain), images.shape[2:], mode="bilinear")


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(context, values):
        context.save_for_backward(values)
        return values * values.sigmoid()

    @staticmethod
    def backward(context, gradient):
        (values,) = context.saved_tensors
        return gradient * values.sigmoid() * (1 + values * (1 - values.sigmoid()))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("is_scripted", [False, True], ids=["python", "torchscript"])
def test_export_of_a_transformer_matches_the_module_at_any_size(tmp_path, images, is_scripted):
    module = TransformerSegmenter(torch.nn.SiLU() if is_scripted else Swish.apply)
    recipe = make_recipe("segment", images, max_steps=0)
    model = ExportedModel(tmp_path, recipe, "model", compile_torchscript(module) if is_scripted else module)
    assert model.export_stderr == f"wrote {tmp_path / 'model.onnx'}\n"
    for shape in [(1, 3, 50, 301), (7, 3, 97, 33)]:
        pixels = torch.randn(shape)
        expected = module.eval()(pixels).detach()
        np.testing.assert_allclose(model(images=pixels.numpy())[0], expected, rtol=0, atol=1e-4)


def test_export_of_a_transformers_backbone_matches_the_module(tmp_path, images):
    from transformers import Dinov2Config, Dinov2Model

    # The position embeddings are interpolated from 32 pixels to the view's 24.
    module = Dinov2Model(
        Dinov2Config(hidden_size=16, num_hidden_layers=2, num_attention_heads=2, image_size=32, patch_size=8)
    )
    model = ExportedModel(tmp_path, make_recipe("classify", images, max_steps=0), "backbone", module)
    pixels = torch.randn(7, 3, 24, 24)
    expected = module.eval()(pixels).pooler_output.detach()
    np.testing.assert_allclose(model(images=pixels.numpy())[0], expected, rtol=0, atol=1e-4)


class LossOnlyTask(hr.Task):
    def __init__(self):
        super().__init__()
        self.encoder = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4))
        self.register_buffer("projection", torch.randn(4, 2), persistent=False)

    def compute_loss(self, batch):
        return self.encoder(batch[0]).square().mean()


class TaskWithForward(LossOnlyTask):
    def forward(self, images):
        feature_map = self.encoder(images)
        return feature_map, feature_map.mean([2, 3]) @ self.projection


def test_export_of_a_task_is_its_forward(tmp_path, images):
    task = TaskWithForward()
    model = ExportedModel(tmp_path, make_recipe("classify", images, max_steps=0), "task", task)
    assert list(model.shapes) == ["images", "output_0", "output_1"]
    pixels = torch.randn(7, 3, 24, 24)
    for actual, expected in zip(model(images=pixels.numpy()), task.eval()(pixels), strict=True):
        np.testing.assert_allclose(actual, expected.detach(), rtol=0, atol=1e-4)

    hr.save_module(LossOnlyTask(), model.run.directory / "checkpoints/task.pt")
    assert "forward(images)" in run_expecting_error(
        "export", model.run.directory, tmp_path / "model.onnx", "--trust-code"
    )


def test_transcriptions_in_the_data_do_not_affect_a_simclr_export(tmp_path, images):
    run_headrace("pack", make_recipe("text", images)["data"]["train"], tmp_path / "lines.pack")
    recipe = make_recipe("simclr", images, max_steps=1)
    recipe["data"] = {
        "train": str(tmp_path / "lines.pack"),
        "views": [[{"name": "Resize", "size": [8, 8]}]] * 2,
    }
    model = ExportedModel(tmp_path, recipe)
    assert model.shapes == {"images": ["batch", 3, 8, 8], "embeddings": ["batch", 40]}
    assert "alphabet" not in model.metadata
