# VIbCReg with ResNet-18 on CIFAR-10, with solo-learn's settings.
extends: vicreg-cifar10
task: {name: vibcreg}
optimizer: {clip: false}
