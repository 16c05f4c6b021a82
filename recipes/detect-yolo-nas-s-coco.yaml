# YOLO-NAS-S on COCO, with the published optimizer, schedule and batch size, and similar augmentation.
extends: detect-yolo-nas-s
data:
  train: coco/annotations/instances_train2017.json
  val: coco/annotations/instances_val2017.json
  views:
    - {name: Letterbox, size: 640}
    - {name: YoloAffine, size: 640, translate: 0.25, scale: [0.5, 1.5]}
    - {name: RandomChannelPermutation, p: 0.5}
    - {name: RandomHSV, hue: 0.1, saturation: 0.25, value: 0.25, p: 0.5}
    - RandomHorizontalFlip
    - {name: BoxMixUp, p: 0.5}
    - {name: Normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
optimizer: {lr: 2.0e-4, weight_decay: 1.0e-5}
schedule: {warmup_epochs: 2.2}
global_batch_size: 256
