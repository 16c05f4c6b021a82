# DeepCluster V2 on 10,000 images of Fashion-MNIST, in minutes on two CPU cores.
extends: simclr-small
task: {name: deepclusterv2, projector: [512, 64], clusters: 100}
backbone: {stem: standard}
epochs: 10
