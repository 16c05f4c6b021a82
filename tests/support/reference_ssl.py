"""PyTorch reference models of the self-supervised methods, with lightly's losses where those match."""

import copy
import itertools
import math

import torch
from lightly import loss as lightly_loss
from lightly.loss import wmse_loss
from reference_models import SelfSupervised, build_mlp
from torch import nn
from torch.nn import functional


def compute_negative_cosine(predictions, targets):
    criterion = lightly_loss.NegativeCosineSimilarity()
    return (criterion(predictions[0], targets[1]) + criterion(predictions[1], targets[0])) / 2


def compute_cross_view_losses(queries, keys, temperature):
    keys = functional.normalize(keys, dim=-1)
    indices = torch.arange(queries.shape[1], device=queries.device)
    return [functional.cross_entropy(queries[i] @ keys[1 - i].T / temperature, indices) for i in (0, 1)]


class Queue(nn.Module):
    def __init__(self, *shape):
        super().__init__()
        self.register_buffer("rows", functional.normalize(torch.randn(shape), dim=-1))

    def enqueue(self, embeddings):
        previous_rows = self.rows
        embeddings = functional.normalize(embeddings.detach(), dim=-1)
        self.rows = torch.cat([embeddings, previous_rows], 1)[:, : previous_rows.shape[1]]
        return previous_rows

    def find_neighbors(self, embeddings, count=1):
        """Returns the nearest rows as [views, N, count, D], and enqueues the first view."""
        bank = self.enqueue(embeddings[:1])[0]
        return bank[(embeddings.detach() @ bank.T).topk(count).indices]


class Prototypes(nn.Linear):
    def forward(self, embeddings, is_trainable=False):
        weight = self.weight if is_trainable else self.weight.detach() + 0 * self.weight
        return functional.normalize(embeddings, dim=-1) @ functional.normalize(weight).T


class Method(SelfSupervised):
    USES_HIDDEN_NORM = True
    TEACHER_MODULES = ()

    def __init__(self, recipe, channel_count, class_count):
        super().__init__(recipe, channel_count, class_count)
        options = self.options
        if "predictor" in options:
            self.predictor = build_mlp(self.width, [*options["predictor"], self.width], uses_hidden_norm=True)
        if "prototypes" in options:
            self.prototypes = Prototypes(self.width, options["prototypes"], bias=False)
        if "queue" in options:
            self.queue = Queue(
                2 if options["name"] in ("swav", "mocov2plus") else 1, options["queue"], self.width
            )
        if self.TEACHER_MODULES:
            copies = {name: copy.deepcopy(getattr(self, name)) for name in self.TEACHER_MODULES}
            self.teacher = nn.ModuleDict(copies).requires_grad_(False)

    def run_predictor(self, embeddings):
        return self.predictor(embeddings.flatten(0, 1)).view_as(embeddings)

    def run_teacher(self, views):
        return self.teacher.projector(self.teacher.backbone(torch.cat(views[:2]))).unflatten(0, (2, -1))

    @torch.no_grad()
    def on_optimizer_step(self, progress):
        for name in self.TEACHER_MODULES:
            initial_momentum, final_momentum = self.options["momentum"]
            momentum = (
                final_momentum - (final_momentum - initial_momentum) * (1 + math.cos(math.pi * progress)) / 2
            )
            torch._foreach_lerp_(
                list(self.teacher[name].parameters()), list(getattr(self, name).parameters()), 1 - momentum
            )


class Simsiam(Method):
    OUTPUT_NORM = "frozen"
    CONSTANT_LR_PREFIXES = "predictor."

    def compute_objective(self, embeddings, views, labels):
        return compute_negative_cosine(
            self.apply_random_mapping(self.run_predictor(embeddings)),
            self.apply_random_mapping(embeddings.detach()),
        )


class Byol(Method):
    TEACHER_MODULES = ("backbone", "projector")

    def compute_objective(self, embeddings, views, labels):
        return 4 + 4 * compute_negative_cosine(self.run_predictor(embeddings), self.run_teacher(views))


