"""SimCLR on CIFAR-10 from lightly's transform, projection head and loss, with SGD and a cosine schedule."""

import os
from pathlib import Path

import reference_models
import torch
import torchvision
from lightly.loss import NTXentLoss
from lightly.models.modules import SimCLRProjectionHead
from lightly.transforms import SimCLRTransform
from lightly.transforms.utils import IMAGENET_NORMALIZE
from lightly.utils.benchmarking.knn import knn_predict
from torch.utils.data import DataLoader
from torchvision import transforms

LEARNING_RATE_PER_SAMPLE = 0.06 / 128


def train_backbone(directory: Path, epoch_count: int, batch_size: int, device: str) -> torch.nn.Module:
    backbone, feature_count = reference_models.build_resnet({"name": "resnet18", "stem": "small"}, 3)
    model = torch.nn.Sequential(backbone, SimCLRProjectionHead(feature_count, feature_count, 128))
    model.to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(
        model.parameters(), LEARNING_RATE_PER_SAMPLE * batch_size, 0.9, weight_decay=5e-4
    )
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epoch_count)
    compute_loss = NTXentLoss()
    dataset = torchvision.datasets.ImageFolder(
        directory, SimCLRTransform(32, cj_strength=0.5, gaussian_blur=0)
    )
    worker_count = len(os.sched_getaffinity(0))
    loader = DataLoader(
        dataset, batch_size, shuffle=True, num_workers=worker_count, drop_last=True, persistent_workers=True
    )
    for _ in range(epoch_count):
        for views, _ in loader:
            with torch.autocast(device, torch.bfloat16):
                embeddings = [model(view.to(device, memory_format=torch.channels_last)) for view in views]
            optimizer.zero_grad()
            compute_loss(*(embedding.float() for embedding in embeddings)).backward()
            optimizer.step()
        scheduler.step()
    return backbone.eval()


@torch.no_grad()
def compute_features(
    backbone: torch.nn.Module, directory: Path, device: str
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the unit feature vectors and the labels."""
    transform = transforms.Compose([transforms.ToTensor(), transforms.Normalize(**IMAGENET_NORMALIZE)])
    dataset = torchvision.datasets.ImageFolder(directory, transform)
    loader = DataLoader(dataset, 512, num_workers=len(os.sched_getaffinity(0)))
    features = torch.cat([backbone(images.to(device)) for images, _ in loader])
    return torch.nn.functional.normalize(features), torch.tensor(dataset.targets, device=device)


def measure_knn_accuracy(
    backbone: torch.nn.Module, root: Path, neighbor_count: int, temperature: float, device: str
) -> float:
    bank, bank_labels = compute_features(backbone, root / "train", device)
    features, labels = compute_features(backbone, root / "test", device)
    class_count = int(bank_labels.max()) + 1
    rankings = knn_predict(features, bank.T, bank_labels, class_count, neighbor_count, temperature)
    return (rankings[:, 0] == labels).double().mean().item()
