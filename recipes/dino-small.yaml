# DINO on 10,000 images of Fashion-MNIST, in minutes on two CPU cores.
extends: simclr-small
task: {name: dino, projector: [512, 64], projector_norm: true, prototypes: 1024, frozen_epochs: 0,
  teacher_temperature: 0.04, momentum: [0.99, 1]}
backbone: {stem: standard}
optimizer: {lr: 1.5e-3}
epochs: 20
