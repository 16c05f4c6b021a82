# ReSSL on 10,000 images of Fashion-MNIST, in minutes on two CPU cores.
extends: simclr-small
task: {name: ressl, projector: [512, 128], projector_norm: true, queue: 1024, momentum: [0.99, 1]}
backbone: {stem: standard}
optimizer: {lr: 1.5e-3}
epochs: 15
