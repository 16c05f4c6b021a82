"""Adds preprocessing and postprocessing to an exported model, so that it maps uint8 pixels to results."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

# Resize has antialiasing from this version on.
PIPELINE_OPSET = 18
_MODEL_PREFIX = "model/"
_GRAY_WEIGHTS = (0.2989, 0.587, 0.114)
_LETTERBOX_FILL = 114


class _GraphBuilder:
    """Appends nodes. An input is a tensor's name, or else a constant: int64 or float32."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []

    def add_node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        name = f"pipeline/{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(operator, names, [name], **attributes))
        return name

    def add_output(self, name: str, value: str, element_type: int, shape: list[int | str]) -> None:
        self.nodes.append(onnx.helper.make_node("Identity", [value], [name]))
        self.outputs.append(onnx.helper.make_tensor_value_info(name, element_type, shape))

    def to_float(self, value: str) -> str:
        return self.add_node("Cast", value, to=TensorProto.FLOAT)

    def round_to_integer(self, value: str) -> str:
        return self.add_node("Cast", self.add_node("Round", value), to=TensorProto.INT64)

    def sort_descending(self, values: str, max_count: int) -> str:
        """Returns the indices of the `max_count` largest of the 1-D `values`."""
        self.add_node("TopK", values, self.add_node("Min", self.add_node("Shape", values), [max_count]))
        indices = f"{self.nodes[-1].output[0]}/indices"
        self.nodes[-1].output.append(indices)
        return indices

    def _add_constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        return self.add_node("Constant", value=onnx.numpy_helper.from_array(array))


