# A narrow CRNN that learns a few hundred printed lines in minutes on two CPU cores.
task: text
backbone: {name: crnn, width: 8, hidden: 96, layers: 1}
data:
  train: lines/train
  val: lines/val
  views:
    - {name: ResizeHeight, height: 32}
    - Grayscale
    - name: RandomAffine
      degrees: 0.3
      translate: [0.004, 0.06]
      scale: [0.94, 1.0]
      shear: 6
      interpolation: bilinear
      fill: 255
    - {name: Normalize, mean: 0.5, std: 0.5}
optimizer: {name: adamw, lr: 1.0e-2, lr_scaling: none, weight_decay: 0.1}
schedule: {name: warmup_cosine, warmup_epochs: 1}
clip_norm: 5
epochs: 30
global_batch_size: 8
