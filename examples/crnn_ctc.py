"""A CRNN with its own Dataset and collate function. Usage: python crnn_ctc.py IMAGE_DIRECTORY"""

import sys
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import nn
from torchvision.transforms.functional import to_tensor

import headrace as hr

HEIGHT, MAX_WIDTH, STRIDE = 32, 128, 4


class DigitLines(torch.utils.data.Dataset[Any]):
    """Each image shows a number, and is named DIGITS_ANYTHING.png."""

    def __init__(self, directory: str) -> None:
        self.paths = sorted(Path(directory).resolve().glob("*.png"))

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        image = Image.open(self.paths[index]).convert("L")
        image = image.resize((min(MAX_WIDTH, image.width * HEIGHT // image.height), HEIGHT))
        digits = self.paths[index].name.split("_")[0]
        return to_tensor(image), torch.tensor([int(digit) + 1 for digit in digits])


def collate_lines(samples: list[Any]) -> tuple[torch.Tensor, ...]:
    """Pads to a fixed width, so that a sample's input does not depend on the rest of its batch."""
    images = torch.stack([nn.functional.pad(image, (0, MAX_WIDTH - image.shape[2])) for image, _ in samples])
    mask = torch.stack([torch.arange(MAX_WIDTH) < image.shape[2] for image, _ in samples])
    return images, mask, nn.utils.rnn.pad_sequence([text for _, text in samples], batch_first=True)


class Crnn(hr.Task):
    def __init__(self) -> None:
        super().__init__()
        self.cnn = nn.Sequential(nn.Conv2d(1, 16, 5, STRIDE, 2, bias=False), nn.BatchNorm2d(16), nn.ReLU())
        self.lstm, self.head = nn.LSTM(16 * HEIGHT // STRIDE, 48, bidirectional=True), nn.Linear(96, 11)

    def forward(self, images: torch.Tensor, mask: torch.Tensor) -> Any:
        columns = self.cnn(images).flatten(1, 2) * mask[:, None, ::STRIDE]
        return self.head(self.lstm(columns.permute(2, 0, 1))[0]).log_softmax(2)

    def compute_loss(self, batch: Any) -> torch.Tensor:
        images, mask, texts = batch
        return nn.functional.ctc_loss(self(images, mask), texts, mask[:, ::STRIDE].sum(1), (texts > 0).sum(1))


if __name__ == "__main__":
    loader = torch.utils.data.DataLoader(DigitLines(sys.argv[1]), 32, shuffle=True, collate_fn=collate_lines)
    print(hr.train("classify-small", {"epochs": 20}, task=Crnn(), train_data=loader, nproc=2)["train/loss"])
