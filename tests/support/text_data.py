"""Synthetic text lines, in which each character is a fixed random pattern."""

import numpy as np
from PIL import Image

CHARACTERS = "abc é字"
VIEW = [
    {"name": "ResizeHeight", "height": 32},
    {"name": "Grayscale"},
    {"name": "Normalize", "mean": 0.5, "std": 0.5},
]


def draw_line(text, rng, height=32, advance=12):
    """Renders `text` with added noise, so that max pooling has no ties."""
    glyphs = [np.random.default_rng(ord(character)).integers(2, size=(4, 3)) for character in text]
    margin = np.ones((4, 1))
    bitmap = np.hstack([margin, *(np.hstack([glyph, margin]) for glyph in glyphs)])
    width = max(1, (advance * len(text) + int(rng.integers(3, 9))) * height // 32)
    pixels = np.asarray(Image.fromarray(np.uint8(200 * bitmap)).resize((width, height), Image.Resampling.BOX))
    return Image.fromarray(pixels + rng.integers(50, size=pixels.shape, dtype=np.uint8))


def write_lines(directory, texts, seed=0):
    rng = np.random.default_rng(seed)
    directory.mkdir(parents=True, exist_ok=True)
    for index, text in enumerate(texts):
        draw_line(text, rng, height=(32, 48, 40)[index % 3]).save(directory / f"{index:04}.png")
        (directory / f"{index:04}.gt.txt").write_text(text + "\n", encoding="utf-8")
    return directory


def generate_texts(count, seed, max_length=12):
    rng = np.random.default_rng(seed)
    texts = ("".join(rng.choice(list(CHARACTERS), rng.integers(1, max_length + 1))) for _ in range(count))
    return [text.strip() or "a" for text in texts]


def write_dataset(directory, train_count=23, val_count=13):
    write_lines(directory / "train", generate_texts(train_count, 0))
    write_lines(directory / "val", generate_texts(val_count, 1), seed=1)
    return directory
