"""Accumulates a user's metrics over one rank's evaluation batches, and merges them over the ranks."""

from __future__ import annotations

import io
import math
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import torch

from .._native import InputError
from .context import TrainerContext
from .loss_terms import describe_value


class MetricAccumulator:
    """Holds the recipe's `metrics`, and the sums of per-sample values from any source."""

    def __init__(self, context: TrainerContext) -> None:
        self._context = context
        self.metrics = _parse_metrics(context.load_metrics()) if context.load_metrics else {}
        # A wrapper or a collection keeps its state in its submodules.
        self._stateful_metrics: list[Any] = []
        for name, metric in self.metrics.items():
            if isinstance(metric, torch.nn.Module):
                metric.to(context.device).eval()
            for part in metric.modules() if _is_torchmetric(metric) else ():
                if hasattr(part, "_reductions"):
                    _prepare_states(name, part, context.world_size)
                    self._stateful_metrics.append(part)
        self.reset_states()

    def reset_states(self) -> None:
        # For each name, the sum and the sample count of each batch.
        self._batch_sums: dict[str, list[tuple[float, int]]] = defaultdict(list)
        # After each update, the length of each state that is a list.
        self._list_lengths: list[list[int]] = []
        for metric in filter(_is_torchmetric, self.metrics.values()):
            metric.reset()

    def add_mean(self, name: str, mean: torch.Tensor, sample_count: int) -> None:
        self._batch_sums[name].append((float(mean) * sample_count, sample_count))

    def add_sample_values(self, name: str, values: Any, sample_count: int, function_name: str) -> None:
        with suppress(TypeError, ValueError, RuntimeError):
            values = torch.as_tensor(values, dtype=torch.float64)
        if not isinstance(values, torch.Tensor) or values.shape != (sample_count,):
            raise InputError(
                f"{function_name} returned {describe_value(values)} as {name!r}; expected one value for each "
                f"sample, of shape [{sample_count}], or else use a torchmetrics.Metric in metrics="
            )
        self._batch_sums[name].append((float(values.sum()), sample_count))

    def update_metrics(self, outputs: Any, targets: Any, sample_count: int) -> None:
        for name, metric in self.metrics.items():
            if _is_torchmetric(metric):
                metric.update(outputs, targets)
            else:
                self.add_sample_values(name, metric(outputs, targets), sample_count, "the metric function")
        self._list_lengths.append(
            [len(state) if isinstance(state, list) else 0 for state in self._read_states()]
        )

    def compute_results(self) -> dict[str, float]:
        """Collective. Returns the same values on all ranks."""
        contents = self._gather_contents(
            {"sums": dict(self._batch_sums), "lengths": self._list_lengths, "states": self._read_states()}
        )
        results = {}
        for name in dict.fromkeys(name for content in contents for name in content["sums"]):
            sums, counts = zip(
                *(pair for content in contents for pair in content["sums"].get(name, ())), strict=True
            )
            # fsum is exact, so the result does not depend on the assignment of batches to ranks.
            total = math.fsum(sums) if all(map(math.isfinite, sums)) else sum(sums)
            results[name] = total / sum(counts)
        if contents := [content for content in contents if content["lengths"]]:
            self._merge_states(contents)
            for name, metric in self.metrics.items():
                if _is_torchmetric(metric):
                    results.update(self._flatten_result(name, metric.compute()))
        self.reset_states()
        return results

    def _iterate_state_names(self) -> Iterator[tuple[Any, str]]:
        return ((metric, name) for metric in self._stateful_metrics for name in metric._reductions)

    def _read_states(self) -> list[Any]:
        return [getattr(metric, name) for metric, name in self._iterate_state_names()]

    def _gather_contents(self, content: dict[str, Any]) -> list[dict[str, Any]]:
        if self._context.world_size == 1:
            return [content]
        buffer = io.BytesIO()
        torch.save(content, buffer)
        return [
            torch.load(io.BytesIO(message), map_location=self._context.device, weights_only=True)
            for message in self._context.all_gather_bytes(buffer.getvalue())
        ]

    def _merge_states(self, contents: list[dict[str, Any]]) -> None:
        """Sets each state to its reduction over `contents`, which are those of the ranks with a batch."""
        for metric in self._stateful_metrics:
            metric._update_count = max(metric._update_count, 1)
        for index, (metric, name) in enumerate(self._iterate_state_names()):
            states = [content["states"][index] for content in contents]
            reduction = metric._reductions[name]
            if isinstance(states[0], list):
                ends = [[lengths[index] for lengths in content["lengths"]] for content in contents]
                setattr(metric, name, _interleave_lists(states, ends))
            elif len(states) == 1:
                setattr(metric, name, states[0])
            elif getattr(reduction, "__name__", "") == "dim_zero_cat":
                setattr(metric, name, reduction(states))
            else:
                setattr(metric, name, reduction(torch.stack(states)) if reduction else torch.stack(states))

    def _flatten_result(self, name: str, result: Any) -> Iterator[tuple[str, float]]:
        if isinstance(result, Mapping):
            for key, value in result.items():
                yield from self._flatten_result(f"{name}/{key}", value)
        elif isinstance(result, int | float) or (isinstance(result, torch.Tensor) and result.numel() == 1):
            yield name, float(result)
        elif isinstance(result, torch.Tensor) and result.ndim == 1:
            class_names = self._context.class_names
            keys = class_names if len(set(class_names)) == len(result) else range(len(result))
            yield from self._flatten_result(name, dict(zip(keys, result.tolist(), strict=True)))
        else:
            raise InputError(
                f"the metric {name!r} computed {describe_value(result)}; expected a scalar, a vector or a "
                "dict of those"
            )


