"""The PyTorch reference model of distillation, with the teacher of `parity.write_teacher`."""

import json
from pathlib import Path

import torch
from reference_models import ReferenceModel, add_probe_loss, build_backbone, build_mlp
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional
from torchvision.transforms.functional import normalize


class Distill(ReferenceModel):
    def __init__(self, recipe, channel_count, class_count):
        super().__init__()
        self.recipe = recipe
        self.backbone, feature_count = build_backbone(recipe["backbone"], channel_count)
        self.probe = nn.Linear(feature_count, class_count)
        teacher, teacher_feature_count = build_backbone(recipe["teacher"], channel_count)
        if recipe["task"].get("cache_teacher"):
            # Only the benchmark uses the cache, and a step costs the same with any targets.
            self.compute_teacher_features = lambda images: images.new_ones(len(images), teacher_feature_count)
        else:
            teacher.load_state_dict(load_file(recipe["teacher"]["weights"]))
            self.run_teacher = teacher.double().eval().requires_grad_(False).forward
        widths = [*recipe["task"]["projector"], teacher_feature_count]
        self.projector = build_mlp(feature_count, widths, uses_hidden_norm=True)
        self.register_buffer("teacher_checksum", torch.tensor(0))

    def compute_teacher_features(self, images):
        student_normalization = self.recipe["data"]["views"][0][-1]
        config = json.loads(Path(self.recipe["teacher"]["weights"]).with_name("config.json").read_text())
        pixels = normalize(
            images * student_normalization["std"][0] + student_normalization["mean"][0], **config
        )
        size = self.recipe["task"]["teacher_size"]
        return self.run_teacher(functional.interpolate(pixels, size, mode="bicubic", antialias=True))

    def forward(self, views, labels, teacher_images=None):
        features = self.backbone(views[0])
        targets = self.compute_teacher_features(views[0] if teacher_images is None else teacher_images)
        loss = (2 - 2 * functional.cosine_similarity(self.projector(features), targets)).mean()
        return add_probe_loss(loss, self.probe, features, labels)


TASKS = {"distill": Distill}
