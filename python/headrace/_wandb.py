"""A callback that logs a run to Weights & Biases."""

from __future__ import annotations

import json
import secrets
import socket
import sys
from typing import Any

from ._callbacks import CallbackDispatcher, Event


class WandbCallback:
    """Logs the recipe, and every line of `steps.jsonl` and `metrics.jsonl` against the step. At the end, it
    logs the images of the report.

    `name` defaults to the name of the run directory. Other `options` go to `wandb.init`, such as
    `mode="offline"`. A resumed run continues the same W&B run. `run` is the W&B run, from the "start" event
    on.
    """

    def __init__(
        self, name: str | None = None, project: str | None = None, entity: str | None = None, **options: Any
    ) -> None:
        import wandb

        self._wandb: Any = wandb
        self._options = {"name": name, "project": project, "entity": entity, **options}
        self.run: Any = None

    def __call__(self, event: Event) -> None:
        if event.kind == "start":
            self._start_run(event)
        elif event.kind == "step":
            values = {
                key: value for key, value in event.metrics.items() if key not in ("step", "epoch", "time")
            }
            self.run.log(
                {"step": event.step}
                | {f"step/{key.removeprefix('train/')}": value for key, value in values.items()}
            )
        elif event.kind == "epoch":
            self.run.log({key: value for key, value in event.metrics.items() if key != "time"})
        elif event.kind == "end" and self.run is not None:
            self._log_images(event)
            self.run.finish(exit_code=int(event.state == "failed"))

    def _log_images(self, event: Event) -> None:
        captions_path = event.run / "samples/captions.json"
        if event.state == "failed" or not captions_path.exists():
            return
        for group, captions in json.loads(captions_path.read_bytes()).items():
            images = [
                self._wandb.Image(str(captions_path.with_name(name)), caption=text)
                for name, text in captions.items()
            ]
            self.run.log({"step": event.step, group: images})

    def _start_run(self, event: Event) -> None:
        import yaml  # type: ignore[import-untyped]

        id_path = event.run / "wandb_id.txt"
        options = {key: value for key, value in self._options.items() if value is not None}
        run_id = options.pop("id", None) or (
            id_path.read_text().strip() if id_path.exists() else secrets.token_hex(6)
        )
        id_path.write_text(run_id + "\n")
        recipe = yaml.safe_load((event.run / "recipe.yaml").read_text(encoding="utf-8"))
        # A separate W&B run is created, so that one that the caller has open is neither reused nor finished.
        defaults = {"name": event.run.name, "dir": event.run, "resume": "allow", "reinit": "create_new"}
        self.run = self._wandb.init(
            id=run_id, config=recipe | options.pop("config", {}), **(defaults | options)
        )
        # W&B's built-in step cannot decrease, but the training step does when a killed run is resumed.
        self.run.define_metric("*", step_metric="step")


def main(options_json: str) -> None:
    """Logs the events that the trainer sends over standard input, for a recipe with `wandb`."""
    try:
        callback = WandbCallback(**json.loads(options_json))
        runs = set()
        dispatcher = CallbackDispatcher([callback, lambda event: runs.add(event.run)])
        with socket.socket(fileno=sys.stdin.fileno()) as channel:
            while channel.recv(1, socket.MSG_PEEK):
                dispatcher.dispatch_event(channel)
        for run in runs:
            state = json.loads((run / "run.json").read_bytes())["state"]
            dispatcher.dispatch_end("failed" if state == "running" else state)
    except ModuleNotFoundError as error:
        sys.exit(f"wandb: {error.name} is missing; install it with `pip install 'headrace[wandb]'`")
    except Exception as error:
        sys.exit(f"wandb: logging has stopped: {error}")
