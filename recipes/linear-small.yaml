# Linear evaluation of a -small run in backbone.weights, on 10,000 images of Fashion-MNIST.
task: {name: classify, freeze_backbone: true, lr_factors: [0.1, 0.3, 1, 3, 10]}
backbone: {weights: runs/pretrained}
data:
  train: /usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz
  val: /usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz
  limit: 10000
  views:
    - {name: RandomResizedCrop, size: 32, scale: [0.8, 1.0]}
    - RandomHorizontalFlip
    - {name: Normalize, mean: 0.449, std: 0.226}
optimizer: {name: adamw, lr: 5.0e-2}
schedule: {name: warmup_cosine, warmup_epochs: 0.5}
epochs: 5
global_batch_size: 128
