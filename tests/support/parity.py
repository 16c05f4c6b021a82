"""Helpers that train a tiny recipe with the CLI and with a PyTorch reference model, for comparison.

Both start from the same weights and receive the same batches.
"""

import json

import box_scenes
import numpy as np
import reference_models
import segment_data
import text_data
import torch
import vector_data
import yaml
from PIL import Image
from safetensors.torch import load_file, save_file
from tiny_runs import get_last_checkpoint, read_log, run_headrace, train

CLASS_COUNT = 6
BATCHES_PER_EPOCH = 3
NORMALIZE = {"name": "Normalize", "mean": [0.5] * 3, "std": [0.25] * 3}
VIEW = [{"name": "RandomResizedCrop", "size": 24}, {"name": "RandomHorizontalFlip"}, NORMALIZE]

SMALL_VIEW = [{"name": "RandomResizedCrop", "size": 16}, NORMALIZE]
MULTI_CROP = (VIEW, VIEW, SMALL_VIEW, SMALL_VIEW)
MOMENTUM = [0.5, 0.9]
TINY_VIT = {"name": "vit_tiny", "patch": 8, "depth": 1, "image_size": 24}


def make_ssl_case(name, views=(VIEW, VIEW), **options):
    return {"task": {"name": name, "projector": [24, 10], "knn_k": 5, **options}, "views": list(views)}


# The recipe sections of each task. Frozen and warmup phases end after the first of the two epochs.
# A task may specify a "backbone" and a dataset: "write" creates train/ and val/ in a directory, with the
# sample counts of write_images, and "open" contains the options for headrace.open.
TASKS = {
    "classify": {"task": {"name": "classify", "label_smoothing": 0.1}, "views": [VIEW]},
    "multilabel": {
        "task": {"name": "multilabel", "class_weights": [0.5, 1, 2, 0, 1, 3]},
        "views": [VIEW],
        "write": vector_data.write_multilabel,
    },
    "regress": {
        "task": {"name": "regress", "loss": "huber"},
        "views": [VIEW],
        "write": vector_data.write_regression,
        "open": {"label_type": "numeric"},
    },
    "detect": {
        "task": {"name": "detect", "width": 0.1},
        "backbone": {"name": "yolo_nas_s", "width": 0.05},
        "views": [[*box_scenes.VIEW, NORMALIZE]],
        "write": box_scenes.write_parity_datasets,
        "open": {"target": "boxes"},
    },
    "simclr": make_ssl_case("simclr", temperature=0.2, projector_norm=True),
    "simclr-roma": make_ssl_case("simclr", temperature=0.5, roma=2),
    "simsiam": make_ssl_case("simsiam", predictor=[8], projector=[12, 12, 10], roma=2),
    "byol": make_ssl_case("byol", predictor=[16], momentum=MOMENTUM),
    "mocov2plus": make_ssl_case("mocov2plus", queue=17, momentum=MOMENTUM),
    "mocov3": make_ssl_case("mocov3", predictor=[16], momentum=MOMENTUM),
    "barlow_twins": make_ssl_case("barlow_twins"),
    "vicreg": make_ssl_case("vicreg", projector=[24, 5]),
    "nnclr": make_ssl_case("nnclr", predictor=[16], queue=17),
    "swav": make_ssl_case("swav", MULTI_CROP, prototypes=9, frozen_epochs=1, queue=11, queue_epoch=1),
    "dino": make_ssl_case("dino", MULTI_CROP, prototypes=9, momentum=MOMENTUM, teacher_warmup_epochs=1),
    "supcon": make_ssl_case("supcon"),
    "trip": make_ssl_case("trip", roma=2),
    "nnbyol": make_ssl_case("nnbyol", predictor=[16], queue=17, momentum=MOMENTUM),
    "nnsiam": make_ssl_case("nnsiam", predictor=[8], queue=17),
    "ressl": make_ssl_case("ressl", queue=17, momentum=MOMENTUM),
    "vibcreg": make_ssl_case("vibcreg", projector=[24, 6], whitening_groups=2),
    "wmse": make_ssl_case(
        "wmse", (VIEW, VIEW, SMALL_VIEW), projector=[24, 3], whitening_size=3, whitening_eps=0.1
    ),
    "deepclusterv2": make_ssl_case("deepclusterv2", clusters=4, kmeans_iterations=2),
    "all4one": make_ssl_case("all4one", projector=[24, 16], predictor=[16], queue=17, momentum=MOMENTUM),
    # timm resamples the position embedding in float32, so all views have one size.
    "dinov2": make_ssl_case(
        "dinov2", [VIEW] * 3, prototypes=9, momentum=MOMENTUM, mask_ratio=[0.2, 0.7], backbone_lr_factor=0.5
    )
    | {"backbone": TINY_VIT},
    "mae": {
        "task": {
            "name": "mae",
            "decoder_width": 8,
            "decoder_depth": 2,
            "decoder_heads": 2,
            "mask_ratio": 0.6,
        },
        "backbone": TINY_VIT,
        "views": [VIEW],
    },
    "distill": make_ssl_case("distill", [VIEW], projector=[24], teacher_size=16),
    "segment": segment_data.PARITY_CASE,
    "segment-unet": segment_data.PARITY_CASE
    | {
        "task": {
            "name": "segment",
            "classes": CLASS_COUNT,
            "head": "unet",
            "width": 16,
            "focal_gamma": 1.5,
            "dice": 0.5,
        }
    },
    "text": {
        "task": {"name": "text"},
        "backbone": {"name": "crnn", "width": 2, "hidden": 5},
        "views": [text_data.VIEW],
        "write": text_data.write_dataset,
    },
}


