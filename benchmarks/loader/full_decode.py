"""Times `headrace check` on each image format, against a library that only decodes the same files."""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import BENCHMARK_DIRECTORY, pin_to_cores
from PIL import Image

# The file suffix, Pillow's save options, and the number of files that one core decodes in about a second.
FORMATS = {
    "PNG": ("png", {"compress_level": 3}, 400),
    "WebP": ("webp", {"method": 0}, 400),
    "TIFF, LZW": ("tif", {"compression": "tiff_lzw"}, 250),
    "BMP": ("bmp", {}, 3000),
}


def write_repeated_list(paths: list[Path], file_count: int, list_path: Path) -> list[Path]:
    repeated_paths = (paths * file_count)[:file_count]
    list_path.write_text("".join(f"{path} 0\n" for path in repeated_paths))
    return repeated_paths


def time_check_command(list_path: Path, arguments: argparse.Namespace) -> float:
    """Returns the duration of the entire command in seconds, including startup."""
    overrides = [f"data.train={list_path}", "data.val=null", f"data.threads={arguments.threads}"]
    start_time = time.perf_counter()
    subprocess.run(
        [arguments.build / "bin/headrace", "check", "classify-small", *overrides],
        check=True,
        capture_output=True,
    )
    return time.perf_counter() - start_time


def measure_libjpeg_rate(list_path: Path, arguments: argparse.Namespace) -> float:
    command = [arguments.build / "bin/decode_only", list_path, "full", str(arguments.threads)]
    result = subprocess.run(command, input="1500\n", check=True, capture_output=True, text=True)
    return float(json.loads(result.stdout.splitlines()[-1])["rate"])


def measure_pillow_rate(paths: list[Path], thread_count: int) -> float:
    start_time = time.perf_counter()
    with ThreadPoolExecutor(thread_count) as pool:
        list(pool.map(lambda path: Image.open(path).load() is None, paths))
    return len(paths) / (time.perf_counter() - start_time)


def print_comparison(title: str, baseline_name: str, rounds: list[tuple[float, float]]) -> None:
    headrace_rate, baseline_rate = map(statistics.median, zip(*rounds, strict=True))
    ratios = sorted(
        round_headrace_rate / round_baseline_rate for round_headrace_rate, round_baseline_rate in rounds
    )
    range_text = f"{statistics.median(ratios):.2f}x ({ratios[0]:.2f}-{ratios[-1]:.2f})"
    print(f"  {title}: {headrace_rate:,.0f} images/s, {baseline_name} {baseline_rate:,.0f}: {range_text}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a directory of JPEG photos")
    parser.add_argument("--build", type=Path, default=BENCHMARK_DIRECTORY.parents[1] / "build")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print(pin_to_cores(arguments.threads))
    photos = sorted(
        path for path in arguments.photos.resolve().rglob("*") if path.suffix.lower() in (".jpg", ".jpeg")
    )
    round_indices = range(arguments.rounds)
    with tempfile.TemporaryDirectory() as temp_directory:
        list_path = Path(temp_directory, "list.txt")
        write_repeated_list(photos, 1, list_path)
        startup_seconds = min(time_check_command(list_path, arguments) for _ in round_indices)
        print(f"  one file: {startup_seconds:.2f} s, which the rates exclude")

        def measure_check_rate(file_count: int) -> float:
            return file_count / (time_check_command(list_path, arguments) - startup_seconds)

        file_count = len(write_repeated_list(photos, 2048 * arguments.threads, list_path))
        print_comparison(
            "JPEG",
            "libjpeg-turbo",
            [
                (measure_check_rate(file_count), measure_libjpeg_rate(list_path, arguments))
                for _ in round_indices
            ],
        )
        for title, (suffix, options, file_count) in FORMATS.items():
            converted_paths = [
                Path(temp_directory, f"{index}.{suffix}") for index in range(min(len(photos), 32))
            ]
            for photo, converted_path in zip(photos, converted_paths, strict=False):
                Image.open(photo).convert("RGB").save(converted_path, **options)
            paths = write_repeated_list(converted_paths, file_count * arguments.threads, list_path)
            print_comparison(
                title,
                "Pillow",
                [
                    (measure_check_rate(len(paths)), measure_pillow_rate(paths, arguments.threads))
                    for _ in round_indices
                ],
            )


if __name__ == "__main__":
    main()
