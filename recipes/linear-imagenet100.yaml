# Linear evaluation of the run in backbone.weights on ImageNet-100, over solo-learn's range of learning rates.
task: {name: classify, freeze_backbone: true, lr_factors: [0.1, 0.3, 1, 3, 10, 30]}
backbone: {weights: runs/pretrained}
data:
  train: imagenet-100/train
  val: imagenet-100/val
  views:
    - {name: RandomResizedCrop, size: 224}
    - RandomHorizontalFlip
    - {name: Normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
optimizer: {name: sgd, lr: 1.0}
schedule: {name: multi_step, milestones: [60, 80]}
epochs: 100
global_batch_size: 256
