"""Tests the `text` task: predictions against the reference model, metrics, and invalid input."""

import csv
import io
import json
import shutil
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import reference_data
import reference_text
import text_data
import yaml
from safetensors.torch import load_file
from text_data import VIEW, draw_line, generate_texts, write_lines
from tiny_runs import (
    get_last_checkpoint,
    list_checkpoints,
    read_log,
    read_trainer_state,
    run_expecting_error,
    run_headrace,
    train,
)
from torchmetrics.functional.text import char_error_rate

import headrace as hr

SMALL_MODEL_OVERRIDES = ("device=cpu", "threads=1", "backbone={name: crnn, width: 2, hidden: 8, layers: 1}")


def make_data_overrides(directory):
    return f"data.train={directory / 'train'}", f"data.val={directory / 'val'}"


def evaluate_run(run, *arguments):
    result = run_headrace("eval", run, "--checkpoint", "last", *arguments)
    return json.loads(result.stdout), result.stderr


def predict_text(run, *arguments):
    output = run_headrace("predict", run, "--checkpoint", "last", *arguments).stdout
    return list(csv.DictReader(io.StringIO(output)))


@pytest.fixture(scope="module")
def trained_run(tmp_path_factory):
    """A trained text-small run, with the reference model's prediction for each unpadded validation line."""
    directory = text_data.write_dataset(tmp_path_factory.mktemp("lines"), train_count=160, val_count=37)
    # These labels make perfect accuracy impossible, and one character is absent from the training set.
    for name, text in [("0003", "ab?"), ("0010", "ccc字")]:
        (directory / "val" / f"{name}.gt.txt").write_text(text, encoding="utf-8")
    run = directory / "run"
    stderr = train(
        "text-small", run, *make_data_overrides(directory), "device=cpu", "threads=1", "epochs=8"
    ).stderr

    recipe = yaml.safe_load((run / "recipe.yaml").read_text())
    recipe["backbone"] = {key: recipe["backbone"][key] for key in ("width", "hidden", "layers")}
    reference = reference_text.Text(recipe).eval()
    state = load_file(get_last_checkpoint(run))
    reference.load_state_dict({name[6:]: value for name, value in state.items() if name.startswith("model.")})
    source = hr.open(directory / "val")
    predictions = [
        reference.recognize_line(images[0, ..., : targets["widths"][0]], targets["text"][0])
        for images, targets in hr.Loader(source, reference_data.build_transforms(VIEW))
    ]
    texts, confidences, losses = map(list, zip(*predictions, strict=True))
    return SimpleNamespace(
        directory=directory,
        run=run,
        stderr=stderr,
        source=source,
        texts=texts,
        confidences=confidences,
        losses=losses,
    )


def test_text_small_learns_to_read(trained_run):
    assert read_log(trained_run.run)[-1]["val/cer"] < 0.25
    assert read_trainer_state(trained_run.run)["monitor"]["higher_is_better"] is False


def test_the_metrics_match_torchmetrics_on_any_number_of_processes(trained_run):
    targets = trained_run.source.texts
    error_rate = char_error_rate(trained_run.texts, targets).item()
    line_accuracy = np.mean([text == target for text, target in zip(trained_run.texts, targets, strict=True)])
    assert error_rate > 0 and 0 < line_accuracy < 1
    results = [evaluate_run(trained_run.run, "--nproc", process_count)[0] for process_count in (1, 3)]
    assert results[0] == results[1]
    expected = {
        "val/loss": np.mean(trained_run.losses),
        "val/cer": error_rate,
        "val/char_accuracy": 1 - error_rate,
        "val/line_accuracy": line_accuracy,
        "val/too_short": 0,
    }
    assert results[0] == pytest.approx(expected, rel=1e-4)


def test_an_unseen_character_is_reported(trained_run):
    for stderr in (trained_run.stderr, evaluate_run(trained_run.run)[1]):
        assert "count as misrecognized: '?' (U+003F); the first is in the text of" in stderr
        assert "0003.png" in stderr


@pytest.mark.parametrize("batch_size", [1, 4, 64])
def test_a_prediction_is_independent_of_padding_and_batch_size(trained_run, batch_size):
    rows = predict_text(trained_run.run, trained_run.directory / "val", f"data.val_batch_size={batch_size}")
    assert [row["path"] for row in rows] == [trained_run.source.name(index) for index in range(37)]
    assert [row["text"] for row in rows] == trained_run.texts
    assert [float(row["confidence"]) for row in rows] == pytest.approx(trained_run.confidences, rel=1e-3)


