# SupCon with ResNet-18 on ImageNet-100, with solo-learn's settings.
extends: swav-imagenet100
task: {name: supcon, projector: [2048, 512]}
optimizer: {name: sgd, lr: 0.5, weight_decay: 1.0e-5, exclude_bias_and_norm: false}