def write_images(directory):
    """Writes 23 training images (three batches of 7) and 13 validation images."""
    rng = np.random.default_rng(0)
    for split, image_count in [("train", 23), ("val", 13)]:
        for index in range(image_count):
            path = directory / split / str(index % CLASS_COUNT) / f"{index}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.integers(256, size=(4, 4, 3), dtype=np.uint8)).resize((24, 24)).save(path)
    return directory


def prepare_dataset(task, image_directory):
    """Returns the directory that contains the task's train/ and val/, and writes it on first use."""
    write_dataset = TASKS[task].get("write")
    if not write_dataset:
        return image_directory
    directory = image_directory.with_name(f"{image_directory.name}-{TASKS[task]['task']['name']}")
    if not directory.exists():
        write_dataset(directory)
    return directory


def write_teacher(directory):
    """Writes a random ResNet with its own preprocessing on first use, and returns the recipe's section."""
    teacher = {
        "name": "resnet18",
        "width": 3,
        "stem": "small",
        "weights": str(directory / "model.safetensors"),
    }
    if not directory.exists():
        directory.mkdir()
        torch.manual_seed(0)
        save_file(reference_models.build_resnet(teacher, 3)[0].state_dict(), teacher["weights"])
        (directory / "config.json").write_text(json.dumps({"mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.4]}))
    return teacher


def make_recipe(task, image_directory, **overrides):
    image_directory = prepare_dataset(task, image_directory)
    if task == "distill":
        overrides.setdefault(
            "teacher", write_teacher(image_directory.with_name(f"{image_directory.name}-teacher"))
        )
    return {
        "task": TASKS[task]["task"],
        "backbone": TASKS[task].get("backbone", {"name": "resnet18", "width": 5, "stem": "small"}),
        "data": {
            "train": str(image_directory / "train"),
            "val": str(image_directory / "val"),
            "val_batch_size": 3,
            "views": TASKS[task]["views"],
        },
        "optimizer": {"name": "sgd", "lr": 1.0, "weight_decay": 0},
        "schedule": {"name": "constant"},
        "global_batch_size": 7,
        "epochs": 2,
        "seed": 3,
        "precision": "float64",
        "device": "cpu",
        "threads": 1,
        "eval_every": 0,
        "log_every": 1,
        **overrides,
    }


class Run:
    """Runs `headrace train` to completion and stores the tensors of its last checkpoint."""

    def __init__(self, directory, recipe, *overrides, process_count=1):
        directory.mkdir(exist_ok=True)
        (directory / "input.yaml").write_text(yaml.safe_dump(recipe))
        self.directory = directory / "run"
        train(directory / "input.yaml", self.directory, *overrides, "--nproc", process_count, "--resume")
        self.state = {
            name: value.clone() for name, value in load_file(get_last_checkpoint(self.directory)).items()
        }

    def get_tensors(self, prefix):
        return {
            name.removeprefix(prefix): value for name, value in self.state.items() if name.startswith(prefix)
        }

    def get_momentum_buffers(self):
        """Returns SGD's momentum buffers of all parameter groups."""
        return {
            name.partition("momentum.")[2]: value for name, value in self.get_tensors("optimizer.").items()
        }

    def evaluate(self, process_count, *overrides):
        return json.loads(
            run_headrace(
                "eval", self.directory, *overrides, "--checkpoint", "last", "--nproc", process_count
            ).stdout
        )

    def read_log(self, name):
        return read_log(self.directory, f"{name}.jsonl")


def load_reference_model(recipe, weights):
    model = reference_models.build_reference_model(recipe, 3, CLASS_COUNT).double()
    model.load_state_dict(weights)
    return model


def compute_distance(actual, expected):
    """Returns the relative L2 distance of two tensor dictionaries, each flattened into one vector."""
    assert actual.keys() == expected.keys()
    actual_vector, expected_vector = (
        torch.cat([tensors[name].double().flatten() for name in expected]) for tensors in (actual, expected)
    )
    return float((actual_vector - expected_vector).norm() / expected_vector.norm())


def assert_close(actual, expected, tolerance):
    """Asserts that each tensor is within a relative L2 `tolerance` of the expected one of that name."""
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        assert (actual[name] - value).double().norm() <= tolerance * value.double().norm() + 1e-13, name
