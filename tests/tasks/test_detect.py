"""End-to-end tests of the `detect` task. The parity tests compare its steps with the reference model."""

import json
import shutil

import box_scenes
import numpy as np
import onnxruntime
import pytest
import reference_detect
import torch
from parity import Run
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from tiny_runs import read_log, run_expecting_error, run_headrace, train

import headrace as hr

RECIPE = {
    "extends": "detect-small",
    "task": {"width": 0.16},
    "backbone": {"width": 0.08},
    "data": {"views": [{"name": "Letterbox", "size": 64}, "RandomHorizontalFlip"], "val_batch_size": 4},
    "optimizer": {"lr": 0.01},
    "epochs": 8,
    "eval_every": 8,
    "device": "cpu",
    "threads": 1,
}
pytestmark = pytest.mark.filterwarnings("ignore:.*background")
NARROW_MODEL_OVERRIDES = ("task.width=0.16", "backbone.width=0.08", "device=cpu", "threads=1")


@pytest.fixture(scope="module")
def val_annotations(tmp_path_factory):
    """The path of the validation set's COCO annotation file."""
    return box_scenes.write_coco(tmp_path_factory.mktemp("coco") / "val", 29, 3, seed=1)


@pytest.fixture(scope="module")
def yolo_dataset(tmp_path_factory):
    return box_scenes.write_yolo(tmp_path_factory.mktemp("yolo"), class_count=2)


@pytest.fixture(scope="module")
def run(tmp_path_factory, val_annotations):
    directory = tmp_path_factory.mktemp("detector")
    train_annotations = box_scenes.write_coco(directory / "train", 200, 3, seed=0)
    return Run(directory, RECIPE, f"data.train={train_annotations}", f"data.val={val_annotations}")


def predict_boxes(run, *arguments):
    return json.loads(run_headrace("predict", run.directory, *arguments, "--checkpoint", "last").stdout)


