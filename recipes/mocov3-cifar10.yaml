# MoCo v3 with ResNet-18 on CIFAR-10, with solo-learn's settings.
extends: byol-cifar10
task: {name: mocov3, probe_lr: 0.3}
optimizer: {name: lars, lr: 0.3, weight_decay: 1.0e-6}
