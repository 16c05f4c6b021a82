"""The `headrace` console script, which runs the executable with this environment's LibTorch."""

import os
import signal
import sys
from importlib import metadata
from pathlib import Path
from typing import NoReturn

_BIN_DIRECTORY = Path(__file__).with_name("bin")


def _find_torch_library_directory() -> Path:
    """Locates LibTorch through the package metadata, because importing torch takes seconds."""
    required_version = (_BIN_DIRECTORY / "torch_version").read_text()
    torch = next(iter(metadata.distributions(name="torch")), None)
    # "2.11.0+cpu" and "2.11.0+cu130" have the same C++ interface.
    if torch is None or torch.version.partition("+")[0] != required_version:
        sys.exit(
            f"error: this headrace was built for torch {required_version}, but "
            f"{'none' if torch is None else torch.version} is installed; "
            f"run `pip install torch=={required_version}`, "
            "or rebuild headrace from its source with `pip install --force-reinstall --no-deps .`"
        )
    return Path(str(torch.locate_file("torch/lib")))


def main() -> NoReturn:
    library_path = os.pathsep.join(
        filter(None, [str(_find_torch_library_directory()), os.environ.get("LD_LIBRARY_PATH")])
    )
    # Python ignores this signal, and the executable would inherit that disposition.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    executable = str(_BIN_DIRECTORY / "headrace")
    environment = {"HEADRACE_PYTHON": sys.executable, **os.environ, "LD_LIBRARY_PATH": library_path}
    os.execve(executable, [executable, *sys.argv[1:]], environment)
