# DeepCluster V2 with ResNet-18 on ImageNet-100, with solo-learn's settings.
extends: swav-imagenet100
task: {name: deepclusterv2}
schedule: {warmup_epochs: 11, final_factor: 0.001}
