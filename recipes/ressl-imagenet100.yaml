# ReSSL with ResNet-18 on ImageNet-100, with solo-learn's settings.
extends: byol-imagenet100
task: {name: ressl}
data:
  views:
    - - {name: RandomResizedCrop, size: 224, scale: [0.08, 1.0], interpolation: bicubic}
      - name: RandomApply
        transforms: [{name: ColorJitter, brightness: 0.4, contrast: 0.4, saturation: 0.2, hue: 0.1}]
        p: 0.8
      - {name: RandomGrayscale, p: 0.2}
      - {name: RandomApply, transforms: [GaussianBlur], p: 0.5}
      - RandomHorizontalFlip
      - {name: Normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
    - - {name: RandomResizedCrop, size: 224, scale: [0.08, 1.0], interpolation: bicubic}
      - RandomHorizontalFlip
      - {name: Normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
optimizer: {name: sgd, lr: 0.3, weight_decay: 1.0e-4, exclude_bias_and_norm: false}
