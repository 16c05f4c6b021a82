# NNBYOL with ResNet-18 on ImageNet-100, with solo-learn's settings for BYOL.
extends: byol-imagenet100
task: {name: nnbyol, predictor: [8192]}
