"""Trains SimCLR in the manner of lightly's tutorials."""

import sys

import torch
from lightly.data import LightlyDataset
from lightly.loss import NTXentLoss
from lightly.models.modules import SimCLRProjectionHead
from lightly.transforms import SimCLRTransform, utils
from torch import nn
from torch.utils.data import DataLoader
from torchvision import transforms

torch.manual_seed(0)
val_transform = transforms.Compose(
    [transforms.Resize((32, 32)), transforms.ToTensor(), transforms.Normalize(**utils.IMAGENET_NORMALIZE)]
)
train_set = LightlyDataset(input_dir=sys.argv[1], transform=SimCLRTransform(input_size=32, vf_prob=0.5))
train_loader = DataLoader(train_set, batch_size=8, shuffle=True, drop_last=True, num_workers=2)
val_loader = DataLoader(LightlyDataset(sys.argv[1], val_transform), batch_size=8, num_workers=2)

model = nn.Sequential(nn.Conv2d(3, 16, 4, 4), nn.ReLU(), nn.Flatten(), SimCLRProjectionHead(1024, 64, 16))
optimizer, criterion = torch.optim.SGD(model.parameters(), lr=0.06), NTXentLoss()
train_batches = []
for _ in range(2):
    for batch in train_loader:
        (first_view, second_view), _, _ = batch
        optimizer.zero_grad()
        criterion(model(first_view), model(second_view)).backward()
        optimizer.step()
        train_batches.append(batch)
torch.save({"train": train_batches, "val": list(val_loader)}, "batches0.pt")
