"""Tests what the terminal, the report, `runs`, `compare` and W&B show."""

import os
import re
import shutil

import numpy as np
import pytest
from sklearn import metrics
from tiny_runs import CLASSIFY_OVERRIDES, read_log, run_expecting_error, run_headrace, train, write_images

import headrace as hr


def read_table(page, css_class):
    """Returns the cells of each row, by its header."""
    body = re.search(rf'<table class="{css_class}">.*?<tbody>(.*?)</table>', page, re.S)[1]
    return {
        header: cells for row in body.split("<tr><th>")[1:] for header, *cells in [re.split("<td[^>]*>", row)]
    }


def test_the_report_has_scikit_learn_s_class_results_and_the_worst_errors(recipe, run):
    result = train(recipe, run, *CLASSIFY_OVERRIDES, "data.limit=52", "--nproc", 2)
    for text in (
        "parameters, on cpu in float32",
        "weights: random",
        "peak learning rate: 0.0102",
        "data.limit=52",
        "best checkpoint: ",
    ):
        assert text in result.stderr
    paths = sorted(recipe.parent.glob("val/*/*.png"))
    predictor = hr.load_model(run, "last")
    scores = np.stack([item["probabilities"] for item in predictor.predict(paths)])
    labels, predictions = (
        np.array([predictor.classes.index(path.parent.name) for path in paths]),
        scores.argmax(1),
    )

    page = (run / "report.html").read_text()
    assert page.index("Results by class") < page.index("Precision and recall") < page.index("<h2>Curves")
    *ratios, supports = metrics.precision_recall_fscore_support(labels, predictions, zero_division=0)
    ratios.append(metrics.average_precision_score(np.eye(3)[labels], scores, average=None))
    assert read_table(page, "numbers") == {
        name: [str(int(supports[label])), *(f"{values[label]:.2%}" for values in ratios)]
        for label, name in enumerate(predictor.classes)
    }
    matrix = [[int(cell or 0) for cell in cells] for cells in read_table(page, "matrix").values()]
    assert matrix == metrics.confusion_matrix(labels, predictions).tolist()
    worst_indices = [
        index
        for index in np.argsort(scores[range(len(paths)), labels])
        if labels[index] != predictions[index]
    ][:12]
    section = page[page.index("Worst errors") : page.index("<h2>Predictions")]
    assert re.findall(r"example wrong.*?<small>(.*?)</small>", section) == [
        str(paths[index]) for index in worst_indices
    ]

    train(recipe, run, *CLASSIFY_OVERRIDES, "data.limit=52", "--resume")
    assert read_table((run / "report.html").read_text(), "numbers") == read_table(page, "numbers")


def test_names_stay_text_in_every_section(recipe, run, tmp_path):
    images = write_images(tmp_path / "images", 26, ["<i>a", "<script>b"])
    train(recipe, run, *CLASSIFY_OVERRIDES, f"data.train={images}", f"data.val={images}", "epochs=1")
    shutil.copytree(run, tmp_path / "<script>run")
    run_headrace("compare", run, tmp_path / "<script>run", "--out", tmp_path / "runs.html")
    for path in (run / "report.html", tmp_path / "runs.html"):
        assert "&#60;script" in path.read_text() and "<script" not in path.read_text()


def test_runs_and_compare_show_the_options_that_differ(recipe, tmp_path):
    for name, override in {"a": "optimizer.lr=0.1", "b": "data.views[1][0].size=6", "c": "seed=0"}.items():
        train(recipe, tmp_path / "runs" / name, override, "epochs=2")
    header, *rows = run_headrace("runs", tmp_path / "runs").stdout.splitlines()
    assert [row[header.index("options that differ") :] for row in rows] == [
        "optimizer.lr=0.1 data.views[1][0].size=8",
        "optimizer.lr=0.2 data.views[1][0].size=6",
        "optimizer.lr=0.2 data.views[1][0].size=8",
    ]
    output_path = tmp_path / "runs.html"
    for _ in range(2):
        run_headrace("compare", tmp_path / "runs/a", tmp_path / "runs/c", "--out", output_path)
    page = output_path.read_text()
    assert "<th>optimizer.lr<td>0.1<td>0.2" in page and "data.views" not in page
    chart = re.search(r'<svg[^>]*aria-label="train/loss">(.*?)</svg>', page)[1]
    assert chart.count("<polyline") == 2
    assert "would be overwritten" in run_expecting_error(
        "compare", tmp_path / "runs", "--out", tmp_path / "runs/a/report.html"
    )
    assert "contains no run" in run_expecting_error("compare", recipe.parent / "val", "--out", output_path)


def test_the_recipes_are_listed_in_groups():
    groups = {
        title: re.findall(r"^  (\S+)", body, re.M)
        for title, body in re.findall(r"^(\S.*):\n((?:  .*\n)+)", run_headrace("recipes").stdout, re.M)
    }
    assert {"finetune", "finetune-detect", "linear-small"} <= set(groups["From pretrained weights"])
    assert "detect-yolo-nas-l" in groups["Detection"] and "byol-small" in groups["Self-supervised learning"]


@pytest.fixture
def wandb_environment(tmp_path):
    settings = {"MODE": "offline", "ERROR_REPORTING": "false"} | dict.fromkeys(
        ["CACHE_DIR", "CONFIG_DIR", "DATA_DIR"], str(tmp_path)
    )
    return os.environ | {f"WANDB_{name}": value for name, value in settings.items()}


def test_a_recipe_logs_metrics_and_images_to_wandb(recipe, run, wandb_environment):
    train(recipe, run, "wandb={project: pets, name: first}", "epochs=1", "--nproc", 2, env=wandb_environment)
    (log_path,) = run.glob("wandb/offline-run-*/*.wandb")
    for text in ("pets", "first", "worst_errors", repr(read_log(run)[0]["val/knn_top1"])):
        assert text.encode() in log_path.read_bytes()
    assert len(list(log_path.parent.glob("files/media/images/predictions*"))) == 6


def test_a_run_does_not_start_if_wandb_fails(recipe, run, wandb_environment):
    result = train(recipe, run, "wandb.project=a/b", env=wandb_environment, status=1)
    assert "wandb did not start" in result.stderr and "a/b" in result.stderr
