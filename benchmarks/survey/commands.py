"""Times each command from start to exit, at two sizes, against its lower bound or ONNX Runtime."""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import layouts
import numpy as np
import onnxruntime
from measure import EXECUTABLE, Measurement, measure_command, print_header, print_row

import headrace as hr

# For each recipe: the dataset writer, the smaller sample count, and the required overrides.
TASKS: dict[str, tuple[layouts.Writer, int, list[str]]] = {
    "classify-small": (layouts.write_class_directories, 256, []),
    "simclr-small": (layouts.write_class_directories, 256, ["data.limit=null", "global_batch_size=128"]),
    "segment-small": (layouts.write_masks, 32, [f"task.classes={layouts.CLASS_COUNT}"]),
    "detect-small": (layouts.write_yolo, 32, []),
    "text-small": (layouts.write_text_lines, 128, []),
}
PREDICTION_OUTPUTS = {"simclr-small": "out.npy", "segment-small": "out", "detect-small": "out.json"}


def print_measurements(
    name: str,
    measurements: list[Measurement],
    baseline_name: str = "",
    baseline_seconds: list[float] | None = None,
) -> None:
    print_row(
        name,
        " / ".join(f"{measurement.seconds:.2f}" for measurement in measurements),
        " / ".join(f"{measurement.peak_megabytes:,.0f}" for measurement in measurements),
        " / ".join(f"{seconds:.2f}" for seconds in baseline_seconds or []),
        baseline_name,
    )


def measure_onnx_throughput(model_path: Path, data_path: Path) -> float:
    """Returns the network's samples per second on one batch in memory, with the executable's thread count."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(model_path, options)
    transform_specs = json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"])
    view = [getattr(hr.transforms, spec.pop("name"))(**spec) for spec in transform_specs]
    images, _ = next(iter(hr.Loader(data_path, view, 16, framework="numpy")))
    shape = images.shape
    input_arrays = [images, np.full(shape[0], shape[3], np.int64)]
    inputs = {
        model_input.name: value
        for model_input, value in zip(session.get_inputs(), input_arrays, strict=False)
    }
    session.run(None, inputs)
    start_time, sample_count = time.perf_counter(), 0
    while time.perf_counter() - start_time < 0.3:
        session.run(None, inputs)
        sample_count += shape[0]
    return sample_count / (time.perf_counter() - start_time)


def time_commands_without_data(temp_directory: Path) -> None:
    startup_measurement = measure_command(EXECUTABLE, "--help")
    print_measurements("`--help`", [startup_measurement], "Loading LibTorch is nearly all of it")
    for name, arguments, status in [
        ("A recipe error", ["train", "simclr-small", "optimizer.lrr=1"], 2),
        ("`recipes`", ["recipes"], 0),
        ("`runs`", ["runs", temp_directory], 0),
    ]:
        print_measurements(
            name,
            [measure_command(EXECUTABLE, *arguments, expected_status=status)],
            "`--help`",
            [startup_measurement.seconds],
        )


def time_commands_without_model(pool: layouts.FilePool, temp_directory: Path) -> None:
    sample_counts = (2000, 20000)
    paths = [
        layouts.write_class_directories(pool, temp_directory / f"plain{count}", count)
        for count in sample_counts
    ]
    recipe_arguments = [["classify-small", f"data.train={path}", "data.val=null"] for path in paths]
    loader_options = ["data.views=[]", "data.cache=false", "--only", "loader", "--seconds", 0.3, "--json"]
    throughput = json.loads(
        measure_command(EXECUTABLE, "bench", *recipe_arguments[1], *loader_options).output
    )["samples_per_second"]["loader"]
    baseline_seconds = [count / throughput for count in sample_counts]
    title_suffix = f", {sample_counts[0]:,} images"
    print_measurements(
        f"`check`{title_suffix}",
        [measure_command(EXECUTABLE, "check", *arguments) for arguments in recipe_arguments],
        "The loader",
        baseline_seconds,
    )
    print_measurements(
        f"`pack`{title_suffix}",
        [measure_command(EXECUTABLE, "pack", path, f"{path}.pack") for path in paths],
        "The loader",
        baseline_seconds,
    )
    print_measurements(
        f"`preview`{title_suffix}",
        [
            measure_command(EXECUTABLE, "preview", *arguments, "--out", temp_directory / "a.png")
            for arguments in recipe_arguments
        ],
    )


def time_commands_with_model(recipe: str, pool: layouts.FilePool, temp_directory: Path) -> None:
    write_dataset, min_count, options = TASKS[recipe]
    sample_counts = (min_count, 10 * min_count)
    paths = [write_dataset(pool, temp_directory / f"{recipe}{count}", count) for count in sample_counts]
    runs = [temp_directory / f"{recipe}{count}.run" for count in sample_counts]
    arguments = [[recipe, f"data.train={path}", f"data.val={path}", "epochs=1", *options] for path in paths]
    title_suffix = f" {recipe}`, {min_count} samples"

    bench_measurement = measure_command(
        EXECUTABLE, "bench", *arguments[0], "--only", "model", "--seconds", 0.5, "--json"
    )
    step_seconds = [
        count / json.loads(bench_measurement.output)["samples_per_second"]["model"] for count in sample_counts
    ]
    train_measurements = [
        measure_command(EXECUTABLE, "train", *arguments[i], "eval_every=0", "--out", runs[i]) for i in (0, 1)
    ]
    print_measurements(f"`train{title_suffix}", train_measurements, "Its steps alone", step_seconds)
    overrides = dict(
        argument.split("=", 1) for argument in arguments[0][1:] if not argument.endswith("null")
    ) | {"eval_every": 0}
    script = f"import headrace; headrace.train({recipe!r}, {overrides}, out={str(temp_directory / recipe)!r})"
    print_measurements(
        "The same from Python",
        [measure_command(sys.executable, "-c", script)],
        "The executable",
        [train_measurements[0].seconds],
    )

    export_measurements = [
        measure_command(EXECUTABLE, "export", runs[0], temp_directory / f"{recipe}.{extension}")
        for extension in ("safetensors", "onnx")
    ]
    throughput = measure_onnx_throughput(temp_directory / f"{recipe}.onnx", paths[0])
    forward_seconds = [count / throughput for count in sample_counts]
    pass_count = 2 if recipe == "simclr-small" else 1  # kNN reads the training set too.
    print_measurements(
        "`eval`",
        [measure_command(EXECUTABLE, "eval", run) for run in runs],
        "ONNX Runtime",
        [pass_count * seconds for seconds in forward_seconds],
    )
    name = PREDICTION_OUTPUTS.get(recipe, "out.csv")
    predict_measurements = [
        measure_command(EXECUTABLE, "predict", runs[i], paths[i], "--out", runs[i] / name) for i in (0, 1)
    ]
    print_measurements("`predict`", predict_measurements, "ONNX Runtime", forward_seconds)
    print_measurements("`export`, safetensors / ONNX", export_measurements)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--recipes", nargs="*", default=TASKS)
    arguments = parser.parse_args()
    print_header("Command", "Seconds", "Peak memory, MB", "Baseline, seconds", "Baseline")
    with tempfile.TemporaryDirectory() as temp_directory:
        pool = layouts.FilePool(arguments.photos, Path(temp_directory, "pool"))
        for recipe in arguments.recipes:
            time_commands_with_model(recipe, pool, Path(temp_directory))
        time_commands_without_model(pool, Path(temp_directory))
        time_commands_without_data(Path(temp_directory))


if __name__ == "__main__":
    main()
