# BYOL on 10,000 images of Fashion-MNIST, in minutes on two CPU cores.
extends: simclr-small
task: {name: byol, projector: [1024, 256], predictor: [1024], momentum: [0.99, 1]}
backbone: {stem: standard}
optimizer: {lr: 1.5e-3}
epochs: 20
