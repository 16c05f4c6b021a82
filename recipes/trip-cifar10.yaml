# Trip with ROMA and ResNet-18 on CIFAR-10, with its authors' settings.
extends: byol-cifar10
task: {name: trip, roma: 10}
data:
  views:
    - &view
      - {name: RandomResizedCrop, size: 32, scale: [0.2, 1.0]}
      - name: RandomApply
        transforms: [{name: ColorJitter, brightness: 0.8, contrast: 0.8, saturation: 0.8, hue: 0.2}]
        p: 0.8
      - {name: RandomGrayscale, p: 0.2}
      - {name: RandomApply, transforms: [{name: GaussianBlur, kernel_size: 3}], p: 0.5}
      - RandomHorizontalFlip
      - {name: Normalize, mean: [0.4914, 0.4822, 0.4465], std: [0.2470, 0.2435, 0.2616]}
    - *view
optimizer: {name: sgd, lr: 0.03, weight_decay: 5.0e-4, exclude_bias_and_norm: false}
global_batch_size: 64
