import json

import pytest
from images import write_class_directories
from PIL import Image


@pytest.fixture(scope="session")
def image_directory(tmp_path_factory):
    """A directory of 24 images in 3 classes. Tests must not modify it."""
    return write_class_directories(tmp_path_factory.mktemp("images"), 24)


@pytest.fixture(autouse=True)
def environment_without_launcher(monkeypatch):
    for name in ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS", "MASTER_ADDR"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def write_files(tmp_path):
    """A function that writes a dict from path to content. A content of None writes a blank image."""

    def write_all(files):
        for name, content in files.items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                Image.new("RGB", (40, 20)).save(path)
            else:
                text = json.dumps(content, indent=1) if isinstance(content, dict | list) else content
                path.write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path

    return write_all
