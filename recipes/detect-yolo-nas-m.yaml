# YOLO-NAS-M at 640 pixels, from scratch on a custom dataset, with the settings of YOLO-NAS-S.
extends: detect-yolo-nas-s
backbone: {name: yolo_nas_m}
