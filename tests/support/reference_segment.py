"""The PyTorch reference model of the `segment` task."""

import importlib
import math

import reference_models
import torch
from torch import nn
from torch.nn import functional

IGNORE_INDEX = 255


def resize_bilinear(features, size):
    return functional.interpolate(features, size, mode="bilinear")


def build_dilated_resnet(options, channel_count, output_stride):
    model, _ = reference_models.build_resnet(options, channel_count)
    stages = [model.layer1, model.layer2, model.layer3, model.layer4]
    dilation = 1
    for stage in stages[int(math.log2(output_stride)) - 1 :]:
        for name, layer in stage.named_modules():
            if isinstance(layer, nn.Conv2d):
                if layer.kernel_size == (3, 3):
                    layer.dilation = layer.padding = (dilation, dilation)
                dilation *= 1 if "downsample" in name else layer.stride[0]
                layer.stride = (1, 1)
    return model, [model.conv1, model.bn1, model.relu, model.maxpool, stages[0]], stages[1:]


def build_backbone(options, channel_count, output_stride):
    """Returns the backbone, its layers up to stride 4, and its remaining layers."""
    name = options["name"]
    if name.startswith("resnet"):
        return build_dilated_resnet(options, channel_count, output_stride)
    timm = importlib.import_module("timm")
    shared_options = {"in_chans": channel_count, "num_classes": 0, "output_stride": output_stride}
    if name == "convnext_tiny":
        model = timm.create_model(
            name, dims=[options["width"] << stage for stage in range(4)], **shared_options
        )
        model.head.requires_grad_(False)
        return model, [model.stem, model.stages[0]], list(model.stages[1:])
    model = timm.create_model(f"{name}_100", features_only=True, **shared_options)
    early_block_count, widths = (1, (576, 1024)) if name.endswith("small") else (2, (960, 1280))
    model.conv_head = nn.Conv2d(*widths, 1)
    for unused_module in (model.blocks[-1], model.conv_head):
        unused_module.requires_grad_(False)
    return (
        model,
        [model.conv_stem, model.bn1, model.act1, *model.blocks[:early_block_count]],
        list(model.blocks[early_block_count:-1]),
    )


class ConvNormAct(nn.Module):
    def __init__(self, in_channels, out_channels, dilation=0):
        super().__init__()
        if dilation:
            self.conv_dw = nn.Conv2d(
                in_channels, in_channels, 3, 1, dilation, dilation, in_channels, bias=False
            )
            self.bn_dw = nn.BatchNorm2d(in_channels)
        self.conv = nn.Conv2d(in_channels, out_channels, 1, bias=False)
        self.bn = nn.BatchNorm2d(out_channels)

    def forward(self, features):
        if hasattr(self, "conv_dw"):
            features = self.bn_dw(self.conv_dw(features)).relu_()
        return self.bn(self.conv(features)).relu_()


