"""Tests `train_data`, `val_data` and dataset factories. The oracle is a native run on the same pixels."""

import json
import os
import signal
from dataclasses import dataclass
from pathlib import Path

import custom_datasets
import numpy as np
import parity
import pytest
import torch
import yaml
from PIL import Image
from safetensors.torch import load_file
from tiny_runs import (
    assert_same_bits,
    compute_run_distance,
    get_last_checkpoint,
    is_alive,
    list_child_pids,
    read_log,
    read_metadata,
    read_results,
    run_headrace,
    start_training,
    train,
    wait_until,
)
from torch.utils.data import DataLoader, Subset, WeightedRandomSampler

import headrace as hr
from headrace import transforms as T

SUPPORT_DIRECTORY = Path(custom_datasets.__file__).parent


def write_recipe(directory, recipe):
    (directory / "recipe.yaml").write_text(yaml.safe_dump(json.loads(json.dumps(recipe))))
    return directory / "recipe.yaml"


def make_factory_recipe(task, images, factory, **arguments):
    recipe = parity.make_recipe(task, images, eval_every=1, optimizer={"name": "sgd", "lr": 0.1})
    for split in ("train", "val"):
        recipe["data"][split] = {
            "name": f"custom_datasets:{factory}",
            "root": str(images / split),
            **arguments,
        }
    return recipe


def make_transforms(view):
    return [getattr(T, node["name"])(**{key: node[key] for key in node if key != "name"}) for node in view]


class ItemList(list):
    classes = ()


def add_crowd_boxes(target, source, index, view_size):
    """Returns `target` with the crowd boxes, which the loader omits and evaluation needs."""
    annotation = source.boxes(index)
    is_crowd = annotation["iscrowd"]
    scale = np.tile(np.divide(view_size[::-1], Image.open(source.name(index)).size), 2)
    return {
        "boxes": np.concatenate([target["boxes"], annotation["boxes"][is_crowd] * scale]),
        "labels": np.concatenate([target["labels"], annotation["labels"][is_crowd]]),
        "iscrowd": np.concatenate([np.zeros(len(target["labels"])), is_crowd[is_crowd]]),
    }


def list_transformed_items(source, views):
    """Returns (float image or views, target) for each sample, as the native loader produces them."""
    items = ItemList()
    for images, target in hr.Loader(source, [make_transforms(view) for view in views], batch_size=1):
        images = [image[0].clone() for image in images]
        target = target["text"][0] if isinstance(target, dict) else target[0]
        if isinstance(target, dict):
            target = add_crowd_boxes(target, source, len(items), images[0].shape[1:])
            items.classes = source.classes
        items.append((images if len(views) > 1 else images[0], target))
    return items


def assert_close_results(run, expected_run, tolerance=1e-9):
    assert read_results(run) == [pytest.approx(line, rel=tolerance) for line in read_results(expected_run)]
    assert compute_run_distance(run, expected_run, "model.") <= tolerance


def collate_to_dict(items):
    images, labels = torch.utils.data.default_collate(items)
    return {"pixel_values": images, "labels": labels}


def collate_to_tuples(items):
    return tuple(zip(*items, strict=True))


@pytest.mark.parametrize(
    ("task", "size", "collate_function", "process_count"),
    [
        ("classify", [24, 24], collate_to_dict, 2),
        ("simclr", [24, 24], None, 1),
        ("segment", [40, 48], None, 2),
        ("detect", [64, 64], collate_to_tuples, 1),
        ("text", [32, 96], None, 1),
    ],
)
def test_datasets_with_their_own_transforms_train_as_native_data(
    tmp_path, images, task, size, collate_function, process_count
):
    recipe = parity.make_recipe(task, images, epochs=1, eval_every=1, optimizer={"name": "sgd", "lr": 0.05})
    view = [{"name": "Resize", "size": size}, parity.NORMALIZE]
    views = [view, [{"name": "RandomHorizontalFlip", "p": 1}, *view]][: len(recipe["data"]["views"])]
    recipe["data"] |= {"views": views, "val_views": view}
    open_options = parity.TASKS[task].get("open", {})
    source = hr.open(recipe["data"]["train"], **open_options)
    sources = {"train": source, "val": hr.open(recipe["data"]["val"], like=source, **open_options)}
    datasets = {split: list_transformed_items(source, views) for split, source in sources.items()}
    recipe_path = write_recipe(tmp_path, recipe)
    train(recipe_path, tmp_path / "native")

    result = hr.train(
        recipe_path,
        {"data.views": None, "data.val_views": None},
        train_data=DataLoader(datasets["train"], collate_fn=collate_function, shuffle=True, num_workers=2),
        val_data=DataLoader(datasets["val"], collate_fn=collate_function),
        nproc=process_count,
        out=tmp_path / "python",
    )
    assert compute_run_distance(result.run, tmp_path / "native", "model.") < 1e-9
    (expected,) = read_log(tmp_path / "native")
    # A native run evaluates masks at their original size, so its counterpart has the resized ones.
    if task == "segment":
        pixels = torch.stack([image for image, _ in datasets["val"]]) * 0.25 + 0.5
        resized_source = hr.ArrayDataset(
            pixels, np.stack([mask for _, mask in datasets["val"]]), value_range=(0, 1)
        )
        overrides = {"data.val_views": [parity.NORMALIZE]}
        expected = hr.train(recipe_path, overrides, val_data=resized_source, out=tmp_path / "resized")
    for name in (name for name in expected if name.startswith(("train/", "val/"))):
        assert result[name] == pytest.approx(expected[name], rel=1e-4, nan_ok=True), name


