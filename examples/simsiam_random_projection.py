"""SimSiam with a random projection of the embeddings, as a module that returns its loss.

Usage: python simsiam_random_projection.py IMAGE_DIRECTORY
"""

import sys

import torch
from torch import nn

import headrace as hr


def make_block(in_channels: int, out_channels: int) -> nn.Module:
    convolution = nn.Conv2d(in_channels, out_channels, 3, stride=2, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU())


def make_mlp(width: int, hidden_width: int) -> nn.Module:
    hidden_layers = nn.Linear(width, hidden_width, bias=False), nn.BatchNorm1d(hidden_width), nn.ReLU()
    return nn.Sequential(*hidden_layers, nn.Linear(hidden_width, width))


class SimSiam(hr.Task):
    projection: torch.Tensor

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        blocks = make_block(3, 16), make_block(16, 32), make_block(32, width)
        self.encoder = nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), make_mlp(width, width))
        self.predictor = make_mlp(width, width // 4)
        self.register_buffer("projection", torch.zeros(width, width // 2))

    def on_epoch_start(self, epoch: int) -> None:
        if epoch % 10 == 0:
            self.projection = torch.randn_like(self.projection)  # The same values on every process.

    def forward(self, x1: torch.Tensor, x2: torch.Tensor) -> torch.Tensor:
        z1, z2 = self.encoder(x1), self.encoder(x2)
        return (self.compute_distance(z1, z2) + self.compute_distance(z2, z1)) / 2

    def compute_distance(self, online: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        prediction = self.predictor(online) @ self.projection
        return -nn.functional.cosine_similarity(prediction, target.detach() @ self.projection).mean()


if __name__ == "__main__":
    overrides = {"data.train": sys.argv[1], "epochs": 30}
    result = hr.train("simclr-small", overrides, task=SimSiam(), nproc=2)
    print(f"loss {result['train/loss']:.3f}")
