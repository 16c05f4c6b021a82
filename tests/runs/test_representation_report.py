"""Tests the embedding map, the nearest neighbors and the reconstructions in a pretraining run's report."""

import base64
import html
import io
import json
import os
import re

import numpy as np
import parity
import pytest
from PIL import Image
from sklearn.decomposition import PCA
from tiny_runs import train, write_images

import headrace as hr


def train_report(directory, task, image_directory, *overrides, **options):
    recipe = parity.make_recipe(task, image_directory, epochs=1, eval_every=1, precision="float32")
    recipe["data"] |= {"train": str(image_directory), "val": None, "val_views": [parity.NORMALIZE]}
    (directory / "input.yaml").write_text(json.dumps(recipe))
    train(directory / "input.yaml", directory / "run", "optimizer.lr=0.01", *overrides, **options)
    return (directory / "run/report.html").read_text()


def read_map_positions(page):
    return np.array(re.findall(r'<circle class="c\d" cx="(.*?)" cy="(.*?)"', page), float)


def test_unlabeled_data_has_a_pca_map_and_the_nearest_neighbors(tmp_path):
    directory = tmp_path / "unlabeled"
    directory.mkdir()
    for path in parity.write_images(tmp_path).glob("train/*/*.png"):
        path.rename(directory / f"<b>{path.name}")
    page = train_report(tmp_path, "simclr", directory, "data.val_views=[{name: Resize, size: 24}]")
    assert "<b>0.png" not in page
    paths = sorted(directory.iterdir(), key=lambda path: html.unescape(page).index(path.name))
    embeddings = np.stack([result["embedding"] for result in hr.load_model(tmp_path / "run").predict(paths)])
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    for actual, expected in zip(read_map_positions(page).T, PCA(2).fit_transform(embeddings).T, strict=True):
        assert abs(np.corrcoef(actual, expected)[0, 1]) > 0.999

    names = [path.name for path in paths]
    strips = page.split('<div class="strip">')[1:]
    assert len(strips) == 6
    for strip in strips:
        indices = [
            names.index(os.path.basename(html.unescape(name)))
            for name in re.findall('<div title="(.*?)"', strip)
        ]
        assert indices == np.argsort(-embeddings @ embeddings[indices[0]])[:8].tolist()


@pytest.mark.parametrize(
    ("statement", "title"),
    [
        ("return [[index, index % 2] for index in range(len(rows))]", "UMAP"),
        ("raise OSError('broken')", "PCA (UMAP"),
    ],
)
def test_the_map_uses_umap_if_it_is_installed_and_works(tmp_path, statement, title):
    (tmp_path / "umap.py").write_text(
        f"class UMAP:\n def __init__(self, **options): pass\n def fit_transform(self, rows): {statement}"
    )
    write_images(tmp_path / "images", 60)
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    page = train_report(tmp_path, "simclr", tmp_path / "images", "data.val_views=null", env=environment)
    assert f"<figcaption><b>{title}" in page
    assert (read_map_positions(page)[:, 1].tolist() == [0, 460] * 30) == (title == "UMAP")


def test_mae_shows_the_visible_patches_the_reconstruction_and_the_original(tmp_path):
    directory = parity.write_images(tmp_path) / "train"
    page = train_report(tmp_path, "mae", directory).partition("<h2>Reconstructions")[2]
    originals = np.stack([np.asarray(Image.open(path), float) for path in directory.glob("*/*.png")])
    encoded_images = re.findall('base64,(.*?)"', page)
    assert len(encoded_images) == 6
    for encoded_image in encoded_images:
        pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(encoded_image))), float)
        masked, reconstructed, original = np.split(pixels, 3, axis=1)
        assert np.abs(originals - original).mean((1, 2, 3)).min() < 12
        for panel in (masked, reconstructed):
            patch_errors = np.abs((panel - original) @ [0.299, 0.587, 0.114]).reshape(3, 8, 3, 8).mean((1, 3))
            assert (patch_errors < 4).sum() == 3
