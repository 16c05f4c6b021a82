"""Finds the `headrace` executable."""

from __future__ import annotations

import os
import shutil
import sys
import sysconfig


def find_executable() -> str:
    # A notebook's environment is often not the one on PATH.
    path = shutil.which("headrace", path=sysconfig.get_path("scripts")) or shutil.which("headrace")
    if path is None:
        raise RuntimeError("the headrace executable is not installed; see docs/install.md for the trainer")
    return path


def find_native_executable() -> str:
    """Returns the executable itself, which a wheel wraps in a console script."""
    wheel_path = os.path.join(os.path.dirname(__file__), "bin", "headrace")
    return wheel_path if os.path.exists(wheel_path) else os.path.realpath(find_executable())


def get_trainer_environment() -> dict[str, str]:
    """Returns the variables with which the trainer's Python worker finds this process's packages."""
    if os.environ.get("HEADRACE_PYTHON"):
        return dict(os.environ)
    # The script's directory is last, so that it cannot shadow a package that only the trainer imports.
    search_path = os.pathsep.join(filter(None, [*sys.path[1:], *sys.path[:1]]))
    return {**os.environ, "HEADRACE_PYTHON": sys.executable, "PYTHONPATH": search_path}
