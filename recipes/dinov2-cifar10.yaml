# DINOv2 with ViT-S/4 on CIFAR-10, with its authors' optimizer and the crops of byol-cifar10.
extends: byol-cifar10
task: {name: dinov2, prototypes: 4096, teacher_warmup_epochs: 30}
backbone: {name: dinov2_small, patch: 4, image_size: 32, drop_path_rate: 0.1}
optimizer: {name: adamw, lr: 2.0e-3, lr_scaling: sqrt, weight_decay: 0.04, layer_decay: 0.9}
clip_norm: 3
