"""The PyTorch reference model of DeepCluster V2."""

import torch
from reference_data import list_sample_indices
from reference_random import EpochCursor, KeyedGenerator
from reference_ssl import Method
from torch.nn import functional

CLUSTERING_COUNT = 3


class DeepClusterV2(Method):
    def __init__(self, recipe, channel_count, class_count):
        super().__init__(recipe, channel_count, class_count)
        self.cursor = EpochCursor(recipe["seed"])
        self.epoch_indices = list_sample_indices(recipe)
        sample_count = self.epoch_indices.shape[1]
        self.register_buffer("memory", torch.zeros(2, sample_count, self.width))
        self.register_buffer("assignments", torch.full((CLUSTERING_COUNT, sample_count), -1))
        self.register_buffer("centroids", torch.zeros(CLUSTERING_COUNT, self.options["clusters"], self.width))

    def cluster_memory(self):
        is_stored = self.memory[0].any(1)
        for index, centroids in enumerate(self.centroids):
            points = self.memory[index % 2, is_stored]
            permutation = KeyedGenerator(self.cursor.seed, self.epoch, index).sample_permutation(len(points))
            centroids.copy_(points[permutation[: len(centroids)]])
            for _ in range(self.options["kmeans_iterations"]):
                clusters = (points @ centroids.T).argmax(1)
                for cluster in clusters.unique():
                    centroids[cluster] = functional.normalize(points[clusters == cluster].mean(0), dim=0)
            self.assignments[index, is_stored] = (points @ centroids.T).argmax(1)

    def compute_objective(self, embeddings, views, labels):
        positions = self.cursor.advance(self.epoch, len(labels))
        if self.epoch > 0 and positions.start == 0:
            self.cluster_memory()
        indices = self.epoch_indices[self.epoch, positions.start : positions.stop]
        unit_embeddings = functional.normalize(embeddings, dim=-1)
        self.memory[:, indices] = unit_embeddings.detach()
        losses = [
            functional.cross_entropy(
                unit_embeddings.flatten(0, 1) @ centroids.T / 0.1, clusters.repeat(2), ignore_index=-1
            )
            for centroids, clusters in zip(self.centroids, self.assignments[:, indices], strict=True)
        ]
        return sum(losses) / CLUSTERING_COUNT if self.epoch > 0 else 0 * embeddings.sum()


TASKS = {"deepclusterv2": DeepClusterV2}
