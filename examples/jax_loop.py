"""A linear classifier in JAX. Usage: python jax_loop.py IMAGE_DIRECTORY"""

import sys

import jax
import jax.numpy as jnp

import headrace as hr
from headrace import transforms as T

dataset = hr.ImageFolder(sys.argv[1])
train_set, val_set = hr.random_split(dataset, [0.8, 0.2])
normalize = T.Normalize(0.5, 0.25)
options = {"batch_size": 16, "layout": "nhwc", "framework": "jax"}
augmentations = [T.RandomResizedCrop(16, scale=(0.5, 1)), T.RandomHorizontalFlip(), normalize]
# Batches of one shape compile once.
train_loader = hr.Loader(train_set, augmentations, shuffle=True, drop_last=True, **options)
val_loader = hr.Loader(val_set, [T.Resize(18), T.CenterCrop(16), normalize], **options)


def compute_logits(weights: jax.Array, batch: jax.Array) -> jax.Array:
    return batch.reshape(len(batch), -1) @ weights


def compute_loss(weights: jax.Array, batch: jax.Array, labels: jax.Array) -> jax.Array:
    return -jax.nn.log_softmax(compute_logits(weights, batch))[jnp.arange(len(labels)), labels].mean()


@jax.jit
def train_step(weights: jax.Array, batch: jax.Array, labels: jax.Array) -> jax.Array:
    return weights - 0.002 * jax.grad(compute_loss)(weights, batch, labels)


weights = jnp.zeros((16 * 16 * 3, len(dataset.classes)))
for epoch in range(4):
    for batch, labels in train_loader:
        weights = train_step(weights, batch, labels)
    correct_count = sum(
        int((compute_logits(weights, batch).argmax(1) == labels).sum()) for batch, labels in val_loader
    )
    print(f"epoch {epoch}: accuracy {correct_count / len(val_set):.3f}")
