# dino-imagenet100 with two crops of 224 pixels and six of 96.
extends: dino-imagenet100
data:
  views:
    - - {name: RandomResizedCrop, size: 224, scale: [0.4, 1.0], interpolation: bicubic}
      - name: RandomApply
        transforms: [{name: ColorJitter, brightness: 0.4, contrast: 0.4, saturation: 0.2, hue: 0.1}]
        p: 0.8
      - {name: RandomGrayscale, p: 0.2}
      - GaussianBlur
      - RandomHorizontalFlip
      - {name: Normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
    - - {name: RandomResizedCrop, size: 224, scale: [0.4, 1.0], interpolation: bicubic}
      - name: RandomApply
        transforms: [{name: ColorJitter, brightness: 0.4, contrast: 0.4, saturation: 0.2, hue: 0.1}]
        p: 0.8
      - {name: RandomGrayscale, p: 0.2}
      - {name: RandomApply, transforms: [GaussianBlur], p: 0.1}
      - {name: RandomSolarize, threshold: 128, p: 0.2}
      - RandomHorizontalFlip
      - {name: Normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
    - &small
      - {name: RandomResizedCrop, size: 96, scale: [0.05, 0.4], interpolation: bicubic}
      - name: RandomApply
        transforms: [{name: ColorJitter, brightness: 0.4, contrast: 0.4, saturation: 0.2, hue: 0.1}]
        p: 0.8
      - {name: RandomGrayscale, p: 0.2}
      - {name: RandomApply, transforms: [GaussianBlur], p: 0.5}
      - RandomHorizontalFlip
      - {name: Normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
    - *small
    - *small
    - *small
    - *small
    - *small
