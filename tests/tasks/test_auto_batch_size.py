"""Tests global_batch_size=auto on the CPU. test_gpu.py tests its memory limit."""

import pytest
import tiny_runs
import yaml


def read_batch_size(run):
    return yaml.safe_load((run / "recipe.yaml").read_text())["global_batch_size"]


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    directory = tmp_path_factory.mktemp("auto")
    tiny_runs.write_images(directory / "train", 600)
    return tiny_runs.write_recipe(directory)


@pytest.mark.parametrize(("process_count", "expected"), [(1, 32), (3, 24)])
def test_an_epoch_has_at_least_sixteen_batches(tmp_path, recipe, process_count, expected):
    tiny_runs.train(recipe, tmp_path, "global_batch_size=auto", "max_steps=1", "--nproc", process_count)
    assert read_batch_size(tmp_path) == expected
    assert tiny_runs.read_trainer_state(tmp_path)["samples"] == expected


@pytest.mark.parametrize(("sample_count", "expected"), [(100, 16), (20, 8)])
def test_a_small_dataset_has_fewer_batches(tmp_path, recipe, sample_count, expected):
    tiny_runs.train(recipe, tmp_path, "global_batch_size=auto", "max_steps=0", f"data.limit={sample_count}")
    assert read_batch_size(tmp_path) == expected


def test_resume_with_another_process_count_keeps_the_recorded_batch_size(tmp_path, recipe):
    tiny_runs.train(recipe, tmp_path, "global_batch_size=auto", "max_steps=1", "--nproc", 1)
    tiny_runs.train(recipe, tmp_path, "global_batch_size=auto", "max_steps=2", "--nproc", 3, "--resume")
    assert read_batch_size(tmp_path) == 32
    assert tiny_runs.read_trainer_state(tmp_path)["samples"] == 64