def test_predict_accepts_files_and_lists_with_or_without_transcriptions(tmp_path, trained_run):
    names = [trained_run.source.name(index) for index in (5, 2, 30)]
    (tmp_path / "paths.txt").write_text("\n".join(names[:2]))
    (tmp_path / "texts.txt").write_text(f"{names[2]} 1, 2 and 3\n")
    rows = predict_text(trained_run.run, names[2], tmp_path / "paths.txt", tmp_path / "texts.txt")
    assert [row["text"] for row in rows] == [trained_run.texts[index] for index in (30, 5, 2, 30)]
    assert ".csv" in run_expecting_error("predict", trained_run.run, names[0], "--out", tmp_path / "rows.npy")


def test_predicted_text_is_escaped_against_csv_formula_injection(tmp_path):
    write_lines(tmp_path / "train", ["="] * 4)
    arguments = (f"data.train={tmp_path / 'train'}", "data.val=null", "global_batch_size=2", "epochs=12")
    train(
        "text-small",
        tmp_path / "run",
        *SMALL_MODEL_OVERRIDES,
        *arguments,
        "optimizer.lr=0.05",
        "data.precheck=false",
    )
    assert predict_text(tmp_path / "run", tmp_path / "train/0000.png")[0]["text"] == "'="


def test_right_to_left_lines_are_learned_and_predicted_in_logical_order(tmp_path):
    generator = np.random.default_rng(0)
    letters = [chr(0x5D0 + offset) for offset in range(4)]
    for split, line_count in (("train", 160), ("val", 16)):
        words = [
            ("".join(generator.permutation(letters)), "".join(generator.permutation(["1", "2"])))
            for _ in range(line_count)
        ]
        # The word is drawn from right to left, and the number that follows it from left to right.
        write_lines(tmp_path / split, [f"{number} {word[::-1]}" for word, number in words])
        texts = [f"{word} {number}" for word, number in words]
        for index, text in enumerate(texts):
            (tmp_path / split / f"{index:04}.gt.txt").write_text(text, encoding="utf-8")
    run = tmp_path / "run"
    overrides = (*make_data_overrides(tmp_path), "device=cpu", "threads=1", "epochs=8")
    assert "data.text_direction=rtl" in train("text-small", run, *overrides).stderr

    assert hr.open(tmp_path / "val").texts == texts
    error_rate = char_error_rate([row["text"] for row in predict_text(run, tmp_path / "val")], texts).item()
    assert error_rate < 0.1
    assert evaluate_run(run)[0]["val/cer"] == pytest.approx(error_rate)
    run_headrace("export", run, tmp_path / "model.onnx")
    metadata = {entry.key: entry.value for entry in onnx.load(tmp_path / "model.onnx").metadata_props}
    assert metadata["text_direction"] == "rtl"


def test_an_alphabet_of_5000_chinese_characters_trains_and_evaluates(tmp_path):
    alphabet = [chr(0x4E00 + offset) for offset in np.random.default_rng(0).permutation(5000)]
    (tmp_path / "alphabet.txt").write_text("\n".join(alphabet), encoding="utf-8")
    texts = ["".join(alphabet[start : start + 5]) for start in range(0, 5000, 125)]
    write_lines(tmp_path / "train", texts)
    write_lines(tmp_path / "val", texts[:4])
    run = tmp_path / "run"
    arguments = (
        *make_data_overrides(tmp_path),
        *SMALL_MODEL_OVERRIDES,
        "data.alphabet=alphabet.txt",
        "epochs=4",
        "optimizer.lr=0.03",
    )
    train("text-small", run, *arguments, "--nproc", 2, cwd=tmp_path)
    lines = read_log(run)
    assert lines[-1]["train/loss"] < lines[0]["train/loss"] / 2
    assert load_file(get_last_checkpoint(run))["model.fc.bias"].shape == (5001,)
    assert read_trainer_state(run)["data"]["classes"] == alphabet
    (tmp_path / "alphabet.txt").unlink()
    assert evaluate_run(run)[0]["val/loss"] == pytest.approx(lines[-1]["val/loss"])


