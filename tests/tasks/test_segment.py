"""Tests of the `segment` task beyond the parity tests: other networks, metrics and predicted masks."""

import json
import shutil

import numpy as np
import parity
import pytest
import reference_data
import segment_data
import timm
import torch
from first_steps import check_first_step
from parity import NORMALIZE, Run, assert_close, make_recipe
from PIL import Image
from safetensors.torch import save_file
from segment_data import CLASS_COUNT
from tiny_runs import read_log, run_expecting_error, run_headrace, train
from torchmetrics.functional import classification

import headrace as hr


@pytest.fixture(scope="module")
def dataset(images):
    return parity.prepare_dataset("segment", images)


@pytest.fixture(scope="module")
def trained_run(tmp_path_factory, images):
    recipe = make_recipe("segment", images, precision="float32", epochs=30)
    recipe["optimizer"] = {"name": "adamw", "lr": 0.01, "lr_scaling": "none"}
    del recipe["data"]["val_batch_size"]
    return recipe, Run(tmp_path_factory.mktemp("trained"), recipe)


def read_masks(directory):
    return [torch.tensor(np.array(Image.open(path))).long() for path in sorted(directory.glob("*.png"))]


def concatenate_masks(masks):
    return torch.cat([mask.flatten() for mask in masks])


def compute_confusion_matrix(predictions, targets):
    return classification.multiclass_confusion_matrix(
        concatenate_masks(predictions), concatenate_masks(targets), CLASS_COUNT, ignore_index=255
    )


@pytest.mark.parametrize(
    ("backbone", "options"),
    [
        ({"name": "mobilenetv3_small"}, {"head": "lite", "cross_entropy": 0, "dice": 1}),
        ({"name": "mobilenetv3_large"}, {"output_stride": 8}),
        ({"name": "resnet50", "width": 2}, {}),
        ({"name": "convnext_tiny", "width": 4}, {"output_stride": 8, "head": "lite"}),
    ],
    ids=lambda value: value.get("name", ""),
)
def test_other_networks_have_the_reference_gradients(tmp_path, images, make_reference, backbone, options):
    recipe = make_recipe("segment", images, backbone=backbone, global_batch_size=3)
    recipe["task"] = {"name": "segment", "classes": CLASS_COUNT, "width": 16, **options}
    check_first_step(tmp_path, recipe, make_reference(recipe), process_count=1)


def test_timm_weights_load_into_a_dilated_backbone(tmp_path, images):
    backbone = {"name": "mobilenetv3_small"}
    weights = timm.create_model("mobilenetv3_small_100", num_classes=0).state_dict()
    save_file(weights, tmp_path / "timm.safetensors")
    recipe = make_recipe(
        "segment", images, backbone=backbone | {"weights": str(tmp_path / "timm.safetensors")}
    )
    assert_close(Run(tmp_path, recipe, "max_steps=0").get_tensors("model.backbone."), weights, 0)


def test_the_confusion_matrix_matches_torchmetrics_on_any_number_of_processes(tmp_path, dataset, trained_run):
    _, run = trained_run
    import shards  # It imports TensorFlow, which takes seconds.

    files = zip(
        *(sorted((dataset / "val" / subdirectory).iterdir()) for subdirectory in ("images", "masks")),
        strict=True,
    )
    records = [
        {shards.IMAGE_KEY: image.read_bytes(), shards.MASK_KEY: mask.read_bytes()} for image, mask in files
    ]
    for start_index in range(0, len(records), 5):
        shards.write_tfrecord(
            tmp_path / f"shards/val-{start_index:02}.tfrecord", records[start_index : start_index + 5]
        )
    metrics, *other_metrics = (
        run.evaluate(process_count, f"data.val={tmp_path / 'shards'}") for process_count in (1, 2, 3, 4)
    )
    assert other_metrics == [metrics] * 3

    run_headrace(
        "predict", run.directory, dataset / "val/images", "--checkpoint", "last", "--out", tmp_path / "out"
    )
    predictions, targets = read_masks(tmp_path / "out/masks"), read_masks(dataset / "val/masks")
    assert metrics["val/confusion"] == compute_confusion_matrix(predictions, targets).tolist()
    metric_arguments = {
        "preds": concatenate_masks(predictions),
        "target": concatenate_masks(targets),
        "num_classes": CLASS_COUNT,
        "ignore_index": 255,
    }
    expected = {
        "val/miou": classification.multiclass_jaccard_index(**metric_arguments),
        "val/pixel_accuracy": classification.multiclass_accuracy(**metric_arguments, average="micro"),
    }
    for label, iou in enumerate(classification.multiclass_jaccard_index(**metric_arguments, average=None)):
        expected[f"val/iou/{label}"] = iou
    assert {name: metrics[name] for name in expected} == pytest.approx(
        {name: value.item() for name, value in expected.items()}, rel=1e-6
    )
    # A constant prediction scores at most 1/6. The exact value depends on the rounding of the torch version.
    assert metrics["val/miou"] > 1 / 3