class MocoV2Plus(Method):
    USES_HIDDEN_NORM = False
    TEACHER_MODULES = ("backbone", "projector")

    def compute_objective(self, embeddings, views, labels):
        keys = self.run_teacher(views)
        total_loss = 0
        for view_index, bank in enumerate(self.queue.enqueue(keys)):
            criterion = lightly_loss.NTXentLoss(self.options.get("temperature", 0.2))
            criterion.memory_bank.forward = lambda output, update, bank=bank: (output, bank.T)
            total_loss = total_loss + criterion(embeddings[1 - view_index], keys[view_index]) / 2
        return total_loss


class MocoV3(Method):
    OUTPUT_NORM = "frozen"
    TEACHER_MODULES = ("backbone", "projector")

    def compute_objective(self, embeddings, views, labels):
        temperature = self.options.get("temperature", 0.2)
        view_losses = compute_cross_view_losses(
            functional.normalize(self.run_predictor(embeddings), dim=-1), self.run_teacher(views), temperature
        )
        return 2 * temperature * sum(view_losses)


class BarlowTwins(Method):
    def compute_objective(self, embeddings, views, labels):
        return 0.1 * lightly_loss.BarlowTwinsLoss(self.options.get("redundancy_weight", 0.0051))(*embeddings)


class Vicreg(Method):
    def compute_objective(self, embeddings, views, labels):
        # lightly halves the sum of the two views' variance terms.
        return lightly_loss.VICRegLoss(lambda_param=25, mu_param=50, nu_param=1)(*embeddings)


class Nnclr(Method):
    OUTPUT_NORM = "norm"

    def compute_objective(self, embeddings, views, labels):
        neighbors = self.queue.find_neighbors(embeddings)[:, :, 0]
        return sum(compute_cross_view_losses(neighbors, self.run_predictor(embeddings), 0.2)) / 2


class Swav(Method):
    def compute_objective(self, embeddings, views, labels):
        scores = self.prototypes(embeddings, self.epoch >= self.options["frozen_epochs"])
        queued_embeddings = self.queue.enqueue(embeddings[:2])
        queue_scores = (
            self.prototypes(queued_embeddings) if self.epoch >= self.options.get("queue_epoch", 50) else None
        )
        return lightly_loss.SwaVLoss()(list(scores[:2]), list(scores[2:]), queue_scores)[0]


class Dino(Method):
    USES_HIDDEN_NORM = False
    ACTIVATION = nn.GELU
    TEACHER_MODULES = ("backbone", "projector", "prototypes")

    def __init__(self, recipe, channel_count, class_count):
        super().__init__(recipe, channel_count, class_count)
        self.register_buffer("center", torch.zeros(self.options["prototypes"]))

    def compute_objective(self, embeddings, views, labels):
        return self.compute_image_loss(embeddings, self.run_teacher(views))

    def get_teacher_temperature(self):
        is_warmup = self.epoch < self.options.get("teacher_warmup_epochs", 0)
        return torch.tensor(0.04 if is_warmup else 0.07, dtype=torch.float64).numpy()

    def compute_scores(self, embeddings):
        return self.prototypes(embeddings, self.epoch >= self.options.get("frozen_epochs", 1))

    def compute_image_loss(self, embeddings, teacher_embeddings):
        criterion = lightly_loss.DINOLoss(len(self.center))
        criterion.center = self.center.view(1, 1, -1).clone()
        teacher_scores = self.teacher.prototypes(teacher_embeddings)
        loss = criterion(
            list(teacher_scores), list(self.compute_scores(embeddings)), self.get_teacher_temperature()
        )
        self.center = criterion.center.flatten()
        return loss


