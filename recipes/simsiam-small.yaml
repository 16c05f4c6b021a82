# SimSiam on 10,000 images of Fashion-MNIST, in minutes on two CPU cores.
extends: simclr-small
task: {name: simsiam, projector: [512, 512], predictor: [128]}
