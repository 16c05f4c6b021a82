path: .
train: [images, train.txt]
val: images
nc: 2
names: {0: cat, 1: dog}
kpt_shape: [2, 3]
