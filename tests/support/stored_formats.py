"""Helpers that the generator of the stored-format fixtures and their tests share."""

import hashlib

import numpy as np
from safetensors.numpy import load_file
from tiny_runs import get_last_checkpoint, read_trainer_state

import headrace as hr
from headrace import transforms as T

# Each run stops in its second epoch of three steps.
STOP_STEP = 4


def get_data_overrides(root, dataset):
    return [f"data.{split}={root / 'data' / dataset / split}" for split in ("train", "val")]


def summarize_checkpoint(run):
    """Returns the trainer state, and the L2 norm of each group of tensors."""
    squared_norms = {}
    for name, tensor in load_file(get_last_checkpoint(run)).items():
        group = name.partition(".")[0]
        squared_norms[group] = squared_norms.get(group, 0) + float(np.square(tensor.astype(np.float64)).sum())
    return {
        "state": read_trainer_state(run),
        "norms": {group: squared_norm**0.5 for group, squared_norm in squared_norms.items()},
    }


def convert_to_lists(value):
    if isinstance(value, dict):
        return {key: convert_to_lists(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [convert_to_lists(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray) else value


def summarize_pack(path):
    """Returns the class names, and a hash of each sample's pixels and targets."""
    source = hr.open(path)
    loader = hr.Loader(source, [], batch_size=1, dtype="uint8", framework="numpy")
    hashes = [hashlib.sha256(repr(convert_to_lists(batch)).encode()).hexdigest()[:16] for batch in loader]
    return {"classes": list(source.classes), "hashes": hashes}


def create_loader(root):
    source = hr.open(root / "data" / "labels" / "train")
    options = {"batch_size": 4, "shuffle": True, "seed": 5, "return_index": True, "framework": "numpy"}
    return hr.Loader(source, [T.RandomCrop(8)], dtype="uint8", **options)
