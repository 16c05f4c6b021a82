# W-MSE with ResNet-18 on ImageNet-100, with solo-learn's settings.
extends: byol-imagenet100
task: {name: wmse}
data:
  views:
    - &view
      - {name: RandomResizedCrop, size: 224, scale: [0.2, 1.0], interpolation: bicubic}
      - name: RandomApply
        transforms: [{name: ColorJitter, brightness: 0.8, contrast: 0.8, saturation: 0.8, hue: 0.2}]
        p: 0.8
      - {name: RandomGrayscale, p: 0.2}
      - {name: RandomApply, transforms: [GaussianBlur], p: 0.2}
      - RandomHorizontalFlip
      - {name: Normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
    - *view
optimizer: {name: adamw, lr: 2.0e-3, weight_decay: 1.0e-6}
