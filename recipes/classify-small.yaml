# A narrow ResNet-18 on Fashion-MNIST, in minutes on two CPU cores.
task: {name: classify, label_smoothing: 0.1}
backbone: {name: resnet18, width: 16, stem: small}
data:
  train: /usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz
  val: /usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz
  views:
    - {name: Resize, size: 28}
    - {name: RandomCrop, size: 28, padding: 1}
    - RandomHorizontalFlip
    - {name: Normalize, mean: 0.449, std: 0.226}
optimizer: {name: adamw, lr: 1.0e-2, weight_decay: 0.05}
schedule: {name: warmup_cosine, warmup_epochs: 0.5}
epochs: 3
global_batch_size: 128
