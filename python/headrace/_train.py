"""Runs the `headrace` executable from a script or a notebook."""

from __future__ import annotations

import codecs
import json
import os
import re
import selectors
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from ._callbacks import Callback, CallbackDispatcher
from ._code_file import save_object
from ._executable import find_executable, get_trainer_environment
from ._module_io import save_module
from ._overrides import OverrideConverter

if TYPE_CHECKING:
    import torch

_ERROR_PREFIX = re.compile(r"(?:^|(?<=[\r\n]))error: ")


@dataclass(frozen=True)
class BestEpoch:
    """The epoch with the best value of `monitor`. `checkpoint` is None if `checkpoint.keep_best` is 0."""

    epoch: int
    metrics: dict[str, float]
    checkpoint: Path | None


class TrainResult(dict[str, float]):
    """The metrics of the last completed epoch, under their names in `metrics.jsonl`.

    `run` is the run directory, and `state` is "finished" or "stopped". `best` is None until an epoch has a
    value of the monitored metric.
    """

    def __init__(self, metrics: Mapping[str, float], run: Path, state: str) -> None:
        super().__init__(metrics)
        self.run = run
        self.state = state
        self.best: BestEpoch | None = None

    @property
    def history(self) -> list[dict[str, float]]:
        """The metrics of every epoch."""
        lines = (self.run / "metrics.jsonl").read_text(encoding="utf-8").splitlines()
        return [json.loads(line) for line in lines if line.strip()]


def train(
    recipe: str | os.PathLike[str],
    overrides: Mapping[str, Any] | None = None,
    *,
    backbone: torch.nn.Module | str | os.PathLike[str] | None = None,
    model: torch.nn.Module | str | os.PathLike[str] | None = None,
    train_data: Any = None,
    val_data: Any = None,
    task: torch.nn.Module | str | os.PathLike[str] | None = None,
    loss: Callable[..., Any] | str | os.PathLike[str] | None = None,
    metrics: Mapping[str, Callable[..., Any]] | str | os.PathLike[str] | None = None,
    callbacks: Iterable[Callback] = (),
    nproc: int | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    quiet: bool = False,
    trust_code: bool = False,
) -> TrainResult:
    """Trains as `headrace train` does, in subprocesses that run none of the caller's code.

    `recipe` is a YAML file or a built-in name. `overrides` has keys such as "optimizer.lr". `backbone`
    replaces the recipe's backbone, and `model` the entire network. Each is a module, or a file from
    `save_module`. A copy is trained, and `load_weights` loads its weights back. Each of `callbacks` is called
    in this process with every `Event`, while the run waits. `trust_code` allows a module that is stored in a
    run which this user account did not train.

    `train_data` and `val_data` are each a path, a `Source`, a map-style dataset or its `DataLoader`. The
    views in `overrides` may contain `headrace.transforms` and Python functions.

    `task` is a `Task`, or a module whose `forward` returns its loss, and replaces the recipe's task and
    backbone. `loss` maps the outputs and the targets of a built-in task to a scalar. Each of `metrics` is a
    `torchmetrics.Metric`, or maps them to per-sample values.

    An interrupt saves a checkpoint before it raises KeyboardInterrupt, and so do a callback's exception and
    the caller's termination. Invalid input raises ValueError, and any other failure RuntimeError.
    """
    dispatcher = CallbackDispatcher(callbacks)
    command = [find_executable(), "train", "--json", "--parent", str(os.getpid())]
    command += ["--progress", "bar" if sys.stderr.isatty() or "ipykernel" in sys.modules else "lines"]
    command += [] if nproc is None else ["--nproc", str(nproc)]
    command += [] if out is None else [f"--out={os.path.expanduser(out)}"]
    command += ["--resume"] * resume + ["--quiet"] * quiet + ["--trust-code"] * trust_code

    with ExitStack() as exit_stack:
        arguments = [os.path.expanduser(recipe)]
        final_overrides = []
        if backbone is not None:
            path = _resolve_module_path(backbone, exit_stack)
            # The first override drops the recipe's backbone and its options. The second is repeated last, so
            # that it takes precedence over `overrides`.
            arguments.append(_format_override("backbone", path))
            final_overrides.append(_format_override("backbone.name", path))
            arguments += final_overrides
        if model is not None:
            final_overrides.append(_format_override("model", _resolve_module_path(model, exit_stack)))
        if task is not None:
            final_overrides.append(_format_override("task", _resolve_module_path(task, exit_stack)))
        for key, code in (("loss", loss), ("metrics", metrics)):
            if code is not None:
                final_overrides.append(_format_override(key, _resolve_code_path(code, key, exit_stack)))
        converter = OverrideConverter(exit_stack)
        datasets = {"data.train": train_data, "data.val": val_data}
        assignments = [
            *(overrides or {}).items(),
            *(item for item in datasets.items() if item[1] is not None),
        ]
        arguments += [
            _format_override(key, converter.convert_value(key, value)) for key, value in assignments
        ]
        arguments += final_overrides
        state = "failed"
        exit_stack.callback(lambda: dispatcher.dispatch_end(state))
        try:
            summary = _run_trainer(command, arguments, dispatcher)
        except KeyboardInterrupt:
            state = "stopped"
            raise
        state = summary["state"]
    return _make_result(summary)


