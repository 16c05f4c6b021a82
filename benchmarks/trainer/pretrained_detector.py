"""Compares DETR's boxes through headrace and through transformers' processor, and then fine-tunes it.

Exit status 1 means that a box has an IoU of 0.95 or less with its counterpart.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from headrace_cli import run_headrace
from PIL import Image
from torchvision.ops import box_iou, clip_boxes_to_image

import headrace as hr

MODEL_NAME = "facebook/detr-resnet-50"
MIN_SCORE = 0.9


def compare_boxes(data_path: Path, image_paths: list[Path]) -> float:
    """Returns the lowest IoU of a confident box of transformers with headrace's box of the same class."""
    model = transformers.AutoModelForObjectDetection.from_pretrained(MODEL_NAME)
    processor = transformers.AutoImageProcessor.from_pretrained(MODEL_NAME)
    # The dataset only supplies the class list.
    class_names = [
        name if name != "N/A" else f"unused {label}" for label, name in sorted(model.config.id2label.items())
    ]
    overrides = [
        f"model=hf-hub:{MODEL_NAME}",
        f"data.train={data_path}",
        f"data.names={json.dumps(class_names)}",
    ]
    with tempfile.TemporaryDirectory() as run:
        run_headrace(
            "train", "finetune-detect", *overrides, "max_steps=0", "eval_every=0", "-q", "--out", run
        )
        results = hr.load_model(run).predict(image_paths, min_score=0.5)
    ious = []
    for path, actual in zip(image_paths, results, strict=True):
        image = Image.open(path).convert("RGB")
        with torch.no_grad():
            outputs = model(**processor(image, return_tensors="pt"))
        (expected,) = processor.post_process_object_detection(outputs, MIN_SCORE, [image.size[::-1]])
        pair_ious = box_iou(
            clip_boxes_to_image(expected["boxes"], image.size[::-1]), torch.from_numpy(actual["boxes"])
        )
        pair_ious *= expected["labels"][:, None] == torch.from_numpy(actual["labels"])
        ious += [max(row, default=0) for row in pair_ious.tolist()]
    print(
        f"{len(ious)} boxes in {len(image_paths)} images, with an IoU of at least {min(ious):.4f}", flush=True
    )
    return min(ious)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a directory tree of JPEG photos")
    parser.add_argument("data", type=Path, help="the data.yaml of a detection dataset")
    parser.add_argument("--images", type=int, default=8, help="the number of photos to compare")
    arguments = parser.parse_args()
    paths = sorted(path for path in arguments.photos.rglob("*") if path.is_file())
    min_iou = compare_boxes(arguments.data, paths[:: len(paths) // arguments.images][: arguments.images])
    overrides = [
        f"model=hf-hub:{MODEL_NAME}",
        f"data.train={arguments.data}",
        "data.image_size=256",
        "data.limit=48",
    ]
    with tempfile.TemporaryDirectory() as run:
        run_headrace("train", "finetune-detect", *overrides, "epochs=5", "eval_every=0", "-q", "--out", run)
        lines = Path(run, "metrics.jsonl").read_text().splitlines()
    print("loss by epoch:", ", ".join(f"{json.loads(line)['train/loss']:.2f}" for line in lines))
    return int(min_iou <= 0.95)


if __name__ == "__main__":
    sys.exit(main())
