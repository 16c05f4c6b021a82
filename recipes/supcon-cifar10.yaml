# SupCon with ResNet-18 on CIFAR-10, with solo-learn's settings.
extends: swav-cifar10
task: {name: supcon}
optimizer: {name: sgd, lr: 0.4, weight_decay: 1.0e-5, exclude_bias_and_norm: false}
