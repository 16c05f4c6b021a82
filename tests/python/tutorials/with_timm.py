"""Trains a classifier with timm's dataset, RandAugment, random erasing and Mixup."""

import sys

import timm
import torch
from timm.data import Mixup, create_dataset, create_transform, resolve_data_config
from timm.loss import SoftTargetCrossEntropy
from timm.optim import create_optimizer_v2
from torch.utils.data import DataLoader

torch.manual_seed(0)
model = timm.create_model("test_resnet", num_classes=3)
config = resolve_data_config({"input_size": (3, 32, 32)}, model=model)
train_set, val_set = (create_dataset("", sys.argv[1]) for _ in range(2))
train_set.transform = create_transform(
    **config, is_training=True, auto_augment="rand-m9-mstd0.5-inc1", re_prob=0.25, re_mode="pixel"
)
val_set.transform = create_transform(**config)
train_loader = DataLoader(train_set, batch_size=8, shuffle=True, num_workers=2, drop_last=True)
val_loader = DataLoader(val_set, batch_size=8, num_workers=2)

optimizer = create_optimizer_v2(model, "adamw", lr=0.001)
mixup, criterion = Mixup(0.8, 1.0, num_classes=3), SoftTargetCrossEntropy()
train_batches = []
for _ in range(2):
    for images, labels in train_loader:
        mixed_images, soft_labels = mixup(images, labels)
        optimizer.zero_grad()
        criterion(model(mixed_images), soft_labels).backward()
        optimizer.step()
        train_batches.append((images, labels))
torch.save({"train": train_batches, "val": list(val_loader)}, "batches0.pt")
