"""A checkpoint that records no inferred options must keep the pixel scaling that it was trained with."""

import json

import numpy as np
import tifffile
import yaml
from safetensors.numpy import load_file, save_file
from tiny_runs import (
    CLASSIFY_OVERRIDES,
    assert_same_bits,
    get_last_checkpoint,
    read_metadata,
    run_headrace,
    train,
    write_recipe,
)


def remove_pixel_format(run):
    path = get_last_checkpoint(run)
    tensors, metadata = load_file(path), read_metadata(path)
    state, recipe = json.loads(metadata["state"]), yaml.safe_load(metadata["recipe"])
    del metadata["headrace_checksum"], state["data"]["inferred_options"]
    del recipe["data"]["value_range"], recipe["data"]["channels"]
    for key in ("sample_probes", "storage_buckets", "storage_kind"):
        del state["data"]["train"][key], state["data"]["val"][key]
    save_file(tensors, path, metadata | {"state": json.dumps(state), "recipe": yaml.safe_dump(recipe)})


def test_a_run_on_12_bit_images_with_a_fourth_band_evaluates_and_resumes(tmp_path):
    rng = np.random.default_rng(0)
    for index in range(26):
        path = tmp_path / "scans" / "ab"[index % 2] / f"{index}.tif"
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(0, 4096, (12, 12, 4), dtype=np.uint16)
        tifffile.imwrite(path, pixels, photometric="rgb", extrasamples=["unspecified"])
    recipe = write_recipe(tmp_path)
    overrides = *CLASSIFY_OVERRIDES, f"data.train={tmp_path / 'scans'}", f"data.val={tmp_path / 'scans'}"
    old_format = "data.value_range=dtype", "data.channels=3"
    run, expected_run = tmp_path / "run", tmp_path / "expected"
    train(recipe, expected_run, *overrides, *old_format)
    train(recipe, run, *overrides, *old_format, "max_steps=3")
    expected_outputs = [run_headrace("eval", run).stdout, run_headrace("predict", run, path).stdout]

    remove_pixel_format(run)
    assert [run_headrace("eval", run).stdout, run_headrace("predict", run, path).stdout] == expected_outputs
    train(recipe, run, *overrides, "--resume")
    assert_same_bits(run, expected_run)
