"""Measures images per second for headrace and the baseline loaders, in alternating rounds."""

import tempfile
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path

from harness import compare_loaders, make_argument_parser, pin_to_cores
from inputs import write_file_list
from loader_benchmark import Job

BASELINES = ("dali", "albumentations", "tensors", "pillow")


@dataclass(frozen=True)
class Row:
    title: str
    workload: str
    loaders: tuple[str, ...]
    input_kind: str = "photos"
    size: int = 224
    storage: str = "files"
    batch_size: int = 64
    script_name: str | None = None  # The script of all loaders, instead of one for each.


CROP_LOADERS = ("headrace", *BASELINES, "spdl")
ROWS = {
    "crop": Row("Random resized crop to 224, flip", "crop", (*CROP_LOADERS, "turboloader", "decode-only")),
    "center": Row("Resize to 256, center crop 224", "center", (*CROP_LOADERS, "decode-only")),
    "simclr": Row("Two SimCLR views at 224", "simclr", ("headrace", *BASELINES, "decode-only")),
    "cifar": Row("Two SimCLR views at 32", "simclr", ("headrace", *BASELINES, "decode-only"), "cifar", 32),
    "pack": Row(
        "The first row from a pack", "crop", ("headrace", "dali", "albumentations", "ffcv"), storage="pack"
    ),
    "cache": Row(
        "The first row from the cache",
        "crop",
        ("headrace", "dali", "albumentations", "ffcv"),
        storage="cache",
    ),
    "indexed-crop": Row(
        "The first row with a cache of 3% of the decoded size",
        "crop",
        ("headrace", *BASELINES, "turboloader"),
        storage="small-cache",
    ),
    "indexed-simclr": Row(
        "Two SimCLR views with a cache of 3% of the decoded size",
        "simclr",
        ("headrace", *BASELINES),
        storage="small-cache",
    ),
    **{
        library: Row(
            f"DataLoader with {title}", workload, ("headrace", "pytorch"), script_name="with_drop_in.py"
        )
        for library, workload, title in (
            ("torchvision", "crop", "torchvision's ImageNet pipeline"),
            ("timm", "timm", "timm's pipeline and RandAugment"),
            ("lightly", "simclr", "lightly's SimCLRTransform"),
        )
    },
    "large": Row(
        "The first row on 12-megapixel photos", "crop", (*CROP_LOADERS, "decode-only"), "large", batch_size=8
    ),
    "png": Row("The first row on PNG files", "crop", CROP_LOADERS, "png"),
    "bench": Row("Two SimCLR views at 224, by `headrace bench`", "simclr", ("bench", "pillow")),
}


def run_row(row: Row, arguments: Namespace, temp_directory: Path) -> None:
    directory = arguments.cifar if row.input_kind == "cifar" else arguments.photos
    if directory is None:
        raise SystemExit("this row needs --cifar")
    list_path = str(write_file_list(row.input_kind, directory, temp_directory))
    job = Job(
        list_path, row.workload, row.size, row.storage, row.batch_size, arguments.threads, str(temp_directory)
    )
    compare_loaders(row.title, row.loaders, job, arguments, script_name=row.script_name)


def main() -> None:
    parser = make_argument_parser(__doc__)
    parser.add_argument("--cifar", type=Path, help="a directory of CIFAR-10 as JPEG files")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    arguments = parser.parse_args()
    print(f"{pin_to_cores(arguments.threads)}; median and range of {arguments.rounds} rounds")
    with tempfile.TemporaryDirectory() as temp_directory:
        for row in arguments.rows:
            run_row(ROWS[row], arguments, Path(temp_directory))


if __name__ == "__main__":
    main()