def test_random_datasets_are_independent_of_process_counts_and_resume_exactly(tmp_path, images):
    recipe = make_factory_recipe("simclr", images, "AugmentedPhotos", view_count=2)
    recipe_path = write_recipe(tmp_path, recipe | {"epochs": 8, "checkpoint": {"every_steps": 4}})
    for process_count, worker_count in [(1, 3), (2, 2), (3, 1)]:
        arguments = "--nproc", process_count, f"data.threads={worker_count}"
        train(recipe_path, tmp_path / str(process_count), *arguments, cwd=SUPPORT_DIRECTORY)
        assert_close_results(tmp_path / str(process_count), tmp_path / "1", 1e-7)

    run = tmp_path / "killed"
    with start_training(recipe_path, run, "--nproc", 2, "data.threads=2", cwd=SUPPORT_DIRECTORY) as process:
        wait_until(lambda: (run / "metrics.jsonl").exists() and (run / "metrics.jsonl").stat().st_size > 0)
        rank_pids = list_child_pids(process.pid)
        worker_pids = [pid for rank_pid in rank_pids for pid in list_child_pids(rank_pid)]
        os.kill(process.pid, signal.SIGKILL)
        assert len(worker_pids) == 2 * 2 * 3  # For training, validation and the kNN feature bank.
        wait_until(lambda: not any(map(is_alive, rank_pids + worker_pids)))
    assert len(read_log(run)) < 8
    train(run / "recipe.yaml", run, "--resume", "--nproc", 2, cwd=SUPPORT_DIRECTORY)
    assert_same_bits(run, tmp_path / "2")
    assert read_results(run) == read_results(tmp_path / "2")


def test_a_stored_dataset_with_its_own_transforms_serves_the_other_commands(tmp_path, images):
    recipe_path = write_recipe(tmp_path, parity.make_recipe("classify", images, eval_every=1))
    datasets = {
        f"{split}_data": custom_datasets.AugmentedPhotos(images / split) for split in ("train", "val")
    }
    overrides = {"optimizer.lr": 0.1, "data.limit": 21, "data.balance": True}
    expected = hr.train(recipe_path, overrides, **datasets, out=tmp_path / "complete")
    run = hr.train(recipe_path, overrides | {"max_steps": 4}, **datasets, out=tmp_path / "resumed").run
    with pytest.raises(ValueError, match=r"data\.train has different samples or labels than in the run"):
        shuffled_dataset = Subset(datasets["train_data"], range(22, -1, -1))
        hr.train(recipe_path, overrides, **datasets | {"train_data": shuffled_dataset}, out=run, resume=True)
    train(run / "recipe.yaml", run, "--resume", "max_steps=null")
    assert_same_bits(run, expected.run)
    metrics = json.loads(run_headrace("eval", run, "--checkpoint", "last", "--nproc", 2).stdout)
    assert metrics["val/loss"] == expected["val/loss"]

    # The recipe's views are not the preprocessing that the model was trained with.
    assert "set data.val_views" in run_headrace("predict", run, images / "val", status=2).stderr
    predictions = run_headrace("predict", run, images / "val", "data.val_views=[{name: Resize, size: 24}]")
    assert predictions.stdout.count(".png") == 13
    run_headrace("export", run, tmp_path / "model.safetensors")
    assert read_metadata(tmp_path / "model.safetensors")["preprocessing"] == "[DatasetTransforms]"
    report = run_headrace("bench", run / "recipe.yaml", "--json", "--seconds", 0.1).stdout
    assert json.loads(report)["samples_per_second"]["loader"] > 0
    assert "`headrace check` needs raw images" in run_headrace("check", run / "recipe.yaml", status=2).stdout


