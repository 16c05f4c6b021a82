"""Tests transform objects and Python functions in the trainer's views."""

import json
from pathlib import Path

import custom_datasets
import numpy as np
import parity
import pytest
import torch
import yaml
from PIL import Image, ImageOps
from tiny_runs import assert_same_bits, read_log, read_metadata, run_headrace, train
from torchvision.transforms import v2

import headrace as hr
from headrace import transforms as T

NORMALIZE = T.Normalize([0.5] * 3, [0.25] * 3)


@pytest.fixture
def recipe(images):
    return parity.make_recipe("classify", images, eval_every=1, optimizer={"name": "sgd", "lr": 0.1})


@pytest.fixture
def recipe_path(tmp_path, recipe):
    (tmp_path / "input.yaml").write_text(yaml.safe_dump(json.loads(json.dumps(recipe))))
    return tmp_path / "input.yaml"


def test_transform_objects_train_without_python(tmp_path, recipe_path, monkeypatch):
    train(recipe_path, tmp_path / "yaml")
    monkeypatch.setenv("HEADRACE_PYTHON", str(tmp_path / "missing"))
    view = T.Compose([T.RandomResizedCrop(24), T.RandomHorizontalFlip(), NORMALIZE])
    for name, overrides in {
        "compose": {"data.views": view},
        "mixed": {"data": {"views": [[T.RandomResizedCrop(24), "RandomHorizontalFlip", NORMALIZE]]}},
        "torchvision": {
            "data.views": v2.Compose(
                [
                    v2.RandomResizedCrop(24),
                    v2.RandomHorizontalFlip(),
                    v2.ToImage(),
                    v2.ToDtype(torch.float32, scale=True),
                    v2.Normalize([0.5] * 3, [0.25] * 3),
                ]
            )
        },
        "element": {"data.views[0][0]": T.RandomResizedCrop(24)},
    }.items():
        run = hr.train(recipe_path, overrides, out=tmp_path / name).run
        assert_same_bits(run, tmp_path / "yaml")
        assert not list(run.rglob("*.pt"))


def test_a_callable_of_an_image_must_be_deterministic(tmp_path, recipe_path):
    def train_with_step(step, name):
        overrides = {"data.views": [T.RandomResizedCrop(24), step, NORMALIZE], "max_steps": 2}
        return hr.train(recipe_path, overrides, out=tmp_path / name).run

    assert_same_bits(
        *(
            train_with_step(step, name)
            for step, name in [(ImageOps.invert, "a"), (custom_datasets.invert_image, "b")]
        )
    )
    with pytest.raises(ValueError, match="JPEG uses its own or a global random generator"):
        train_with_step(v2.JPEG((50, 90)), "c")


def test_functions_give_the_results_of_the_loader(tmp_path, images, recipe, recipe_path, make_reference):
    def make_view(sigma):
        noise = T.RandomApply([custom_datasets.make_noise_function(sigma)], p=0.7)
        return [T.RandomResizedCrop(24), custom_datasets.invert_image, noise, NORMALIZE]

    run = tmp_path / "run"
    hr.train(recipe_path, {"data.views": make_view(20), "max_steps": 1}, nproc=2, out=run)
    loader = hr.Loader(images / "train", make_view(20), batch_size=7, shuffle=True, drop_last=True, seed=3)
    batch, labels = next(iter(loader))
    expected_loss = make_reference(recipe)([batch.double()], labels)["loss"].item()
    assert read_log(run, "steps.jsonl")[0]["train/loss"] == pytest.approx(expected_loss, rel=1e-9)

    with pytest.raises(ValueError, match="code, shapes or constants differ"):
        hr.train(recipe_path, {"data.views": make_view(21)}, out=run, resume=True)
    result = hr.train(recipe_path, {"data.views": make_view(20)}, nproc=2, out=run, resume=True)

    # The same functions as factories, of which the random one is left out of the evaluation view.
    noise = {"name": "custom_datasets:make_noise_function", "sigma": 20}
    view = [
        parity.VIEW[0],
        "custom_datasets:get_invert_function",
        {"name": "RandomApply", "transforms": [noise], "p": 0.7},
        parity.NORMALIZE,
    ]
    arguments = f"data.views={json.dumps(view)}", "--nproc", 2
    train(recipe_path, tmp_path / "factory", *arguments, cwd=Path(custom_datasets.__file__).parent)
    assert_same_bits(tmp_path / "factory", run)

    # The evaluation view inverts each image, as a native transform does.
    native_view = [{"name": "RandomInvert", "p": 1}, parity.NORMALIZE]
    override = f"data.val_views={json.dumps(native_view)}"
    metrics = json.loads(run_headrace("eval", run, "--checkpoint", "last", override).stdout)
    assert metrics["val/loss"] == pytest.approx(result["val/loss"], rel=1e-5)
    predictions = [run_headrace("predict", run, images / "val", *extra).stdout for extra in ([], [override])]
    assert predictions[0] == predictions[1]
    for name, extra in [("function", []), ("native", [override])]:
        run_headrace(
            "preview", run / "recipe.yaml", *extra, "--split", "val", "--out", tmp_path / f"{name}.png"
        )
    assert np.array_equal(Image.open(tmp_path / "function.png"), Image.open(tmp_path / "native.png"))

    run_headrace("export", run, tmp_path / "model.safetensors")
    preprocessing = yaml.safe_load(read_metadata(tmp_path / "model.safetensors")["preprocessing"])
    assert [step["name"] for step in preprocessing] == ["Resize", "CenterCrop", "PythonFunction", "Normalize"]


def test_unusable_functions_are_reported(tmp_path, recipe_path):
    def crop_randomly(image, generator):
        return image[generator.integers(4) :][:20]

    def fail_on_samples(image, generator):
        return image if generator.random() < 0 else {}["missing key"]

    with pytest.raises(ValueError, match=r"crop_randomly\.pt is random and changes the image size"):
        hr.train(recipe_path, {"data.views": [crop_randomly]}, out=tmp_path / "run")
    with pytest.raises(
        RuntimeError, match=r"(?s)the transform fail_on_samples, on sample.*in fail_on_samples"
    ):
        hr.train(recipe_path, {"data.views": [fail_on_samples]}, nproc=2, out=tmp_path / "run")
