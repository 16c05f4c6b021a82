"""The events that a run sends to the callbacks of `headrace.train`."""

from __future__ import annotations

import json
import math
import socket
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Event:
    """An event of a training run.

    `metrics` is the line of `steps.jsonl` for a "step", and otherwise the latest line of `metrics.jsonl`.
    `epoch` is the current epoch for a "step", starting at 1, and otherwise the number of completed epochs.
    `files` are the checkpoints that a "checkpoint" event reports as written, the last one first. `state` is
    "running" until the "end", and then "finished", "stopped" or "failed".
    """

    kind: Literal["start", "step", "epoch", "checkpoint", "end"]
    run: Path
    step: int
    epoch: int
    metrics: dict[str, float]
    files: tuple[Path, ...] = ()
    state: str = "running"
    _stop: Callable[[], None] = field(default=lambda: None, repr=False, compare=False)

    def stop(self) -> None:
        """Requests that the run save a checkpoint and stop. `resume=True` continues from it."""
        self._stop()


Callback = Callable[[Event], object]


class CallbackDispatcher:
    """Passes the trainer's events to the callbacks, and sends stop requests back to the trainer."""

    def __init__(self, callbacks: Iterable[Callback]) -> None:
        self.callbacks = list(callbacks)
        for callback in self.callbacks:
            if not callable(callback) or isinstance(callback, type):
                raise TypeError(
                    f"callbacks contains {callback!r}; pass a function or an object that accepts an Event"
                )
        self._receive_buffer = b""
        self._stop_requested = False
        self._latest_event: Event | None = None

    def dispatch_event(self, channel: socket.socket) -> None:
        """Reads the available bytes. The trainer sends one line of JSON, then waits for the response."""
        self._receive_buffer += channel.recv(1 << 16)
        if not self._receive_buffer.endswith(b"\n"):
            return
        message, self._receive_buffer = json.loads(self._receive_buffer), b""
        metrics = {name: math.nan if value is None else value for name, value in message["metrics"].items()}
        files = tuple(map(Path, message["files"]))
        event = Event(
            message["kind"],
            Path(message["run"]),
            message["step"],
            message["epoch"],
            metrics,
            files,
            _stop=self._request_stop,
        )
        if event.kind != "step":
            self._latest_event = event
        for callback in self.callbacks:
            callback(event)
        channel.sendall(b"s" if self._stop_requested else b"c")

    def dispatch_end(self, state: str) -> None:
        """Sends the "end" event to the callbacks, if they have received the "start" event."""
        if self._latest_event is not None:
            for callback in self.callbacks:
                callback(replace(self._latest_event, kind="end", files=(), state=state))

    def _request_stop(self) -> None:
        self._stop_requested = True
