"""Selects the torch that the trainer is built against: the user's, if they have one.

scikit-build-core calls the hooks for the build and runtime requirements. cmake/torch.cmake runs this file.
"""

from __future__ import annotations

import os
import re
import site
import sys
from collections.abc import Mapping
from importlib import metadata
from typing import Any

DEFAULT_VERSION = "2.11.0"
MINIMUM_VERSION = (2, 11)
VERSION_VARIABLE = "HEADRACE_TORCH_VERSION"


def list_site_directories() -> list[str]:
    """Returns this interpreter's package directories, which pip's build isolation removes from sys.path."""
    uses_system_packages = sys.base_prefix in site.PREFIXES
    return [site.getusersitepackages()] * uses_system_packages + site.getsitepackages()


def find_distribution(name: str, directories: list[str]) -> metadata.Distribution | None:
    return next(iter(metadata.distributions(name=name, path=directories)), None)


def find_torch() -> metadata.Distribution | None:
    return find_distribution("torch", sys.path + list_site_directories())


def get_public_version(distribution: metadata.Distribution) -> str:
    """Omits the local version, since "2.11.0+cpu" and "2.11.0+cu130" have the same C++ interface."""
    return distribution.version.partition("+")[0]


def is_temporary_environment() -> bool:
    """Returns whether the build has its own virtual environment, as with uv, which hides the user's."""
    return find_distribution("scikit-build-core", site.getsitepackages()) is not None


def select_version() -> str:
    if version := os.environ.get(VERSION_VARIABLE):
        version = version.partition("+")[0]
    elif torch := find_torch():
        version = get_public_version(torch)
    elif is_temporary_environment():
        sys.exit(
            f"error: this build cannot see your torch; repeat the command with {VERSION_VARIABLE}=VERSION, "
            f"where VERSION is that of your torch, or {DEFAULT_VERSION} if you have none"
        )
    else:
        version = DEFAULT_VERSION
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < MINIMUM_VERSION:
        sys.exit(
            f"error: the trainer needs torch {DEFAULT_VERSION} or later, not {version}; "
            "run `pip install --upgrade torch` first, or install only the loader, from the directory python/"
        )
    return version


def get_requires_for_dynamic_metadata(settings: Mapping[str, Any]) -> list[str]:
    """An installed torch is used in place, because the package index may not have that build."""
    version, torch = select_version(), find_torch()
    return [] if torch and get_public_version(torch) == version else [f"torch=={version}"]


def dynamic_metadata(settings: Mapping[str, Any], project: Mapping[str, Any]) -> dict[str, list[str]]:
    return {"dependencies": [*settings["dependencies"], f"torch=={select_version()}"]}


def dynamic_wheel(settings: Mapping[str, Any]) -> dict[str, bool]:
    """Declares that a wheel's dependencies may differ from those of its source distribution."""
    return {"dependencies": True}


if __name__ == "__main__" and (installed_torch := find_torch()):
    print(installed_torch.locate_file("torch"), get_public_version(installed_torch), sep=";")
