"""Times a command in a subprocess, and prints tables."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

EXECUTABLE = Path(sys.executable).with_name("headrace")


class Measurement(NamedTuple):
    seconds: float
    peak_megabytes: float
    output: str


def measure_command(*command: object, expected_status: int = 0) -> Measurement:
    """Runs `command` under GNU time, because a direct child would inherit this process's peak memory."""
    with tempfile.NamedTemporaryFile("r") as report_file:
        start_time = time.perf_counter()
        arguments = [
            "/usr/bin/time",
            "--quiet",
            "--format=%M",
            f"--output={report_file.name}",
            *map(str, command),
        ]
        result = subprocess.run(arguments, capture_output=True, text=True)
        seconds = time.perf_counter() - start_time
        if result.returncode != expected_status:
            raise SystemExit(f"{command} failed: {result.stderr}")
        return Measurement(seconds, int(report_file.read()) / 1024, result.stdout)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*names: str) -> None:
    print_row(*names)
    print("|---|" + "--:|" * (len(names) - 1))
