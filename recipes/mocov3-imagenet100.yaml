# MoCo v3 with ResNet-18 on ImageNet-100, with solo-learn's settings.
extends: byol-imagenet100
task: {name: mocov3, probe_lr: 0.3}
optimizer: {name: lars, lr: 0.3, weight_decay: 1.0e-6}
