# MoCo v2+ with ResNet-18 on CIFAR-10, with solo-learn's settings.
extends: simsiam-cifar10
task: {name: mocov2plus, probe_lr: 0.3}
optimizer: {name: sgd, lr: 0.3, weight_decay: 1.0e-4, exclude_bias_and_norm: false}
