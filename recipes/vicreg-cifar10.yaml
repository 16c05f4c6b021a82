# VICReg with ResNet-18 on CIFAR-10, with solo-learn's settings.
extends: byol-cifar10
task: {name: vicreg}
data:
  views:
    - &view
      - {name: RandomResizedCrop, size: 32, scale: [0.2, 1.0], interpolation: bicubic}
      - name: RandomApply
        transforms: [{name: ColorJitter, brightness: 0.4, contrast: 0.4, saturation: 0.2, hue: 0.1}]
        p: 0.8
      - {name: RandomGrayscale, p: 0.2}
      - {name: RandomSolarize, threshold: 128, p: 0.1}
      - RandomHorizontalFlip
      - {name: Normalize, mean: [0.4914, 0.4822, 0.4465], std: [0.2470, 0.2435, 0.2616]}
    - *view
optimizer: {name: lars, lr: 0.3, weight_decay: 1.0e-4}
