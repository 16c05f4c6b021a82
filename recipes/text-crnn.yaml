# The standard CRNN, for a large dataset of lines or words on one or more GPUs.
task: text
backbone: crnn
data:
  train: lines/train
  val: lines/val
optimizer: {name: adamw, lr: 1.0e-3, lr_scaling: none, weight_decay: 0.01}
schedule: {name: multi_step, milestones: [60, 85], gamma: 0.1, warmup_epochs: 1}
clip_norm: 5
epochs: 100
global_batch_size: 64
monitor: val/char_accuracy
checkpoint: {keep_best: 3}