@pytest.mark.parametrize("padding", [0, 8])
def test_a_resized_view_is_evaluated_at_the_original_mask_size(dataset, trained_run, padding):
    recipe, run = trained_run
    view = [
        {"name": "Resize", "size": [32, 40]},
        {"name": "Pad", "padding": [0, 0, padding, padding]},
        NORMALIZE,
    ]
    metrics = run.evaluate(2, f"data.val_views={json.dumps(view)}", "data.val_batch_size=4")

    model = parity.load_reference_model(recipe, run.get_tensors("model.")).eval()
    views, _ = next(
        iter(hr.Loader(hr.open(dataset / "val"), reference_data.build_transforms(view), batch_size=13))
    )
    targets = read_masks(dataset / "val/masks")
    logits = []
    for coarse_logits, target in zip(
        model.head(*model.iterate_features(views.double())), targets, strict=True
    ):
        height, width = target.shape
        scale_factors = [4 * length / view_size for length, view_size in [(height, 32), (width, 40)]]
        # Given scale factors and no size, PyTorch uses the exact scale. Replicate padding covers the last
        # pixels.
        padded_logits = torch.nn.functional.pad(coarse_logits[None], (0, 1, 0, 1), mode="replicate")
        logits.append(
            torch.nn.functional.interpolate(padded_logits, None, scale_factors, "bilinear")[
                0, :, :height, :width
            ]
        )
    expected = compute_confusion_matrix([image_logits.argmax(0) for image_logits in logits], targets)
    # float32 may resolve a near tie differently.
    assert (torch.tensor(metrics["val/confusion"]) - expected).abs().sum() <= 4
    pixel_logits = torch.cat([image_logits.flatten(1) for image_logits in logits], 1)
    assert metrics["val/loss"] == pytest.approx(
        model.compute_loss(pixel_logits[None], concatenate_masks(targets)[None]).item(), rel=1e-5
    )


def test_predict_writes_palette_masks_and_overlays_and_overwrites_nothing(tmp_path, dataset, trained_run):
    _, run = trained_run
    sizes = {"a/x.png": (33, 90), "a/x.jpg": (70, 41), "b/x.png": (1, 1)}
    for name, size in sizes.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size, "red").save(tmp_path / "in" / name)
    run_headrace("predict", run.directory, tmp_path / "in", "--out", tmp_path / "out")
    for subdirectory, mode in [("masks", "P"), ("overlays", "RGB")]:
        output_images = [Image.open(path) for path in (tmp_path / "out" / subdirectory).glob("*/*")]
        assert sorted((image.size, image.mode) for image in output_images) == sorted(
            (size, mode) for size in sizes.values()
        )

    assert "already exists" in run_expecting_error(
        "predict", run.directory, dataset / "val/images", "--out", dataset / "val"
    )
    assert "set --out" in run_expecting_error("predict", run.directory, tmp_path / "in")
    run_headrace("predict", run.directory, dataset / "val", "--out", tmp_path / "labeled")
    assert len(list((tmp_path / "labeled/masks").rglob("*.png"))) == 13


@pytest.mark.parametrize("recipe", ["segment-small", "deeplabv3plus-lite-512"])
def test_a_recipe_trains_with_another_ignore_index(tmp_path, recipe):
    dataset = segment_data.write_masks(tmp_path / "data", ignore_index=CLASS_COUNT)
    (dataset / "classes.txt").write_text("red\ngreen\nblue\nyellow\nblack\nwhite\n")
    data_overrides = [f"data.{split}={dataset / split}" for split in ("train", "val")]
    short_run_overrides = [
        "epochs=1",
        "global_batch_size=2",
        "data.limit=2",
        "data.val_limit=2",
        "device=cpu",
        "threads=1",
    ]
    train(recipe, tmp_path / "run", *data_overrides, *short_run_overrides, f"task.ignore_index={CLASS_COUNT}")
    (line,) = read_log(tmp_path / "run")
    assert 0 <= line["val/miou"] <= 1
    assert {"val/iou/red", "val/iou/black"} & line.keys()
    assert "val/confusion" not in line


