"""The base class of a user's training task."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch


class Task(torch.nn.Module):
    """A model with its loss, for `headrace.train(task=...)`. Subclasses implement `compute_loss`.

    An optional `forward(images)` gives the outputs for `metrics=` and for `headrace predict`.
    """

    higher_is_better: Mapping[str, bool] = {}
    """The direction of each metric or loss term whose name does not imply one, for `monitor`."""

    def compute_loss(self, batch: Any) -> torch.Tensor | Mapping[str, torch.Tensor | float] | None:
        """Returns the mean loss of `batch`, or a dict of scalars to log, of which "loss" is minimized.

        `batch` is this process's slice of the global batch, as the loader yields it. In eval mode, the
        result is val/loss, and None omits it.
        """
        raise NotImplementedError(f"{type(self).__name__} has no compute_loss(batch); define it")

    def compute_metrics(self, batch: Any) -> Mapping[str, Any]:
        """Returns per-sample values [N] of a validation batch by name. They are averaged over the split."""
        return {}

    def on_epoch_start(self, epoch: int) -> None:
        """Runs on every process before each epoch, without gradients. `epoch` starts at 0."""

    def on_optimizer_step(self, step: int) -> None:
        """Runs on every process after each optimizer step, without gradients. `step` starts at 1."""
