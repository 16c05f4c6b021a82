"""Datasets and transform functions as users write them, and factories of them for recipes."""

import os
import random
import signal
from pathlib import Path

import numpy as np
import torch
from PIL import Image


class RawPhotos:
    """Pillow images from class directories, in ImageFolder's order and without class names."""

    def __init__(self, root):
        self.paths = sorted(Path(root).glob("*/*.png"))

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return Image.open(self.paths[index]), int(self.paths[index].parent.name)


class AugmentedPhotos(RawPhotos):
    """Draws from every kind of generator. Its own has no seed, as in Albumentations."""

    def __init__(self, root, view_count=1):
        super().__init__(root)
        self.view_count = view_count
        self.generator = np.random.default_rng()

    def augment_image(self, image):
        pixels = torch.tensor(np.asarray(image)).permute(2, 0, 1) / 255
        return pixels * random.uniform(0.5, 1) + np.random.rand() + self.generator.random() + torch.rand(24)

    def __getitem__(self, index):
        image, label = super().__getitem__(index)
        views = [self.augment_image(image) for _ in range(self.view_count)]
        return views if self.view_count > 1 else views[0], label


class FaultyPhotos(AugmentedPhotos):
    """Fails at index 4, which opening the dataset does not read."""

    classes = tuple("abcdef")

    def __init__(self, root, fault):
        super().__init__(root)
        self.fault = fault

    def __getitem__(self, index):
        image, label = super().__getitem__(index)
        if index == 4 and self.fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if index == 4 and self.fault == "raise":
            raise KeyError("missing record")
        return image, 6 if index == 4 and self.fault == "label" else label


def invert_image(image, generator):
    return 255 - image


def get_invert_function():
    return invert_image


def make_noise_function(sigma):
    def add_noise(image, generator):
        return np.clip(image + generator.normal(0, sigma, image.shape), 0, 255).astype(np.uint8)

    return add_noise
