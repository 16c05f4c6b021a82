# All4One with ResNet-18 on ImageNet-100, with solo-learn's settings.
extends: byol-imagenet100
task: {name: all4one}
optimizer: {lr: 1.0, weight_decay: 1.0e-5}
