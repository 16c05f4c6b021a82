"""Measures crops per second from 16-bit and 8-band files, for headrace, tifffile and OpenCV."""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import tifffile
from harness import LoaderProcess, compare_loaders, make_argument_parser, pin_to_cores
from inputs import MIN_EPOCH_SAMPLES
from loader_benchmark import Job
from with_high_precision import BAND_MEAN, BAND_STD, MAX_VALUE

IMAGE_COUNT, CROP_SIZE, BATCH_SIZE = 32, 256, 16
WORKLOADS = {"crop": "random crop", "resized": "random resized crop"}
TILED_DEFLATE = {"tile": (256, 256), "compression": "zlib", "predictor": True}


class FileFormat(NamedTuple):
    title: str
    size: int
    band_count: int
    tiff_options: dict[str, Any] | None  # None for a PNG.
    baselines: tuple[str, ...]  # OpenCV reads at most 4 bands.


FORMATS = {
    "png": FileFormat("16-bit gray PNG", 1024, 1, None, ("opencv",)),
    "tiff": FileFormat("16-bit gray TIFF", 1024, 1, {}, ("tifffile", "opencv")),
    "tiled": FileFormat(
        "16-bit gray TIFF in Deflate tiles", 1024, 1, TILED_DEFLATE, ("tifffile", "opencv", "tifffile_tiles")
    ),
    "bands": FileFormat("8-band TIFF", 650, 8, {}, ("tifffile",)),
    "tiled-bands": FileFormat(
        "8-band TIFF in Deflate tiles", 650, 8, TILED_DEFLATE, ("tifffile", "tifffile_tiles")
    ),
}


def make_image(photo_path: Path, file_format: FileFormat, generator: np.random.Generator) -> np.ndarray:
    """Returns 12-bit bands that are mixtures of a photo's channels, with sensor noise."""
    photo = cv2.resize(np.float32(cv2.imread(str(photo_path))), (file_format.size, file_format.size))
    bands = 15 * photo @ generator.dirichlet(np.ones(3), file_format.band_count).T
    return np.clip(bands + generator.normal(128, 8, bands.shape), 0, MAX_VALUE).astype(np.uint16).squeeze()


def write_files(name: str, photo_directory: Path, directory: Path) -> Path:
    """Writes the images of one format, and returns the path of their list."""
    file_format, generator = FORMATS[name], np.random.default_rng(0)
    photo_paths = sorted(
        path for path in photo_directory.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg")
    )
    if not photo_paths:
        raise SystemExit(f"{photo_directory} contains no JPEG files")
    suffix = "png" if file_format.tiff_options is None else "tif"
    paths = [directory / f"{name}-{index}.{suffix}" for index in range(IMAGE_COUNT)]
    for index, path in enumerate(paths):
        if path.exists():
            continue
        image = make_image(photo_paths[index % len(photo_paths)], file_format, generator)
        if file_format.tiff_options is None:
            cv2.imwrite(str(path), image)
        else:
            layout = {"planarconfig": "contig"} if image.ndim == 3 else {}
            tifffile.imwrite(path, image, photometric="minisblack", **layout, **file_format.tiff_options)
    list_path = directory / f"{name}.txt"
    list_path.write_text(
        "".join(f"{paths[index % IMAGE_COUNT]} {index}\n" for index in range(MIN_EPOCH_SAMPLES))
    )
    return list_path


def contains_crop(image: np.ndarray, crop: np.ndarray) -> bool:
    """Returns whether `crop` equals a region of `image`. Both have the shape [H, W, C]."""
    return any(
        np.array_equal(image[top : top + CROP_SIZE, left : left + CROP_SIZE], crop)
        for top, left in np.argwhere((image[:, :-1, 0] == crop[0, 0, 0]) & (image[:, 1:, 0] == crop[0, 1, 0]))
    )


def verify_samples(loader_process: LoaderProcess, job: Job) -> None:
    """Checks that crops have the file's exact samples, and that resized crops keep more than 8 bits."""
    first_batch, paths = np.load(loader_process.startup_info["first_batch_path"]), job.read_paths()
    for values, index in zip(first_batch["arr_0"], first_batch["targets"], strict=True):
        path = paths[index]
        image = np.atleast_3d(
            cv2.imread(path, cv2.IMREAD_UNCHANGED) if path.endswith("png") else tifffile.imread(path)
        )
        crop = np.rint((values.transpose(1, 2, 0) * BAND_STD + BAND_MEAN) * MAX_VALUE)
        is_valid = values.dtype == np.float32 and crop.shape == (CROP_SIZE, CROP_SIZE, image.shape[2])
        if job.workload == "crop":
            is_valid = is_valid and (contains_crop(image, crop) or contains_crop(image, crop[:, ::-1]))
        else:
            has_adjacent_levels = np.median(np.diff(np.unique(crop))) == 1
            is_valid = (
                is_valid and has_adjacent_levels and image.min() <= crop.min() <= crop.max() <= image.max()
            )
        if not is_valid:
            raise SystemExit(f"{loader_process.name}: its {WORKLOADS[job.workload]} of {path} is incorrect")


def main() -> None:
    parser = make_argument_parser(__doc__)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--rows", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--files", type=Path, help="a directory that keeps the images between runs")
    arguments = parser.parse_args()
    print(f"{pin_to_cores(arguments.threads)}; median and range of {arguments.rounds} rounds")
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = (arguments.files or Path(temp_directory)).resolve()
        directory.mkdir(exist_ok=True)
        for name in arguments.formats:
            file_format, list_path = FORMATS[name], write_files(name, arguments.photos, directory)
            for row in arguments.rows:
                job = Job(
                    str(list_path), row, CROP_SIZE, "files", BATCH_SIZE, arguments.threads, temp_directory
                )
                title = f"{file_format.title}, {file_format.size} pixels, {WORKLOADS[row]}"
                loaders = ("headrace", *file_format.baselines)
                compare_loaders(title, loaders, job, arguments, verify_samples, "with_high_precision.py")


if __name__ == "__main__":
    main()
