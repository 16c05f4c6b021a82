"""Custom PyTorch modules, written as users write them."""

import warnings

import torch
from torch import nn
from torch.nn import functional


class DropPath(nn.Module):
    def __init__(self, drop_rate: float):
        super().__init__()
        self.drop_rate = drop_rate

    def forward(self, feature_map):
        if not self.training:
            return feature_map
        noise = torch.rand(feature_map.shape[0], 1, 1, 1, dtype=feature_map.dtype, device=feature_map.device)
        keep_mask = (1 - self.drop_rate + noise).floor_()
        return feature_map * keep_mask / (1 - self.drop_rate)


class MixedLayers(nn.Module):
    """Contains every layer type that the trainer replaces. A `drop_rate` near 0 drops nothing."""

    def __init__(self, output_count, drop_rate=1e-12):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8, eps=1e-2, momentum=0.3), nn.ReLU(inplace=True)
        )
        self.branch = nn.Sequential(
            nn.Conv2d(8, 8, 3, padding=1, groups=8, bias=False),
            nn.BatchNorm2d(8, affine=False, momentum=None),
            nn.Hardswish(),
            nn.Dropout2d(drop_rate),
            DropPath(drop_rate),
            nn.Conv2d(8, 8, (1, 3), padding=(0, 1)),
            nn.BatchNorm2d(8, track_running_stats=False),
        )
        self.shrink = nn.Conv2d(8, 4, 1, stride=4)
        self.frozen = nn.BatchNorm2d(4).eval().requires_grad_(False)
        self.steps = nn.BatchNorm1d(4)
        self.rnn = nn.LSTM(4, 3, num_layers=2, dropout=drop_rate, bidirectional=True)
        self.flat = nn.Dropout(drop_rate)
        self.attention = nn.TransformerEncoderLayer(6, 2, 8, dropout=drop_rate, batch_first=True)
        self.first = nn.Linear(6, 6)
        self.tied = nn.Linear(6, 6, bias=False)
        self.tied.weight = self.first.weight
        self.pooled = nn.BatchNorm1d(6)
        self.head = nn.Linear(6, output_count)
        self.register_buffer("order", torch.full((9, 9), -torch.inf).triu(1))
        self.register_buffer("chosen", torch.tensor([True, False] * 3))
        self.register_buffer("scale", torch.linspace(1, 2, 6, dtype=torch.float16), persistent=False)

    def forward(self, images):
        feature_map = self.stem(images)
        residual = self.branch(feature_map)
        residual += feature_map
        feature_map = self.frozen(self.shrink(functional.relu(residual, inplace=True)))
        sequence = self.steps(feature_map.view(feature_map.size(0), -1).view(feature_map.size(0), 4, -1))
        sequence = self.rnn(sequence.permute(2, 0, 1))[0]
        sequence = self.flat(sequence.flatten(0, 1)).view(sequence.shape).transpose(0, 1)
        sequence = self.attention(sequence, self.order[: sequence.size(1), : sequence.size(1)])
        features = self.pooled(self.tied(self.first(sequence.mean(1)).tanh())) * self.scale + self.chosen
        return features, self.head(features)


class Crnn(nn.Module):
    """A standard CRNN, whose output has the shape [steps, lines, classes]."""

    def __init__(self, class_count, channel_count=1, height=32, width=4, hidden_size=6, drop_rate=0.2):
        super().__init__()
        layers = []
        for stage, pool_size in enumerate([(2, 2), (2, 2), (2, 1)]):
            layers += [nn.Conv2d(channel_count, channel_count := width << stage, 3, padding=1, bias=False)]
            layers += [nn.BatchNorm2d(channel_count), nn.ReLU(), nn.MaxPool2d(pool_size)]
        self.convolutions = nn.Sequential(*layers)
        self.dropout = nn.Dropout(drop_rate)
        self.rnn = nn.LSTM(
            channel_count * height // 8, hidden_size, num_layers=2, dropout=drop_rate, bidirectional=True
        )
        self.head = nn.Linear(2 * hidden_size, class_count)

    def forward(self, images):
        feature_map = self.convolutions(images)
        line_count, channel_count, height, step_count = feature_map.shape
        columns = self.rnn(
            self.dropout(feature_map.reshape(line_count, channel_count * height, step_count).permute(2, 0, 1))
        )[0]
        return self.head(columns.view(step_count * line_count, -1)).view(step_count, line_count, -1)


def build_efficientnet(drop_rate=0.2, **options):
    """Returns a small EfficientNet, which has batch norm and stochastic depth."""
    import timm

    return timm.create_model("test_efficientnet", drop_path_rate=drop_rate, **({"num_classes": 0} | options))


def build_swin(drop_rate=0.2):
    """Returns a small Swin Transformer without batch norm. Its dropout sees several windows per sample."""
    import timm

    sizes = {"img_size": 24, "patch_size": 2, "window_size": 3, "embed_dim": 8, "depths": (2, 1)}
    drop_rates = dict.fromkeys(["drop_path_rate", "proj_drop_rate", "attn_drop_rate"], drop_rate)
    return timm.models.SwinTransformer(num_classes=0, num_heads=(2, 2), **sizes, **drop_rates)


def save_torchscript(module, path):
    """Writes a file that the executable runs without Python."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        path.write_bytes(torch.jit._script.script(module).save_to_buffer())
