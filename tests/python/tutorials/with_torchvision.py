"""Fine-tunes a classifier in the manner of torchvision's tutorials."""

import sys

import torch
from torch.utils.data import DataLoader
from torchvision import datasets, models, transforms

torch.manual_seed(0)
train_transform = transforms.Compose(
    [
        transforms.RandomResizedCrop(32),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
)
val_transform = models.ResNet18_Weights.DEFAULT.transforms(crop_size=32, resize_size=36)
train_loader = DataLoader(datasets.ImageFolder(sys.argv[1], train_transform), 8, shuffle=True, num_workers=2)
val_loader = DataLoader(datasets.ImageFolder(sys.argv[1], val_transform), 8, num_workers=2, pin_memory=False)

model = models.squeezenet1_1(num_classes=len(train_loader.dataset.classes))
optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)
train_batches = []
for _ in range(2):
    for images, labels in train_loader:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        train_batches.append((images, labels))
torch.save({"train": train_batches, "val": list(val_loader)}, "batches0.pt")
