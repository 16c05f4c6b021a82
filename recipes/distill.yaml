# Distills DINOv2-S into ResNet-18, on unlabeled images. It needs only data.train.
extends: distill-imagenet100
data: {train: ~, val: ~}
global_batch_size: 128
