"""PyTorch reference implementations of headrace's tasks and optimizers.

Most self-supervised methods are in reference_ssl.py.
"""

import importlib
import itertools
from pathlib import Path

import torch
import torchvision
import vector_data
from torch import nn
from torch.nn import functional

# The modules whose TASKS contain the reference models of the tasks that are not in reference_ssl.py.
TASK_MODULES: dict[str, str] = {
    "detect": "reference_detect",
    "segment": "reference_segment",
    "text": "reference_text",
    "mae": "reference_masked",
    "dinov2": "reference_masked",
    "deepclusterv2": "reference_clustering",
    "distill": "reference_distill",
}
TIMM_NAMES = {"vit_tiny": "vit_tiny_patch16_224", "dinov2_small": "vit_small_patch14_dinov2"}


def build_resnet(options, channel_count):
    """Returns torchvision's ResNet, at any width and without its classifier, and its feature count."""
    model = getattr(torchvision.models, options["name"])()
    block_class = type(model.layer1[0])
    width = model.inplanes = options.get("width", 64)
    has_small_stem = options.get("stem") == "small"
    model.conv1 = nn.Conv2d(channel_count, width, *((3, 1, 1) if has_small_stem else (7, 2, 3)), bias=False)
    model.bn1 = nn.BatchNorm2d(width)
    if has_small_stem:
        model.maxpool = nn.Identity()
    for stage in range(4):
        name = f"layer{stage + 1}"
        setattr(
            model,
            name,
            model._make_layer(block_class, width << stage, len(getattr(model, name)), 2 if stage else 1),
        )
    model.fc = nn.Identity()
    return model, model.inplanes


def build_backbone(options, channel_count):
    """Returns a ResNet or timm's ViT, and its feature count."""
    if options["name"] not in TIMM_NAMES:
        return build_resnet(options, channel_count)
    model = importlib.import_module("timm").create_model(
        TIMM_NAMES[options["name"]],
        img_size=options["image_size"],
        patch_size=options["patch"],
        depth=options["depth"],
        in_chans=channel_count,
        num_classes=0,
        dynamic_img_size=True,
    )
    return model, model.num_features


def build_mlp(in_features, widths, uses_hidden_norm, output_norm=None, activation=nn.ReLU):
    """Returns an MLP. `output_norm` is None, "norm", or "frozen" for a batch norm with fixed parameters."""
    layers = []
    for layer_number, width in enumerate(widths, 1):
        is_last = layer_number == len(widths)
        has_norm = bool(output_norm) if is_last else uses_hidden_norm
        layers.append(nn.Linear(in_features, width, bias=not has_norm))
        layers += (
            [nn.BatchNorm1d(width).requires_grad_(not is_last or output_norm == "norm")] if has_norm else []
        )
        layers += [] if is_last else [activation()]
        in_features = width
    return nn.Sequential(*layers)


class ReferenceModel(nn.Module):
    CONSTANT_LR_PREFIXES = ()  # Name prefixes of the parameters that the scheduler skips.
    epoch = 0

    def get_lr_factor(self, parameter_name):
        """Returns the factor of the recipe's learning rate for a parameter."""
        return 1

    def on_optimizer_step(self, progress):
        """Runs after each optimizer step. `progress` is the completed fraction of training."""


class Classify(ReferenceModel):
    def __init__(self, recipe, channel_count, class_count):
        super().__init__()
        self.backbone, feature_count = build_resnet(recipe["backbone"], channel_count)
        self.fc = nn.Linear(feature_count, class_count)
        self.smoothing = recipe["task"].get("label_smoothing", 0)

    def forward(self, views, labels):
        """Returns the loss terms, whose sum is minimized."""
        logits = self.fc(self.backbone(views[0]))
        return {"loss": functional.cross_entropy(logits, labels, label_smoothing=self.smoothing)}

    def compute_metrics(self, images, labels, bank, bank_labels):
        return compute_class_metrics(self.fc(self.backbone(images)), labels)


class Multilabel(Classify):
    def __init__(self, recipe, channel_count, class_count):
        super().__init__(recipe, channel_count, class_count)
        self.class_weights = recipe["task"]["class_weights"]

    def forward(self, views, targets):
        logits = self.fc(self.backbone(views[0]))
        weights = logits.new_tensor(self.class_weights)
        return {"loss": functional.binary_cross_entropy_with_logits(logits, targets, pos_weight=weights)}


class Regress(Classify):
    def __init__(self, recipe, channel_count, class_count):
        super().__init__(recipe, channel_count, class_count)
        targets = vector_data.read_targets(Path(recipe["data"]["train"]))
        self.mean, self.std = (
            torch.tensor(values).float().double() for values in (targets.mean(0), targets.std(0))
        )
        self.register_buffer("target_mean", self.mean.clone())
        self.register_buffer("target_std", self.std.clone())

    def forward(self, views, targets):
        standardized_targets = (targets - self.mean.to(targets)) / self.std.to(targets)
        return {"loss": functional.huber_loss(self.fc(self.backbone(views[0])), standardized_targets)}