def compute_coco_metrics(val_annotations, detections):
    ground_truth = COCO(val_annotations)
    evaluator = COCOeval(ground_truth, ground_truth.loadRes(detections), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    # The table is IoU thresholds by classes, for all areas and up to 100 detections.
    ap_table = evaluator.eval["precision"][..., 0, -1].mean(1)
    metrics = {"val/map50": ap_table[0].mean(), "val/map": ap_table.mean()}
    for category, column in zip(ground_truth.loadCats(evaluator.params.catIds), ap_table.T, strict=True):
        metrics |= {f"val/map50/{category['name']}": column[0], f"val/map/{category['name']}": column.mean()}
    return metrics | compute_best_f1(evaluator)


def compute_best_f1(evaluator):
    """Uses pycocotools' matches at an IoU of 0.5. The threshold is halfway to the next lower score."""
    results = [item for item in evaluator.evalImgs if item and item["aRng"] == evaluator.params.areaRng[0]]
    object_count = sum((item["gtIgnore"] == 0).sum() for item in results)
    scores = np.concatenate([np.array(item["dtScores"])[item["dtIgnore"][0] == 0] for item in results])
    scores = scores.astype(np.float32).astype(float)
    is_correct = np.concatenate([item["dtMatches"][0, item["dtIgnore"][0] == 0] > 0 for item in results])

    def compute_f1(threshold):
        return 2 * is_correct[scores >= threshold].sum() / ((scores >= threshold).sum() + object_count)

    best_score = max(sorted(scores, reverse=True), key=compute_f1)
    threshold = (best_score + scores[scores < best_score].max()) / 2
    return {"val/f1": compute_f1(best_score), "val/score_threshold": threshold}


def test_the_detector_learns_synthetic_scenes(run):
    assert run.read_log("metrics")[-1]["val/map50"] > 0.6


# The second case produces several hundred boxes of one class in an image.
@pytest.mark.parametrize("overrides", [(), ("task.min_score=0", "task.nms_iou=1")])
def test_map_matches_pycocotools_on_any_number_of_processes(run, val_annotations, overrides):
    actual = run.evaluate(1, *overrides)
    assert actual == pytest.approx(
        compute_coco_metrics(val_annotations, predict_boxes(run, val_annotations, *overrides)), abs=1e-9
    )
    assert actual == run.evaluate(3 if overrides else 2, *overrides)


def test_pycocotools_accepts_predictions_for_string_image_ids(tmp_path, run, val_annotations):
    copied_annotations = shutil.copytree(val_annotations.parent, tmp_path / "val") / val_annotations.name
    coco = json.loads(val_annotations.read_text())
    for section, key in (("images", "id"), ("annotations", "image_id")):
        for entry in coco[section]:
            entry[key] = f"{entry[key]:04}" if entry[key] % 2 else f"frame_{entry[key]}"
    copied_annotations.write_text(json.dumps(coco))
    metrics = compute_coco_metrics(copied_annotations, predict_boxes(run, copied_annotations))
    assert metrics == pytest.approx(run.evaluate(1), abs=1e-6)


def test_skipped_corrupt_images_do_not_affect_the_metrics(tmp_path, run, val_annotations):
    copied_annotations = shutil.copytree(val_annotations.parent, tmp_path / "val") / val_annotations.name
    coco = json.loads(val_annotations.read_text())
    (copied_annotations.parent / "corrupt.png").write_bytes(
        (copied_annotations.parent / "000.png").read_bytes()[:60]
    )
    coco["images"].append(coco["images"][0] | {"id": 999, "file_name": "corrupt.png"})
    coco["annotations"].append(coco["annotations"][0] | {"id": 999, "image_id": 999})
    copied_annotations.write_text(json.dumps(coco))
    assert run.evaluate(1, f"data.val={copied_annotations}", "data.on_error=skip") == pytest.approx(
        run.evaluate(1), abs=1e-4
    )


def test_yolo_output_contains_the_confident_boxes_and_opens_as_a_dataset(tmp_path, run, val_annotations):
    output_directory = tmp_path / "out"
    run_headrace(
        "predict",
        run.directory,
        val_annotations.parent,
        "--checkpoint",
        "last",
        "--out",
        output_directory,
        "--draw",
    )
    threshold = run.read_log("metrics")[-1]["val/score_threshold"]
    confident_boxes = predict_boxes(run, val_annotations.parent, "--min-score", threshold)
    assert {box["category_id"] for box in confident_boxes} == {2, 3, 7}

    shutil.copytree(
        val_annotations.parent, output_directory / "images", ignore=shutil.ignore_patterns("*.json")
    )
    source = hr.open(output_directory / "images", target="boxes")
    assert source.classes == ["red", "green", "blue"]
    for index, (image, (loaded_target,)) in enumerate(hr.Loader(source, [], batch_size=1, dtype="uint8")):
        image_boxes = [box for box in confident_boxes if box["image_id"] == index]
        assert [source.classes[label] for label in loaded_target["labels"]] == [
            box["category"] for box in image_boxes
        ]
        corners = [
            [x, y, x + width, y + height] for x, y, width, height in (box["bbox"] for box in image_boxes)
        ]
        np.testing.assert_allclose(loaded_target["boxes"], np.reshape(corners, (-1, 4)), atol=1e-3)
        drawn_image = np.array(Image.open(output_directory / "drawn" / f"{index:03}.jpg"), float)
        assert drawn_image.shape[:2] == image.shape[2:]


def test_predict_does_not_overwrite_annotations(tmp_path, run, val_annotations, yolo_dataset):
    original_bytes = val_annotations.read_bytes()
    assert "would be overwritten" in run_expecting_error(
        "predict", run.directory, val_annotations.parent, "--out", val_annotations
    )
    assert val_annotations.read_bytes() == original_bytes
    assert "new or empty directory" in run_expecting_error(
        "predict", run.directory, yolo_dataset.parent / "images", "--out", yolo_dataset.parent
    )
    assert "set --out to a directory" in run_expecting_error(
        "predict", run.directory, val_annotations, "--draw"
    )
    assert "use a .json file" in run_expecting_error(
        "predict", run.directory, val_annotations, "--out", tmp_path / "boxes.csv"
    )

    # A file that an earlier prediction wrote is overwritten.
    for split in ("train", "val"):
        run_headrace(
            "predict", run.directory, yolo_dataset, "--split", split, "--out", tmp_path / "boxes.json"
        )
        assert all(
            f"/{split}/" in box["file_name"] for box in json.loads((tmp_path / "boxes.json").read_text())
        )


def test_fine_tuning_loads_all_weights_except_the_classifiers(tmp_path, run, yolo_dataset):
    common_arguments = (
        f"data.train={yolo_dataset}",
        f"backbone.weights={run.directory}",
        "max_steps=0",
        "eval_every=0",
    )
    initial_weights, pretrained_weights = (
        Run(tmp_path, RECIPE, *common_arguments).get_tensors("model."),
        run.get_tensors("ema."),
    )
    reinitialized_names = {
        name
        for name in pretrained_weights
        if not torch.equal(initial_weights[name], pretrained_weights[name])
    }
    assert reinitialized_names == {
        f"head.{level}.classifier.{parameter}" for level in range(3) for parameter in ("weight", "bias")
    }
    assert initial_weights["head.0.classifier.bias"].sigmoid().tolist() == pytest.approx([0.01, 0.01])

    message = run_expecting_error(
        "train", tmp_path / "input.yaml", *common_arguments, "task.width=0.5", "--out", tmp_path / "wider"
    )
    assert "neck.up1.coarse.conv.weight has the shape" in message


@pytest.mark.parametrize("recipe", ["detect-small", "detect-yolo-nas-s", "detect-yolo-nas-s-coco"])
def test_a_recipe_trains_on_a_data_yaml(tmp_path, yolo_dataset, recipe):
    short_run_overrides = (
        "epochs=1",
        "global_batch_size=2",
        "data.limit=2",
        "data.val=null",
        "data.val_limit=2",
    )
    train(
        recipe, tmp_path / "run", f"data.train={yolo_dataset}", *NARROW_MODEL_OVERRIDES, *short_run_overrides
    )
    (line,) = read_log(tmp_path / "run")
    assert line["train/loss"] == pytest.approx(
        sum(line[f"train/{term}_loss"] for term in ("class", "box", "dfl"))
    )
    assert 0 <= line["val/map"] <= line["val/map50"] <= 1


@pytest.mark.parametrize(
    ("backbone", "stem", "precision"),
    [("resnet18, width: 8", "conv1", "bf16"), ("mobilenetv3_small", "conv_stem", "float32")],
)
def test_the_detector_trains_with_other_backbones(tmp_path, yolo_dataset, backbone, stem, precision):
    overrides = (f"backbone={{name: {backbone}}}", f"precision={precision}", "epochs=1")
    run = Run(tmp_path, RECIPE, f"data.train={yolo_dataset}", *overrides)
    assert "val/map" in run.read_log("metrics")[-1]
    assert run.state[f"optimizer.exp_avg.backbone.{stem}.weight"].any()


def test_the_fused_onnx_export_matches_the_unfused_reference(tmp_path, run, val_annotations):
    run_headrace("export", run.directory, tmp_path / "model.onnx", "--checkpoint", "last")
    view = [hr.transforms.Letterbox(64)]
    images, _ = next(iter(hr.Loader(hr.open(val_annotations), view, batch_size=5)))
    boxes, scores = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(
        None, {"images": images.numpy()}
    )

    reference = reference_detect.Detect(RECIPE, 3, 3).eval()
    reference.load_state_dict(run.get_tensors("model.") | run.get_tensors("ema."))
    with torch.no_grad():
        logits, _, expected_boxes, *_ = reference_detect.decode_outputs(reference.compute_levels(images))
    np.testing.assert_allclose(scores, logits.sigmoid(), atol=1e-4)
    np.testing.assert_allclose(boxes / 64, expected_boxes / 64, atol=1e-4)


class MultiScaleModel(torch.nn.Module):
    def __init__(self, channel_count):
        super().__init__()
        self.levels = torch.nn.ModuleList(
            torch.nn.Conv2d(3, channel_count, stride, stride) for stride in (8, 16, 32)
        )

    def forward(self, images):
        return [level(images) for level in self.levels]


# At the smaller size, many boxes have a side of 8 pixels or less.
@pytest.mark.parametrize("size", [64, 32])
def test_a_custom_model_has_the_reference_loss(tmp_path, yolo_dataset, size):
    torch.manual_seed(0)
    model = MultiScaleModel(4 * reference_detect.BIN_COUNT + 2)
    hr.save_module(model, tmp_path / "model.pt")
    recipe = {
        "task": "detect",
        "model": str(tmp_path / "model.pt"),
        "data": {"train": str(yolo_dataset), "views": [{"name": "Letterbox", "size": size}]},
        "global_batch_size": 16,
        "epochs": 1,
        "device": "cpu",
    }
    (line,) = Run(tmp_path, recipe).read_log("metrics")
    images, targets = next(
        iter(hr.Loader(hr.open(yolo_dataset), [hr.transforms.Letterbox(size)], batch_size=16))
    )
    assert line["train/loss"] == pytest.approx(
        reference_detect.compute_losses(model(images), targets)["loss"].item(), rel=1e-5
    )
    assert "val/map" in line

    hr.save_module(MultiScaleModel(9), tmp_path / "model.pt")
    assert "4 x bins + 2 classes" in run_expecting_error(
        "train", tmp_path / "input.yaml", "--out", tmp_path / "other"
    )


def test_incompatible_data_and_views_are_rejected(tmp_path, images, yolo_dataset):
    common_arguments = ("train", "detect-small", *NARROW_MODEL_OVERRIDES, "--out")
    assert "box" in run_expecting_error(*common_arguments, tmp_path / "a", f"data.train={images / 'train'}")
    indivisible_view = "data.views=[{name: Letterbox, size: 100}]"
    assert "100x100 pixels" in run_expecting_error(
        *common_arguments, tmp_path / "b", f"data.train={yolo_dataset}", indivisible_view
    )
