"""Small YOLO, Pascal VOC and COCO annotations."""

# One box in three formats, on an image of 40x20 pixels.
BOX = [10, 4, 30, 12]
YOLO_LINE = "1 0.5 0.4 0.5 0.4\n"


def make_voc_xml(*objects, size=(40, 20)):
    header = f"<annotation>\n<size><width>{size[0]}</width><height>{size[1]}</height></size>\n"
    return header + "".join(f"<object>{entry}</object>\n" for entry in objects) + "</annotation>"


def make_voc_object(name, box=BOX, extra_tags=""):
    coordinate_tags = "".join(
        f"<{tag}>{coordinate}</{tag}>"
        for tag, coordinate in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    )
    return f"<name>{name}</name>{extra_tags}<bndbox>{coordinate_tags}</bndbox>"


def make_coco_json(file_name="a.png", size=(40, 20), **annotation):
    return {
        "images": [{"id": 7, "file_name": file_name, "width": size[0], "height": size[1]}],
        "annotations": [{"id": 1, "image_id": 7, "category_id": 18, "bbox": [10, 4, 20, 8]} | annotation],
        "categories": [{"id": 18, "name": "dog"}, {"id": 1, "name": "cat"}],
    }


def get_named_boxes(source, index=0):
    annotations = source.boxes(index)
    return [
        (source.classes[label], box.round(3).tolist())
        for box, label in zip(annotations["boxes"], annotations["labels"], strict=True)
    ]