def add_probe_loss(loss, probe, features, labels):
    """Returns the loss terms. The probe trains on the `features` of up to two views."""
    logits = probe(features[: 2 * len(labels)].detach())
    return {
        "loss": loss,
        "probe_loss": functional.cross_entropy(logits, labels.repeat(len(logits) // len(labels))),
    }


class SelfSupervised(ReferenceModel):
    USES_HIDDEN_NORM = False
    OUTPUT_NORM = None
    ACTIVATION = nn.ReLU
    STUDENT_VIEW_COUNT = None

    def __init__(self, recipe, channel_count, class_count):
        super().__init__()
        self.options = recipe["task"]
        self.backbone, feature_count = build_backbone(recipe["backbone"], channel_count)
        self.probe = nn.Linear(feature_count, class_count)
        widths = self.options["projector"]
        self.width = widths[-1]
        self.projector = build_mlp(
            feature_count,
            widths,
            self.options.get("projector_norm", self.USES_HIDDEN_NORM),
            self.OUTPUT_NORM,
            self.ACTIVATION,
        )
        if self.options.get("roma"):
            self.roma = nn.Module()
            self.roma.register_buffer("matrix", torch.randn(self.width, self.width))

    def apply_random_mapping(self, embeddings):
        return embeddings @ self.roma.matrix if self.options.get("roma") else embeddings

    def forward(self, views, labels):
        student_views = views[: self.STUDENT_VIEW_COUNT]
        group_features = [
            self.backbone(torch.cat(list(group)))
            for _, group in itertools.groupby(student_views, lambda view: view.shape)
        ]
        features = torch.cat(group_features) if len(group_features) > 1 else group_features[0]
        embeddings = self.projector(features).unflatten(0, (len(student_views), -1))
        with torch.autocast(labels.device.type, enabled=False):
            loss = self.compute_objective(embeddings.to(self.probe.weight.dtype), views, labels)
        return add_probe_loss(loss, self.probe, features, labels)

    def compute_metrics(self, images, labels, bank, bank_labels):
        features = self.backbone(images)
        cosine_similarities = functional.normalize(features) @ functional.normalize(self.backbone(bank)).T
        similarities, indices = cosine_similarities.topk(self.options["knn_k"])
        votes = ((similarities / 0.07).exp()[..., None] * functional.one_hot(bank_labels[indices])).sum(1)
        metrics = compute_class_metrics(self.probe(features), labels)
        metrics["probe_loss"] = metrics.pop("loss")
        return metrics | {"knn_top1": (votes.argmax(1) == labels).double().mean()}


class Simclr(SelfSupervised):
    def compute_objective(self, embeddings, views, labels):
        unit_embeddings = functional.normalize(self.apply_random_mapping(embeddings).flatten(0, 1))
        indices = torch.arange(len(unit_embeddings), device=unit_embeddings.device)
        logits = (unit_embeddings @ unit_embeddings.T / self.options["temperature"]).masked_fill(
            indices[:, None] == indices, -torch.inf
        )
        return functional.cross_entropy(logits, indices.roll(len(labels)))


def build_reference_model(recipe, channel_count, class_count):
    model_classes = {"classify": Classify, "multilabel": Multilabel, "regress": Regress, "simclr": Simclr}
    name = recipe["task"]["name"]
    if name not in model_classes:
        # The other models are imported lazily, because their libraries take seconds to import.
        model_classes = importlib.import_module(TASK_MODULES.get(name, "reference_ssl")).TASKS
    return model_classes[name](recipe, channel_count, class_count)


def compute_class_metrics(logits, labels):
    matches = logits.topk(5).indices == labels[:, None]
    return {
        "loss": functional.cross_entropy(logits, labels),
        "top1": matches[:, 0].double().mean(),
        "top5": matches.any(1).double().mean(),
    }


class Lars(torch.optim.SGD):
    """Implements LARS with a clipped trust ratio, for the parameter groups that have weight decay."""

    def __init__(self, groups, eta, **options):
        super().__init__(groups, **options)
        self.eta = eta
        for group in self.param_groups:
            group["decay"], group["weight_decay"] = group["weight_decay"], 0

    @torch.no_grad()
    def step(self, closure=None):
        for group in (group for group in self.param_groups if group["decay"]):
            weights = group["params"]
            gradients = [weight.grad for weight in weights]
            weight_norms, gradient_norms = (
                torch.stack(torch._foreach_norm(tensors)) for tensors in (weights, gradients)
            )
            trust_ratios = (
                self.eta
                * weight_norms
                / (gradient_norms + group["decay"] * weight_norms + 1e-8)
                / group["lr"]
            ).clamp(max=1)
            torch._foreach_add_(gradients, weights, alpha=group["decay"])
            torch._foreach_mul_(gradients, trust_ratios.unbind())
        super().step()


def list_main_parameters(model):
    return [
        parameter
        for name, parameter in model.named_parameters()
        if parameter.requires_grad and not name.startswith("probe.")
    ]


def build_optimizers(model, recipe, fused=False):
    """Returns the main optimizer, followed by the linear probe's optimizer if the model has a probe."""
    options = dict(recipe["optimizer"])
    lr_scale = recipe["global_batch_size"] * recipe.get("accumulate", 1) / 256
    options["lr"] *= lr_scale
    optimizer_class = {"sgd": torch.optim.SGD, "adamw": torch.optim.AdamW, "lars": Lars}[options.pop("name")]
    if optimizer_class is not torch.optim.AdamW:
        options.setdefault("momentum", 0.9)
    parameters = list_main_parameters(model)
    groups = [
        {"params": [parameter for parameter in parameters if parameter.ndim > 1]},
        {"params": [parameter for parameter in parameters if parameter.ndim == 1], "weight_decay": 0},
    ]
    probe_optimizers = (
        [torch.optim.SGD(model.probe.parameters(), lr=0.1 * lr_scale, momentum=0.9)]
        if hasattr(model, "probe")
        else []
    )
    return [optimizer_class(groups, fused=fused, **options), *probe_optimizers]
