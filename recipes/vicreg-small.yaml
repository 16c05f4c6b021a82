# VICReg on 10,000 images of Fashion-MNIST, in minutes on two CPU cores.
extends: simclr-small
task: {name: vicreg, projector: [512, 512]}
