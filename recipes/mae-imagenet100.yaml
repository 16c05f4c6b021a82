# MAE with ViT-B/16 on ImageNet-100, with solo-learn's settings.
extends: byol-imagenet100
task: {name: mae}
backbone: {name: vit_base}
data:
  views:
    - {name: RandomResizedCrop, size: 224, scale: [0.08, 1.0], interpolation: bicubic}
    - RandomHorizontalFlip
    - {name: Normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
optimizer: {name: adamw, lr: 2.0e-4, weight_decay: 0.05, betas: [0.9, 0.95]}
