"""ArcFace: a loss with its own parameters, monitored by a torchmetrics metric of the embeddings.

Usage: python arcface.py DATA_DIRECTORY
The directory contains train/ and val/, each with one subdirectory per class.
"""

import sys

import torch
from torch import nn
from torchmetrics.clustering import CalinskiHarabaszScore

import headrace as hr


class Embedder(nn.Module):
    def __init__(self, embedding_size: int) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for in_channels, out_channels in (3, 16), (16, 32), (32, 64):
            convolution = nn.Conv2d(in_channels, out_channels, 3, stride=2, padding=1, bias=False)
            self.layers.extend([convolution, nn.BatchNorm2d(out_channels), nn.ReLU()])
        self.layers.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, embedding_size)])

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return nn.functional.normalize(self.layers(images))


class ArcFace(nn.Module):
    def __init__(self, embedding_size: int, class_count: int, margin: float = 0.3, scale: float = 16) -> None:
        super().__init__()
        self.centers = nn.Parameter(torch.randn(class_count, embedding_size))
        self.margin, self.scale = margin, scale

    def forward(self, embeddings: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        angles = (embeddings @ nn.functional.normalize(self.centers).T).clamp(-0.9999, 0.9999).acos()
        angles = angles + self.margin * nn.functional.one_hot(labels, len(self.centers))
        return nn.functional.cross_entropy(self.scale * angles.cos(), labels)


if __name__ == "__main__":
    train_path, val_path = f"{sys.argv[1]}/train", f"{sys.argv[1]}/val"
    result = hr.train(
        "classify-small",
        {"data.train": train_path, "data.val": val_path, "monitor": "val/separation"},
        model=Embedder(32),
        loss=ArcFace(32, len(hr.ImageFolder(train_path).classes)),
        metrics={"separation": CalinskiHarabaszScore()},
        nproc=2,
    )
    print(result.best)
