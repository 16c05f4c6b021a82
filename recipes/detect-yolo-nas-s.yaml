# YOLO-NAS-S at 640 pixels, from scratch on a custom dataset.
# It adapts the published fine-tuning recipe for Roboflow's datasets: twice the batch, three times the
# epochs, and the COCO recipe's EMA decay.
task: {name: detect}
backbone: {name: yolo_nas_s}
data:
  train: data.yaml
  val_batch_size: 16
  views:
    - {name: Mosaic, size: 640, until_epoch: -15}
    - {name: YoloAffine, size: 640, translate: 0.1, scale: [0.5, 1.5]}
    - {name: RandomHSV, hue: 0.028, saturation: 0.25, value: 0.25}
    - RandomHorizontalFlip
    - {name: Normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
optimizer: {name: adamw, lr: 2.0e-3, lr_scaling: sqrt, weight_decay: 1.0e-4}
schedule: {name: warmup_cosine, warmup_epochs: 3, final_factor: 0.1}
ema: 0.9997
epochs: 300
global_batch_size: 32
