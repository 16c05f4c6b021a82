"""Tables of multi-label and numeric targets that the images determine."""

import numpy as np
from PIL import Image

LABEL_NAMES = ["a", "b", "c", "d", "e", "f"]


def _write_tables(directory, format_row):
    rng = np.random.default_rng(0)
    for split, image_count in [("train", 23), ("val", 13)]:
        (directory / split).mkdir(parents=True)
        lines = [",".join(["image", *LABEL_NAMES])]
        for index in range(image_count):
            pixels = rng.integers(256, size=(2, 2, 3), dtype=np.uint8)
            Image.fromarray(pixels).resize((24, 24)).save(directory / split / f"{index:02}.png")
            lines.append(",".join([f"{index:02}.png", *map(str, format_row(pixels.ravel()[::2]))]))
        (directory / split / "labels.csv").write_text("\n".join(lines) + "\n")
    return directory


def write_multilabel(directory):
    return _write_tables(directory, lambda values: (values > 150).astype(int))


def write_regression(directory):
    """The columns have very different units."""
    return _write_tables(directory, lambda values: values * 4.0 ** np.arange(-2, 4) + 100.5)


def read_targets(split_directory):
    return np.loadtxt(split_directory / "labels.csv", delimiter=",", skiprows=1, usecols=range(1, 7))
