"""Tests which torch a source build selects, in a virtual environment that contains only package metadata."""

import os
import subprocess
import sys
import venv
from pathlib import Path

CMAKE_DIRECTORY = Path(__file__).parents[2] / "cmake"
# Like pip's build isolation, this removes the environment's packages from sys.path.
HOOK_SCRIPT = f"""
import site, sys
sys.path[:] = [{str(CMAKE_DIRECTORY)!r}, *(path for path in sys.path if path not in site.getsitepackages())]
import torch_selection as hooks
settings = {{"dependencies": ["numpy"]}}
print(hooks.get_requires_for_dynamic_metadata(settings), hooks.dynamic_metadata(settings, {{}}))
"""


def test_a_build_uses_the_installed_torch_or_says_how_to(tmp_path):
    venv.create(tmp_path, symlinks=True)
    site_packages = tmp_path / f"lib/python3.{sys.version_info.minor}/site-packages"

    def write_metadata(name, version):
        (site_packages / f"{name}-0.dist-info").mkdir(exist_ok=True)
        (site_packages / f"{name}-0.dist-info/METADATA").write_text(f"Name: {name}\nVersion: {version}\n")

    def run_python(*arguments, **variables):
        environment = {"PATH": os.environ["PATH"], **variables}
        result = subprocess.run(
            [tmp_path / "bin/python", "-B", *arguments], env=environment, capture_output=True, text=True
        )
        return (result.stdout + result.stderr).strip()

    def format_requirements(build_requirements, version):
        return f"{build_requirements} {{'dependencies': ['numpy', 'torch=={version}']}}"

    assert run_python("-c", HOOK_SCRIPT) == format_requirements(["torch==2.11.0"], "2.11.0")

    # uv installs the build backend into a temporary environment.
    write_metadata("scikit_build_core", "1.2.0")
    assert run_python("-c", HOOK_SCRIPT).startswith("error: this build cannot see your torch")
    output = run_python("-c", HOOK_SCRIPT, HEADRACE_TORCH_VERSION="2.13.1")
    assert output == format_requirements(["torch==2.13.1"], "2.13.1")

    write_metadata("torch", "2.14.0+cpu")
    assert run_python("-c", HOOK_SCRIPT) == format_requirements([], "2.14.0")
    assert run_python(CMAKE_DIRECTORY / "torch_selection.py") == f"{site_packages / 'torch'};2.14.0"

    write_metadata("torch", "2.9.1")
    assert run_python("-c", HOOK_SCRIPT).startswith(
        "error: the trainer needs torch 2.11.0 or later, not 2.9.1"
    )
