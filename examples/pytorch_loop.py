"""A plain PyTorch loop. Usage: python pytorch_loop.py IMAGE_DIRECTORY"""

import sys

import torch
from torch import nn

import headrace as hr
from headrace import transforms as T

dataset = hr.ImageFolder(sys.argv[1])
train_set, val_set = hr.random_split(dataset, [0.8, 0.2])
normalize = T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
device = "cuda" if torch.cuda.is_available() else "cpu"

augmentations = [T.RandomResizedCrop(32, scale=(0.5, 1)), T.RandomHorizontalFlip(), normalize]
train_loader = hr.Loader(train_set, augmentations, batch_size=16, shuffle=True, device=device)
val_loader = hr.Loader(val_set, [T.Resize(36), T.CenterCrop(32), normalize], batch_size=64, device=device)

torch.manual_seed(0)
model = nn.Sequential(
    nn.Conv2d(3, 32, 5, stride=2),
    nn.ReLU(),
    nn.AdaptiveAvgPool2d(4),
    nn.Flatten(),
    nn.Linear(32 * 4 * 4, len(dataset.classes)),
).to(device)
optimizer = torch.optim.Adam(model.parameters(), 3e-3)

for epoch in range(4):
    for batch, labels in train_loader:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(batch), labels).backward()
        optimizer.step()
    with torch.no_grad():
        correct_count = sum((model(batch).argmax(1) == labels).sum().item() for batch, labels in val_loader)
    print(f"epoch {epoch}: accuracy {correct_count / len(val_set):.3f}")
