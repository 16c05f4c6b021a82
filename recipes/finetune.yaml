# Fine-tunes a pretrained classifier. It needs only data.train, and backbone.weights selects another model.
task: {name: classify, label_smoothing: 0.1}
backbone: {weights: timm/vit_small_patch16_224.augreg_in21k_ft_in1k}
data:
  val_fraction: 0.1
  image_size: auto
  views:
    - {name: RandomResizedCrop, size: 224, scale: [0.6, 1.0]}
    - RandomHorizontalFlip
    - {name: Normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
optimizer: {name: adamw, lr: 1.5e-3, lr_scaling: sqrt, weight_decay: 0.05, layer_decay: 0.8}
schedule: {name: warmup_cosine, warmup_fraction: 0.1}
clip_norm: 1
epochs: 8
min_steps: 200
global_batch_size: auto