def _interleave_lists(lists: list[list[Any]], ends_by_rank: list[list[int]]) -> list[Any]:
    """Merges the ranks' lists in the order of the batches, which the ranks receive in turn."""
    segments = [
        (batch_index, items[start:end])
        for items, ends in zip(lists, ends_by_rank, strict=True)
        for batch_index, (start, end) in enumerate(zip([0, *ends], ends, strict=False))
    ]
    return [item for _, segment in sorted(segments, key=lambda pair: pair[0]) for item in segment]


def _is_torchmetric(value: Any) -> bool:
    torchmetrics = sys.modules.get("torchmetrics")
    return torchmetrics is not None and isinstance(value, torchmetrics.Metric | torchmetrics.MetricCollection)


def _prepare_states(metric_name: str, metric: Any, world_size: int) -> None:
    for name, reduction in metric._reductions.items():
        default = metric._defaults[name]
        if isinstance(default, list):
            continue
        if world_size > 1 and getattr(reduction, "__name__", "") == "dim_zero_mean":
            raise InputError(
                f'the state {name} of the metric {metric_name!r} has dist_reduce_fx="mean", so its result '
                "would depend on the number of processes; accumulate a sum and a count"
            )
        # The order of summation depends on the number of processes, and float32 would show that.
        if default.is_floating_point():
            metric._defaults[name] = default.double()


def _parse_metrics(metrics: Any) -> dict[str, Any]:
    if not hasattr(metrics, "items"):
        raise InputError(f"metrics is {describe_value(metrics)}; expected a dict from names to metrics")
    for name, metric in metrics.items():
        if not isinstance(name, str) or not name or "/" in name or name == "loss":
            raise InputError(
                f'metrics has the key {name!r}; expected a name without a slash, other than "loss"'
            )
        if not callable(metric) or isinstance(metric, type):
            raise InputError(
                f"metrics[{name!r}] is {describe_value(metric)}; expected an instance of "
                "torchmetrics.Metric, or a function of the outputs and the targets"
            )
    return dict(metrics.items())