class Head(nn.Module):
    def __init__(self, options, low_level_channels, high_level_channels):
        super().__init__()
        width = options.get("width", 256)
        self.has_decoder = options.get("head", "full") == "full"
        default_dilations = [dilation * 16 // options.get("output_stride", 16) for dilation in (6, 12, 18)]
        dilations = options.get("rates", default_dilations) if self.has_decoder else []
        self.branches = nn.ModuleList(
            ConvNormAct(high_level_channels, width, dilation) for dilation in [0, *dilations]
        )
        self.pooled = ConvNormAct(high_level_channels, width)
        self.project = ConvNormAct((len(dilations) + 2) * width, width)
        if self.has_decoder:
            skip_channels = 16 * math.ceil(3 * width / 256)
            self.skip = ConvNormAct(low_level_channels, skip_channels)
            self.decoder = nn.Sequential(
                ConvNormAct(width + skip_channels, width, 1), ConvNormAct(width, width, 1)
            )
        self.classifier = nn.Conv2d(width, options["classes"], 1)

    def forward(self, low_level_features, high_level_features):
        contexts = [branch(high_level_features) for branch in self.branches]
        pooled_features = self.pooled(high_level_features.mean((2, 3), keepdim=True)).expand_as(contexts[0])
        # torch.cat preserves the memory format only if all inputs have it.
        features = self.project(
            torch.cat([*contexts, torch.empty_like(contexts[0]).copy_(pooled_features)], 1)
        )
        if self.has_decoder:
            features = self.decoder(
                torch.cat(
                    [resize_bilinear(features, low_level_features.shape[2:]), self.skip(low_level_features)],
                    1,
                )
            )
        return self.classifier(features)


class UNetHead(nn.Module):
    def __init__(self, options, *channel_counts):
        super().__init__()
        self.decoder = nn.ModuleList()
        in_channels = channel_counts[-1]
        for index, skip_channels in enumerate(reversed(channel_counts[:-1])):
            width = options["width"] >> index
            convolutions = [
                nn.Conv2d(count, width, 3, padding=1, bias=False)
                for count in (in_channels + skip_channels, width)
            ]
            self.decoder.append(
                nn.ModuleDict(
                    {
                        "conv1": convolutions[0],
                        "bn1": nn.BatchNorm2d(width),
                        "conv2": convolutions[1],
                        "bn2": nn.BatchNorm2d(width),
                    }
                )
            )
            in_channels = width
        self.classifier = nn.Conv2d(in_channels, options["classes"], 1)

    def forward(self, *feature_maps):
        features = feature_maps[-1]
        for stage, skip in zip(self.decoder, reversed(feature_maps[:-1]), strict=True):
            features = torch.cat([resize_bilinear(features, skip.shape[2:]), skip], 1)
            features = stage.bn2(stage.conv2(stage.bn1(stage.conv1(features)).relu())).relu()
        return self.classifier(features)


class Segment(reference_models.ReferenceModel):
    def __init__(self, recipe, channel_count, class_count):
        super().__init__()
        self.options = recipe["task"]
        is_unet = self.options.get("head") == "unet"
        self.backbone, early_layers, late_layers = build_backbone(
            recipe["backbone"], channel_count, 32 if is_unet else self.options.get("output_stride", 16)
        )
        self.layer_groups = [
            early_layers,
            *([[layer] for layer in late_layers] if is_unet else [late_layers]),
        ]
        self.backbone.eval()
        widths = [
            features.shape[1] for features in self.iterate_features(torch.zeros(1, channel_count, 32, 32))
        ]
        self.backbone.train()
        self.head = (UNetHead if is_unet else Head)(self.options, *widths)

    def iterate_features(self, images):
        for layers in self.layer_groups:
            for layer in layers:
                images = layer(images)
            yield images

    def compute_logits(self, images, size):
        return resize_bilinear(self.head(*self.iterate_features(images)), size)

    def compute_loss(self, logits, masks):
        class_weights = self.options.get("class_weights")
        weights = logits.new_tensor(class_weights or [1] * logits.shape[1])
        loss = self.options.get("cross_entropy", 1) * functional.cross_entropy(
            logits, masks, weights if class_weights else None, ignore_index=IGNORE_INDEX
        )
        if gamma := self.options.get("focal_gamma"):
            losses = functional.cross_entropy(logits, masks, ignore_index=IGNORE_INDEX, reduction="none")[
                masks != IGNORE_INDEX
            ]
            loss = (losses * (1 - (-losses).exp()) ** gamma).mean()
        if not self.options.get("dice"):
            return loss
        probabilities = logits.softmax(1).movedim(1, -1)[masks != IGNORE_INDEX]
        one_hot_targets = functional.one_hot(masks[masks != IGNORE_INDEX], len(weights))
        dice = 2 * (probabilities * one_hot_targets).sum(0) / (probabilities + one_hot_targets).sum(0)
        return loss + self.options["dice"] * (1 - dice[one_hot_targets.any(0) & (weights > 0)].mean())

    def forward(self, views, masks):
        return {"loss": self.compute_loss(self.compute_logits(views[0], masks.shape[1:]), masks)}


TASKS = {"segment": Segment}
