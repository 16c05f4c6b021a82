"""Tests the metrics and predictions of multilabel and regress. test_parity.py tests their gradients."""

import csv
import io

import numpy as np
import parity
import pytest
import reference_data
import torch
import vector_data
from safetensors.torch import load_file
from sklearn import metrics
from tiny_runs import run_headrace

import headrace as hr


def train_and_predict(directory, images, task, key):
    recipe = parity.make_recipe(task, images, precision="float32", eval_every=1)
    run = parity.Run(directory, recipe, "optimizer.lr=0.1")
    val_directory = parity.prepare_dataset(task, images) / "val"
    results = hr.load_model(run.directory, "last").predict(sorted(val_directory.glob("*.png")))
    actual = run.evaluate(1)
    assert run.evaluate(3) == actual
    rows = list(csv.reader(io.StringIO(run_headrace("predict", run.directory, val_directory).stdout)))
    return (
        run,
        actual,
        results,
        np.stack([item[key] for item in results]),
        vector_data.read_targets(val_directory),
        rows,
    )


def test_multilabel_metrics_equal_scikit_learn_s(tmp_path, images):
    _, actual, results, scores, targets, rows = train_and_predict(
        tmp_path, images, "multilabel", "probabilities"
    )
    thresholds = np.array([actual[f"val/threshold/{name}"] for name in vector_data.LABEL_NAMES])
    best_f1_scores = []
    for label in range(targets.shape[1]):
        precision, recall, _ = metrics.precision_recall_curve(targets[:, label], scores[:, label])
        best_f1_scores.append(np.max(2 * precision * recall / np.maximum(precision + recall, 1e-9)))
    expected = {
        "val/loss": metrics.log_loss(targets.ravel(), scores.ravel()),
        "val/map": metrics.average_precision_score(targets, scores),
        "val/map/c": metrics.average_precision_score(targets[:, 2], scores[:, 2]),
        "val/f1": metrics.f1_score(targets, scores >= 0.5, average="macro", zero_division=0),
        "val/micro_f1": metrics.f1_score(targets, scores >= 0.5, average="micro"),
        "val/best_f1": np.mean(best_f1_scores),
    }
    assert {name: actual[name] for name in expected} == pytest.approx(expected, abs=1e-6)
    assert metrics.f1_score(targets, scores >= thresholds, average="macro") == pytest.approx(
        actual["val/best_f1"]
    )
    assert [item["labels"].tolist() for item in results] == [
        np.flatnonzero(row).tolist() for row in scores >= thresholds
    ]
    assert [row[1] for row in rows[1:]] == [name for item in results for name in item["class_names"] or [""]]


def test_regression_metrics_equal_scikit_learn_s_and_the_export_predicts_values(
    tmp_path, images, make_reference
):
    run, actual, _, values, targets, rows = train_and_predict(tmp_path, images, "regress", "values")
    expected = {
        "val/mae": metrics.mean_absolute_error(targets, values),
        "val/rmse": metrics.root_mean_squared_error(targets, values),
        "val/r2": metrics.r2_score(targets, values),
        "val/r2/b": metrics.r2_score(targets[:, 1], values[:, 1]),
    }
    assert {name: actual[name] for name in expected} == pytest.approx(expected, rel=1e-4)
    assert rows[0] == ["path", *(f"predicted_{name}" for name in vector_data.LABEL_NAMES)]
    assert np.array([row[1:] for row in rows[1:]], float) == pytest.approx(values, rel=1e-5)

    run_headrace("export", run.directory, tmp_path / "model.safetensors")
    reference = make_reference(parity.make_recipe("regress", images))
    reference.backbone.fc = reference.fc
    reference.backbone.load_state_dict(load_file(tmp_path / "model.safetensors"))
    pixels, _ = reference_data.load_all_samples(parity.prepare_dataset("regress", images) / "val")
    with torch.no_grad():
        assert reference.backbone.eval()(pixels).numpy() == pytest.approx(values, rel=1e-3)