def test_lines_too_short_for_their_text_are_counted_and_reported_once(tmp_path):
    directory = write_lines(tmp_path / "train", generate_texts(8, 0))
    # A width of 16 pixels produces 5 time steps, and a doubled character needs 3.
    for name, text in [("0001", "aabb"), ("0002", "aabc")]:
        draw_line("a", np.random.default_rng(0)).resize((16, 32)).save(directory / f"{name}.png")
        (directory / f"{name}.gt.txt").write_text(text)
    shutil.copytree(directory, tmp_path / "val")
    arguments = (
        *make_data_overrides(tmp_path),
        *SMALL_MODEL_OVERRIDES,
        "epochs=2",
        "global_batch_size=4",
        "--nproc",
        2,
    )
    stderr = train("text-small", tmp_path / "run", *arguments).stderr
    warnings = sorted(line for line in stderr.splitlines() if "too short" in line)
    assert len(warnings) == 2
    assert f"{directory / '0001.png'}: the line is too short for its text, which needs 6 steps" in warnings[0]
    assert f"{tmp_path / 'val/0001.png'}: " in warnings[1]
    for line in read_log(tmp_path / "run"):
        assert line["train/too_short"] == line["val/too_short"] == 1 / 8
        assert 0 < line["train/loss"] < 100
    stopped_stderr = train("text-small", tmp_path / "stopped", *arguments, "max_steps=0").stderr
    assert "0001.png: the line is too short" in stopped_stderr


def test_text_crnn_is_the_standard_network_and_monitors_character_accuracy(tmp_path):
    write_lines(tmp_path / "train", ["0123456789abcdefgh", "ijklmnopqrstuvwxyz"])
    write_lines(tmp_path / "val", ["abc"])
    run = tmp_path / "run"
    train("text-crnn", run, *make_data_overrides(tmp_path), "device=cpu", "epochs=1", "global_batch_size=2")
    assert yaml.safe_load((run / "recipe.yaml").read_text())["about"]["parameters"] == 8_331_301
    assert read_trainer_state(run)["monitor"]["metric"] == "val/char_accuracy"
    assert len(list_checkpoints(run)) == 2
    shutil.rmtree(run)


def test_a_minimal_recipe_accepts_lists_and_other_heights_and_skips_corrupt_images(tmp_path):
    texts = generate_texts(9, 0)
    write_lines(tmp_path, texts)
    (tmp_path / "0004.png").write_bytes(b"no image")
    rows = (f"{index:04}.png\t{text}\n" for index, text in enumerate(texts))
    (tmp_path / "list.txt").write_text("".join(rows), encoding="utf-8")
    (tmp_path / "minimal.yaml").write_text("task: text\ndata: {train: list.txt, val: list.txt}\nepochs: 1")
    arguments = ("backbone.width=2", "backbone.hidden=4", "global_batch_size=3", "data.on_error=skip")
    views_override = "data.views=[{name: Resize, size: 48}, {name: ResizeHeight, height: 48}]"
    result = train("minimal.yaml", "run", *arguments, views_override, "device=cpu", cwd=tmp_path)
    assert "skipped: " in result.stderr and "0004.png" in result.stderr
    assert read_log(tmp_path / "run")[0]["val/cer"] > 0


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.views=[{name: ResizeHeight, height: 16}]", "the backbone crnn needs 4x32"),
        ("data.views=[Grayscale]", "same height with ResizeHeight"),
        ("data.format=folder", "the target text is required"),
    ],
)
def test_invalid_text_options_are_rejected(tmp_path, trained_run, override, message):
    assert message in run_expecting_error(
        "train",
        "text-small",
        *make_data_overrides(trained_run.directory),
        override,
        "--out",
        tmp_path / "run",
    )


def test_classify_ignores_transcriptions(tmp_path):
    for name in ("print", "script"):
        write_lines(tmp_path / "train" / name, ["ab", "c"])
    arguments = ("data.val=null", "data.views=[{name: Resize, size: [32, 40]}]", "global_batch_size=4")
    train(
        "classify-small",
        tmp_path / "run",
        make_data_overrides(tmp_path)[0],
        *SMALL_MODEL_OVERRIDES,
        *arguments,
        "epochs=1",
    )
    assert read_trainer_state(tmp_path / "run")["data"]["classes"] == ["print", "script"]


def test_the_fraction_of_too_short_lines_is_minimized_when_monitored(tmp_path):
    write_lines(tmp_path / "train", ["ab", "ba"])
    write_lines(tmp_path / "val", ["ab"])
    overrides = ["device=cpu", "epochs=1", "global_batch_size=2", "monitor=val/too_short"]
    train("text-small", tmp_path / "run", *make_data_overrides(tmp_path), *overrides)
    assert read_trainer_state(tmp_path / "run")["monitor"]["higher_is_better"] is False