def test_raw_datasets_and_sources_train_as_their_path(tmp_path, images):
    recipe = parity.make_recipe("classify", images, eval_every=1, optimizer={"name": "sgd", "lr": 0.1})
    recipe_path = write_recipe(tmp_path, recipe)
    train(recipe_path, tmp_path / "native")
    photos, val_photos = (custom_datasets.RawPhotos(images / split) for split in ("train", "val"))
    labels = [label for _, label in photos]
    val_pixels, val_labels = zip(*((np.asarray(image), label) for image, label in val_photos), strict=True)
    for name, process_count, train_data, val_data in [
        ("dataset", 3, photos, hr.ArrayDataset(val_pixels, val_labels)),
        ("source", 1, hr.Subset(hr.ImageFiles(photos.paths, labels), range(23)), DataLoader(val_photos)),
    ]:
        arguments = {"train_data": train_data, "val_data": val_data, "nproc": process_count}
        assert_close_results(hr.train(recipe_path, **arguments, out=tmp_path / name).run, tmp_path / "native")
    run_headrace("check", tmp_path / "dataset/recipe.yaml")
    for name in ("native", "dataset"):
        run_headrace("preview", tmp_path / name / "recipe.yaml", "--out", tmp_path / f"{name}.png")
    assert (tmp_path / "dataset.png").read_bytes() == (tmp_path / "native.png").read_bytes()


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        ("raise", 1, "FaultyPhotos[4] raised KeyError: 'missing record'"),
        ("kill", 1, "a worker process of FaultyPhotos was killed by SIGKILL"),
        ("label", 2, "FaultyPhotos: a label is 6, but there are 6 classes"),
    ],
)
def test_a_failing_worker_ends_all_ranks_with_one_message(tmp_path, images, fault, status, message):
    recipe = make_factory_recipe("classify", images, "FaultyPhotos", fault=fault)
    recipe["data"]["val"] = None
    arguments = write_recipe(tmp_path, recipe), tmp_path / "run", "--nproc", 2
    stderr = train(*arguments, status=status, cwd=SUPPORT_DIRECTORY).stderr
    assert stderr.count("error: ") == stderr.count(message) == 1, stderr
    assert ('raise KeyError("missing record")' in stderr) == (fault == "raise")
    assert load_file(get_last_checkpoint(tmp_path / "run"))


class RandomlyFlippedPhotos(custom_datasets.RawPhotos):
    def __getitem__(self, index):
        image, label = super().__getitem__(index)
        return np.asarray(image)[:: np.random.choice([-1, 1])], label


def test_unusable_datasets_are_refused(tmp_path, images):
    recipe_path = write_recipe(tmp_path, parity.make_recipe("classify", images))
    photos = custom_datasets.RawPhotos(images / "train")
    for train_data, message in [
        (iter(photos), "has no random access"),
        (DataLoader(photos, sampler=WeightedRandomSampler([1] * 23, 23)), "with a WeightedRandomSampler"),
        (DataLoader(photos, batch_sampler=[[0, 1]]), "with a list"),
        (RandomlyFlippedPhotos(images / "train"), "draws random numbers, but its items are raw images"),
        (hr.PythonDataset(RandomlyFlippedPhotos(images / "train")), "differs each time it is read"),
        (
            [(torch.zeros(3, 8, 8), 0.5, "name")] * 9,
            r"is \(float32 \[3, 8, 8\], float, str\), but the task expects \(float image \[C, H, W\]",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            hr.train(recipe_path, train_data=train_data, out=tmp_path / "run")


@dataclass
class PaddedBatch:
    signals: torch.Tensor
    extras: dict


class Signals:
    """Each signal is constant, and large enough to be passed in shared memory."""

    def __len__(self):
        return 23

    def __getitem__(self, index):
        return torch.full((30_000 + index,), index / 23), f"signal {index}"


def pad_signals(items):
    signals, names = zip(*items, strict=True)
    padded_signals = torch.nn.utils.rnn.pad_sequence(signals, batch_first=True)
    return PaddedBatch(
        padded_signals, {"names": names, "lengths": np.array([len(signal) for signal in signals])}
    )


class RetainingTask(hr.Task):
    """Checks that batches arrive unchanged, and that later ones do not overwrite those it retains."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.retained_batches = []

    def compute_metrics(self, batch):
        self.retained_batches.append(batch)
        for retained in self.retained_batches:
            indices = torch.tensor([int(name.split()[1]) for name in retained.extras["names"]])
            assert (retained.extras["lengths"] == 30_000 + indices.numpy()).all()
            assert torch.allclose(retained.signals[:, :30_000], indices[:, None] / 23)
        return {"level": batch.signals[:, 0]}

    def compute_loss(self, batch):
        assert type(batch) is PaddedBatch
        return (self.weight - batch.signals[:, 0]).square().mean()


def test_a_python_task_receives_any_batch_unchanged(tmp_path, images):
    recipe_path = write_recipe(
        tmp_path, parity.make_recipe("classify", images, eval_every=1, precision="float32")
    )
    loader = DataLoader(Signals(), collate_fn=pad_signals, num_workers=1)
    overrides = {"optimizer": {"lr": 0.5, "momentum": 0, "lr_scaling": "none"}, "global_batch_size": 23}
    result = hr.train(
        recipe_path,
        overrides,
        task=RetainingTask(),
        train_data=loader,
        val_data=loader,
        nproc=2,
        out=tmp_path / "run",
    )
    levels = np.arange(23) / 23
    assert result["val/level"] == pytest.approx(levels.mean(), rel=1e-5)
    # The first step moves the weight to the mean.
    assert result["train/loss"] == pytest.approx(levels.var(), rel=1e-5)
