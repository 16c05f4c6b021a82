"""Writes the file lists that the benchmarks read."""

import random
from pathlib import Path

from PIL import Image

# A minimum epoch length keeps the overhead at epoch boundaries small for every loader.
MIN_EPOCH_SAMPLES = 1024


def write_converted_images(kind: str, paths: list[Path], directory: Path) -> list[Path]:
    """Writes PNG copies of photos, or 12-megapixel collages, which keep a photo's bits per pixel."""
    directory.mkdir(exist_ok=True)
    output_paths = (
        [directory / f"{index}.png" for index in range(64)]
        if kind == "png"
        else [directory / f"{index}.jpg" for index in range(8)]
    )
    for index, output_path in enumerate(output_paths):
        if output_path.exists():
            continue
        if kind == "png":
            Image.open(paths[index % len(paths)]).convert("RGB").save(output_path)
            continue
        collage = Image.new("RGB", (4000, 3000))
        for tile_index in range(64):
            photo = (
                Image.open(paths[(64 * index + tile_index) % len(paths)]).convert("RGB").resize((500, 375))
            )
            collage.paste(photo, (500 * (tile_index % 8), 375 * (tile_index // 8)))
        collage.save(output_path, quality=90)
    return output_paths


def write_file_list(kind: str, directory: Path, temp_directory: Path) -> Path:
    """Writes "path index" lines for `kind`: "photos", "cifar", "png" or "large"."""
    paths = sorted(
        path for path in directory.resolve().rglob("*") if path.suffix.lower() in (".jpg", ".jpeg")
    )
    if not paths:
        raise SystemExit(f"{directory} contains no JPEG files")
    random.Random(0).shuffle(paths)
    if kind in ("png", "large"):
        paths = write_converted_images(kind, paths, temp_directory / kind)
    for path in paths:
        path.read_bytes()  # Warms the page cache, so that the first loader does not wait for the disk.
    paths *= -(-MIN_EPOCH_SAMPLES // len(paths))
    list_path = temp_directory / f"{kind}.txt"
    list_path.write_text("".join(f"{path} {index}\n" for index, path in enumerate(paths)))
    return list_path
