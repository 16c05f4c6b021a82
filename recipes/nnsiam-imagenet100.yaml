# NNSiam with ResNet-18 on ImageNet-100, with solo-learn's settings for SimSiam.
extends: simsiam-imagenet100
task: {name: nnsiam}
