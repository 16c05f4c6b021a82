"""Files that an earlier release wrote must open, evaluate and resume. generate.py wrote the archive."""

import json
import tarfile
from pathlib import Path

import pytest
from stored_formats import (
    STOP_STEP,
    convert_to_lists,
    create_loader,
    get_data_overrides,
    summarize_checkpoint,
    summarize_pack,
)
from tiny_runs import get_status, read_log, read_trainer_state, run_expecting_error, run_headrace, train

ARCHIVE = Path(__file__).with_name("release-0.1.0.tar.xz")
with tarfile.open(ARCHIVE) as archive:
    EXPECTED = json.load(archive.extractfile("./expected.json"))
# The third and fourth neighbors of one image differ by 1e-7 in similarity, so rounding decides this value.
del EXPECTED["runs"]["trip"]["metrics"]["val/knn_top1"]
# The tolerance allows for floating-point rounding differences between CPUs.
TOLERANCE = {"rel": 1e-3, "abs": 1e-6}


@pytest.fixture
def root(tmp_path):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path)
    return tmp_path


def assert_contains(actual, expected, path):
    """Later releases may add keys, but must keep every stored value."""
    if isinstance(expected, dict):
        for key, expected_item in expected.items():
            assert_contains(actual[key], expected_item, f"{path}.{key}")
    elif isinstance(expected, list):
        for index, (actual_item, expected_item) in enumerate(zip(actual, expected, strict=True)):
            assert_contains(actual_item, expected_item, f"{path}[{index}]")
    else:
        assert actual == (pytest.approx(expected, **TOLERANCE) if type(expected) is float else expected), path


@pytest.mark.parametrize("name", EXPECTED["runs"])
def test_a_stopped_run_evaluates_and_resumes(root, name):
    run, expected = root / "runs" / name, EXPECTED["runs"][name]
    arguments = get_data_overrides(root, expected["dataset"])
    if name == "module":
        arguments.append("--trust-code")
    assert (get_status(run)["state"], get_status(run)["step"]) == ("stopped", STOP_STEP)
    assert_contains(json.loads(run_headrace("eval", run, *arguments).stdout), expected["metrics"], "metrics")

    stored_state, stored_log = read_trainer_state(run), read_log(run)
    train(run / "recipe.yaml", run, *arguments, f"max_steps={STOP_STEP + 1}", "--resume")
    actual = summarize_checkpoint(run)
    assert actual["norms"] == pytest.approx(expected["resumed"]["norms"], **TOLERANCE)
    expected_state = dict(expected["resumed"]["state"])
    del expected_state["epoch_times"]
    assert_contains(actual["state"], expected_state, "state")
    assert actual["state"]["epoch_times"]["compute"] > stored_state["epoch_times"]["compute"]

    train(run / "recipe.yaml", run, *arguments, "max_steps=null", "--resume")
    assert [line["step"] for line in read_log(run)] == [3, 6, 9]
    assert read_log(run)[:1] == stored_log


def test_an_older_run_gains_content_hashes_when_it_is_resumed(root):
    run = root / "runs" / "segment"
    resume_command = (
        "train",
        run / "recipe.yaml",
        "--out",
        run,
        "--resume",
        *get_data_overrides(root, "masks"),
    )
    run_headrace(*resume_command, f"max_steps={STOP_STEP + 1}")
    mask_directory = root / "data" / "masks" / "train" / "masks"
    (mask_directory / "05.png").write_bytes((mask_directory / "06.png").read_bytes())
    assert "data.train has different pixels or masks" in run_expecting_error(*resume_command)


@pytest.mark.parametrize("name", EXPECTED["packs"])
def test_a_stored_pack_yields_the_same_samples(root, name):
    assert summarize_pack(root / "packs" / f"{name}.pack") == EXPECTED["packs"][name]


@pytest.mark.parametrize("name", ["classify", "segment", "detect", "text"])
def test_a_run_resumes_on_the_pack_of_its_data(root, name):
    run, expected = root / "runs" / name, EXPECTED["runs"][name]
    pack_path = root / "packs" / f"{expected['dataset']}.pack"
    arguments = [*get_data_overrides(root, expected["dataset"]), f"data.train={pack_path}"]
    train(run / "recipe.yaml", run, *arguments, f"max_steps={STOP_STEP + 1}", "--resume")
    assert summarize_checkpoint(run)["norms"] == pytest.approx(expected["resumed"]["norms"], **TOLERANCE)


def test_a_loader_state_resumes_within_its_epoch(root):
    loader = create_loader(root)
    loader.load_state_dict(EXPECTED["loader"]["state"])
    assert convert_to_lists(list(loader)) == EXPECTED["loader"]["batches"]
