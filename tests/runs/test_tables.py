"""Tests training on tables and Parquet files."""

import json

from table_data import write_parquet
from tiny_runs import CLASSIFY_OVERRIDES, read_log, run_expecting_error, run_headrace, train


def test_multi_label_table_trains_self_supervised_but_not_a_classifier(recipe, run, tmp_path):
    paths = sorted((recipe.parent / "train").rglob("*.png"))
    rows = "".join(f"{path},{path.parent.name}|noise\n" for path in paths)
    (tmp_path / "train.csv").write_text("image,tags\n" + rows)
    overrides = (f"data.train={tmp_path}/train.csv", "data.val=null", "epochs=1")
    assert "data.label_type=multi_label" in train(recipe, run, *overrides).stderr
    assert read_log(run)[-1]["train/loss"] > 0
    report = json.loads(run_headrace("check", recipe, *overrides, "--json").stdout)
    assert [row["images"] for row in report["train"]["classes"]] == [18, 18, len(paths), 17]
    arguments = ("train", recipe, "--out", tmp_path / "classify", *overrides, *CLASSIFY_OVERRIDES)
    assert "multi-label or numeric" in run_expecting_error(*arguments)


def test_predict_reads_a_table_without_the_label_column(recipe, run, tmp_path):
    paths = sorted((recipe.parent / "train").rglob("*.png"))
    rows = "".join(f"{path.with_suffix('')},{path.parent.name},web\n" for path in paths)
    (tmp_path / "train.csv").write_text("id,color,origin\n" + rows)
    (tmp_path / "new.csv").write_text(f"id,origin\n{paths[0].with_suffix('')},web\n")
    overrides = (f"data.train={tmp_path}/train.csv", "data.label_columns=color", "epochs=1")
    train(recipe, run, *overrides, *CLASSIFY_OVERRIDES)
    assert (
        run_headrace("predict", run, tmp_path / "new.csv").stdout.splitlines()[1].startswith(f"{paths[0]},")
    )


def test_two_ranks_train_on_a_parquet_repository(recipe, run, tmp_path):
    names = ["red", "green", "blue"]
    for split in ("train", "val"):
        paths = sorted((recipe.parent / split).rglob("*.png"))
        labels = [names.index(path.parent.name) for path in paths]
        shard_path = tmp_path / f"repository/data/{split}-00000-of-00001.parquet"
        write_parquet(shard_path, [path.read_bytes() for path in paths], names, label=labels)
    overrides = (f"data.train={tmp_path}/repository", "data.val=null", "epochs=1", "--nproc", 2)
    train(recipe, run, *overrides, *CLASSIFY_OVERRIDES)
    assert json.loads(run_headrace("eval", run).stdout)["val/top1"] == read_log(run)[-1]["val/top1"]
