import re
import shlex
from pathlib import Path

import pytest
from PIL import Image
from tiny_runs import run_headrace, write_images

README = (Path(__file__).parents[2] / "README.md").read_text()
MIGRATION_GUIDE = (Path(__file__).parents[2] / "docs" / "migration.md").read_text()


def test_the_readme_python_example_runs(tmp_path, monkeypatch, capsys):
    (example,) = re.findall(r"```python\n(.*?)```", README, re.S)
    write_images(tmp_path / "train", 5)
    monkeypatch.chdir(tmp_path)
    exec(example, {})
    assert capsys.readouterr().out == "torch.Size([5, 3, 224, 224]) torch.Size([5])\n"


@pytest.fixture
def datasets(tmp_path):
    """Writes the class directories train/ and val/, and the same images with boxes for data.yaml."""
    for seed, split in enumerate(["train", "val"]):
        images = sorted(write_images(tmp_path / split, 4, seed=seed).rglob("*.png"))
        for subdirectory in "images", "labels":
            (tmp_path / subdirectory / split).mkdir(parents=True)
        for image in images:
            Image.open(image).save(tmp_path / "images" / split / image.name)
            (tmp_path / "labels" / split / f"{image.stem}.txt").write_text("0 0.5 0.5 0.4 0.4\n")
    (tmp_path / "data.yaml").write_text("train: images/train\nval: images/val\nnames: [cell]\n")


def test_the_readme_commands_run(tmp_path, datasets):
    for command in re.findall(r"^headrace (\w+ \S+ .*)", README[README.index("```") :], re.M):
        short_run_overrides = ["epochs=1", "global_batch_size=4"] if command.startswith("train") else []
        run_headrace(*shlex.split(command), *short_run_overrides, cwd=tmp_path)
    assert (tmp_path / "runs/simclr/report.html").exists()
    assert len(list(tmp_path.glob("found/drawn/*/*.jpg"))) == 4
    assert (tmp_path / "cells.onnx").exists()


def test_the_migration_guide_python_examples_run(tmp_path, monkeypatch):
    write_images(tmp_path / "train", 16)
    write_images(tmp_path / "val", 6, seed=1)
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for example in re.findall(r"```python\n(.*?)```", MIGRATION_GUIDE, re.S):
        exec(example, namespace)
    assert (namespace["result"].state, namespace["result"]["epoch"]) == ("finished", 2)
    assert namespace["images"].shape == (8, 3, 224, 224)


def test_the_migration_guide_commands_run(tmp_path, datasets):
    for command in re.findall(r"^headrace (.+)", MIGRATION_GUIDE, re.M):
        overrides = (
            ["epochs=1", "global_batch_size=4", "data.image_size=64"] if command.startswith("train") else []
        )
        run_headrace(*shlex.split(command, comments=True), *overrides, cwd=tmp_path)
    for output_path in ("backbone.safetensors", "found/drawn", "cells.onnx"):
        assert (tmp_path / output_path).exists()
