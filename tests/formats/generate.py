"""Writes an archive of stored files, for test_stored_formats.py, with one release of headrace.

    HEADRACE_PROGRAM=RELEASE/bin/headrace PYTHONPATH=RELEASE/python:tests/support \\
        python tests/formats/generate.py tests/formats/NAME.tar.xz

Add an archive when a format changes. Never regenerate one: users have files in those formats.
"""

import io
import json
import shutil
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from stored_formats import (
    STOP_STEP,
    convert_to_lists,
    create_loader,
    get_data_overrides,
    summarize_checkpoint,
    summarize_pack,
)
from tiny_runs import run_headrace, train, write_images
from torch.jit._script import script as compile_torchscript

PROJECTOR_OPTIONS = {"projector": [8, 4], "knn_k": 3}
PREDICTOR_OPTIONS = PROJECTOR_OPTIONS | {"predictor": [8]}
SELF_SUPERVISED_TASKS = {
    "simclr": PROJECTOR_OPTIONS,
    "simsiam": PREDICTOR_OPTIONS,
    "byol": PREDICTOR_OPTIONS,
    "mocov2plus": PROJECTOR_OPTIONS | {"queue": 16},
    "mocov3": PREDICTOR_OPTIONS,
    "barlow_twins": PROJECTOR_OPTIONS,
    "vicreg": PROJECTOR_OPTIONS,
    "nnclr": PREDICTOR_OPTIONS | {"queue": 16},
    "swav": PROJECTOR_OPTIONS | {"prototypes": 6, "queue": 16, "queue_epoch": 0},
    "dino": PROJECTOR_OPTIONS | {"prototypes": 6},
    "supcon": PROJECTOR_OPTIONS,
    "trip": PROJECTOR_OPTIONS,
}
CROP_VIEW = [{"name": "RandomResizedCrop", "size": 12, "scale": [0.5, 1]}, "RandomHorizontalFlip"]


def write_datasets(root):
    rng = np.random.default_rng(0)

    def write_image(path, width, height):
        path.parent.mkdir(parents=True, exist_ok=True)
        blocks = rng.integers(256, size=(3, 3, 3), dtype=np.uint8)
        Image.fromarray(blocks).resize((width, height), Image.Resampling.NEAREST).save(path)

    for seed, (split, sample_count) in enumerate([("train", 12), ("val", 4)]):
        write_images(root / "labels" / split, sample_count, seed=seed)
        images, annotations = [], []
        for index in range(sample_count):
            name = f"{index:02}.png"
            write_image(root / "masks" / split / "images" / name, 32, 32)
            (root / "masks" / split / "masks").mkdir(exist_ok=True)
            mask = rng.integers(3, size=(2, 2), dtype=np.uint8).repeat(16, 0).repeat(16, 1)
            Image.fromarray(mask).save(root / "masks" / split / "masks" / name)
            write_image(root / "text" / split / name, 40 + 4 * index, 32)
            (root / "text" / split / f"{index:02}.gt.txt").write_text("abé"[index % 3 :], encoding="utf-8")
            write_image(root / "boxes" / split / name, 64, 64)
            images.append({"id": 10 + index, "file_name": name, "width": 64, "height": 64})
            box = {"bbox": [index, 8, 30, 40], "category_id": (2, 7)[index % 2], "iscrowd": int(index == 3)}
            annotations.append({"id": index, "image_id": 10 + index} | box)
        categories = [{"id": 2, "name": "cat"}, {"id": 7, "name": "dog"}]
        coco = {"images": images, "annotations": annotations, "categories": categories}
        (root / "boxes" / split / "_annotations.coco.json").write_text(json.dumps(coco))
    for index in range(2):
        write_image(root / "jpeg" / "train" / "photo" / f"{index}.jpg", 300, 200)


def write_module(path):
    """Saves a TorchScript module without its debug records, which contain the paths of source files."""
    torch.manual_seed(0)
    module = compile_torchscript(torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.ReLU()))
    buffer = io.BytesIO(module.save_to_buffer())
    with zipfile.ZipFile(buffer) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            if not name.endswith(".debug_pkl"):
                target.writestr(name, source.read(name))


