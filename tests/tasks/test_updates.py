"""Compares complete runs with torch.optim: optimizers, schedules, accumulation, clipping and EMA."""

import math

import parity
import pytest
import reference_data
import reference_models
import torch
from parity import Run, assert_close, make_recipe
from torch.optim import lr_scheduler


def make_warmup_cosine_scheduler(optimizer):
    return lr_scheduler.LambdaLR(
        optimizer, lambda step: (step + 1) / 3 if step < 3 else (1 + math.cos(math.pi * (step - 3) / 3)) / 2
    )


# Each case runs two epochs of three batches.
CASES = {
    "lars": (
        {
            "optimizer": {"name": "lars", "lr": 0.3, "weight_decay": 0.01, "eta": 0.02},
            "schedule": {"name": "warmup_cosine", "warmup_epochs": 1},
            "ema": 0.3,
        },
        make_warmup_cosine_scheduler,
    ),
    "adamw": (
        {
            "optimizer": {
                "name": "adamw",
                "lr": 0.01,
                "weight_decay": 0.1,
                "betas": [0.8, 0.95],
                "eps": 1e-4,
            },
            "schedule": {"name": "polynomial", "power": 0.9},
            "accumulate": 2,
            "clip_norm": 0.5,
        },
        lambda optimizer: lr_scheduler.PolynomialLR(optimizer, total_iters=4, power=0.9),
    ),
    "sgd": (
        {
            "optimizer": {"name": "sgd", "lr": 0.5, "weight_decay": 0.01, "nesterov": True},
            "schedule": {"name": "multi_step", "milestones": [1], "gamma": 0.3},
            "clip_value": 0.02,
        },
        lambda optimizer: lr_scheduler.MultiStepLR(optimizer, [3], 0.3),
    ),
}


def train_reference(model, recipe, make_scheduler):
    """Returns the learning rate of each update, and the EMA of the weights."""
    optimizers = reference_models.build_optimizers(model, recipe)
    schedulers = [make_scheduler(optimizer) for optimizer in optimizers]
    ema_state = {
        name: tensor.clone() for name, tensor in model.state_dict().items() if tensor.is_floating_point()
    }
    batches = list(reference_data.iterate_batches(recipe))
    accumulation_step_count = recipe.get("accumulate", 1)
    epochs = [
        batches[start : start + parity.BATCHES_PER_EPOCH]
        for start in range(0, len(batches), parity.BATCHES_PER_EPOCH)
    ]
    accumulation_windows = [
        epoch[start : start + accumulation_step_count]
        for epoch in epochs
        for start in range(0, len(epoch), accumulation_step_count)
    ]
    learning_rates = []
    for update_index, window in enumerate(accumulation_windows):
        model.zero_grad()
        for batch in window:
            (sum(model(*batch).values()) / len(window)).backward()
        torch.nn.utils.clip_grad_value_(
            reference_models.list_main_parameters(model), recipe.get("clip_value", math.inf)
        )
        torch.nn.utils.clip_grad_norm_(
            reference_models.list_main_parameters(model), recipe.get("clip_norm", math.inf)
        )
        learning_rates.append(optimizers[0].param_groups[0]["lr"])
        for component in optimizers + schedulers:
            component.step()
        for name, tensor in ema_state.items():
            tensor.lerp_(
                model.state_dict()[name],
                1 - min(recipe.get("ema", 0), (1 + update_index) / (10 + update_index)),
            )
    return learning_rates, ema_state


@pytest.mark.parametrize("case", CASES)
def test_a_stopped_and_resumed_run_matches_pytorch(tmp_path, images, make_reference, case):
    overrides, make_scheduler = CASES[case]
    recipe = make_recipe("simclr", images, **overrides)
    Run(tmp_path, recipe, "max_steps=1", process_count=2)
    run = Run(tmp_path, recipe, process_count=1)

    model = make_reference(recipe)
    learning_rates, ema_state = train_reference(model, recipe, make_scheduler)
    assert [line["lr"] for line in run.read_log("steps")] == pytest.approx(learning_rates)
    assert_close(run.get_tensors("model."), model.state_dict(), 1e-7)
    assert_close(run.get_tensors("ema."), ema_state if "ema" in recipe else {}, 1e-7)


def test_the_plateau_schedule_matches_pytorch_across_a_resume(tmp_path, images):
    options = {"factor": 0.5, "patience": 1, "threshold": 0.01}
    recipe = make_recipe(
        "classify",
        images,
        schedule={"name": "plateau", **options},
        epochs=12,
        eval_every=1,
        precision="float32",
    )
    Run(tmp_path, recipe, "stop_at_epoch=5")
    run = Run(tmp_path, recipe)

    optimizer = torch.optim.SGD([torch.zeros(1)], lr=7 / 256)
    scheduler = lr_scheduler.ReduceLROnPlateau(optimizer, mode="max", **options)
    learning_rates = []
    for line in run.read_log("metrics"):
        learning_rates += [optimizer.param_groups[0]["lr"]] * parity.BATCHES_PER_EPOCH
        scheduler.step(line["val/top1"])
    assert len(set(learning_rates)) > 2
    assert [line["lr"] for line in run.read_log("steps")] == pytest.approx(learning_rates)
