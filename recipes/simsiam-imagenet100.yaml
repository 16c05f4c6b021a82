# SimSiam with ResNet-18 on ImageNet-100, with solo-learn's settings.
extends: byol-imagenet100
task: {name: simsiam}
optimizer: {name: sgd, lr: 0.5, weight_decay: 1.0e-5, exclude_bias_and_norm: false}