def make_run_specs(module_path):
    """Returns each run's dataset and recipe."""
    classify_recipe = {"task": "classify", "data": {"views": CROP_VIEW}}
    runs = {
        name: ("labels", {"task": {"name": name} | options, "data": {"views": [CROP_VIEW, CROP_VIEW]}})
        for name, options in SELF_SUPERVISED_TASKS.items()
    }
    stateful_options = {
        "optimizer": {"name": "adamw"},
        "schedule": {"name": "plateau"},
        "ema": 0.9,
        "early_stopping": {"patience": 5},
        "checkpoint": {"every_steps": 2, "keep_periodic": 1},
    }
    runs["classify"] = ("labels", classify_recipe | stateful_options)
    runs["module"] = ("labels", classify_recipe | {"backbone": {"name": str(module_path)}})
    segment_task = {"name": "segment", "classes": 3, "head": "lite", "width": 8}
    runs["segment"] = (
        "masks",
        {"task": segment_task, "data": {"views": [{"name": "RandomCrop", "size": 32}]}},
    )
    detect_task = {"name": "detect", "width": 0.01}
    runs["detect"] = ("boxes", {"task": detect_task, "data": {"views": [{"name": "RandomCrop", "size": 64}]}})
    crnn_backbone = {"name": "crnn", "width": 1, "hidden": 4, "layers": 1}
    runs["text"] = ("text", {"task": "text", "backbone": crnn_backbone})
    return runs


def write_run(root, scratch_directory, name, dataset, recipe):
    """Returns what the release computes when it evaluates the run, and when it resumes it for one step."""
    defaults = {
        "backbone": {"name": "resnet18", "width": 1, "stem": "small" if dataset == "labels" else "standard"},
        "checkpoint": {"keep_best": 0},
        "epochs": 3,
        "global_batch_size": 4,
        "log_every": 3,
        "device": "cpu",
        "threads": 1,
    }
    recipe_path = scratch_directory / "recipe.yaml"
    recipe_path.write_text(json.dumps(defaults | recipe))
    run = root / "runs" / name
    overrides = get_data_overrides(root, dataset)
    train(recipe_path, run, *overrides, f"max_steps={STOP_STEP}")
    resumed_run = shutil.copytree(run, scratch_directory / name)
    train(recipe_path, resumed_run, *overrides, f"max_steps={STOP_STEP + 1}", "--resume")
    metrics = json.loads(run_headrace("eval", run).stdout)
    return {"dataset": dataset, "metrics": metrics, "resumed": summarize_checkpoint(resumed_run)}


def write_fixtures(root, scratch_directory):
    write_datasets(root / "data")
    write_module(scratch_directory / "module.pt")
    expected = {"runs": {}, "packs": {}}
    for name, (dataset, recipe) in make_run_specs(scratch_directory / "module.pt").items():
        expected["runs"][name] = write_run(root, scratch_directory, name, dataset, recipe)

    sources = {path.name: path / "train" for path in sorted((root / "data").iterdir())}
    sources["pixels"] = scratch_directory / "train-images-idx3-ubyte"
    sources["pixels"].write_bytes(np.array([2051, 2, 4, 4], ">u4").tobytes() + bytes(range(32)))
    (scratch_directory / "train-labels-idx1-ubyte").write_bytes(
        np.array([2049, 2], ">u4").tobytes() + bytes([1, 0])
    )
    (root / "packs").mkdir()
    for name, source in sources.items():
        run_headrace("pack", source, root / "packs" / f"{name}.pack")
        expected["packs"][name] = summarize_pack(root / "packs" / f"{name}.pack")

    loader = create_loader(root)
    loader.set_epoch(2)
    batches = iter(loader)
    next(batches)
    state = loader.state_dict()
    expected["loader"] = {"state": state, "batches": convert_to_lists(list(batches))}
    (root / "expected.json").write_text(json.dumps(expected))


def remove_owner(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root, tempfile.TemporaryDirectory() as scratch_directory:
        write_fixtures(Path(root), Path(scratch_directory))
        with tarfile.open(sys.argv[1], "x:xz") as archive:
            archive.add(root, ".", filter=remove_owner)
