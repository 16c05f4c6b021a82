"""The Python loader on a real GPU. `make gpu-check` names this file; `make test` does not collect it."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

import headrace as hr
from headrace import transforms as T

VIEW = [T.RandomResizedCrop(64), T.RandomHorizontalFlip(), T.ColorJitter(0.4, 0.4, 0.4, 0.1)]
SCRIPT_PREAMBLE = """
import os, numpy as np, headrace as hr
def make_loader(**options):
    source = hr.ArrayDataset(np.full((64, 200, 200, 3), 51, np.uint8), np.arange(64))
    return hr.Loader(source, None, 8, device="cuda", **options)
"""


def make_array_dataset(targets=range(64)):
    return hr.ArrayDataset(np.random.default_rng(0).integers(0, 256, (64, 48, 40, 3), np.uint8), targets)


def run_script(script):
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT_PREAMBLE + script], capture_output=True, text=True, timeout=100
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.uint8])
@pytest.mark.parametrize("layout", ["nchw", "channels_last"])
def test_tensors_on_the_gpu_equal_those_on_the_cpu(dtype, layout):
    gpu_loader, cpu_loader = (
        hr.Loader(make_array_dataset(), VIEW, 24, shuffle=True, device=device, dtype=dtype, layout=layout)
        for device in ("cuda", "cpu")
    )
    for (images, labels), (expected, expected_labels) in zip(gpu_loader, cpu_loader, strict=True):
        assert images.is_cuda and labels.is_cuda
        assert (images.dtype, images.stride()) == (dtype, expected.stride())
        assert torch.equal(labels.cpu(), expected_labels)
        scale = 1 if dtype == torch.uint8 else 255
        assert scale * (images.cpu().float() - expected.float()).abs().mean() < 0.3


def test_masks_are_returned_on_the_gpu():
    source = make_array_dataset(np.random.default_rng(1).integers(0, 9, (64, 48, 40), np.uint8))
    (_, masks), (_, expected) = (
        next(iter(hr.Loader(source, VIEW, 24, device=device))) for device in ("cuda", "cpu")
    )
    assert masks.is_cuda and torch.equal(masks.cpu(), expected)


@pytest.mark.parametrize(
    ("fetch_on_side_stream", "read_on_side_stream"), list(itertools.product([False, True], repeat=2))
)
def test_a_batch_is_not_overwritten_before_a_slow_stream_reads_it(fetch_on_side_stream, read_on_side_stream):
    source = hr.ArrayDataset(np.arange(200, dtype=np.uint8).repeat(32 * 32 * 3).reshape(200, 32, 32, 3))
    batches = iter(hr.Loader(source, None, 4, device="cuda", dtype="uint8"))
    side_stream, copies = torch.cuda.Stream(), []
    for _ in range(50):
        with torch.cuda.stream(side_stream if fetch_on_side_stream else None):
            images, _ = next(batches)
        with torch.cuda.stream(side_stream if read_on_side_stream else None):
            torch.cuda._sleep(10_000_000)
            copies.append(images.clone())
        if read_on_side_stream and not fetch_on_side_stream:
            images.record_stream(side_stream)
        del images
    torch.cuda.synchronize()
    assert torch.cat(copies).amax((1, 2, 3)).tolist() == list(range(200))


def test_a_cuda_graph_can_be_captured_while_a_loader_runs_and_is_destroyed(tmp_path):
    for index in range(32):
        Image.effect_noise((200 + 20 * index, 300), 40).convert("RGB").save(tmp_path / f"{index}.jpg")
    counter, graph = torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()
    batches = iter(hr.Loader(tmp_path, VIEW, 4, device="cuda", gpu_decode=0.5, prefetch=5000, cache=False))
    next(batches)
    with torch.cuda.graph(graph):
        counter += 1
        del batches
        counter += 1
    graph.replay()
    assert counter.item() == 2


def test_a_script_exits_cleanly_while_its_loader_prefetches():
    assert (
        run_script(
            "batches = iter(make_loader(prefetch=50, cache=False)); batch = next(batches); print('done')"
        )
        == "done\n"
    )


def test_a_child_forked_after_cuda_initialization_gets_an_error():
    script = """
import torch
torch.zeros(1, device="cuda")
if os.fork() == 0:
    try:
        next(iter(make_loader()))
    except hr.InputError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""
    assert "forked after CUDA had started" in run_script(script)


def test_jax_receives_batches_on_the_gpu():
    script = """
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
batches = list(make_loader(framework="jax", dtype="uint8"))
print({(images.device.platform, int(images.min()), int(images.max())) for images, _ in batches})
"""
    pytest.importorskip("jax_plugins")
    assert run_script(script) == "{('gpu', 51, 51)}\n"


def test_a_batch_is_not_overwritten_before_a_slow_jax_step_reads_it():
    script = """
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
import jax, jax.numpy as jnp

@jax.jit
def read_late(images, matrix):
    for _ in range(8):
        matrix = jnp.sin(matrix @ matrix)
    return jnp.where(matrix[0, 0] < 2, images, 0).max()

source = hr.ArrayDataset(np.arange(40, dtype=np.uint8).repeat(32 * 32 * 3).reshape(40, 32, 32, 3))
batches = hr.Loader(source, None, 1, device="cuda", dtype="uint8", framework="jax")
matrix = jnp.ones((8192, 8192))
results = [read_late(images, matrix) for images, _ in batches]
print([int(result) for result in results] == list(range(40)))
"""
    pytest.importorskip("jax_plugins")
    assert run_script(script) == "True\n"
