"""Runs the examples of custom tasks and losses, and compares each with a plain PyTorch loop."""

import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import nbclient
import nbformat
import numpy as np
import pytest
import segment_data
import torch
from PIL import Image
from safetensors.torch import load_file
from task_parity import (
    BATCH_SIZE,
    NORMALIZE,
    PARITY_OVERRIDES,
    SEED,
    VIEW,
    assert_matches_reference,
    make_kill_callback,
    make_loader,
    train_reference,
)
from tiny_runs import assert_same_bits, read_results, read_trainer_state, write_images
from torch import nn

import headrace as hr

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"


@dataclass
class ExampleRuns:
    options: dict  # The example's arguments of hr.train.
    results: list  # The results on 1, 2 and 3 processes.


@pytest.fixture
def run_example(monkeypatch, tmp_path):
    """Runs an example in float64 on 1, 2 and 3 processes, and checks that a killed run resumes exactly."""
    train = hr.train

    def run_script(name, arguments, test_overrides):
        runs = ExampleRuns({}, [])

        def train_variants(recipe, overrides, **options):
            runs.options = options

            def train_variant(directory_name, **variant_options):
                checkpoint_overrides = {"checkpoint.every_steps": 2, "checkpoint.keep_periodic": 0}
                all_overrides = overrides | PARITY_OVERRIDES | checkpoint_overrides | test_overrides
                return train(
                    recipe, all_overrides, **options | variant_options, out=tmp_path / directory_name
                )

            runs.results = [train_variant(str(count), nproc=count, quiet=True) for count in (1, 2, 3)]
            with pytest.raises(RuntimeError, match="status -9"):
                train_variant("killed", quiet=True, callbacks=[make_kill_callback(step=6)])
            assert 0 < read_trainer_state(tmp_path / "killed")["step"] < 6
            return train_variant("killed", quiet=True, resume=True)

        path = EXAMPLES_DIRECTORY / name
        assert len(path.read_text().splitlines()) < 60
        monkeypatch.setattr(hr, "train", train_variants)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        torch.manual_seed(0)
        exec(compile(path.read_text(), path, "exec"), {"__name__": "__main__"})
        assert_same_bits(tmp_path / "killed", tmp_path / "2")
        assert read_results(tmp_path / "killed") == read_results(tmp_path / "2")
        return runs

    return run_script


def test_simsiam_with_a_redrawn_projection(run_example, images):
    overrides = {"data.views": [VIEW, VIEW], "epochs": 11, "checkpoint.keep_periodic": None}
    runs = run_example("simsiam_random_projection.py", [images / "train"], overrides)
    # The plain loop draws the trainer's two matrices, since the hook's seed is not part of the interface.
    paths = sorted((runs.results[0].run / "checkpoints").glob("epoch*"))
    matrices = [load_file(path)["model.model.projection"] for path in (paths[0], paths[-1])]
    assert not torch.equal(*matrices) and matrices[0].std() == pytest.approx(1, abs=0.1)
    task = runs.options["task"]
    with mock.patch.object(torch, "randn_like", side_effect=matrices):
        reference = train_reference(
            task, lambda module, batch: module(*batch[0]), make_loader(images / "train", [VIEW, VIEW]), 11
        )
    for result in runs.results:
        assert_matches_reference(result.run, task, *reference)


def test_unet_with_focal_loss(run_example, tmp_path):
    directory = segment_data.write_masks(tmp_path / "data")
    view = [{"name": "RandomCrop", "size": 64, "pad_if_needed": True}, NORMALIZE]
    overrides = {"data.views": view, "data.val_limit": 2}
    runs = run_example("unet_focal_loss.py", [directory, segment_data.CLASS_COUNT], overrides)
    model, loss = runs.options["model"], runs.options["loss"]
    reference = train_reference(
        model,
        lambda module, batch: loss(module(batch[0]), batch[1]),
        make_loader(directory / "train", [view]),
    )
    for result in runs.results:
        assert_matches_reference(result.run, model, *reference)


def test_arcface_monitored_by_a_torchmetrics_metric(run_example, images):
    overrides = {"data.views": VIEW, "data.val_views": [NORMALIZE], "data.val_batch_size": 7}
    runs = run_example("arcface.py", [images], overrides)
    modules = nn.ModuleDict({name: runs.options[name] for name in ("model", "loss")})
    reference, losses = train_reference(
        modules,
        lambda module, batch: module.loss(module.model(batch[0]), batch[1]),
        make_loader(images / "train", [VIEW]),
    )
    ((val_images, labels),) = make_loader(images / "val", [[NORMALIZE]], batch_size=13, shuffle=False)
    with torch.no_grad():
        embeddings = reference.eval().model(val_images.double())
        expected = {
            "val/loss": reference.loss(embeddings, labels).item(),
            "val/separation": runs.options["metrics"]["separation"](embeddings, labels).item(),
        }
    for result in runs.results:
        assert_matches_reference(result.run, modules, reference, losses, prefix="model.")
        assert {name: value for name, value in result.items() if "val/" in name} == pytest.approx(expected)
        assert result.best.metrics == max(result.history, key=lambda line: line["val/separation"])


def test_gradient_reversal(run_example, images):
    runs = run_example("gradient_reversal.py", [images], {"data.views": VIEW})
    task = runs.options["task"]
    reference = train_reference(
        task, lambda module, batch: module.compute_loss(batch)["loss"], make_loader(images / "train", [VIEW])
    )
    for result in runs.results:
        assert_matches_reference(result.run, task, *reference)


class CollatedBatches:
    """Yields the batches of a DataLoader's dataset in the trainer's order, one epoch at a time."""

    def __init__(self, data_loader):
        self.data_loader = data_loader
        source = hr.ArrayDataset(np.zeros((len(data_loader.dataset), 1, 1, 3), np.uint8))
        self.index_loader = hr.Loader(
            source, [], batch_size=BATCH_SIZE, shuffle=True, drop_last=True, seed=SEED, return_index=True
        )

    def __iter__(self):
        for *_, indices in self.index_loader:
            yield self.data_loader.collate_fn([self.data_loader.dataset[index] for index in indices.tolist()])


def test_crnn_with_its_own_dataset_and_collate_function(run_example, tmp_path):
    rng = np.random.default_rng(0)
    (tmp_path / "lines").mkdir()
    for index in range(23):
        digits = str(rng.integers(10 ** (1 + index % 4)))
        pixels = rng.integers(256, size=(16, 12 * len(digits) + index % 5), dtype=np.uint8)
        Image.fromarray(pixels).save(tmp_path / "lines" / f"{digits}_{index}.png")
    runs = run_example("crnn_ctc.py", [tmp_path / "lines"], {})
    task = runs.options["task"]
    reference = train_reference(
        task, lambda module, batch: module.compute_loss(batch), CollatedBatches(runs.options["train_data"])
    )
    for result in runs.results:
        assert_matches_reference(result.run, task, *reference)


def test_an_unmodified_example_runs_from_a_notebook(tmp_path):
    write_images(tmp_path / "train", 256)
    write_images(tmp_path / "val", 30, seed=1)
    cells = [
        f"import sys; sys.argv[1:] = [{str(tmp_path)!r}]",
        *(EXAMPLES_DIRECTORY / "gradient_reversal.py").read_text().split("\n\n\n"),
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.NotebookClient(notebook, timeout=120, resources={"metadata": {"path": tmp_path}}).execute()
    output = "".join(item.get("text", "") for item in notebook.cells[-1].outputs)
    assert "on 2 processes" in output and "epoch 3/3" in output and "BestEpoch(epoch=" in output
