"""Projects the embeddings of a run's report to two dimensions, if umap-learn is installed."""

from __future__ import annotations

import importlib.util

import numpy as np


def main(request: bytes) -> bytes:
    """Maps the row count, a newline and float32 rows to float32 positions. Returns nothing without UMAP."""
    if importlib.util.find_spec("umap") is None:
        return b""
    row_count, _, values = request.partition(b"\n")
    embeddings = np.frombuffer(values, np.float32).reshape(int(row_count), -1).copy()
    projection = importlib.import_module("umap").UMAP(metric="cosine", random_state=0, n_jobs=1)
    return np.asarray(projection.fit_transform(embeddings), np.float32).tobytes()
