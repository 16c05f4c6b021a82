# SimSiam with ResNet-18 on CIFAR-10, with solo-learn's settings.
extends: byol-cifar10
task: {name: simsiam}
data:
  views:
    - &view
      - {name: RandomResizedCrop, size: 32, scale: [0.08, 1.0], interpolation: bicubic}
      - name: RandomApply
        transforms: [{name: ColorJitter, brightness: 0.4, contrast: 0.4, saturation: 0.4, hue: 0.1}]
        p: 0.8
      - {name: RandomGrayscale, p: 0.2}
      - {name: RandomApply, transforms: [GaussianBlur], p: 0.5}
      - RandomHorizontalFlip
      - {name: Normalize, mean: [0.4914, 0.4822, 0.4465], std: [0.2470, 0.2435, 0.2616]}
    - *view
optimizer: {name: sgd, lr: 0.5, weight_decay: 1.0e-5, exclude_bias_and_norm: false}
