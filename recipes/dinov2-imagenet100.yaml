# DINOv2 with ViT-S/16 on ImageNet-100, with its authors' optimizer and the crops of dino-multicrop-imagenet100.
extends: dino-multicrop-imagenet100
task: {name: dinov2, prototypes: 16384, teacher_warmup_epochs: 30}
backbone: {name: dinov2_small, patch: 16, image_size: 224, drop_path_rate: 0.1}
optimizer: {name: adamw, lr: 2.0e-3, lr_scaling: sqrt, weight_decay: 0.04, layer_decay: 0.9}
clip_norm: 3
