# Trip with ROMA and ResNet-50 on ImageNet-100, with its authors' settings.
extends: byol-imagenet100
task: {name: trip, roma: 1}
backbone: {name: resnet50}
data:
  views:
    - &view
      - {name: RandomResizedCrop, size: 224, scale: [0.2, 1.0]}
      - name: RandomApply
        transforms: [{name: ColorJitter, brightness: 0.8, contrast: 0.8, saturation: 0.8, hue: 0.2}]
        p: 0.8
      - {name: RandomGrayscale, p: 0.2}
      - {name: RandomApply, transforms: [GaussianBlur], p: 0.5}
      - RandomHorizontalFlip
      - {name: Normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
    - *view
optimizer: {name: sgd, lr: 0.2, weight_decay: 1.0e-4, exclude_bias_and_norm: false}
schedule: {name: warmup_cosine, warmup_epochs: 0}
epochs: 200
global_batch_size: 128
