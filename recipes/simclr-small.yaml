# SimCLR on 10,000 images of Fashion-MNIST, in minutes on two CPU cores.
task: {name: simclr, temperature: 0.1, projector: [512, 128], projector_norm: true}
backbone: {name: resnet18, width: 16, stem: small}
data:
  train: /usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz
  val: /usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz
  limit: 10000
  views:
    - &view
      - {name: RandomResizedCrop, size: 32, scale: [0.4, 1.0]}
      - RandomHorizontalFlip
      - name: RandomApply
        transforms: [{name: ColorJitter, brightness: 0.4, contrast: 0.4, saturation: 0.4, hue: 0.1}]
        p: 0.8
      - {name: RandomGrayscale, p: 0.2}
      - {name: Normalize, mean: 0.449, std: 0.226}
    - *view
optimizer: {name: adamw, lr: 8.0e-3, weight_decay: 0.05}
schedule: {name: warmup_cosine, warmup_epochs: 0.5}
epochs: 5
global_batch_size: 128
