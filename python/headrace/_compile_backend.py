"""A `torch.compile` backend that splits a graph at the operators that Inductor must not compile.

Those run eagerly and in program order, so they reach the trainer's operator overrides, with the same random
keys and the same order of collectives as in eager mode. Inductor compiles the subgraphs between them.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.passes.split_module import split_module
from torch.utils._python_dispatch import TorchDispatchMode

from . import _trainer
from ._compile import mark_compilation

# A subgraph with fewer nodes has too little to fuse to repay the cost of a call.
_MIN_COMPILED_NODE_COUNT = 8
# On the CPU, Inductor computes these operators' gradients with atomic additions, whose order varies.
_SCATTER_GRADIENT_OPERATORS = ("upsample", "embedding", "index_select", "im2col", "unfold")


def compile_graph(graph_module: fx.GraphModule, example_inputs: list[Any]) -> Callable[..., Any]:
    eager_nodes = _EagerNodeFinder(graph_module).find_nodes(example_inputs)
    if not eager_nodes:
        compiled_graph: Callable[..., Any] = torch._dynamo.lookup_backend("inductor")(
            graph_module, example_inputs
        )
        return compiled_graph

    nodes = [node for node in graph_module.graph.nodes if node.op.startswith("call_")]
    partitions = [list(group) for _, group in itertools.groupby(nodes, eager_nodes.__contains__)]
    partition_indices = {node: index for index, partition in enumerate(partitions) for node in partition}
    split_graph: fx.GraphModule = split_module(
        graph_module, graph_module, partition_indices.__getitem__, keep_original_order=True
    )
    for index, partition in enumerate(partitions):
        if partition[0] not in eager_nodes and len(partition) >= _MIN_COMPILED_NODE_COUNT:
            name = f"submod_{index}"
            setattr(split_graph, name, _CompiledSubgraph(getattr(split_graph, name)))
    return split_graph


class _CompiledSubgraph(torch.nn.Module):
    """Compiles a subgraph at its first call, when the strides of the eager operators' results are known."""

    def __init__(self, subgraph: fx.GraphModule) -> None:
        super().__init__()
        self._subgraph = subgraph
        self._compiled_function: Callable[..., Any] | None = None

    def forward(self, *inputs: Any) -> Any:
        if self._compiled_function is None:
            with mark_compilation():
                self._compiled_function = torch._inductor.standalone_compile(
                    self._subgraph, list(inputs), dynamic_shapes="from_example_inputs"
                )
        return self._compiled_function(*inputs)


class _EagerOperatorDetector(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Sets `is_triggered` when it receives an operator that must run eagerly."""

    supports_higher_order_operators = True
    is_triggered = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.is_triggered = self.is_triggered or _requires_eager_mode(func, args, kwargs or {})
        return func(*args, **(kwargs or {}))


def _requires_eager_mode(op: Any, arguments: tuple[Any, ...], keyword_arguments: dict[str, Any]) -> bool:
    # The operators inside a higher-order operator, such as torch.cond, are not visible here.
    if not isinstance(op, torch._ops.OpOverload):
        return True
    schema_arguments = op._schema.arguments
    values = {argument.name: argument.default_value for argument in schema_arguments}
    values |= dict(zip(values, arguments, strict=False)) | keyword_arguments
    if torch.Tag.nondeterministic_seeded in op.tags:
        return bool(values.get("dropout_p") != 0)
    if "batch_norm" in op._schema.name:
        # Inductor's unbiased variance is NaN for a single value per channel.
        has_single_row = arguments[0].numel() == arguments[0].size(1)
        return bool(values.get("training", True)) and (has_single_row or _trainer.is_distributed_forward())
    return any(name in op._schema.name for name in _SCATTER_GRADIENT_OPERATORS) and any(
        isinstance(value, torch.Tensor) and value.is_cpu and value.requires_grad for value in arguments
    )


class _EagerNodeFinder(fx.Interpreter):
    """Runs a graph on fake tensors, which reveals the operators inside nodes such as multi-head attention."""

    def __init__(self, graph_module: fx.GraphModule) -> None:
        super().__init__(graph_module)
        self._detector = _EagerOperatorDetector()  # type: ignore[no-untyped-call]
        self._eager_nodes: set[fx.Node] = set()

    def find_nodes(self, example_inputs: list[Any]) -> set[fx.Node]:
        fake_mode = FakeTensorMode(allow_non_fake_inputs=True)
        fake_inputs = [
            fake_mode.from_tensor(value) if isinstance(value, torch.Tensor) else value
            for value in example_inputs
        ]
        with fake_mode, self._detector:
            self.run(*fake_inputs)
        return self._eager_nodes

    def run_node(self, node: fx.Node) -> Any:
        self._detector.is_triggered = False
        result = super().run_node(node)
        is_unpacking = node.target is operator.getitem and node.args[0] in self._eager_nodes
        if self._detector.is_triggered or is_unpacking:
            self._eager_nodes.add(node)
        return result
