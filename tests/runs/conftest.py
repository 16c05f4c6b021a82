import shutil

import pytest
from tiny_runs import train, write_recipe


@pytest.fixture(scope="session")
def recipe(tmp_path_factory):
    return write_recipe(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def run(tmp_path):
    """The path of a run directory that does not exist yet."""
    return tmp_path / "run"


@pytest.fixture(scope="session")
def finished_run(recipe, tmp_path_factory):
    """A finished single-process run, which tests must not modify."""
    directory = tmp_path_factory.mktemp("finished") / "run"
    train(recipe, directory)
    return directory


@pytest.fixture(scope="session")
def float64_run(recipe, tmp_path_factory):
    """A finished single-process run in float64, which other process counts must match closely."""
    directory = tmp_path_factory.mktemp("exact") / "run"
    train(recipe, directory, "precision=float64")
    return directory


@pytest.fixture
def copied_run(finished_run, run):
    return shutil.copytree(finished_run, run)


@pytest.fixture
def train_data_copy(recipe, tmp_path):
    """A copy of the training set that a test may modify."""
    return shutil.copytree(recipe.parent / "train", tmp_path / "images")
