"""The Python process that replaces the `headrace` executable for a command that runs a user's Python code."""

from __future__ import annotations

import gc
import os
import random
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from ._native import InputError

_PACKAGE_DIRECTORY = str(Path(__file__).parent)


def main() -> NoReturn:
    """Runs the command in `sys.argv[1:]`, which starts with the executable's name."""
    # Python ignores this signal, and the executable does not.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    # Standard output is for the command's results.
    sys.stdout = sys.stderr
    # The imports create many long-lived objects, which the garbage collector would scan repeatedly.
    gc.disable()
    try:
        _prepare_torch()
        from . import _trainer
    except ImportError as error:
        sys.exit(f"error: the recipe's code needs torch and headrace's trainer in {sys.executable}: {error}")
    gc.freeze()
    gc.enable()
    _trainer.install_bridge(os.environb[b"HEADRACE_EXECUTABLE"], False)
    _trainer.run_command([os.fsencode(argument) for argument in sys.argv[1:]])


def _prepare_torch() -> None:
    import torch
    import torch.utils.checkpoint

    # Batch norm sees the global batch, so one rank's slice may have a single value per channel.
    torch.nn.functional._verify_batch_size = lambda size: None  # type: ignore[attr-defined]
    torch.utils.checkpoint.checkpoint = _call_without_checkpoint


def _call_without_checkpoint(
    function: Callable[..., Any] | None = None, *arguments: Any, **options: Any
) -> Any:
    """Replaces activation checkpointing, whose second forward pass would miss the operator overrides."""
    for name in (
        "use_reentrant",
        "preserve_rng_state",
        "context_fn",
        "determinism_check",
        "debug",
        "early_stop",
        "respect_saved_tensors_hooks",
    ):
        options.pop(name, None)
    # Without `function`, recent versions of torch return a decorator.
    return (lambda decorated: decorated) if function is None else function(*arguments, **options)


def seed_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed >> 32 ^ seed & 0xFFFFFFFF)


def describe_exception(error: BaseException) -> str:
    """Returns the message of `error`, followed by its traceback without the frames of this package."""
    if isinstance(error, InputError):
        message = str(error)
    else:
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [
            frame for frame in report.stack if not frame.filename.startswith(_PACKAGE_DIRECTORY)
        ]
        summary = f"{type(error).__name__}: {error}".partition("\nException raised from")[0]
        message = "\n".join([summary, "".join(report.format()).rstrip()] if report.stack else [summary])
    return message.encode(errors="backslashreplace").decode()
