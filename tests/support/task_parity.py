"""Helpers that train a user's task or loss with headrace and with a plain single-process PyTorch loop."""

import copy
import os
import signal
from pathlib import Path

import pytest
import torch
from parity import compute_distance
from safetensors.torch import load_file
from tiny_runs import get_last_checkpoint, is_alive, list_child_pids, read_log, wait_until

import headrace as hr
from headrace import transforms

BATCH_SIZE, SEED, LEARNING_RATE, MOMENTUM = 7, 3, 1e-3, 0.9
NORMALIZE = {"name": "Normalize", "mean": 0.5, "std": 0.25}
VIEW = [{"name": "RandomResizedCrop", "size": 24}, {"name": "RandomHorizontalFlip"}, NORMALIZE]
PARITY_OVERRIDES = {
    "optimizer": {"name": "sgd", "lr": LEARNING_RATE, "lr_scaling": "none", "momentum": MOMENTUM},
    "schedule": {"name": "constant"},
    "global_batch_size": BATCH_SIZE,
    "epochs": 2,
    "seed": SEED,
    "precision": "float64",
    "device": "cpu",
    "threads": 1,
    "eval_every": 1,
    "log_every": 1,
}


def make_overrides(directory, views=(VIEW,), **overrides):
    data = {"data.train": directory / "train", "data.val": directory / "val", "data.views": list(views)}
    return PARITY_OVERRIDES | data | {"data.val_views": [NORMALIZE]} | overrides


def make_loader(path, views, **options):
    views = [
        [getattr(transforms, spec["name"])(**{k: v for k, v in spec.items() if k != "name"}) for spec in view]
        for view in views
    ]
    options = {"batch_size": BATCH_SIZE, "shuffle": True, "drop_last": True, "seed": SEED} | options
    return hr.Loader(hr.open(path), views if len(views) > 1 else views[0], **options)


def convert_to_float64(batch):
    if isinstance(batch, tuple):
        return tuple(map(convert_to_float64, batch))
    return batch.double() if batch.is_floating_point() else batch


def train_reference(module, compute_loss, loader, epoch_count=2):
    """Trains a float64 copy of `module` with torch.optim. Returns it and the loss of each step."""
    module = copy.deepcopy(module).double()
    optimizer = torch.optim.SGD(module.parameters(), LEARNING_RATE, MOMENTUM)
    losses = []
    for epoch in range(epoch_count):
        with torch.no_grad():
            getattr(module, "on_epoch_start", lambda _: None)(epoch)
        for batch in loader:
            loss = compute_loss(module, convert_to_float64(batch))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
            with torch.no_grad():
                getattr(module, "on_optimizer_step", lambda _: None)(len(losses))
    return module, losses


def read_tensors(run, prefix):
    tensors = load_file(get_last_checkpoint(run))
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}


def assert_matches_reference(run, initial_module, reference, losses, prefix="model.model."):
    """Compares the losses, the buffers and the total update of the parameters, which sums the gradients."""
    assert [line["train/loss"] for line in read_log(run, "steps.jsonl")] == pytest.approx(losses, rel=1e-8)
    tensors = read_tensors(run, prefix)
    initial_values = dict(initial_module.named_parameters())
    actual_updates, expected_updates = (
        {name: values[name].detach() - value.detach() for name, value in initial_values.items()}
        for values in (tensors, dict(reference.named_parameters()))
    )
    assert compute_distance(actual_updates, expected_updates) < 1e-8
    for name, buffer in reference.named_buffers():
        torch.testing.assert_close(tensors[name], buffer, rtol=1e-8, atol=1e-12, msg=name)


def make_kill_callback(step):
    """Returns a callback that sends SIGKILL to all processes of the run when it has trained `step` steps."""

    def kill_run(event):
        if event.kind != "step" or event.step != step:
            return
        (launcher_pid,) = (
            pid
            for pid in list_child_pids(os.getpid())
            if f"--out={event.run}".encode() in Path(f"/proc/{pid}/cmdline").read_bytes()
        )
        pids = [*list_child_pids(launcher_pid), launcher_pid]
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not any(map(is_alive, pids)))

    return kill_run
