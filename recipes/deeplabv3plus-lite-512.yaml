# DeepLabV3+ lite on MobileNetV3-Small, at 512x512. Set backbone.weights to start from ImageNet.
task: {name: segment, head: lite, output_stride: 16}
backbone: {name: mobilenetv3_small}
data:
  train: segmentation/train  # TFRecord or WebDataset shards, or images/ and masks/.
  val: segmentation/val
  val_batch_size: 16
  views:
    - {name: Resize, size: [512, 512]}
    - RandomHorizontalFlip
    - {name: RandomZoom, scale: [0.9, 1.3]}
    - {name: RandomRotation, degrees: 30, interpolation: bilinear}
    - {name: GridMask, p: 0.2}
    - {name: ColorJitter, brightness: 0.3, contrast: 0.3, saturation: 0.3}
    - {name: RandomAdjustSharpness, sharpness_factor: 2, p: 0.3}
    - {name: RandomApply, p: 0.3, transforms: [{name: GaussianBlur, kernel_size: 5}]}
    - {name: RandomEqualize, p: 0.2}
    - {name: Normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
# This scales to a learning rate of 0.01 at this batch size.
optimizer: {name: sgd, lr: 0.16, momentum: 0.9, weight_decay: 4.0e-5}
schedule: {name: polynomial, power: 0.9, warmup_epochs: 1}
monitor: val/miou
early_stopping: {patience: 30}
epochs: 150
global_batch_size: 16
