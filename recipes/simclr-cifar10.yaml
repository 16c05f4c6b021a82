# SimCLR with ResNet-18 on CIFAR-10, for one GPU.
task: {name: simclr, temperature: 0.2, projector: [2048, 256], projector_norm: true}
backbone: {name: resnet18, stem: small}
data:
  train: cifar10/train
  val: cifar10/test
  views:
    - &view
      - {name: RandomResizedCrop, size: 32, scale: [0.2, 1.0]}
      - RandomHorizontalFlip
      - name: RandomApply
        transforms: [{name: ColorJitter, brightness: 0.4, contrast: 0.4, saturation: 0.4, hue: 0.1}]
        p: 0.8
      - {name: RandomGrayscale, p: 0.2}
      - {name: Normalize, mean: [0.4914, 0.4822, 0.4465], std: [0.2470, 0.2435, 0.2616]}
    - *view
optimizer: {name: lars, lr: 0.4, eta: 0.02, weight_decay: 1.0e-4}
schedule: {name: warmup_cosine, warmup_epochs: 10}
epochs: 200
global_batch_size: 512
