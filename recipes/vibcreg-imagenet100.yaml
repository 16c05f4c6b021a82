# VIbCReg with ResNet-18 on ImageNet-100, with solo-learn's settings.
extends: vicreg-imagenet100
task: {name: vibcreg}
