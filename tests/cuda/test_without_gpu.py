import os
import subprocess
import sys

SCRIPT_PREAMBLE = (
    "import numpy as np, headrace as hr; source = hr.ArrayDataset(np.zeros((4, 8, 8, 3), np.uint8))\n"
)


def run_script(script):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(
        [sys.executable, "-c", SCRIPT_PREAMBLE + script], capture_output=True, text=True, env=environment
    )


def test_a_cpu_loader_loads_no_cuda_library():
    maps = run_script(
        "list(hr.Loader(source, framework='numpy')); print(open('/proc/self/maps').read())"
    ).stdout
    assert "_native" in maps
    assert "libcuda" not in maps and "libnvjpeg" not in maps


def test_an_unavailable_gpu_raises_instead_of_falling_back_to_the_cpu():
    result = run_script("list(hr.Loader(source, device='cuda'))")
    assert "InputError: GPU 0 cannot be used: " in result.stderr
