# Fine-tunes the entire backbone in backbone.weights on CIFAR-10.
extends: linear-cifar10
task: {name: classify, freeze_backbone: false, lr_factors: ~, label_smoothing: 0.1}
optimizer: {name: adamw, lr: 5.0e-4, weight_decay: 0.05}
schedule: {name: warmup_cosine, warmup_epochs: 5}
