# Trip with ROMA on 10,000 images of Fashion-MNIST, in minutes on two CPU cores.
extends: simclr-small
task: {name: trip, projector: [512, 512], roma: 1}