class Supcon(Method):
    USES_HIDDEN_NORM = False

    def compute_objective(self, embeddings, views, labels):
        unit_embeddings = functional.normalize(embeddings.flatten(0, 1))
        off_diagonal_mask = ~torch.eye(len(unit_embeddings), dtype=torch.bool, device=unit_embeddings.device)
        positive_mask = (labels.repeat(2)[:, None] == labels.repeat(2)) & off_diagonal_mask
        logits = unit_embeddings @ unit_embeddings.T / 0.2
        log_probs = logits - (logits.exp() * off_diagonal_mask).sum(1, keepdim=True).log()
        return -((log_probs * positive_mask).sum(1) / positive_mask.sum(1)).mean()


class Trip(Method):
    OUTPUT_NORM = "norm"
    ACTIVATION = staticmethod(lambda: nn.LeakyReLU(0.2))

    def compute_objective(self, embeddings, views, labels):
        unit_embeddings = functional.normalize(self.apply_random_mapping(embeddings).flatten(0, 1))
        sample_indices = torch.arange(len(labels), device=unit_embeddings.device).repeat(2)
        negative_similarities = (unit_embeddings @ unit_embeddings.T)[
            sample_indices[:, None] != sample_indices
        ].view(len(unit_embeddings), -1)
        similarity_differences = negative_similarities - (
            unit_embeddings * unit_embeddings.roll(len(labels), 0)
        ).sum(1, keepdim=True)
        hinge_losses = (1 + similarity_differences).relu()
        return (
            hinge_losses.sum() / (hinge_losses > 1e-16).sum().clamp(min=1)
            + 8 * (similarity_differences / 0.5).exp().log1p().mean()
        )


class Nnbyol(Byol):
    def run_teacher(self, views):
        return self.queue.find_neighbors(super().run_teacher(views))[:, :, 0]


class Nnsiam(Simsiam):
    def compute_objective(self, embeddings, views, labels):
        return compute_negative_cosine(
            self.run_predictor(embeddings), self.queue.find_neighbors(embeddings)[:, :, 0]
        )


class Ressl(Method):
    USES_HIDDEN_NORM = False
    STUDENT_VIEW_COUNT = 1
    TEACHER_MODULES = ("backbone", "projector")

    def compute_objective(self, embeddings, views, labels):
        keys = functional.normalize(self.teacher.projector(self.teacher.backbone(views[1])))
        bank = self.queue.enqueue(keys[None])[0]
        log_probs = (functional.normalize(embeddings[0]) @ bank.T / 0.1).log_softmax(1)
        return -((keys @ bank.T / 0.04).softmax(1) * log_probs).sum(1).mean()


class Vibcreg(Method):
    ACTIVATION = nn.GELU

    def __init__(self, recipe, channel_count, class_count):
        super().__init__(recipe, channel_count, class_count)
        self.whitening = nn.ParameterDict({"weight": torch.ones(self.width)})

    def whiten_view(self, embeddings):
        groups = (embeddings - embeddings.mean(0)).T.unflatten(0, (self.options["whitening_groups"], -1))
        inverse_root = torch.eye(groups.shape[1]).to(groups)
        covariances = groups @ groups.mT / len(embeddings) + 1e-5 * inverse_root
        traces = covariances.diagonal(0, 1, 2).sum(1)[:, None, None]
        for _ in range(5):
            inverse_root = (3 * inverse_root - inverse_root.matrix_power(3) @ covariances / traces) / 2
        return (inverse_root / traces.sqrt() @ groups).flatten(0, 1).T * self.whitening.weight

    def compute_objective(self, embeddings, views, labels):
        whitened_views = [self.whiten_view(view) for view in embeddings]
        correlation_loss = sum(view.T.corrcoef().triu(1).square().mean() * 2 for view in whitened_views)
        return lightly_loss.VICRegLoss(25, 50, nu_param=0)(*whitened_views) + 200 * correlation_loss


