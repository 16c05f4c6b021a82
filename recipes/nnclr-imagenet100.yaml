# NNCLR with ResNet-18 on ImageNet-100, with solo-learn's settings.
extends: byol-imagenet100
task: {name: nnclr}
optimizer: {name: lars, lr: 0.4, weight_decay: 1.0e-5}
