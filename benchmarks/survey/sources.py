"""Times opening and one epoch of each layout at two sizes, in Python and the executable, against Pillow."""

import argparse
import json
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import layouts
from measure import EXECUTABLE, measure_command, print_header, print_row
from PIL import Image

IMAGE_SIZE = 64
# For each layout: the dataset writer, and the suffixes of one sample's files in the pool.
LAYOUTS: dict[str, tuple[layouts.Writer, list[str]]] = {
    "folder": (layouts.write_class_directories, ["jpg"]),
    **{
        f"folder of {suffix}": (partial(layouts.write_class_directories, suffix=suffix), [suffix])
        for suffix in ("png", "webp", "tiff", "bmp")
    },
    "list": (layouts.write_file_list, ["jpg"]),
    "pack": (layouts.write_pack, ["jpg"]),
    "tfrecord": (layouts.write_tfrecord, ["jpg"]),
    "webdataset": (layouts.write_webdataset, ["jpg"]),
    "masks": (layouts.write_masks, ["jpg", "mask.png"]),
    "yolo": (layouts.write_yolo, ["jpg"]),
    "voc": (layouts.write_voc, ["jpg"]),
    "coco": (layouts.write_coco, ["jpg"]),
    "text": (layouts.write_text_lines, ["line.png"]),
    "idx": (layouts.write_idx, []),
    "cifar": (layouts.write_cifar, []),
}
TASKS = {
    "masks": {"name": "segment", "classes": layouts.CLASS_COUNT},
    "text": "text",
    **dict.fromkeys(("yolo", "voc", "coco"), "detect"),
}
EPOCH_SCRIPT = f"""
import sys, time, headrace as hr
start = time.perf_counter()
source = hr.open(sys.argv[1])
opened = time.perf_counter()
view = [hr.transforms.Resize(({IMAGE_SIZE}, {IMAGE_SIZE}))]
for batch in hr.Loader(source, view, 64, shuffle=True, cache=False, threads=1, framework="numpy"):
    pass
print(1000 * (opened - start), len(source) / (time.perf_counter() - opened))
"""


def measure_pillow_throughput(pool: layouts.FilePool, suffixes: list[str]) -> float:
    """Returns Pillow's samples per second for decoding and resizing, without labels or batching."""
    start_time, sample_count = time.perf_counter(), 4 * pool.image_count
    for index in range(sample_count):
        for suffix in suffixes:
            Image.open(pool.get_path(index, suffix)).resize((IMAGE_SIZE, IMAGE_SIZE), Image.BILINEAR)
    return sample_count / (time.perf_counter() - start_time)


def measure_executable_throughput(name: str, path: Path, recipe_path: Path) -> float:
    data = {
        "train": str(path),
        "cache": False,
        "threads": 1,
        "views": [{"name": "Resize", "size": [IMAGE_SIZE, IMAGE_SIZE]}],
    }
    recipe_path.write_text(
        json.dumps({"task": TASKS.get(name, "classify"), "data": data, "global_batch_size": 64})
    )
    result = measure_command(
        EXECUTABLE, "bench", recipe_path, "--only", "loader", "--seconds", 0.25, "--json"
    )
    return json.loads(result.output)["samples_per_second"]["loader"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--samples", type=int, default=1000, help="the smaller size")
    parser.add_argument("--layouts", nargs="+", default=LAYOUTS)
    arguments = parser.parse_args()
    print_header(
        "Layout", "Opening, ms", "Peak memory, MB", "Python, samples/s", "Executable", "Pillow", "Over Pillow"
    )
    with tempfile.TemporaryDirectory() as temp_directory:
        pool = layouts.FilePool(arguments.photos, Path(temp_directory, "pool"))
        for name in arguments.layouts:
            write_dataset, suffixes = LAYOUTS[name]
            results = []
            for sample_count in arguments.samples, 10 * arguments.samples:
                path = write_dataset(pool, Path(temp_directory, f"{name}{sample_count}"), sample_count)
                measurement = measure_command(sys.executable, "-c", EPOCH_SCRIPT, path)
                open_milliseconds, throughput = map(float, measurement.output.split())
                results.append((open_milliseconds, measurement.peak_megabytes, throughput))
            cells = [
                f"{small_value:,.0f} / {large_value:,.0f}"
                for small_value, large_value in zip(*results, strict=True)
            ]
            executable_throughput = measure_executable_throughput(
                name, path, Path(temp_directory, "recipe.yaml")
            )
            pillow_throughput = measure_pillow_throughput(pool, suffixes) if suffixes else None
            print_row(
                name,
                *cells,
                f"{executable_throughput:,.0f}",
                *(
                    (f"{pillow_throughput:,.0f}", f"{throughput / pillow_throughput:.1f}x")
                    if pillow_throughput
                    else ("", "")
                ),
            )


if __name__ == "__main__":
    main()
