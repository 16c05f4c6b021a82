"""Measures the time that `headrace.open` takes for CSV files of 2 million rows."""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from harness import pin_to_cores
from PIL import Image

import headrace as hr

ROW_COUNT = 2_000_000
CLASS_COUNT = 1000
# Opening reads only a few images, which include those of these evenly spaced rows.
IMAGE_COUNT = 16


def time_table(title: str, directory: Path, header: str, format_row: Callable[[int], str]) -> None:
    path = directory / "train.csv"
    with path.open("w") as table_file:
        table_file.write(header + "\n")
        table_file.writelines(format_row(row) + "\n" for row in range(ROW_COUNT))
    durations = []
    for _ in range(5):
        start_time = time.perf_counter()
        source = hr.open(path)
        durations.append(time.perf_counter() - start_time)
        assert (len(source), len(source.classes)) == (ROW_COUNT, CLASS_COUNT)
        assert source.name(0) == str(directory / f"train_images/{0:016x}.jpg")
        del source
    print(
        f"  {title} ({path.stat().st_size / 1e6:.0f} MB): median {statistics.median(durations):.2f} s, "
        f"from {min(durations):.2f} to {max(durations):.2f} s"
    )


def main() -> None:
    print(pin_to_cores(2))
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        (directory / "train_images").mkdir()
        for row in range(0, ROW_COUNT, ROW_COUNT // IMAGE_COUNT):
            Image.new("RGB", (8, 8)).save(directory / f"train_images/{row:016x}.jpg")
        time_table(
            "paths and integer labels",
            directory,
            "image,label",
            lambda row: f"train_images/{row:016x}.jpg,{row % CLASS_COUNT}",
        )
        time_table(
            "ids, class names and two more columns",
            directory,
            "id,width,source,label",
            lambda row: f'{row:016x},640,"web, 2024",class {row % CLASS_COUNT}',
        )
        time_table(
            "ids and two labels in a cell",
            directory,
            "id,labels",
            lambda row: f"{row:016x},{row % CLASS_COUNT} {row // 7 % 10}",
        )


if __name__ == "__main__":
    main()
