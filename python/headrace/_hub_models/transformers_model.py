"""Adapts a transformers detector or semantic segmenter, with its own loss, as a task's model."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForObjectDetection, AutoModelForSemanticSegmentation

from .base import ModelSpec, NetworkAdapter
from .transformers_loading import create_config, create_network, load_network

_IGNORE_INDEX = -100


class DetectorAdapter(NetworkAdapter):
    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns the boxes [N, queries, 4] as corners in pixels, and the scores [N, queries, classes]."""
        outputs = self.network(images)
        logits, boxes = _promote(outputs.logits), _promote(outputs.pred_boxes)
        center_x, center_y, width, height = boxes.unbind(-1)
        corners = [
            (center + sign * extent / 2) * image_side
            for sign in (-1, 1)
            for center, extent, image_side in (
                (center_x, width, images.shape[3]),
                (center_y, height, images.shape[2]),
            )
        ]
        if not self._has_background_class(logits):
            return torch.stack(corners, -1), logits.sigmoid()
        # Such a query predicts only its most probable class.
        scores = logits.softmax(-1)[..., :-1]
        return torch.stack(corners, -1), scores * (scores == scores.amax(-1, keepdim=True))

    def compute_loss_sums(
        self, images: torch.Tensor, rows: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """`rows` has each box's image index, label and corners, and is padded with zeros."""
        rows = rows[rows[:, 4] > rows[:, 2]].to(torch.promote_types(images.dtype, torch.float32))
        corners = rows[:, 2:] / rows.new_tensor([images.shape[3], images.shape[2]] * 2)
        boxes = torch.cat([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]], 1)
        selections = [rows[:, 0] == index for index in range(len(images))]
        outputs = self.network(
            images,
            labels=[{"class_labels": rows[mask, 1].long(), "boxes": boxes[mask]} for mask in selections],
        )
        # The loss is a sum divided by the box count, except for DETR's weighted mean over all queries.
        class_loss, class_weight = outputs.loss.new_zeros(()), 0
        if self._has_background_class(outputs.logits):
            query_count = outputs.logits.shape[1]
            matched_count = sum(min(int(mask.sum()), query_count) for mask in selections)
            class_loss = sum(value for name, value in outputs.loss_dict.items() if name.startswith("loss_ce"))
            class_weight = matched_count + self.network.config.eos_coefficient * (
                len(images) * query_count - matched_count
            )
        sums = torch.stack([(outputs.loss - class_loss) * max(len(rows), 1), class_loss * class_weight])
        return sums, sums.new_tensor([len(rows), class_weight])

    def _has_background_class(self, logits: torch.Tensor) -> bool:
        return bool(logits.shape[-1] > self.network.config.num_labels)


class SegmenterAdapter(NetworkAdapter):
    def forward(self, images: torch.Tensor) -> Any:
        return self.network(images).logits

    def compute_loss_sums(
        self, images: torch.Tensor, masks: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        is_labeled = masks < self.network.config.num_labels
        pixel_count = int(is_labeled.sum())
        # A mean over no pixels is not a number, so a placeholder is weighted by the count of 0.
        labels = (
            masks.where(is_labeled, _IGNORE_INDEX) if pixel_count else masks.new_zeros(images[:, 0].shape)
        )
        loss = self.network(images, labels=labels).loss
        return (loss * pixel_count)[None], loss.new_tensor([pixel_count])


def _promote(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _get_auto_class(spec: ModelSpec) -> Any:
    return AutoModelForObjectDetection if spec.context.output == "boxes" else AutoModelForSemanticSegmentation


def _create_network(spec: ModelSpec, class_count: int) -> Any:
    config = create_config(spec)
    config.num_labels = class_count
    config.semantic_loss_ignore_index = config.loss_ignore_index = _IGNORE_INDEX
    # These would fix the size of the input.
    config.anchor_image_size = config.eval_size = None
    return create_network(_get_auto_class(spec), config, spec.context.channel_count)


def create_model(spec: ModelSpec) -> torch.nn.Module:
    adapter_class = DetectorAdapter if spec.context.output == "boxes" else SegmenterAdapter
    return adapter_class(_create_network(spec, len(spec.context.class_names)))


def _normalize_name(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").replace("-", " ").split())


def load_weights(spec: ModelSpec, directory: Path) -> dict[str, torch.Tensor]:
    """A class keeps its pretrained weights if the model has one of the same name. The others start anew."""
    pretrained_network = load_network(_get_auto_class(spec), directory)
    stored_count, class_names = pretrained_network.config.num_labels, spec.context.class_names
    stored_labels = {
        _normalize_name(name): int(label) for label, name in pretrained_network.config.id2label.items()
    }
    initial_tensors = _create_network(spec, len(class_names)).state_dict()
    # A tensor has one row per class if its length changes with the class count.
    other_tensors = _create_network(spec, len(class_names) + 1).state_dict()
    # An option may remove a layer, as num_denoising=0 does.
    tensors = {
        name: value for name, value in pretrained_network.state_dict().items() if name in initial_tensors
    }
    for name, rows in initial_tensors.items():
        if rows.shape == other_tensors[name].shape:
            continue
        # Any further rows are for the background, or for padding.
        rows[len(class_names) :] = tensors[name][stored_count:]
        for label, class_name in enumerate(class_names):
            if (stored_label := stored_labels.get(_normalize_name(class_name))) is not None:
                rows[label] = tensors[name][stored_label]
        tensors[name] = rows
    return tensors
