"""Times `hr.load_model(run).predict` next to ONNX Runtime with Pillow, from JPEG files to final results."""

import argparse
import functools
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from headrace_cli import EXECUTABLE, run_headrace
from numpy.typing import NDArray
from PIL import Image, ImageOps
from torchvision.ops import batched_nms

import headrace as hr

_PHOTOS = ("finetune-imagenet100", "data.train={data}/photos", "data.val=null")
_MASKS = ("data.train={data}/camvid/val", "data.val=null", "task.ignore_index=11")
# The recipe with its overrides, and the glob of the images.
WORKLOADS = {
    "resnet18": ((*_PHOTOS, "backbone={{name: resnet18, weights: null}}"), "photos/*/*"),
    "mobilenetv3": ((*_PHOTOS, "backbone={{name: mobilenetv3_large, weights: null}}"), "photos/*/*"),
    "vit_tiny": ((*_PHOTOS, "backbone={{name: vit_tiny, weights: null}}"), "photos/*/*"),
    "segment": (("segment-small", *_MASKS), "camvid/val/images/*"),
    "detect": (("detect-small", "data.train={data}/bccd/data.yaml"), "bccd/images/val/*"),
    "text": (
        ("text-crnn", "data.train={data}/lines/val", "data.val=null", "monitor=null"),
        "lines/val/*.png",
    ),
}


class OnnxPredictor:
    """Applies an export's metadata as a user's script would."""

    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        self._session = onnxruntime.InferenceSession(path, options)
        metadata = self._session.get_modelmeta().custom_metadata_map
        self._transforms = json.loads(metadata["preprocessing"])
        self._task_name = json.loads(metadata["task"])["name"]

    def predict(self, paths: list[Path]) -> list[Any]:
        images = [Image.open(path) for path in paths]
        views = [self._preprocess_image(image.convert("RGB")) for image in images]
        if self._task_name == "text":
            # Padding lines to one width would cost more than batching saves.
            outputs = (
                self._session.run(None, {"images": view[None], "widths": np.array(view.shape[2:])})
                for view in views
            )
            return [logits[0].argmax(1) for logits, _ in outputs]
        outputs = self._session.run(None, {"images": np.stack(views)})
        if self._task_name == "segment":
            return [
                Image.fromarray(logits.argmax(0).astype(np.uint8)).resize(
                    image.size, Image.Resampling.NEAREST
                )
                for logits, image in zip(outputs[0], images, strict=True)
            ]
        if self._task_name == "detect":
            return [self._select_boxes(boxes, scores) for boxes, scores in zip(*outputs, strict=True)]
        return list(outputs[1].argmax(1))

    @staticmethod
    def _select_boxes(boxes: NDArray[Any], scores: NDArray[Any]) -> Any:
        rows, labels = np.nonzero(scores > 0.25)
        return batched_nms(*map(torch.from_numpy, (boxes[rows], scores[rows, labels], labels)), 0.7)

    def _preprocess_image(self, image: Image.Image) -> NDArray[Any]:
        for transform in self._transforms:
            name, size = transform["name"], transform.get("size")
            if name in ("Resize", "ResizeHeight"):
                scale = size / min(image.size) if size else transform["height"] / image.height
                image = image.resize(
                    (int(image.width * scale), round(image.height * scale)), Image.Resampling.BILINEAR
                )
            elif name == "CenterCrop":
                left, top = (image.width - size) // 2, (image.height - size) // 2
                image = image.crop((left, top, left + size, top + size))
            elif name == "Letterbox":
                image = ImageOps.pad(image, (size, size), Image.Resampling.BILINEAR, (114,) * 3)
            elif name == "Grayscale":
                image = image.convert("L")
        mean, std = (np.float32(self._transforms[-1][key]) * 255 for key in ("mean", "std"))
        return ((np.atleast_3d(image) - mean) / std).transpose(2, 0, 1)


def measure_seconds(predict: Callable[[list[Path]], Any], paths: list[Path], batch_size: int) -> float:
    """Returns the time per image. The pause lets the other library's threads stop spinning."""
    time.sleep(0.3)
    start_time = time.perf_counter()
    for index in range(0, len(paths), batch_size):
        predict(paths[index : index + batch_size])
    return (time.perf_counter() - start_time) / len(paths)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a directory with photos/, camvid/, bccd/ and lines/")
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--runs", type=Path, help="a directory that keeps the runs between invocations")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        for name in arguments.only:
            overrides, pattern = WORKLOADS[name]
            run = (arguments.runs or Path(temporary_directory)) / name
            if not run.exists():
                overrides = [text.format(data=arguments.data.resolve()) for text in overrides]
                run_headrace(
                    "train",
                    *overrides,
                    "max_steps=0",
                    "eval_every=0",
                    "global_batch_size=64",
                    "-q",
                    "--out",
                    str(run),
                )
                subprocess.run([EXECUTABLE, "export", run, run / "model.onnx", "-q"], check=True)
            paths = sorted(arguments.data.glob(pattern))[:64]
            predictors = [hr.load_model(run, device="cpu").predict, OnnxPredictor(run / "model.onnx").predict]
            for batch_size, selected_paths in ((1, paths[:16]), (64, paths)):
                measure = functools.partial(measure_seconds, paths=selected_paths, batch_size=batch_size)
                # The first round is a warm-up.
                rounds = [list(map(measure, predictors)) for _ in range(arguments.rounds + 1)][1:]
                milliseconds = [1000 * statistics.median(times) for times in zip(*rounds, strict=True)]
                ratio = statistics.median(baseline / actual for actual, baseline in rounds)
                times = f"{milliseconds[0]:.1f} ms, baseline {milliseconds[1]:.1f} ms"
                print(f"{name}, batch {batch_size}: {times}, {ratio:.2f}x", flush=True)


if __name__ == "__main__":
    main()
