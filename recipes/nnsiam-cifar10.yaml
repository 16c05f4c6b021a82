# NNSiam with ResNet-18 on CIFAR-10, with solo-learn's settings.
extends: byol-cifar10
task: {name: nnsiam}
optimizer: {name: sgd, lr: 0.5, weight_decay: 1.0e-5, exclude_bias_and_norm: false}
