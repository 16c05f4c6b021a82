# SupCon on 10,000 images of Fashion-MNIST, in minutes on two CPU cores.
extends: simclr-small
task: {name: supcon, projector: [512, 128], projector_norm: true}
