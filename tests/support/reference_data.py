"""Loads a recipe's batches with the Python loader, for the PyTorch reference model."""

import torch
from parity import NORMALIZE, TASKS

import headrace as hr
from headrace import transforms


def build_transforms(specs):
    return [
        getattr(transforms, spec["name"])(**{key: spec[key] for key in spec if key != "name"})
        for spec in specs
    ]


def iterate_batches(recipe):
    """Yields the global batches of all epochs, in float64."""
    views = [build_transforms(specs) for specs in recipe["data"]["views"]]
    source = hr.open(recipe["data"]["train"], **TASKS[recipe["task"]["name"]].get("open", {}))
    loader = hr.Loader(
        source,
        views,
        batch_size=recipe["global_batch_size"],
        shuffle=True,
        drop_last=True,
        seed=recipe["seed"],
    )
    for _ in range(recipe["epochs"]):
        for images, labels in loader:
            yield (
                [view.double() for view in (images if isinstance(images, tuple) else [images])],
                labels.double() if torch.is_tensor(labels) and labels.is_floating_point() else labels,
            )


def list_sample_indices(recipe):
    """Returns the order of the training set in each epoch, as [epochs, samples]."""
    source = hr.open(recipe["data"]["train"])
    view = [transforms.Resize((1, 1))]
    loader = hr.Loader(
        source, view, batch_size=len(source), shuffle=True, seed=recipe["seed"], return_index=True
    )
    return torch.stack([indices for _ in range(recipe["epochs"]) for _, _, indices in loader])


def load_all_samples(path):
    images, labels = next(
        iter(hr.Loader(hr.ImageFolder(path), build_transforms([NORMALIZE]), batch_size=100))
    )
    return images.double(), labels
