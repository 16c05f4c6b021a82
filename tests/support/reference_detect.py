"""The PyTorch reference detector, with unfused branches and a dense assigner that runs per image."""

import reference_models
import torch
from torch import nn
from torch.nn import functional
from torchvision import ops

BIN_COUNT = 17


def make_width_scaler(options):
    return lambda channel_count: 8 * max(1, int(channel_count * options.get("width", 1) / 8 + 0.5))


def make_batch_norm(channel_count):
    return nn.BatchNorm2d(channel_count, eps=1e-3, momentum=0.03)


class ConvNormAct(nn.Module):
    def __init__(self, in_channels, out_channels, kernel_size=3, stride=1):
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=False)
        self.bn = make_batch_norm(out_channels)

    def forward(self, x):
        return self.bn(self.conv(x)).relu()


class RepVggBlock(nn.Module):
    def __init__(self, in_channels, out_channels, stride=1):
        super().__init__()
        self.conv3 = nn.Conv2d(in_channels, out_channels, 3, stride, 1, bias=False)
        self.conv1 = nn.Conv2d(in_channels, out_channels, 1)
        self.bn3, self.bn, self.stride = make_batch_norm(out_channels), make_batch_norm(out_channels), stride

    def forward(self, x):
        y = self.bn3(self.conv3(x)) + self.conv1(x[..., :: self.stride, :: self.stride])
        return self.bn(y + x if self.stride == 1 else y).relu()


class Bottleneck(nn.Module):
    def __init__(self, channel_count, block_class):
        super().__init__()
        self.first, self.second = (
            block_class(channel_count, channel_count),
            block_class(channel_count, channel_count),
        )
        self.shortcut = nn.Parameter(torch.ones(1))

    def forward(self, x):
        return self.shortcut * x + self.second(self.first(x))


class Csp(nn.Module):
    def __init__(self, in_channels, out_channels, block_count, hidden_channels, block_class=RepVggBlock):
        super().__init__()
        self.entry, self.bypass = (
            ConvNormAct(in_channels, hidden_channels, 1),
            ConvNormAct(in_channels, hidden_channels, 1),
        )
        self.bottlenecks = nn.Sequential(
            *(Bottleneck(hidden_channels, block_class) for _ in range(block_count))
        )
        self.merge = ConvNormAct(2 * hidden_channels, out_channels, 1)

    def forward(self, x):
        return self.merge(torch.cat([self.bottlenecks(self.entry(x)), self.bypass(x)], 1))


