# Barlow Twins on 10,000 images of Fashion-MNIST, in minutes on two CPU cores.
extends: simclr-small
task: {name: barlow_twins, projector: [512, 512], redundancy_weight: 0.01}
