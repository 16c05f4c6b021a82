# Fine-tunes a detector of DETR's family that is pretrained on COCO. It needs only data.train.
task: {name: detect}
model: hf-hub:ustc-community/dfine-small-coco
data:
  val_fraction: 0.1
  views:
    - RandomPhotometricDistort
    - {name: RandomApply, p: 0.8, transforms: [RandomIoUCrop]}
    - RandomHorizontalFlip
    - {name: Resize, size: [640, 640]}
    - SanitizeBoundingBoxes
optimizer: {name: adamw, lr: 1.0e-3, lr_scaling: sqrt, weight_decay: 1.0e-4, layer_decay: 0.93}
schedule: {name: warmup_cosine, warmup_fraction: 0.05}
clip_norm: 0.1
epochs: 30
min_steps: 1000
global_batch_size: 8
