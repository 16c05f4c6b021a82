# VIbCReg on 10,000 images of Fashion-MNIST, in minutes on two CPU cores.
extends: simclr-small
task: {name: vibcreg, projector: [256, 256], whitening_groups: 16}
backbone: {stem: standard}
epochs: 10
