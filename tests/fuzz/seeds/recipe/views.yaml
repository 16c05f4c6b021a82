base: &base {p: 0.5}
views:
  - [{name: RandomResizedCrop, size: [8, 6], scale: [1e-1, 1]}, RandomHorizontalFlip]
  - - <<: *base
      name: RandomApply
      transforms: [{name: ColorJitter, hue: 0.1}, {name: Normalize, mean: 0.5, std: "1"}]
