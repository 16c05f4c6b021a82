"""Lightning on two processes. Usage: python lightning_ddp.py IMAGE_DIRECTORY

The loader is created before the processes exist, and detects its rank when the first epoch starts. It needs
no sampler, and Lightning's checkpoints store its position.
"""

import sys

import lightning
import torch
from torch import nn

import headrace as hr
from headrace import transforms as T


class Classifier(lightning.LightningModule):
    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.model = nn.Sequential(
            nn.Conv2d(3, 32, 5, stride=2),
            nn.ReLU(),
            nn.AdaptiveAvgPool2d(4),
            nn.Flatten(),
            nn.Linear(32 * 4 * 4, class_count),
        )
        self.seen_indices: list[int] = []

    def training_step(self, batch: tuple[torch.Tensor, ...]) -> torch.Tensor:
        images, labels, indices = batch
        self.seen_indices += indices.tolist()
        return nn.functional.cross_entropy(self.model(images), labels)

    def on_train_epoch_end(self) -> None:
        indices_by_rank: list[list[int]] = [[] for _ in range(self.trainer.world_size)]
        torch.distributed.all_gather_object(indices_by_rank, self.seen_indices)
        self.seen_indices = []
        seen_indices = [index for indices in indices_by_rank for index in indices]
        counts = f"{len(seen_indices)} samples, {len(set(seen_indices))} distinct"
        self.print(f"epoch {self.current_epoch}: step {self.global_step}, {counts}")

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 3e-3)


if __name__ == "__main__":
    source = hr.ImageFolder(sys.argv[1])
    augmentations = [
        T.RandomResizedCrop(32, scale=(0.5, 1)),
        T.RandomHorizontalFlip(),
        T.Normalize(0.5, 0.25),
    ]
    loader = hr.Loader(source, augmentations, batch_size=8, shuffle=True, return_index=True)
    trainer = lightning.Trainer(
        accelerator="cpu", devices=2, strategy="ddp", max_epochs=4, logger=False, enable_progress_bar=False
    )
    trainer.fit(Classifier(len(source.classes)), loader)
