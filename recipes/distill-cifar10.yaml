# Distills DINOv2-S into ResNet-18 on CIFAR-10.
extends: byol-cifar10
task: {name: distill}
teacher: {weights: "hf-hub:facebook/dinov2-small"}
data:
  views:
    - {name: RandomResizedCrop, size: 32, scale: [0.2, 1.0], interpolation: bicubic}
    - RandomHorizontalFlip
    - {name: Normalize, mean: [0.4914, 0.4822, 0.4465], std: [0.2470, 0.2435, 0.2616]}
optimizer: {name: adamw, lr: 2.0e-3, weight_decay: 0.05}
schedule: {warmup_epochs: 5}
epochs: 100
