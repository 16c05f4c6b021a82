"""Files and resource limits that change while a loader is open."""

import errno
import io
import os
import resource
import signal
import subprocess
import sys
import tarfile

import numpy as np
import pytest
from PIL import Image

import headrace as hr


def write_shard(path, labels):
    """Writes a tar in which every pixel of a sample equals its label."""
    with tarfile.open(path, "w") as archive:
        for index, label in enumerate(labels):
            image = io.BytesIO()
            Image.new("L", (8, 8), label).save(image, "BMP")
            for extension, content in (("bmp", image.getvalue()), ("cls", b"%d" % label)):
                member = tarfile.TarInfo(f"{index}.{extension}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return path


def write_pack(path, value):
    hr.pack(hr.ArrayDataset(np.full((8, 64, 64, 3), value, np.uint8), [value] * 8), path)
    return path


def run_script(script, *arguments):
    command = [sys.executable, "-c", f"import mmap, os, sys\nimport headrace as hr\n{script}", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)


def test_a_replaced_shard_with_other_labels_raises(tmp_path):
    source = hr.open(write_shard(tmp_path / "a.tar", [0, 1]))
    os.replace(write_shard(tmp_path / "b.tar", [0, 1]), tmp_path / "a.tar")
    ((images, labels),) = hr.Loader(source, batch_size=2, dtype="uint8", framework="numpy")
    assert images[:, 0, 0, 0].tolist() == labels.tolist() == [0, 1]
    os.replace(write_shard(tmp_path / "b.tar", [1, 0]), tmp_path / "a.tar")
    with pytest.raises(hr.InputError, match=r"a.tar, record 0.* has changed since it was opened"):
        list(hr.Loader(source, framework="numpy"))


def test_a_pack_that_is_overwritten_in_place_raises(tmp_path):
    source = hr.open(write_pack(tmp_path / "a.pack", 1))
    (tmp_path / "a.pack").write_bytes(write_pack(tmp_path / "b.pack", 2).read_bytes())
    with pytest.raises(hr.InputError, match=r"a.pack was overwritten"):
        list(hr.Loader(source, framework="numpy"))


def test_a_truncated_pack_is_named_in_the_error(tmp_path):
    script = "source = hr.open(sys.argv[1]); os.truncate(sys.argv[1], 0)\n"
    result = run_script(
        script + "list(hr.Loader(source, framework='numpy'))", write_pack(tmp_path / "a.pack", 1)
    )
    assert result.returncode == 2 and "a.pack was truncated" in result.stderr


def test_sigbus_in_another_mapping_is_not_attributed_to_a_pack(tmp_path):
    (tmp_path / "other").write_bytes(bytes(8192))
    script = """
source = hr.open(sys.argv[1])
with open(sys.argv[2], "r+b") as file:
    mapping = mmap.mmap(file.fileno(), 0)
    file.truncate(0)
    mapping[0]
"""
    result = run_script(script, write_pack(tmp_path / "a.pack", 1), tmp_path / "other")
    assert (result.returncode, result.stderr) == (-signal.SIGBUS, "")


@pytest.mark.parametrize("error", [OSError(errno.EMFILE, "Too many open files"), MemoryError()])
def test_a_python_dataset_that_runs_out_of_a_resource_is_not_skipped(error):
    class ResourceErrorDataset:
        def __len__(self):
            return 4

        def __getitem__(self, index):
            if index == 3:
                raise error
            return np.zeros((4, 4, 3), np.uint8), index

    loader = hr.Loader(ResourceErrorDataset(), on_error="skip", max_skipped=1.0, framework="numpy")
    with pytest.raises(type(error)):
        list(loader)
    assert loader.skipped == {}


def test_descriptor_exhaustion_does_not_count_as_a_corrupt_sample(image_directory):
    options = {"on_error": "skip", "max_skipped": 1.0, "cache": False, "framework": "numpy"}
    loader = hr.Loader(image_directory, **options)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        with pytest.raises(RuntimeError, match="Too many open files"):
            list(loader)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert loader.skipped == {}
