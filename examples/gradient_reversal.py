"""Domain-adversarial training with a custom autograd.Function. Grayscale images are the target domain.

Usage: python gradient_reversal.py DATA_DIRECTORY
The directory contains train/ and val/, each with one subdirectory per class.
"""

import sys
from typing import Any

import torch
from torch import nn
from torch.nn.functional import cross_entropy, softplus

import headrace as hr


class ReverseGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, features: torch.Tensor, strength: float) -> torch.Tensor:
        context.strength = strength
        return features.clone()

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None]:
        return -context.strength * gradients[0], None


class DomainAdversarialTask(hr.Task):
    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Conv2d(3, 32, 5, stride=2, bias=False), nn.BatchNorm2d(32), nn.ReLU())
        self.encoder.extend([nn.AdaptiveAvgPool2d(2), nn.Flatten()])
        self.classifier, self.discriminator = nn.Linear(128, class_count), nn.Linear(128, 1)

    def on_epoch_start(self, epoch: int) -> None:
        self.strength = min(1.0, (epoch + 1) / 10)

    def compute_loss(self, batch: Any) -> dict[str, torch.Tensor]:
        images, labels = batch
        source, target = self.encoder(images), self.encoder(images.mean(1, keepdim=True).expand_as(images))
        scores = self.discriminator(ReverseGradient.apply(torch.stack([source, target]), self.strength))
        domain_loss = (softplus(scores[0]) + softplus(-scores[1])).mean() / 2
        return {
            "loss": cross_entropy(self.classifier(source), labels) + domain_loss,
            "domain_loss": domain_loss,
        }

    def compute_metrics(self, batch: Any) -> dict[str, torch.Tensor]:
        images, labels = batch
        logits = self.classifier(self.encoder(images.mean(1, keepdim=True).expand_as(images)))
        return {"target_accuracy": logits.argmax(1) == labels}


if __name__ == "__main__":
    overrides = {"data.train": f"{sys.argv[1]}/train", "data.val": f"{sys.argv[1]}/val"}
    task = DomainAdversarialTask(len(hr.ImageFolder(overrides["data.train"]).classes))
    print(hr.train("classify-small", overrides | {"monitor": "val/target_accuracy"}, task=task, nproc=2).best)
