# BYOL with ResNet-18 on ImageNet-100, with solo-learn's settings.
task: {name: byol, predictor: [8192]}
backbone: {name: resnet18}
data:
  train: imagenet-100/train
  val: imagenet-100/val
  views:
    - - {name: RandomResizedCrop, size: 224, scale: [0.08, 1.0], interpolation: bicubic}
      - name: RandomApply
        transforms: [{name: ColorJitter, brightness: 0.4, contrast: 0.4, saturation: 0.2, hue: 0.1}]
        p: 0.8
      - {name: RandomGrayscale, p: 0.2}
      - GaussianBlur
      - RandomHorizontalFlip
      - {name: Normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
    - - {name: RandomResizedCrop, size: 224, scale: [0.08, 1.0], interpolation: bicubic}
      - name: RandomApply
        transforms: [{name: ColorJitter, brightness: 0.4, contrast: 0.4, saturation: 0.2, hue: 0.1}]
        p: 0.8
      - {name: RandomGrayscale, p: 0.2}
      - {name: RandomApply, transforms: [GaussianBlur], p: 0.1}
      - {name: RandomSolarize, threshold: 128, p: 0.2}
      - RandomHorizontalFlip
      - {name: Normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
optimizer: {name: lars, lr: 0.5, weight_decay: 1.0e-6}
schedule: {name: warmup_cosine, warmup_epochs: 10}
epochs: 400
global_batch_size: 256
