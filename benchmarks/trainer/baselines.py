"""PyTorch baselines of a self-supervised recipe. Each timer trains for some seconds and returns samples/s."""

import itertools
import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import reference_models
import torch
import torchvision
from PIL import ImageFilter
from torch.utils import data
from torchvision.transforms import v2

Timer = Callable[[float], float]


@dataclass(frozen=True)
class BenchmarkConfig:
    recipe: dict[str, Any]
    device: str
    worker_count: int


def build_transform(spec: str | dict[str, Any]) -> Callable[[Any], Any]:
    """Returns a transform of Pillow images, which is torchvision's faster path on a CPU."""
    options = {"name": spec} if isinstance(spec, str) else dict(spec)
    name = options.pop("name")
    if name == "GaussianBlur":
        return lambda image: image.filter(ImageFilter.GaussianBlur(random.uniform(*options["sigma"])))
    if name == "RandomApply":
        options["transforms"] = [build_transform(inner_spec) for inner_spec in options["transforms"]]
    return getattr(v2, name)(**options)


class TrainingModule(torch.nn.Module):
    """The recipe's model and optimizers. It normalizes uint8 images on the device, to offload the workers."""

    def __init__(self, config: BenchmarkConfig, class_count: int, channels_last: bool) -> None:
        super().__init__()
        self.memory_format = torch.channels_last if channels_last else torch.contiguous_format
        self.model = reference_models.build_reference_model(config.recipe, 3, class_count).to(
            memory_format=self.memory_format
        )
        self.optimizers = reference_models.build_optimizers(
            self.model.to(config.device), config.recipe, fused=channels_last
        )
        normalize_spec = config.recipe["data"]["views"][0][-1]
        self.mean, self.std = (
            255 * torch.tensor(normalize_spec[key], device=config.device).view(-1, 1, 1)
            for key in ("mean", "std")
        )

    def prepare_batch(
        self, views: list[torch.Tensor], labels: torch.Tensor
    ) -> tuple[list[torch.Tensor], torch.Tensor]:
        device_views = (
            view.to(self.mean.device, non_blocking=True).contiguous(memory_format=self.memory_format)
            for view in views
        )
        return [(view - self.mean) / self.std for view in device_views], labels.to(
            self.mean.device, non_blocking=True
        )

    def compute_loss(self, batch: Any) -> torch.Tensor:
        loss_terms = self.model(*batch)
        return loss_terms["loss"] + loss_terms["probe_loss"]


def build_loader(config: BenchmarkConfig) -> tuple[data.DataLoader, int]:
    """Returns a loader of one endless epoch, so that its workers never restart, and the class count."""
    views = [
        v2.Compose([*map(build_transform, specs[:-1]), v2.PILToTensor()])
        for specs in config.recipe["data"]["views"]
    ]
    dataset = torchvision.datasets.ImageFolder(
        config.recipe["data"]["train"], lambda image: [view(image) for view in views]
    )
    sampler = data.RandomSampler(dataset, num_samples=10**9)
    batch_size = config.recipe["global_batch_size"]
    loader = data.DataLoader(
        dataset,
        batch_size,
        sampler=sampler,
        num_workers=config.worker_count,
        pin_memory=config.device == "cuda",
    )
    return loader, len(dataset.classes)


def measure_throughput(
    steps: Iterator[None], config: BenchmarkConfig, warmup_step_count: int, seconds: float
) -> float:
    synchronize = torch.get_device_module(config.device).synchronize
    for _ in itertools.islice(steps, warmup_step_count):
        pass
    synchronize()
    start_time, step_count = time.perf_counter(), 0
    while time.perf_counter() < start_time + seconds:
        next(steps)
        step_count += 1
    synchronize()
    return step_count * config.recipe["global_batch_size"] / (time.perf_counter() - start_time)


def make_pytorch_timer(
    config: BenchmarkConfig,
    *,
    uses_loader: bool = False,
    is_tuned: bool = True,
    uses_bf16: bool = False,
    is_compiled: bool = False,
) -> Timer:
    """Returns a timer of a loop over a DataLoader if `uses_loader`, and otherwise over one resident batch.

    `is_tuned` enables channels-last and fused optimizers.
    """
    loader, class_count = build_loader(
        config if uses_loader else BenchmarkConfig(config.recipe, config.device, worker_count=0)
    )
    training_module = TrainingModule(config, class_count, channels_last=is_tuned)
    if is_compiled:
        training_module.model.compile()
    resident_batch = training_module.prepare_batch(*next(iter(loader)))

    def iterate_steps() -> Iterator[None]:
        for batch in (
            itertools.starmap(training_module.prepare_batch, loader)
            if uses_loader
            else itertools.repeat(resident_batch)
        ):
            with torch.autocast(config.device, torch.bfloat16, enabled=uses_bf16):
                loss = training_module.compute_loss(batch)
            training_module.zero_grad()
            loss.backward()
            for optimizer in training_module.optimizers:
                optimizer.step()
            training_module.model.on_optimizer_step(0)
            yield

    return lambda seconds: measure_throughput(
        iterate_steps(), config, 2 if config.device == "cpu" else 8, seconds
    )


def make_lightning_timer(config: BenchmarkConfig) -> Timer:
    """Returns a timer of Lightning with bf16, channels-last and a DataLoader with torchvision transforms."""
    import lightning as pl

    loader, class_count = build_loader(config)
    # The warmup excludes the batches that the workers prefetch during startup.
    warmup_step_count = 2 * config.worker_count + 4

    class TimedModule(pl.LightningModule):
        def __init__(self, seconds: float) -> None:
            super().__init__()
            self.automatic_optimization = False
            self.training_module = TrainingModule(config, class_count, channels_last=True)
            self.seconds, self.start_time, self.throughput = seconds, 0.0, 0.0

        def configure_optimizers(self) -> Any:
            return self.training_module.optimizers

        def training_step(self, batch: Any, batch_index: int) -> None:
            self.training_module.zero_grad()
            self.manual_backward(
                self.training_module.compute_loss(self.training_module.prepare_batch(*batch))
            )
            for optimizer in self.optimizers():
                optimizer.step()
            if batch_index == warmup_step_count:
                self.start_time = time.perf_counter()
            # Workers deliver in bursts, so the timing covers the same number of batches from each worker.
            elif (
                batch_index > warmup_step_count
                and (batch_index - warmup_step_count) % config.worker_count == 0
            ):
                elapsed_seconds = time.perf_counter() - self.start_time
                self.throughput = (
                    (batch_index - warmup_step_count) * config.recipe["global_batch_size"] / elapsed_seconds
                )
                self.trainer.should_stop = elapsed_seconds > self.seconds

    def measure_training(seconds: float) -> float:
        module = TimedModule(seconds)
        pl.Trainer(
            accelerator=config.device, devices=1, precision="bf16-mixed", max_epochs=1, barebones=True
        ).fit(module, loader)
        return module.throughput

    return measure_training