class Wmse(Method):
    def compute_objective(self, embeddings, views, labels):
        whitening = wmse_loss.Whitening2d(
            self.width, track_running_stats=False, eps=self.options["whitening_eps"]
        )
        slice_count = max(len(labels) // self.options["whitening_size"], 1)
        whitened_views = [torch.cat([*map(whitening, view.tensor_split(slice_count))]) for view in embeddings]
        pairs = itertools.combinations(whitened_views, 2)
        return torch.stack([wmse_loss.norm_mse_loss(*pair) for pair in pairs]).mean()


class EncoderLayer(nn.Module):
    """Runs PyTorch's layer with weights that have headrace's names."""

    def __init__(self, width):
        super().__init__()
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.norm1, self.norm2 = nn.LayerNorm(width, 1e-6), nn.LayerNorm(width, 1e-6)
        self.mlp = build_mlp(width, [2 * width, width], uses_hidden_norm=False)
        layer = nn.TransformerEncoderLayer(width, 8, 2 * width, dropout=0, batch_first=True)
        layer.self_attn.in_proj_weight, layer.self_attn.in_proj_bias = self.qkv.weight, self.qkv.bias
        layer.self_attn.out_proj, layer.norm1, layer.norm2 = self.proj, self.norm1, self.norm2
        layer.linear1, layer.linear2 = self.mlp[0], self.mlp[2]
        self.forward = layer.forward


class All4One(Method):
    OUTPUT_NORM = "norm"
    TEACHER_MODULES = ("backbone", "projector")

    def __init__(self, recipe, channel_count, class_count):
        super().__init__(recipe, channel_count, class_count)
        self.centroid_predictor = copy.deepcopy(self.predictor)
        self.encoder = nn.Sequential(*(EncoderLayer(self.width) for _ in range(3)))

    def get_lr_factor(self, parameter_name):
        return 0.1 if parameter_name.startswith("encoder.") else 1

    def compute_centroids(self, sequences):
        ranks, dimensions = (torch.arange(size).to(sequences) for size in sequences.shape[2:])
        angles = dimensions / 10000 ** (ranks[:, None] // 2 / 3)
        tokens = sequences + torch.where(ranks[:, None] % 2 == 0, angles.sin(), angles.cos())
        return self.encoder(tokens.flatten(0, 1))[:, 0].unflatten(0, (2, -1))

    def compute_objective(self, embeddings, views, labels):
        keys = functional.normalize(self.run_teacher(views), dim=-1)
        neighbors = self.queue.find_neighbors(keys, 5)
        neighbor_losses = compute_cross_view_losses(neighbors[:, :, 0], self.run_predictor(embeddings), 0.2)
        predictions = self.centroid_predictor(embeddings.flatten(0, 1)).view_as(embeddings)
        centroid_losses = compute_cross_view_losses(
            functional.normalize(self.compute_centroids(neighbors), dim=-1),
            self.compute_centroids(torch.cat([predictions[:, :, None], neighbors[:, :, :4]], 2)),
            0.1,
        )
        correlations = functional.normalize(keys).mT @ functional.normalize(embeddings).flip(0)
        is_diagonal = torch.eye(self.width, dtype=torch.bool, device=keys.device)
        errors = (correlations[:, is_diagonal] - 1, correlations[:, ~is_diagonal])
        correlation_loss = 5 * sum(error.square().mean().sqrt() for error in errors)
        return (sum(neighbor_losses) / 2 + sum(centroid_losses) / 2 + correlation_loss) / 2


TASKS = {
    "nnbyol": Nnbyol,
    "nnsiam": Nnsiam,
    "ressl": Ressl,
    "vibcreg": Vibcreg,
    "wmse": Wmse,
    "all4one": All4One,
    "simsiam": Simsiam,
    "byol": Byol,
    "mocov2plus": MocoV2Plus,
    "mocov3": MocoV3,
    "barlow_twins": BarlowTwins,
    "vicreg": Vicreg,
    "nnclr": Nnclr,
    "swav": Swav,
    "dino": Dino,
    "supcon": Supcon,
    "trip": Trip,
}
