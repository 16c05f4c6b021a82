# Fine-tunes a -small run in backbone.weights, on 10,000 images of Fashion-MNIST.
extends: linear-small
task: {name: classify, freeze_backbone: false, lr_factors: ~, label_smoothing: 0.1}
optimizer: {name: adamw, lr: 4.0e-3, weight_decay: 0.05}
schedule: {name: warmup_cosine, warmup_epochs: 0.5}
