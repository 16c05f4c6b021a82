"""Trains a classifier with Lightning on two processes. Lightning adds a DistributedSampler to each loader."""

import sys

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision import datasets
from torchvision.transforms import v2


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 3))
        self.batches = {"train": [], "val": []}

    def training_step(self, batch):
        self.batches["train"].append(batch)
        return nn.functional.cross_entropy(self.network(batch[0]), batch[1])

    def validation_step(self, batch):
        self.batches["val"].append(batch)
        self.log("accuracy", (self.network(batch[0]).argmax(1) == batch[1]).float().mean(), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


def make_loader(steps, **options):
    transform = v2.Compose([v2.ToImage(), *steps, v2.ToDtype(torch.float32, scale=True)])
    return DataLoader(datasets.ImageFolder(sys.argv[1], transform), batch_size=5, num_workers=1, **options)


if __name__ == "__main__":
    lightning.seed_everything(0, workers=True)
    model = Classifier()
    trainer = lightning.Trainer(
        accelerator="cpu", devices=2, strategy="ddp", max_epochs=2, logger=False, enable_checkpointing=False
    )
    trainer.fit(
        model,
        make_loader([v2.RandomResizedCrop(32)], shuffle=True),
        make_loader([v2.Resize(36), v2.CenterCrop(32)]),
    )
    torch.save(model.batches, f"batches{trainer.global_rank}.pt")
