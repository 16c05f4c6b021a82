"""PyTorch reference models of MAE and DINOv2, from timm's transformers and lightly's losses."""

import functools
import math

import torch
from lightly import loss as lightly_loss
from lightly.models import utils as lightly_utils
from reference_models import ReferenceModel, add_probe_loss, build_backbone
from reference_random import EpochCursor
from reference_ssl import Dino
from timm.models.vision_transformer import Block
from torch import nn


def embed_patches(vit, images, mask=None, mask_token=None):
    """Returns the class token and the patches' tokens, with their position embedding."""
    patches = vit.patch_embed(images)
    if mask is not None:
        patches = torch.where(mask[..., None], mask_token, patches)
    return vit._pos_embed(patches)


def make_sincos_embedding(width, grid_size):
    frequencies = 10000 ** -(torch.arange(width // 4).double() / (width // 4))
    rows, columns = torch.cartesian_prod(*[torch.arange(grid_size)] * 2).T[..., None] * frequencies
    embedding = torch.cat([columns.sin(), columns.cos(), rows.sin(), rows.cos()], 1)
    return nn.functional.pad(embedding, (0, 0, 1, 0))


class Mae(ReferenceModel):
    def __init__(self, recipe, channel_count, class_count):
        super().__init__()
        self.options, self.patch_size = recipe["task"], recipe["backbone"]["patch"]
        self.cursor = EpochCursor(recipe["seed"])
        self.backbone, feature_count = build_backbone(recipe["backbone"], channel_count)
        self.backbone.pos_embed.requires_grad = False
        self.probe = nn.Linear(feature_count, class_count)
        width, head_count = self.options["decoder_width"], self.options["decoder_heads"]
        norm_layer = functools.partial(nn.LayerNorm, eps=1e-6)
        self.decoder = nn.Module()
        self.decoder.mask_token = nn.Parameter(torch.zeros(1, 1, width))
        self.decoder.embed = nn.Linear(feature_count, width)
        self.decoder.blocks = nn.Sequential(
            *(
                Block(width, head_count, qkv_bias=True, norm_layer=norm_layer)
                for _ in range(self.options["decoder_depth"])
            )
        )
        self.decoder.norm = norm_layer(width)
        self.decoder.pred = nn.Linear(width, self.patch_size**2 * channel_count)

    def sample_patch_orders(self, sample_count, patch_count):
        generators = self.cursor.make_generators(self.cursor.advance(self.epoch, sample_count))
        return torch.tensor([generator.sample_permutation(patch_count) for generator in generators])

    def forward(self, views, labels):
        patches = lightly_utils.patchify(views[0], self.patch_size)
        sample_count, patch_count, _ = patches.shape
        visible_count = int(patch_count * (1 - self.options["mask_ratio"]))
        orders = self.sample_patch_orders(sample_count, patch_count)
        masked_indices = orders[:, :-visible_count]
        visible_indices = nn.functional.pad(orders[:, -visible_count:] + 1, (1, 0))
        tokens = lightly_utils.get_at_index(embed_patches(self.backbone, views[0]), visible_indices)
        tokens = self.backbone.norm(self.backbone.blocks(tokens))

        decoder = self.decoder
        decoder_tokens = lightly_utils.set_at_index(
            decoder.mask_token.expand(sample_count, 1 + patch_count, -1),
            visible_indices,
            decoder.embed(tokens),
        ) + make_sincos_embedding(self.options["decoder_width"], math.isqrt(patch_count)).to(tokens)
        outputs = lightly_utils.get_at_index(decoder.blocks(decoder_tokens), masked_indices + 1)
        targets = lightly_utils.normalize_mean_var(lightly_utils.get_at_index(patches, masked_indices))
        loss = nn.functional.mse_loss(decoder.pred(decoder.norm(outputs)), targets)
        return add_probe_loss(loss, self.probe, tokens[:, 0], labels)


def sample_block_mask(generator, grid_size, mask_ratios):
    """Returns an image's mask, which is empty with probability 0.5."""
    cells = {}
    count = (
        int(grid_size**2 * generator.sample_uniform(*mask_ratios)) if generator.sample_uniform() < 0.5 else 0
    )
    while len(cells) < count:
        area = generator.sample_uniform(4, max(count - len(cells), 4))
        aspect_ratio = 0.3 ** generator.sample_uniform(-1, 1)
        height, width = (
            min(round(math.sqrt(area * ratio)), grid_size) for ratio in (aspect_ratio, 1 / aspect_ratio)
        )
        top, left = (generator.sample_integer(grid_size - side + 1) for side in (height, width))
        cells |= dict.fromkeys(
            (top + row) * grid_size + left + column for row in range(height) for column in range(width)
        )
    mask = torch.zeros(grid_size**2, dtype=torch.bool)
    mask[list(cells)[:count]] = True
    return mask.view(grid_size, grid_size)


class Dinov2(Dino):
    def __init__(self, recipe, channel_count, class_count):
        super().__init__(recipe, channel_count, class_count)
        self.cursor = EpochCursor(recipe["seed"])
        self.patch_size = recipe["backbone"]["patch"]
        self.mask_token = nn.Parameter(torch.zeros(self.probe.in_features))
        self.register_buffer("patch_center", torch.zeros_like(self.center))

    def get_lr_factor(self, parameter_name):
        return self.options["backbone_lr_factor"] if parameter_name.startswith("backbone.") else 1

    def compute_patch_loss(self, embeddings, teacher_embeddings, mask):
        criterion = lightly_loss.IBOTPatchLoss(len(self.center))
        criterion.center.center = self.patch_center[None].clone()
        # lightly's weights have the default dtype.
        torch.set_default_dtype(embeddings.dtype)
        loss = criterion(
            self.teacher.prototypes(teacher_embeddings),
            self.compute_scores(embeddings),
            mask,
            self.get_teacher_temperature(),
        )
        torch.set_default_dtype(torch.float32)
        if mask.any():
            self.patch_center = criterion.center.value.flatten()
        return loss

    def forward(self, views, labels):
        images, positions = torch.cat(views[:2]), self.cursor.advance(self.epoch, len(labels))
        mask = torch.stack(
            [
                sample_block_mask(generator, images.shape[2] // self.patch_size, self.options["mask_ratio"])
                for view_index in (0, 1)
                for generator in self.cursor.make_generators(positions, view_index)
            ]
        )
        tokens = self.backbone.norm(
            self.backbone.blocks(embed_patches(self.backbone, images, mask, self.mask_token))
        )
        teacher_tokens = self.teacher.backbone.forward_features(images)
        features = torch.cat([tokens[:, 0], *map(self.backbone, views[2:])])
        image_loss = self.compute_image_loss(
            self.projector(features).unflatten(0, (len(views), -1)),
            self.teacher.projector(teacher_tokens[:, 0]).unflatten(0, (2, -1)),
        )
        patch_loss = self.compute_patch_loss(
            self.projector(tokens[:, 1:][mask.flatten(1)]),
            self.teacher.projector(teacher_tokens[:, 1:][mask.flatten(1)]),
            mask,
        )
        koleo_loss = sum(map(lightly_loss.KoLeoLoss(), tokens[:, 0].chunk(2)))
        return add_probe_loss(image_loss + patch_loss + 0.1 * koleo_loss, self.probe, features, labels)


TASKS = {"mae": Mae, "dinov2": Dinov2}
