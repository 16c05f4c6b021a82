# A narrow DeepLabV3+ on MobileNetV3-Small, in minutes on two CPU cores. Set task.ignore_index
# if unlabeled pixels are not 255.
task: {name: segment, head: full, width: 48, rates: [2, 4], dice: 1}
backbone: {name: mobilenetv3_small}
data:
  train: segmentation/train  # Contains images/ and masks/.
  val: segmentation/val
  views:
    - {name: RandomResize, min_size: 270, max_size: 480}
    - {name: RandomCrop, size: 256, pad_if_needed: true}
    - RandomHorizontalFlip
    - {name: ColorJitter, brightness: 0.3, contrast: 0.3, saturation: 0.3}
    - {name: Normalize, mean: 0.449, std: 0.226}
optimizer: {name: adamw, lr: 1.0e-2, lr_scaling: none, weight_decay: 0.05}
schedule: {name: polynomial, warmup_epochs: 1}
epochs: 60
eval_every: 5
global_batch_size: 8
