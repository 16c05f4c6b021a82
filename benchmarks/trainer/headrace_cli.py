"""Runs the CLI as the tests do, and adds the tests' PyTorch reference models to the import path."""

import ctypes
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "tests/support"))

from tiny_runs import EXECUTABLE  # noqa: E402


def run_headrace(*arguments: str) -> Any:
    """Runs a CLI command and returns its JSON output."""
    json_flag = [] if arguments[0] == "eval" else ["--json"]
    return json.loads(subprocess.check_output([EXECUTABLE, *arguments, *json_flag]))


def disable_malloc_trimming() -> None:
    """Makes malloc retain freed memory as headrace's does, so that activations cause no page faults."""
    m_trim_threshold, m_mmap_max = -1, -4
    ctypes.CDLL(None).mallopt(m_mmap_max, 0)
    ctypes.CDLL(None).mallopt(m_trim_threshold, -1)
