# BYOL with ResNet-18 on CIFAR-10, with solo-learn's settings.
task: {name: byol}
backbone: {name: resnet18, stem: small}
data:
  train: cifar10/train
  val: cifar10/test
  views:
    - - {name: RandomResizedCrop, size: 32, scale: [0.08, 1.0], interpolation: bicubic}
      - name: RandomApply
        transforms: [{name: ColorJitter, brightness: 0.4, contrast: 0.4, saturation: 0.2, hue: 0.1}]
        p: 0.8
      - {name: RandomGrayscale, p: 0.2}
      - RandomHorizontalFlip
      - {name: Normalize, mean: [0.4914, 0.4822, 0.4465], std: [0.2470, 0.2435, 0.2616]}
    - - {name: RandomResizedCrop, size: 32, scale: [0.08, 1.0], interpolation: bicubic}
      - name: RandomApply
        transforms: [{name: ColorJitter, brightness: 0.4, contrast: 0.4, saturation: 0.2, hue: 0.1}]
        p: 0.8
      - {name: RandomGrayscale, p: 0.2}
      - {name: RandomSolarize, threshold: 128, p: 0.2}
      - RandomHorizontalFlip
      - {name: Normalize, mean: [0.4914, 0.4822, 0.4465], std: [0.2470, 0.2435, 0.2616]}
optimizer: {name: lars, lr: 1.0, weight_decay: 1.0e-5}
schedule: {name: warmup_cosine, warmup_epochs: 10}
epochs: 1000
global_batch_size: 256
