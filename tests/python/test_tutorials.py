"""Runs ordinary training scripts as they are, and with only the import of DataLoader changed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_flatten

TUTORIAL_DIRECTORY = Path(__file__).with_name("tutorials")
ORIGINAL_IMPORT = "from torch.utils.data import DataLoader"
ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "",
    "GLOO_SOCKET_IFNAME": "lo",
    # lightly would otherwise ask its server for the latest version.
    "LIGHTLY_DID_VERSION_CHECK": "True",
    # A fallback to PyTorch's loader would pass every comparison.
    "PYTHONWARNINGS": "error:headrace.DataLoader",
}


def run_script(text, directory, image_directory):
    """Returns the batches that each rank has saved."""
    directory.mkdir()
    (directory / "script.py").write_text(text)
    command = [sys.executable, "script.py", image_directory]
    result = subprocess.run(
        command, cwd=directory, env=os.environ | ENVIRONMENT, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr
    return [torch.load(path) for path in sorted(directory.glob("batches*.pt"))]


@pytest.mark.parametrize(
    ("library", "rank_count", "max_std"),
    [("torchvision", 1, 0.229), ("timm", 1, 0.5), ("lightly", 1, 0.229), ("lightning", 2, 1)],
)
def test_only_the_import_changes(library, rank_count, max_std, image_directory, tmp_path):
    text = (TUTORIAL_DIRECTORY / f"with_{library}.py").read_text()
    assert text.count(ORIGINAL_IMPORT) == 1
    expected = run_script(text, tmp_path / "pytorch", image_directory)
    changed_text = text.replace(ORIGINAL_IMPORT, "from headrace import DataLoader")
    actual = run_script(changed_text, tmp_path / "headrace", image_directory)
    assert len(actual) == rank_count
    for split in ("train", "val"):
        (values, structure), (expected_values, expected_structure) = (
            tree_flatten([batches[split] for batches in ranks]) for ranks in (actual, expected)
        )
        assert structure == expected_structure and len(values) >= 6
        for value, expected_value in zip(values, expected_values, strict=True):
            if isinstance(value, str):
                assert value == expected_value
                continue
            assert (value.dtype, value.shape) == (expected_value.dtype, expected_value.shape)
            if value.ndim == 1:
                assert torch.equal(value, expected_value)
            elif split == "val":
                assert 255 * max_std * (value - expected_value).abs().mean((1, 2, 3)).max() <= 1