class Backbone(nn.Module):
    def __init__(self, options, channel_count):
        super().__init__()
        scale_width = make_width_scaler(options)
        self.channels = [scale_width(96 << stage) for stage in range(4)]
        self.stem = RepVggBlock(channel_count, scale_width(48), 2)
        self.stages = nn.ModuleList(
            nn.ModuleDict(
                {
                    "shrink": RepVggBlock(in_channels, width, 2),
                    "csp": Csp(width, width, block_count, scale_width(hidden_channels)),
                }
            )
            for in_channels, width, block_count, hidden_channels in zip(
                [scale_width(48), *self.channels[:3]],
                self.channels,
                [2, 3, 5, 2],
                [32, 64, 96, 192],
                strict=True,
            )
        )
        self.pyramid = nn.ModuleDict(
            {
                "entry": ConvNormAct(scale_width(768), scale_width(384), 1),
                "merge": ConvNormAct(4 * scale_width(384), scale_width(768), 1),
            }
        )

    def forward(self, images):
        feature_maps = [self.stem(images)]
        for stage in self.stages:
            feature_maps.append(stage.csp(stage.shrink(feature_maps[-1])))
        x = self.pyramid.entry(feature_maps.pop())
        pooled_features = [
            functional.max_pool2d(x, kernel_size, 1, kernel_size // 2) for kernel_size in (5, 9, 13)
        ]
        return [*feature_maps[1:], self.pyramid.merge(torch.cat([x, *pooled_features], 1))]


class UpStage(nn.Module):
    def __init__(self, input_channel_counts, width, hidden_channels):
        super().__init__()
        self.coarse, self.middle, self.fine = (
            ConvNormAct(channel_count, width, 1) for channel_count in input_channel_counts
        )
        self.enlarge = nn.ConvTranspose2d(width, width, 2, 2)
        self.shrink, self.merge = ConvNormAct(width, width, 3, 2), ConvNormAct(3 * width, width, 1)
        self.csp = Csp(width, width, 2, hidden_channels)

    def forward(self, coarse_features, middle_features, fine_features):
        reduced_features = self.coarse(coarse_features)
        concatenated_features = torch.cat(
            [
                self.enlarge(reduced_features),
                self.middle(middle_features),
                self.shrink(self.fine(fine_features)),
            ],
            1,
        )
        return reduced_features, self.csp(self.merge(concatenated_features))


class DownStage(nn.Module):
    def __init__(self, in_channels, out_channels, hidden_channels):
        super().__init__()
        self.shrink, self.csp = (
            ConvNormAct(in_channels, in_channels, 3, 2),
            Csp(2 * in_channels, out_channels, 2, hidden_channels, ConvNormAct),
        )

    def forward(self, fine_features, coarse_features):
        return self.csp(torch.cat([self.shrink(fine_features), coarse_features], 1))


class Head(nn.Module):
    def __init__(self, in_channels, width, class_count):
        super().__init__()
        self.stem = ConvNormAct(in_channels, width, 1)
        self.classes, self.classifier = ConvNormAct(width, width), nn.Conv2d(width, class_count, 1)
        self.distances, self.regressor = ConvNormAct(width, width), nn.Conv2d(width, 4 * BIN_COUNT, 1)

    def forward(self, x):
        x = self.stem(x)
        return torch.cat([self.regressor(self.distances(x)), self.classifier(self.classes(x))], 1)


def decode_outputs(levels):
    """Returns each anchor point's class logits, distance logits, box, center and stride."""
    rows = torch.cat([level.flatten(2) for level in levels], 2).mT
    rows = rows.to(torch.promote_types(rows.dtype, torch.float32))
    grids = [
        (torch.cartesian_prod(*(torch.arange(size) for size in level.shape[2:])).flip(1), stride)
        for level, stride in zip(levels, (8, 16, 32), strict=True)
    ]
    centers = torch.cat([(cells + 0.5) * stride for cells, stride in grids]).to(rows)
    strides = torch.cat([torch.full((len(cells), 1), stride) for cells, stride in grids]).to(rows)
    distance_logits = rows[..., : 4 * BIN_COUNT].unflatten(2, (4, BIN_COUNT))
    distances = (distance_logits.softmax(3) * torch.arange(BIN_COUNT).to(rows)).sum(3) * strides
    boxes = torch.cat([centers - distances[..., :2], centers + distances[..., 2:]], 2)
    return rows[..., 4 * BIN_COUNT :], distance_logits, boxes, centers, strides


def compute_edge_distances(boxes, centers):
    return torch.cat([centers - boxes[..., :2], boxes[..., 2:] - centers], -1)


@torch.no_grad()
def assign_targets(scores, predicted_boxes, centers, strides, boxes, labels):
    """Returns the indices of one image's positive points, with the box index and soft target of each."""
    box_centers, box_sizes = ops.box_convert(boxes, "xyxy", "cxcywh").split(2, 1)
    nearest_indices = torch.cdist(box_centers, centers[strides[:, 0] == 8], p=1).argmin(1)
    is_small = box_sizes.amin(1, keepdim=True) <= 8
    is_reserved = functional.one_hot(nearest_indices, len(centers)).bool() & is_small
    ious = torch.maximum(ops.box_iou(boxes, predicted_boxes), 0.5 * is_reserved)
    is_eligible = (compute_edge_distances(boxes[:, None], centers).amin(2) > 0) | is_reserved
    alignment = scores.T[labels] * ious**6 * is_eligible
    is_candidate = torch.zeros_like(is_eligible).scatter(1, alignment.topk(13).indices, True) & is_eligible
    priorities = (ious + is_reserved) * is_candidate
    is_assigned = is_candidate & functional.one_hot(priorities.argmax(0), len(boxes)).T.bool()
    alignment, ious = alignment * is_assigned, ious * is_assigned
    targets = alignment / (alignment.amax(1, keepdim=True) + 1e-9) * ious.amax(1, keepdim=True)
    box_indices, point_indices = is_assigned.nonzero(as_tuple=True)
    return point_indices, box_indices, targets[box_indices, point_indices]


def compute_losses(levels, batch_targets):
    logits, distance_logits, predicted_boxes, centers, strides = decode_outputs(levels)
    soft_targets, is_positive = torch.zeros_like(logits), torch.zeros_like(logits, dtype=torch.bool)
    box_loss = dfl_loss = 0 * distance_logits.sum()
    for image_index, target in enumerate(batch_targets):
        is_not_crowd = ~target["iscrowd"].bool() if "iscrowd" in target else slice(None)
        boxes, labels = (
            target["boxes"][is_not_crowd].to(logits),
            target["labels"][is_not_crowd].to(logits.device),
        )
        if not len(boxes):
            continue
        point_indices, box_indices, targets = assign_targets(
            logits[image_index].sigmoid(), predicted_boxes[image_index], centers, strides, boxes, labels
        )
        soft_targets[image_index, point_indices, labels[box_indices]] = targets
        is_positive[image_index, point_indices, labels[box_indices]] = True
        giou = ops.generalized_box_iou(
            predicted_boxes[image_index, point_indices], boxes[box_indices]
        ).diagonal()
        box_loss = box_loss + (targets * (1 - giou)).sum()
        target_distances = (
            compute_edge_distances(boxes[box_indices], centers[point_indices]) / strides[point_indices]
        ).clamp(0, 15.99)
        lower_bin = target_distances.long()
        cross_entropies = [
            functional.cross_entropy(
                distance_logits[image_index, point_indices].mT, bin_index, reduction="none"
            )
            for bin_index in (lower_bin, lower_bin + 1)
        ]
        dfl_loss = (
            dfl_loss + (targets * torch.lerp(*cross_entropies, target_distances - lower_bin).mean(1)).sum()
        )
    weights = torch.where(is_positive, soft_targets, 0.75 * logits.sigmoid() ** 2)
    class_loss = (
        weights * functional.binary_cross_entropy_with_logits(logits, soft_targets, reduction="none")
    ).sum()
    normalizer = soft_targets.sum().clamp(min=1)
    loss_terms = {"class_loss": class_loss, "box_loss": 2.5 * box_loss, "dfl_loss": 0.5 * dfl_loss}
    return {"loss": sum(loss_terms.values()) / normalizer} | {
        name: (term / normalizer).detach() for name, term in loss_terms.items()
    }


class Detect(reference_models.ReferenceModel):
    compute_losses = staticmethod(compute_losses)

    def __init__(self, recipe, channel_count, class_count):
        super().__init__()
        scale_width = make_width_scaler(recipe["task"])
        self.backbone = Backbone(recipe["backbone"], channel_count)
        c2, c3, c4, c5 = self.backbone.channels
        self.neck = nn.ModuleDict(
            {
                "up1": UpStage((c5, c4, c3), scale_width(192), scale_width(64)),
                "up2": UpStage((scale_width(192), c3, c2), scale_width(96), scale_width(48)),
                "down1": DownStage(scale_width(96), scale_width(192), scale_width(64)),
                "down2": DownStage(scale_width(192), scale_width(384), scale_width(64)),
            }
        )
        self.head = nn.ModuleList(
            Head(scale_width(96 << level), scale_width(64 << level), class_count) for level in range(3)
        )

    def compute_levels(self, images):
        """Returns one feature map per level, with the distance logits followed by the class logits."""
        c2, c3, c4, c5 = self.backbone(images)
        lateral5, top_down4 = self.neck.up1(c5, c4, c3)
        lateral4, p3 = self.neck.up2(top_down4, c3, c2)
        p4 = self.neck.down1(p3, lateral4)
        return [head(x) for head, x in zip(self.head, (p3, p4, self.neck.down2(p4, lateral5)), strict=True)]

    def forward(self, views, batch_targets):
        return compute_losses(self.compute_levels(views[0]), batch_targets)


TASKS = {"detect": Detect}
