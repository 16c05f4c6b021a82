"""Images of colored rectangles, with their boxes in YOLO's and COCO's formats."""

import json

import numpy as np
from PIL import Image

COLORS = {
    "red": (230, 30, 30),
    "green": (30, 230, 30),
    "blue": (30, 30, 230),
    "yellow": (230, 230, 30),
    "cyan": (30, 230, 230),
    "white": (250, 250, 250),
}
CATEGORY_IDS = [2, 3, 7, 20, 21, 90]
# Without a resize, the GPU loader yields the same pixels as the CPU loader.
VIEW = [{"name": "RandomCrop", "size": [64, 96], "pad_if_needed": True}, {"name": "RandomHorizontalFlip"}]


def generate_scenes(directory, image_count, class_count, seed):
    """Writes the images. Yields each one's path, its size, and up to four (label, x, y, width, height)."""
    rng = np.random.default_rng(seed)
    directory.mkdir(parents=True)
    for index in range(image_count):
        size = [(120, 90), (80, 110), (96, 96)][index % 3]
        pixels = rng.integers(90, size=(*size[::-1], 3), dtype=np.uint8)
        boxes = []
        for _ in range(index % 5):
            label = int(rng.integers(class_count))
            width, height = rng.integers(22, 44, 2).tolist()
            x, y = rng.integers([size[0] - width, size[1] - height]).tolist()
            pixels[y : y + height, x : x + width] = list(COLORS.values())[label]
            boxes.append((label, x, y, width, height))
        path = directory / f"{index:03}.png"
        Image.fromarray(pixels).save(path)
        yield path, size, boxes


def write_yolo(directory, class_count, image_counts=(16, 5)):
    """Writes a YOLO dataset with train and val splits, and returns the path of its data.yaml."""
    for seed, (split, image_count) in enumerate(zip(("train", "val"), image_counts, strict=True)):
        (directory / "labels" / split).mkdir(parents=True)
        for path, (image_width, image_height), boxes in generate_scenes(
            directory / "images" / split, image_count, class_count, seed
        ):
            rows = [
                (
                    label,
                    (x + width / 2) / image_width,
                    (y + height / 2) / image_height,
                    width / image_width,
                    height / image_height,
                )
                for label, x, y, width, height in boxes
            ]
            np.savetxt(directory / "labels" / split / f"{path.stem}.txt", rows, "%g")
    (directory / "data.yaml").write_text(
        f"train: images/train\nval: images/val\nnames: {list(COLORS)[:class_count]}\n"
    )
    return directory / "data.yaml"


def write_coco(directory, image_count, class_count, seed):
    """Writes a COCO dataset with sparse ids. Every seventh box is a crowd that extends to the origin."""
    images, annotations = [], []
    for path, size, boxes in generate_scenes(directory, image_count, class_count, seed):
        images.append(
            {"id": 10 + 3 * len(images), "file_name": path.name, "width": size[0], "height": size[1]}
        )
        for label, x, y, width, height in boxes:
            is_crowd = len(annotations) % 7 == 6
            box = [0, 0, x + width, y + height] if is_crowd else [x, y, width, height]
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": images[-1]["id"],
                    "category_id": CATEGORY_IDS[label],
                    "bbox": box,
                    "area": box[2] * box[3],
                    "iscrowd": int(is_crowd),
                }
            )
    categories = [
        {"id": category_id, "name": name}
        for category_id, name in zip(CATEGORY_IDS[:class_count], COLORS, strict=False)
    ]
    path = directory / "_annotations.coco.json"
    path.write_text(
        json.dumps({"info": {}, "images": images, "annotations": annotations, "categories": categories})
    )
    return path


def write_parity_datasets(directory):
    write_coco(directory / "train", 23, len(COLORS), 0)
    write_coco(directory / "val", 13, len(COLORS), 1)
