# Linear evaluation of the run in backbone.weights on CIFAR-10.
extends: linear-imagenet100
data:
  train: cifar10/train
  val: cifar10/test
  views:
    - {name: RandomResizedCrop, size: 32}
    - RandomHorizontalFlip
    - {name: Normalize, mean: [0.4914, 0.4822, 0.4465], std: [0.2470, 0.2435, 0.2616]}
