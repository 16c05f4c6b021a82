"""Compares the CLI's first training step with that of the PyTorch reference model."""

import pytest
import reference_data
from parity import Run, assert_close


def compute_first_step(model, recipe):
    """Returns the reference model's loss terms and gradients for the first batch."""
    loss_terms = model(*next(reference_data.iterate_batches(recipe)))
    sum(loss_terms.values()).backward()
    losses = {f"train/{name}": value.item() for name, value in loss_terms.items()}
    return losses, {
        name: parameter.grad for name, parameter in model.named_parameters() if parameter.requires_grad
    }


def check_first_step(directory, recipe, model, process_count):
    run = Run(directory, recipe, "max_steps=1", process_count=process_count)
    losses, gradients = compute_first_step(model, recipe)
    assert {name: run.read_log("steps")[0][name] for name in losses} == pytest.approx(losses, rel=1e-8)
    # After one step without weight decay, SGD's momentum is the raw gradient.
    assert_close(run.get_momentum_buffers(), gradients, 1e-8)
    buffers = dict(model.named_buffers())
    assert_close({name: run.state[f"model.{name}"] for name in buffers}, buffers, 1e-8)
