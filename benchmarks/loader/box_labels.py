"""Times opening annotations of COCO's size, or checks that a dataset's VOC and YOLO boxes agree."""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import headrace as hr

IMAGE_COUNT, BOXES_PER_IMAGE = 118_287, 7
OPEN_IMPORTS = {
    "headrace": "from headrace import open",
    "pycocotools": "from pycocotools.coco import COCO as open",
}
# The script runs in a subprocess, so that the peak memory includes only the imports and open().
TIMING_SCRIPT = """
import re, sys, time
start_time = time.perf_counter()
open(sys.argv[1])
seconds = time.perf_counter() - start_time
with __builtins__.open("/proc/self/status") as status:
    print(f"{seconds:.1f} s, {int(re.search(r'VmHWM:(.*)kB', status.read())[1]) / 1024:,.0f} MB peak")
"""


def write_coco(directory: Path) -> Path:
    """Writes a file like instances_train2017.json, most of which is polygons."""
    rng, path = random.Random(0), directory / "instances.json"
    polygons = [
        json.dumps([round(rng.uniform(0, 480), 2) for _ in range(2 * point_count)])
        for point_count in range(4, 52)
    ]
    images = [{"file_name": f"{i:012}.jpg", "height": 480, "width": 640, "id": i} for i in range(IMAGE_COUNT)]
    (directory / images[0]["file_name"]).touch()
    with path.open("w") as file:
        file.write(f'{{"images": {json.dumps(images)}, "annotations": [')
        for i in range(IMAGE_COUNT * BOXES_PER_IMAGE):
            file.write(
                f'{", " if i else ""}{{"segmentation": [{rng.choice(polygons)}], '
                '"area": 702.10574, "iscrowd": 0, '
                f'"image_id": {rng.randrange(IMAGE_COUNT)}, "bbox": [{i % 400}.07, 95.93, 38.65, 28.67], '
                f'"category_id": {i % 80}, "id": {i}}}'
            )
        file.write(f'], "categories": {json.dumps([{"id": i, "name": str(i)} for i in range(80)])}}}')
    return path


def write_yolo(directory: Path) -> Path:
    text = "".join(f"{label} 0.479492 0.688771 0.255609 0.395500\n" for label in range(BOXES_PER_IMAGE))
    for name in ("images", "labels"):
        (directory / name).mkdir()
    for i in range(IMAGE_COUNT):
        (directory / f"images/{i:012}.jpg").touch()
        (directory / f"labels/{i:012}.txt").write_text(text)
    return directory


def time_opening(title: str, library: str, path: Path) -> None:
    command = [sys.executable, "-W", "ignore", "-c", OPEN_IMPORTS[library] + TIMING_SCRIPT, path]
    print(f"{title}, {library}: {subprocess.check_output(command, text=True).splitlines()[-1]}", flush=True)


def compare_formats(root: Path) -> None:
    for split in ("train", "val"):
        voc_source, yolo_source = (hr.open(root, format, split=split) for format in ("voc", "yolo"))
        assert (len(voc_source), voc_source.classes) == (len(yolo_source), yolo_source.classes)
        pairs = [(voc_source.boxes(index), yolo_source.boxes(index)) for index in range(len(voc_source))]
        assert all(
            np.array_equal(voc_target["labels"], yolo_target["labels"]) for voc_target, yolo_target in pairs
        )
        differences = np.concatenate(
            [np.abs(voc_target["boxes"] - yolo_target["boxes"]) for voc_target, yolo_target in pairs]
        )
        summary = f"{len(differences)} boxes in {len(voc_source)} images"
        print(f"{split}: {summary}, at most {differences.max():.5f} pixels apart")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--both", type=Path, help="only compares: a directory with images/, labels/ and annotations/"
    )
    arguments = parser.parse_args()
    if arguments.both:
        compare_formats(arguments.both)
        return
    with tempfile.TemporaryDirectory() as temp_directory:
        coco_path = write_coco(Path(temp_directory))
        for library in OPEN_IMPORTS:
            time_opening(f"A COCO file of {coco_path.stat().st_size / 1e6:.0f} MB", library, coco_path)
        coco_path.unlink()
        time_opening(f"{IMAGE_COUNT:,} YOLO label files", "headrace", write_yolo(Path(temp_directory)))


if __name__ == "__main__":
    main()
