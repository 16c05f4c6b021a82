"""The trainers that custom_models.py times. Each trains one timm classifier, and prints each step's loss.

All use the same initial weights, augmentation, AdamW and channels-last. PyTorch's AdamW is fused, and its
DataLoader passes uint8 images, which are normalized as a batch.
"""

import json
import logging
import math
import sys
import warnings
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
from torch.nn import functional
from torchvision.transforms import v2

IMAGE_SIZE, LEARNING_RATE = 224, 1e-4
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def report_step(loss: float) -> None:
    print(json.dumps({"loss": loss}), flush=True)


def train_with_headrace(model: torch.nn.Module, options: dict[str, Any]) -> None:
    """Also verifies the first step's loss against PyTorch's on the same batch."""
    import headrace as hr

    if "build" in options:
        hr._train.find_executable = lambda: f"{options['build']}/bin/headrace"
    view = {"RandomResizedCrop": {"size": IMAGE_SIZE}, "RandomHorizontalFlip": {}}
    view["Normalize"] = {"mean": MEAN, "std": STD}
    transforms = [getattr(hr.transforms, name)(**arguments) for name, arguments in view.items()]
    loader = hr.Loader(
        hr.ImageFolder(options["images"]), transforms, batch_size=options["batch_size"], shuffle=True, seed=0
    )
    images, labels = next(iter(loader))
    with torch.no_grad():
        expected_loss = functional.cross_entropy(model(images), labels).item()

    def on_event(event: hr.Event) -> None:
        if event.kind != "step":
            return
        loss = event.metrics["train/loss"]
        if event.step == 1 and not math.isclose(loss, expected_loss, rel_tol=1e-4):
            raise RuntimeError(f"the first loss is {loss}, but PyTorch's is {expected_loss}")
        report_step(loss)

    recipe = {
        "task": {"name": "classify", "label_smoothing": 0},
        "data": {
            "train": options["images"],
            "views": [{"name": name, **arguments} for name, arguments in view.items()],
            "cache": False,
        },
        "optimizer": {"name": "adamw", "lr": LEARNING_RATE},
        "schedule": "constant",
        "global_batch_size": options["batch_size"],
        "device": "cpu",
        "log_every": 1,
        "eval_every": 0,
    }
    recipe_path = Path(f"{options['output_directory']}.yaml")
    recipe_path.write_text(json.dumps(recipe | ({"compile": True} if options.get("compile") else {})))
    hr.train(
        recipe_path, model=model, callbacks=[on_event], nproc=1, out=options["output_directory"], quiet=True
    )


def build_dataloader(options: dict[str, Any]) -> torch.utils.data.DataLoader:
    transform = v2.Compose([v2.RandomResizedCrop(IMAGE_SIZE), v2.RandomHorizontalFlip(), v2.PILToTensor()])
    return torch.utils.data.DataLoader(
        torchvision.datasets.ImageFolder(options["images"], transform),
        options["batch_size"],
        shuffle=True,
        drop_last=True,
        num_workers=options["worker_count"],
        persistent_workers=options["worker_count"] > 0,
    )


def compute_loss(model: Any, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    mean, std = (255 * torch.tensor(values).view(-1, 1, 1) for values in (MEAN, STD))
    images = images.to(torch.float32, memory_format=torch.channels_last).sub_(mean).div_(std)
    return functional.cross_entropy(model(images), labels)


def build_optimizer(model: torch.nn.Module) -> torch.optim.Optimizer:
    return torch.optim.AdamW(model.parameters(), LEARNING_RATE, fused=True)


def train_with_lightning(model: torch.nn.Module, options: dict[str, Any]) -> None:
    import lightning

    class Classifier(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def training_step(self, batch: Any) -> torch.Tensor:
            return compute_loss(self.model, *batch)

        def on_train_batch_end(self, outputs: Any, *_: Any) -> None:
            report_step(outputs["loss"].item())

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return build_optimizer(self.model)

    logging.disable(logging.INFO)
    warnings.simplefilter("ignore")
    lightning.Trainer(accelerator="cpu", max_epochs=1, barebones=True).fit(
        Classifier(), build_dataloader(options)
    )


def train_with_compiled_loop(model: torch.nn.Module, options: dict[str, Any]) -> None:
    optimizer, compiled_model = build_optimizer(model), torch.compile(model)
    for images, labels in build_dataloader(options):
        loss = compute_loss(compiled_model, images, labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        report_step(loss.item())


def main() -> None:
    options = json.loads(sys.argv[1])
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    model = timm.create_model(options["model"], num_classes=len(list(Path(options["images"]).iterdir())))
    trainers = {
        "headrace": train_with_headrace,
        "lightning": train_with_lightning,
        "compiled_loop": train_with_compiled_loop,
    }
    trainers[options["trainer"]](model.to(memory_format=torch.channels_last), options)


if __name__ == "__main__":
    main()