class _Preprocessor:
    """Applies an evaluation view to `pixels`, [1, C, H, W] from 0 to 1. Sizes are [height, width].

    The original image covers `extent` pixels of the view, from `offset` on.
    """

    def __init__(self, builder: _GraphBuilder, metadata: dict[str, Any]) -> None:
        self._builder, self._add = builder, builder.add_node
        self._channel_count = metadata["channels"]
        low, high = map(float, metadata["value_range"]["uint8"])
        pixels = builder.to_float(
            self._add("Unsqueeze", self._add("Transpose", "image", perm=[2, 0, 1]), [0])
        )
        self.pixels = self._add("Clip", self._add("Div", self._add("Sub", pixels, low), high - low), 0.0, 1.0)
        self.original_size = self.get_size()
        self.extent = builder.to_float(self.original_size)
        self.offset = self._add("Identity", [0.0, 0.0])
        methods = {
            "Resize": self._apply_resize,
            "ResizeHeight": self._apply_resize_height,
            "CenterCrop": self._apply_center_crop,
            "Letterbox": self._apply_letterbox,
            "Grayscale": self._apply_grayscale,
            "RGB": lambda _: self._expand_channels(3),
            "Normalize": self._apply_normalize,
        }
        for transform in metadata["preprocessing"]:
            if transform["name"] not in methods:
                raise ValueError(
                    f"data.val_views has {transform['name']}, but --end-to-end supports {', '.join(methods)}"
                )
            methods[transform["name"]]({key: value for key, value in transform.items() if value is not None})

    def get_size(self) -> str:
        return self._add("Shape", self.pixels, start=2)

    def _resize_to(self, size: Any, transform: dict[str, Any]) -> None:
        scale = self._add(
            "Div",
            self._builder.to_float(self._add("Identity", size)),
            self._builder.to_float(self.get_size()),
        )
        self.extent, self.offset = self._add("Mul", self.extent, scale), self._add("Mul", self.offset, scale)
        antialias = int(transform.get("antialias", True))
        filter_attributes: dict[str, dict[str, Any]] = {
            "nearest": {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
            "nearest-exact": {"nearest_mode": "round_prefer_ceil"},
            "bilinear": {"mode": "linear", "antialias": antialias, "exclude_outside": antialias},
            "bicubic": {
                "mode": "cubic",
                "antialias": antialias,
                "exclude_outside": antialias,
                "cubic_coeff_a": -0.5 if antialias else -0.75,
            },
        }
        interpolation = transform.get("interpolation", "bilinear")
        shape = self._add("Concat", [1, self._channel_count], size, axis=0)
        self.pixels = self._add("Resize", self.pixels, "", "", shape, **filter_attributes[interpolation])
        if interpolation == "bicubic":
            self.pixels = self._add("Clip", self.pixels, 0.0, 1.0)

    def _crop_or_pad(self, origin: str, size: list[int], fill: Any) -> None:
        """Moves the image's corner to `origin` in an image of `size`, which crops or pads it."""
        trailing_padding = self._add("Sub", self._add("Sub", size, self.get_size()), origin)
        padding = self._add("Concat", [0, 0], origin, [0, 0], trailing_padding, axis=0)
        fill_values = np.reshape(fill, (-1, 1, 1)) / 255
        self.pixels = self._add(
            "Add", self._add("Pad", self._add("Sub", self.pixels, fill_values), padding), fill_values
        )
        self.offset = self._add("Add", self.offset, self._builder.to_float(origin))

    def _apply_resize(self, transform: dict[str, Any]) -> None:
        sides = np.ravel(transform.get("size", [])).tolist()
        if len(sides) == 2:
            return self._resize_to(sides, transform)
        size = self.get_size()
        if sides:
            size = self._add("Div", self._add("Mul", size, sides), self._add("ReduceMin", size))
        if max_size := transform.get("max_size"):
            longer_side = self._add("ReduceMax", size)
            limit = self._add("Min", longer_side, [max_size]) if sides else [max_size]
            size = self._add("Max", self._add("Div", self._add("Mul", size, limit), longer_side), [1])
        return self._resize_to(size, transform)

    def _apply_resize_height(self, transform: dict[str, Any]) -> None:
        size = self._builder.to_float(self.get_size())
        scaled_size = self._add(
            "Div", self._add("Mul", size, float(transform["height"])), self._add("Gather", size, 0)
        )
        limits = [transform["height"], transform.get("max_width", 1 << 30)]
        self._resize_to(
            self._add("Max", self._add("Min", self._builder.round_to_integer(scaled_size), limits), [1]),
            transform,
        )

    def _apply_center_crop(self, transform: dict[str, Any]) -> None:
        size = np.broadcast_to(transform["size"], 2).tolist()
        half_margin = self._add("Div", self._builder.to_float(self._add("Sub", size, self.get_size())), 2.0)
        # Padding rounds down, and cropping to even.
        origin = self._add(
            "Where", self._add("Greater", half_margin, 0.0), self._add("Floor", half_margin), half_margin
        )
        self._crop_or_pad(self._builder.round_to_integer(origin), size, 0)

    def _apply_letterbox(self, transform: dict[str, Any]) -> None:
        size = np.broadcast_to(transform["size"], 2).tolist()
        image_size = self._builder.to_float(self.get_size())
        scale = self._add("ReduceMin", self._add("Div", np.array(size, float), image_size))
        scale = scale if transform.get("scale_up", True) else self._add("Min", scale, 1.0)
        self._resize_to(
            self._add("Max", self._builder.round_to_integer(self._add("Mul", image_size, scale)), [1]),
            transform,
        )
        origin = self._add("Div", self._add("Sub", size, self.get_size()), [2])
        origin = origin if transform.get("center", True) else self._add("Identity", [0, 0])
        self._crop_or_pad(origin, size, transform.get("fill", _LETTERBOX_FILL))

    def _expand_channels(self, channel_count: int) -> None:
        self.pixels = self._add("Expand", self.pixels, [1, channel_count, 1, 1])
        self._channel_count = channel_count

    def _apply_grayscale(self, transform: dict[str, Any]) -> None:
        if self._channel_count == 3:
            self.pixels = self._add(
                "ReduceSum", self._add("Mul", self.pixels, np.reshape(_GRAY_WEIGHTS, (3, 1, 1))), [1]
            )
        self._expand_channels(transform.get("num_output_channels", 1))

    def _apply_normalize(self, transform: dict[str, Any]) -> None:
        mean, std = (np.array(transform[key], float).reshape(-1, 1, 1) for key in ("mean", "std"))
        self.pixels = self._add("Div", self._add("Sub", self.pixels, mean), std)


def _add_vector_outputs(builder: _GraphBuilder, outputs: dict[str, str], options: dict[str, Any]) -> None:
    add = builder.add_node
    if "logits" in outputs and options["prediction"] == "labels":
        builder.add_output("label", add("ArgMax", outputs["logits"], keepdims=0), TensorProto.INT64, [])
        builder.add_output("probabilities", add("Softmax", outputs["logits"]), TensorProto.FLOAT, ["classes"])
    elif "logits" in outputs:
        probabilities = add("Sigmoid", outputs["logits"])
        is_positive = add("GreaterOrEqual", probabilities, np.array(options["min_probabilities"], float))
        builder.add_output(
            "labels", add("Gather", add("NonZero", is_positive), 0), TensorProto.INT64, ["count"]
        )
        builder.add_output("probabilities", probabilities, TensorProto.FLOAT, ["classes"])
    elif "values" in outputs:
        builder.add_output("values", outputs["values"], TensorProto.FLOAT, ["targets"])
    if "embeddings" not in outputs:
        raise ValueError("--end-to-end does not know the outputs of a headrace.Task; export without it")
    builder.add_output("embedding", outputs["embeddings"], TensorProto.FLOAT, ["features"])


def _add_mask_output(builder: _GraphBuilder, logits: str, view: _Preprocessor) -> None:
    add = builder.add_node
    start, end = (
        builder.round_to_integer(value) for value in (view.offset, add("Add", view.offset, view.extent))
    )
    content = add("Unsqueeze", add("Slice", logits, start, end, [1, 2]), [0])
    shape = add("Concat", add("Shape", content, end=2), view.original_size, axis=0)
    mask = add("ArgMax", add("Resize", content, "", "", shape, mode="linear"), axis=1, keepdims=0)
    builder.add_output("mask", add("Gather", mask, 0), TensorProto.INT64, ["height", "width"])


def _add_box_outputs(
    builder: _GraphBuilder, outputs: dict[str, str], view: _Preprocessor, metadata: dict[str, Any]
) -> None:
    add = builder.add_node
    options, task = metadata["end_to_end"], metadata["task"]
    offset, extent, size = (
        add("Gather", value, [1, 0, 1, 0])
        for value in (view.offset, view.extent, builder.to_float(view.original_size))
    )
    boxes = add(
        "Min", add("Relu", add("Mul", add("Sub", outputs["boxes"], offset), add("Div", size, extent))), size
    )
    # A box outside the image has no area after clipping.
    sides = add("Sub", add("Gather", boxes, [2, 3], axis=1), add("Gather", boxes, [0, 1], axis=1))
    scores = add("Transpose", add("Mul", outputs["scores"], add("Sign", add("ReduceMin", sides, [1]))))
    selections = add(
        "NonMaxSuppression",
        add("Unsqueeze", boxes, [0]),
        add("Unsqueeze", scores, [0]),
        [task["max_boxes"]],
        [float(task["nms_iou"] if options["uses_nms"] else 1)],
        [float(max(options["min_box_score"], task["min_score"]))],
    )
    selected_scores = add("GatherND", scores, add("Gather", selections, [1, 2], axis=1))
    order = builder.sort_descending(selected_scores, task["max_boxes"])
    labels, box_indices = (
        add("Gather", add("Gather", selections, column, axis=1), order) for column in (1, 2)
    )
    builder.add_output("boxes", add("Gather", boxes, box_indices), TensorProto.FLOAT, ["count", 4])
    builder.add_output("scores", add("Gather", selected_scores, order), TensorProto.FLOAT, ["count"])
    builder.add_output("labels", labels, TensorProto.INT64, ["count"])


def _add_text_output(builder: _GraphBuilder, outputs: dict[str, str], alphabet: list[str]) -> None:
    add = builder.add_node
    steps = add(
        "Slice",
        add("ArgMax", outputs["logits"], axis=1, keepdims=0),
        [0],
        add("Unsqueeze", outputs["lengths"], [0]),
    )
    previous_steps = add("Slice", add("Concat", [0], steps, axis=0), [0], [-1])
    starts_character = add("And", add("Greater", steps, 0), add("Not", add("Equal", steps, previous_steps)))
    characters = add("Gather", np.array(["", *alphabet], object), add("Compress", steps, starts_character))
    builder.add_output("characters", characters, TensorProto.STRING, ["count"])


def add_pipeline(model: onnx.ModelProto, metadata: dict[str, Any]) -> None:
    """Replaces the inputs of `model` by one uint8 `image` [H, W, C], and its outputs by the final results."""
    graph = onnx.compose.add_prefix_graph(model.graph, _MODEL_PREFIX, inplace=True)
    builder = _GraphBuilder()
    view = _Preprocessor(builder, metadata)
    inputs = {"images": view.pixels, "widths": builder.add_node("Gather", view.get_size(), [1])}
    for item in graph.input:
        builder.nodes.append(
            onnx.helper.make_node("Identity", [inputs[item.name.removeprefix(_MODEL_PREFIX)]], [item.name])
        )
    builder.nodes += [onnx.NodeProto.FromString(node.SerializeToString()) for node in graph.node]
    outputs = {
        item.name.removeprefix(_MODEL_PREFIX): builder.add_node("Gather", item.name, 0)
        for item in graph.output
    }

    prediction_type = metadata["end_to_end"]["prediction"]
    if prediction_type == "masks":
        _add_mask_output(builder, outputs["logits"], view)
    elif prediction_type == "boxes":
        _add_box_outputs(builder, outputs, view, metadata)
    elif prediction_type == "text":
        _add_text_output(builder, outputs, metadata["alphabet"])
    else:
        _add_vector_outputs(builder, outputs, metadata["end_to_end"])
    image = onnx.helper.make_tensor_value_info(
        "image", TensorProto.UINT8, ["height", "width", metadata["channels"]]
    )
    del graph.node[:], graph.input[:], graph.output[:]
    graph.node.extend(builder.nodes)
    graph.input.append(image)
    graph.output.extend(builder.outputs)
    onnx.checker.check_model(model)
