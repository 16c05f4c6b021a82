# Distills DINOv2-S into ResNet-18 on ImageNet-100.
extends: byol-imagenet100
task: {name: distill}
teacher: {weights: "hf-hub:facebook/dinov2-small"}
data:
  views:
    - {name: RandomResizedCrop, size: 224, scale: [0.2, 1.0], interpolation: bicubic}
    - RandomHorizontalFlip
    - {name: Normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
optimizer: {name: adamw, lr: 2.0e-3, weight_decay: 0.05}
schedule: {warmup_epochs: 5}
epochs: 100