def _make_result(summary: Mapping[str, Any]) -> TrainResult:
    result = TrainResult(summary["metrics"], Path(summary["run"]), summary["state"])
    epoch, file_name = summary["best_epoch"], summary["best_checkpoint"]
    if epoch > 0:
        metrics = next((line for line in result.history if line["epoch"] == epoch), {})
        result.best = BestEpoch(epoch, metrics, result.run / "checkpoints" / file_name if file_name else None)
    return result


def _resolve_code_path(value: Any, key: str, exit_stack: ExitStack) -> str:
    """Returns the name of a file or a factory. Any other `value` is written to a temporary file."""
    if isinstance(value, str | os.PathLike):
        return os.path.expanduser(value)
    path = Path(exit_stack.enter_context(tempfile.TemporaryDirectory()), f"{key}.pt")
    save_object(value, path)
    return str(path)


def _resolve_module_path(module: Any, exit_stack: ExitStack) -> str:
    if isinstance(module, str | os.PathLike):
        return os.path.expanduser(module)
    # The trainer's messages contain the file name, which therefore identifies the class.
    path = Path(exit_stack.enter_context(tempfile.TemporaryDirectory()), f"{type(module).__name__}.pt")
    save_module(module, path)
    return str(path)


def _format_override(key: str, value: Any) -> str:
    return f"{key}={json.dumps(value, default=_to_json_value, ensure_ascii=False)}"


def _to_json_value(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(
        f"an override cannot contain a {type(value).__name__}; use strings, numbers, lists and dicts"
    )


def _run_trainer(command: list[str], arguments: list[str], dispatcher: CallbackDispatcher) -> Any:
    """Runs the trainer, dispatches its events, and returns its JSON summary."""
    pipe = subprocess.PIPE
    event_socket, child_socket = socket.socketpair()
    command = [
        *command,
        *([f"--events={child_socket.fileno()}"] if dispatcher.callbacks else []),
        "--",
        *arguments,
    ]
    with (
        event_socket,
        child_socket,
        subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=pipe,
            stderr=pipe,
            pass_fds=[child_socket.fileno()],
            env=get_trainer_environment(),
        ) as process,
    ):
        assert process.stdout is not None and process.stderr is not None
        try:
            error_message = _relay_output(process.stderr, event_socket, dispatcher)
        except BaseException:
            process.send_signal(signal.SIGINT)
            event_socket.shutdown(socket.SHUT_RDWR)
            try:
                _relay_output(process.stderr)
            finally:
                process.kill()
            raise
        # NCCL and others may also print to stdout.
        lines = [line for line in process.stdout.read().splitlines() if line.startswith(b'{"run"')]

    if process.returncode == 2:
        raise ValueError(error_message)
    if error_message or not lines:
        raise RuntimeError(error_message or f"headrace exited with status {process.returncode} and no result")
    return json.loads(lines[-1])


def _relay_output(
    stream: IO[bytes], event_socket: socket.socket | None = None, dispatcher: CallbackDispatcher | None = None
) -> str:
    """Copies progress to `sys.stderr`, which a notebook shows, and returns any error message."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    # A read may end anywhere, so this keeps an incomplete line, or all text from the error's prefix on.
    pending = ""
    with selectors.DefaultSelector() as selector:
        selector.register(stream, selectors.EVENT_READ)
        if event_socket:
            selector.register(event_socket, selectors.EVENT_READ)
        while True:
            if (
                event_socket
                and dispatcher
                and all(key.fileobj is event_socket for key, _ in selector.select())
            ):
                dispatcher.dispatch_event(event_socket)
                continue
            if not (chunk := os.read(stream.fileno(), 1 << 16)):
                break
            pending += decoder.decode(chunk)
            prefix = _ERROR_PREFIX.search(pending)
            progress_length = prefix.start() if prefix else max(map(pending.rfind, "\r\n")) + 1
            print(pending[:progress_length], end="", file=sys.stderr, flush=True)
            pending = pending[progress_length:]
    progress, *message = _ERROR_PREFIX.split(pending, maxsplit=1)
    sys.stderr.write(progress)
    return "".join(message).strip()
