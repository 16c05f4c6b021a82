# DeepCluster V2 with ResNet-18 on CIFAR-10, with solo-learn's settings.
extends: swav-cifar10
task: {name: deepclusterv2}
schedule: {warmup_epochs: 11, final_factor: 0.001}