def write_striped_dataset(root, values_by_split, dtype=np.uint8):
    """Writes one image for each list of mask values, with a vertical stripe for each value."""
    rng = np.random.default_rng(0)
    for split, value_lists in values_by_split.items():
        for subdirectory in ("images", "masks"):
            (root / split / subdirectory).mkdir(parents=True)
        for index, values in enumerate(value_lists):
            mask = np.tile(
                np.resize(np.repeat(values, max(64 // len(values), 1)), max(64, len(values))), (32, 1)
            )
            image = rng.integers(0, 256, (*mask.shape, 3), np.uint8)
            Image.fromarray(image).save(root / split / f"images/{index}.png")
            Image.fromarray(mask.astype(dtype)).save(root / split / f"masks/{index}.png")
    return [f"data.train={root}", "data.val=null", "data.views=[{name: Resize, size: [32, 32]}]"]


def train_briefly(run_directory, overrides):
    options = ["epochs=1", "global_batch_size=2", "data.limit=2", "device=cpu", "threads=1", "task.width=8"]
    train("segment-small", run_directory, *overrides, *options)
    return json.loads(run_headrace("eval", run_directory).stdout)


@pytest.mark.parametrize(
    ("training_values", "pixel_counts"),
    [
        # Only one mask has the last class, and the validation mask looks binary.
        ([[0, 1, 255]] * 99 + [[0, 3]], [1024, 0, 0, 0]),
        ([[0, 255]] * 2, [1024, 1024]),
    ],
)
def test_the_training_masks_determine_the_encoding_and_the_class_count(
    tmp_path, training_values, pixel_counts
):
    overrides = write_striped_dataset(tmp_path / "data", {"train": training_values, "val": [[0, 255]]})
    metrics = train_briefly(tmp_path / "run", overrides)
    assert np.sum(metrics["val/confusion"], 1).tolist() == pixel_counts


def test_gray_levels_do_not_determine_the_class_count(tmp_path):
    overrides = write_striped_dataset(tmp_path / "data", {"train": [[0, 128, 255]] * 2, "val": [[0]]})
    error = run_expecting_error("train", "segment-small", *overrides, "--out", tmp_path / "run")
    assert "the values 0, 128, up to 128, which do not look like class indices" in error


def test_over_255_classes_are_trained_evaluated_and_predicted(tmp_path):
    values = [*range(300), 65535]
    overrides = write_striped_dataset(tmp_path / "data", {"train": [values] * 2, "val": [values]}, np.uint16)
    confusion = np.array(train_briefly(tmp_path / "run", overrides)["val/confusion"])
    assert confusion.sum(1).tolist() == [32] * 300
    run_headrace("predict", tmp_path / "run", tmp_path / "data/val", "--out", tmp_path / "out")
    prediction = np.array(Image.open(tmp_path / "out/masks/0.png"))
    assert prediction.dtype == np.uint16
    assert np.array_equal(np.bincount(prediction[:, :300].ravel(), minlength=300), confusion.sum(0))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["task.classes=4097"], "from 2 to 4096"),
        (["task.classes=5", "task.class_weights=null"], ".png: the mask has the label 5"),
        (["task.class_weights=[1, 2]"], "has 2 values; specify one for each of the 6 classes"),
        (["task.output_stride=32"], "use 8 or 16"),
        (["task.dice=0", "task.cross_entropy=0"], "a weight above 0"),
        (["global_batch_size=1"], "use 2 or more"),
        (["backbone=null", "backbone={name: vit_tiny, depth: 1}"], "needs feature maps"),
        (["data.val_views=[{name: CenterCrop, size: 32}]", "eval_every=1"], "crops or rotates the image"),
    ],
)
def test_invalid_segmentation_options_are_rejected(tmp_path, trained_run, overrides, message):
    assert message in run_expecting_error(
        "train", trained_run[1].directory.with_name("input.yaml"), *overrides, "--out", tmp_path / "run"
    )


def test_validation_classes_with_different_names_are_rejected(tmp_path, dataset, trained_run):
    dataset_copy = shutil.copytree(dataset, tmp_path / "data")
    (dataset_copy / "train/classes.txt").write_text("\n".join("abcdef"))
    (dataset_copy / "val/classes.txt").write_text("\n".join("bacdef"))
    data_overrides = [f"data.{split}={dataset_copy / split}" for split in ("train", "val")]
    recipe_path = trained_run[1].directory.with_name("input.yaml")
    assert "use the same list for both" in run_expecting_error(
        "train", recipe_path, *data_overrides, "eval_every=1", "--out", tmp_path / "run"
    )


@pytest.mark.parametrize("val_view", ["[]", "[{name: Resize, size: 290}]", "[{name: Letterbox, size: 352}]"])
def test_tiles_give_the_result_of_the_entire_image(tmp_path, images, val_view):
    recipe = parity.make_recipe(
        "segment", images, precision="float32", backbone={"name": "mobilenetv3_small"}
    )
    # The receptive field of this model lies within the margin of a tile.
    torch.manual_seed(0)
    hr.save_module(torch.nn.Conv2d(3, parity.CLASS_COUNT, 9, padding=4), tmp_path / "model.pt")
    run = parity.Run(tmp_path, recipe, f"model={tmp_path / 'model.pt'}", "max_steps=0")
    for directory in ("images", "masks"):
        (tmp_path / "large" / directory).mkdir(parents=True)
        image = Image.open(parity.prepare_dataset("segment", images) / "val" / directory / "00.png")
        image.resize((333, 257), Image.Resampling.NEAREST).save(tmp_path / "large" / directory / "0.png")
    overrides = [f"data.val={tmp_path / 'large'}", f"data.val_views={val_view}"]
    expected, actual = (run.evaluate(1, *overrides, f"task.tile_size={size}") for size in (2048, 128))
    assert np.sum(actual["val/confusion"]) == np.sum(expected["val/confusion"])
    assert np.array(actual["val/confusion"]) == pytest.approx(np.array(expected["val/confusion"]), abs=2)
    assert actual["val/loss"] == pytest.approx(expected["val/loss"], rel=1e-5)
