# MoCo v2+ on 10,000 images of Fashion-MNIST, in minutes on two CPU cores.
extends: simclr-small
task: {name: mocov2plus, projector: [512, 128], projector_norm: true, queue: 1024, momentum: [0.9, 0.99]}
