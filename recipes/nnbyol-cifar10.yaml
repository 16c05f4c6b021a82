# NNBYOL with ResNet-18 on CIFAR-10, with solo-learn's settings.
extends: byol-cifar10
task: {name: nnbyol}
