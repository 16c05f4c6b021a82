# MAE with ViT-S/4 on CIFAR-10, with solo-learn's settings.
extends: byol-cifar10
task: {name: mae}
backbone: {name: vit_small, patch: 4, image_size: 32}
data:
  views:
    - {name: RandomResizedCrop, size: 32, scale: [0.08, 1.0], interpolation: bicubic}
    - RandomHorizontalFlip
    - {name: Normalize, mean: [0.4914, 0.4822, 0.4465], std: [0.2470, 0.2435, 0.2616]}
optimizer: {name: adamw, lr: 2.0e-4, weight_decay: 0.05, betas: [0.9, 0.95]}
