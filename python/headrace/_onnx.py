"""Converts the TorchScript trace of a task's outputs to ONNX, and verifies the result."""

from __future__ import annotations

import io
import json
import warnings
from typing import Any

import numpy as np
import onnx
import onnxruntime  # type: ignore[import-untyped]
import torch

# Recent versions of torch no longer export this as torch.jit.load.
from torch.jit._serialization import load as load_torchscript

from ._onnx_pipeline import PIPELINE_OPSET, add_pipeline

_DEFAULT_OPSET = 17
_INPUT_AXES = ("batch", "channels", "height", "width")


def main(request: bytes) -> bytes:
    """Returns the ONNX file for `request`, which is one line of JSON metadata followed by the trace."""
    header, _, trace_bytes = request.partition(b"\n")
    metadata = json.loads(header)
    is_end_to_end = "end_to_end" in metadata
    with warnings.catch_warnings():
        # The warnings concern the exporter's heuristics, and _verify_export is more informative.
        warnings.simplefilter("ignore")
        try:
            trace = load_torchscript(io.BytesIO(trace_bytes))  # type: ignore[no-untyped-call]
            model = _export_trace(trace, PIPELINE_OPSET if is_end_to_end else _DEFAULT_OPSET)
        except Exception as error:
            cause = str(error).strip().partition("\n")[0].partition("[Caused by")[0]
            raise ValueError(f"PyTorch cannot export this model to ONNX: {cause}") from error
    _declare_output_shapes(model, trace)
    _convert_constants_to_initializers(model.graph)
    properties = {
        key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for key, value in metadata.items()
    }
    onnx.helper.set_model_props(model, properties)
    model.producer_name, model.producer_version = "headrace", metadata["headrace_version"]
    model_bytes: bytes = model.SerializeToString()
    _verify_export(model_bytes, trace)
    if is_end_to_end:
        add_pipeline(model, metadata)
        model_bytes = model.SerializeToString()
    return model_bytes


def _find_dynamic_axes(first: torch.Tensor, second: torch.Tensor) -> list[int]:
    return [axis for axis in range(first.dim()) if first.shape[axis] != second.shape[axis]]


def _export_matrix_transpose(graph: Any, tensor: Any) -> Any:
    rank = tensor.type().dim()
    return graph.op("Transpose", tensor, perm_i=[*range(rank - 2), rank - 1, rank - 2])


def _export_unflatten(graph: Any, tensor: Any, axis: Any, sizes: Any) -> Any:
    """Exports aten::unflatten. PyTorch's version loses the rank, which torch.nn's attention needs."""
    axes = torch.arange(tensor.type().dim())
    index = int(axes[axis.node().t("value")])
    shape = graph.op("Shape", tensor)
    leading_sizes, trailing_sizes = (
        [graph.op("Gather", shape, graph.op("Constant", value_t=indices.clone()))] if len(indices) else []
        for indices in (axes[:index], axes[index + 1 :])
    )
    return graph.op("Reshape", tensor, graph.op("Concat", *leading_sizes, sizes, *trailing_sizes, axis_i=0))


def _export_trace(trace: Any, opset: int) -> onnx.ModelProto:
    register_symbolic = torch.onnx.register_custom_op_symbolic  # type: ignore[attr-defined]
    register_symbolic("aten::mT", _export_matrix_transpose, opset)
    register_symbolic("aten::unflatten", _export_unflatten, opset)
    buffer = io.BytesIO()
    torch.onnx.export(
        trace,
        tuple(trace.inputs[0]),
        buffer,  # type: ignore[arg-type]
        dynamo=False,
        opset_version=opset,
        input_names=trace.input_names,
        output_names=trace.output_names,
        dynamic_axes={
            name: {axis: _INPUT_AXES[axis] for axis in _find_dynamic_axes(*pair)}
            for name, *pair in zip(trace.input_names, *trace.inputs, strict=True)
        },
    )
    return onnx.load_from_string(buffer.getvalue())


def _declare_output_shapes(model: onnx.ModelProto, trace: Any) -> None:
    """Sets the output shapes to those observed in tracing, which the exporter cannot always infer."""
    first_shape, second_shape = (inputs[0].shape for inputs in trace.inputs)
    axis_names = {(first_shape[axis], second_shape[axis]): name for axis, name in enumerate(_INPUT_AXES)}
    for output, first, second in zip(model.graph.output, *trace.outputs, strict=True):
        shape = [
            first_size
            if first_size == second_size
            else axis_names.get((first_size, second_size), f"{output.name}_{axis}")
            for axis, (first_size, second_size) in enumerate(zip(first.shape, second.shape, strict=True))
        ]
        output.type.CopyFrom(onnx.helper.make_tensor_type_proto(output.type.tensor_type.elem_type, shape))


def _convert_constants_to_initializers(graph: onnx.GraphProto) -> None:
    """Stores the weights as initializers, where quantizers and other tools expect them."""
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        if node.op_type == "Constant" and node.attribute[0].t.data_type == onnx.TensorProto.FLOAT:
            graph.initializer.append(node.attribute[0].t)
            graph.initializer[-1].name = node.output[0]
            del graph.node[index]


def _verify_export(model_bytes: bytes, trace: Any) -> None:
    """Compares ONNX Runtime's outputs with the trainer's, also for an input shape that was not traced."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = torch.get_num_threads()
    try:
        session = onnxruntime.InferenceSession(model_bytes, options, providers=["CPUExecutionProvider"])
        results = []
        for inputs in trace.inputs:
            inputs_by_name = dict(zip(trace.input_names, inputs, strict=True))
            results.append(
                session.run(
                    None,
                    {
                        model_input.name: inputs_by_name[model_input.name].numpy()
                        for model_input in session.get_inputs()
                    },
                )
            )
    except Exception as error:
        raise ValueError(f"ONNX Runtime cannot run the exported model: {error}") from error
    for actual_outputs, expected_outputs in zip(results, trace.outputs, strict=True):
        for name, actual, expected in zip(trace.output_names, actual_outputs, expected_outputs, strict=True):
            # Rounding error grows with the magnitude, and a wrong operator causes a much larger error.
            tolerance = 1e-3 * float(expected.nan_to_num(0, 0, 0).abs().max()) + 1e-6
            if actual.shape != expected.shape or not np.allclose(
                actual, expected.detach(), 0, tolerance, True
            ):
                raise ValueError(
                    f"the output {name} differs between ONNX Runtime and the model; a trace cannot capture "
                    "code that branches on the values of its input"
                )
