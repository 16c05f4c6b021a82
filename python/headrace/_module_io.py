"""Saves a PyTorch module for the trainer, and loads the trained weights back."""

from __future__ import annotations

import os
import subprocess
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from ._code_file import save_object
from ._executable import find_executable, get_trainer_environment

if TYPE_CHECKING:
    import torch


def save_module(module: torch.nn.Module, path: str | os.PathLike[str]) -> None:
    """Saves `module`, with its code and current weights, for a recipe's `backbone`, `model` or `task`.

    `module` is not modified. Raises ValueError, naming the attribute, if it cannot be pickled.
    """
    import torch

    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"expected an instance of torch.nn.Module, not {module!r}")
    # Recent versions of torch have no public TorchScript API, so this cannot name ScriptModule.
    if hasattr(module, "_c") and hasattr(module, "save_to_buffer"):
        Path(path).expanduser().write_bytes(module.save_to_buffer())  # type: ignore[operator]
    else:
        save_object(module, path)


def load_weights(
    module: torch.nn.Module,
    run: str | os.PathLike[str],
    checkpoint: str | os.PathLike[str] = "last",
    *,
    trust_code: bool = False,
) -> torch.nn.Module:
    """Loads a run's trained weights into `module`, an instance of the trained class, and returns it.

    `checkpoint` is "last", "best" or a file. If the run has EMA weights, those are loaded. The run's stored
    module is executed, which needs `trust_code` unless this user account trained it.
    """
    from safetensors.torch import load

    with tempfile.TemporaryDirectory() as directory:
        weights_path = Path(directory, "weights.safetensors")
        command = [find_executable(), "export", "--quiet", f"--checkpoint={os.fspath(checkpoint)}"]
        command += ["--trust-code"] * trust_code
        result = subprocess.run(
            [*command, "--", Path(run).expanduser(), weights_path],
            capture_output=True,
            text=True,
            env=get_trainer_environment(),
        )
        if result.returncode != 0:
            message = result.stderr.strip().removeprefix("error: ")
            raise ValueError(message) if result.returncode == 2 else RuntimeError(message)
        module.load_state_dict(load(weights_path.read_bytes()))
    return module
