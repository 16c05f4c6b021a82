# Continues the pretraining of DINOv2-S on unlabeled images. It needs only data.train.
extends: dinov2-imagenet100
task: {teacher_warmup_epochs: 0, teacher_temperature: 0.04, backbone_lr_factor: 0.02}
backbone: {weights: "hf-hub:facebook/dinov2-small"}
data: {train: ~, val: ~}
schedule: {warmup_epochs: 2}
epochs: 20
global_batch_size: 64
