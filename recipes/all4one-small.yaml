# All4One on 10,000 images of Fashion-MNIST, in minutes on two CPU cores.
extends: simclr-small
task: {name: all4one, projector: [512, 64], predictor: [512], queue: 1024, momentum: [0.5, 0.9]}
backbone: {stem: standard}
epochs: 10
