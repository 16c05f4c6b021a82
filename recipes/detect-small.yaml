# YOLO-NAS-S at a third of its width, from scratch on a few hundred images, in minutes on two CPU cores.
task: {name: detect, width: 0.33}
backbone: {name: yolo_nas_s, width: 0.33}
data:
  train: data.yaml
  views:
    - {name: Mosaic, size: 320, until_epoch: -5}
    - {name: YoloAffine, size: 320, scale: [0.75, 1.25]}
    - {name: RandomHSV, saturation: 0.3, value: 0.25}
    - RandomHorizontalFlip
    - {name: Normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
optimizer: {name: adamw, lr: 3.0e-3, lr_scaling: none, weight_decay: 0.05}
schedule: {name: warmup_cosine, warmup_epochs: 2, final_factor: 0.02}
clip_norm: 10
ema: 0.99
epochs: 40
eval_every: 5
global_batch_size: 8
