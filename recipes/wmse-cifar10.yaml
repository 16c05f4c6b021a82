# W-MSE with ResNet-18 on CIFAR-10, with solo-learn's settings.
extends: byol-cifar10
task: {name: wmse}
data:
  views:
    - &view
      - {name: RandomResizedCrop, size: 32, scale: [0.2, 1.0], interpolation: bicubic}
      - name: RandomApply
        transforms: [{name: ColorJitter, brightness: 0.8, contrast: 0.8, saturation: 0.8, hue: 0.2}]
        p: 0.8
      - {name: RandomGrayscale, p: 0.2}
      - RandomHorizontalFlip
      - {name: Normalize, mean: [0.4914, 0.4822, 0.4465], std: [0.2470, 0.2435, 0.2616]}
    - *view
optimizer: {name: adamw, lr: 2.0e-3, weight_decay: 1.0e-6}
