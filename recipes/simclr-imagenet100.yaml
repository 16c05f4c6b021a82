# SimCLR with ResNet-18 on ImageNet-100, at batch 1024.
# The optimizer and the augmentation are solo-learn's, except that crops are bilinear, not bicubic.
# The projector is that of solo-learn's CIFAR recipe.
task: {name: simclr, temperature: 0.2, projector: [2048, 256]}
backbone: {name: resnet18}
data:
  train: imagenet-100/train
  val: imagenet-100/val
  views:
    - &view
      - {name: RandomResizedCrop, size: 224}
      - RandomHorizontalFlip
      - name: RandomApply
        transforms: [{name: ColorJitter, brightness: 0.8, contrast: 0.8, saturation: 0.8, hue: 0.2}]
        p: 0.8
      - {name: RandomGrayscale, p: 0.2}
      - {name: RandomApply, transforms: [{name: GaussianBlur, sigma: [0.1, 2.0]}], p: 0.5}
      - {name: Normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
    - *view
optimizer: {name: lars, lr: 0.3, eta: 0.02, weight_decay: 1.0e-4}
schedule: {name: warmup_cosine, warmup_epochs: 10}
epochs: 400
global_batch_size: 1024
