"""Trains Hugging Face backbones by name, and compares their top-1 accuracy before training with timm's.

Exit status 1 means that an accuracy differs by more than one point.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import timm
import torch
from headrace_cli import run_headrace
from PIL import Image

CLASSIFIERS = ["resnet18.a1_in1k", "vit_tiny_patch16_224.augreg_in21k_ft_in1k", "efficientnet_b0.ra_in1k"]
OTHER_TIMM_MODELS = [
    "convnext_tiny.fb_in22k_ft_in1k",
    "deit_tiny_patch16_224.fb_in1k",
    "densenet121.ra_in1k",
    "mobilenetv2_100.ra_in1k",
    "mobilenetv3_small_100.lamb_in1k",
    "regnety_002.pycls_in1k",
    "swin_tiny_patch4_window7_224.ms_in1k",
]


def compute_timm_accuracy(name: str, list_path: Path) -> float:
    model = timm.create_model(name, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=model))
    samples = [line.split() for line in list_path.read_text().splitlines()]
    with torch.no_grad():
        return sum(
            model(transform(Image.open(list_path.parent / path).convert("RGB"))[None]).argmax().item()
            == int(label)
            for path, label in samples
        ) / len(samples)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("list", type=Path, help="a file with one `path imagenet_class` line per image")
    list_path = parser.parse_args().list
    data = [f"data.train={list_path}", f"data.val={list_path}", f"data.names={list(range(1000))}"]
    differences = []
    for name in CLASSIFIERS:
        with tempfile.TemporaryDirectory() as run:
            run_headrace(
                "train",
                "finetune",
                f"backbone.weights=timm/{name}",
                *data,
                "max_steps=0",
                "eval_every=0",
                "-q",
                "--out",
                run,
            )
            actual = run_headrace("eval", run, "-q")["val/top1"]
        expected = compute_timm_accuracy(name, list_path)
        differences.append(abs(actual - expected))
        print(f"{name}: top-1 {actual:.2%}, and {expected:.2%} in timm", flush=True)

    short_run = ["data.limit=4", "global_batch_size=4", "epochs=4", "eval_every=0", "optimizer.lr=1e-3", "-q"]
    for name in [
        *(f"timm/{name}" for name in CLASSIFIERS + OTHER_TIMM_MODELS),
        "hf-hub:facebook/dinov2-small",
    ]:
        with tempfile.TemporaryDirectory() as run:
            run_headrace("train", "finetune", f"backbone.weights={name}", *data[:2], *short_run, "--out", run)
            losses = [
                json.loads(line)["train/loss"] for line in Path(run, "metrics.jsonl").read_text().splitlines()
            ]
        print(f"{name}: the loss on four images goes from {losses[0]:.2f} to {losses[-1]:.2f}", flush=True)
    return int(max(differences) > 0.01)


if __name__ == "__main__":
    sys.exit(main())
