"""Signals, forks, threads and interpreter shutdown, each tested in a subprocess."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

SCRIPT_PREAMBLE = """
import os, signal, sys, threading, time
import numpy as np
import headrace as hr
from headrace import transforms as T

def make_loader(transforms=T.RandomResizedCrop(16), **options):
    return hr.Loader(sys.argv[1], transforms, 4, shuffle=True, framework="numpy", **options)

def get_image_bytes(batches):
    return [images.tobytes() for images, _ in batches]
"""


def run_script(script, *arguments):
    command = [sys.executable, "-c", SCRIPT_PREAMBLE + textwrap.dedent(script), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_the_loader_needs_no_torch(image_directory):
    script = """
        sys.modules["torch"] = None
        images, _ = next(iter(hr.Loader(sys.argv[1])))
        print(type(images).__name__, "libtorch" in open("/proc/self/maps").read())
    """
    assert run_script(script, image_directory) == "ndarray False\n"


def test_ctrl_c_interrupts_a_wait_without_losing_a_batch(image_directory):
    # A Python thread sends the signal, after a sleep that is far shorter than the first batch.
    script = """
        slow_view = [T.Resize((500, 500)), *12 * [T.GaussianBlur(sigma=20)]]
        loader = make_loader(slow_view, threads=1, prefetch=1, return_index=True)
        iterator = iter(loader)
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.
        threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            next(iterator)
        except KeyboardInterrupt:
            print("interrupted at", loader.state_dict()["position"])
        print(next(iterator)[2][0] == loader.explain(0, 0)["index"])
    """
    assert run_script(script, image_directory) == "interrupted at 0\nTrue\n"


def test_a_forked_child_continues_from_its_parents_position(image_directory):
    script = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        expected, loader = get_image_bytes(make_loader()), make_loader()
        iterator = iter(loader)
        first = next(iterator)
        child = os.fork()
        assert get_image_bytes([first, *iterator]) == expected and len(list(loader)) == 6
        if child:
            print(os.waitpid(child, 0)[1])
    """
    assert run_script(script, image_directory) == "0\n"


def test_a_pickled_loader_runs_in_another_process(image_directory):
    script = """
        import multiprocessing
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(get_image_bytes(pool.apply(list, [make_loader()])) == get_image_bytes(make_loader()))
    """
    assert run_script(script, image_directory) == "True\n"


def test_the_interpreter_exits_cleanly_while_a_thread_waits_for_a_batch(image_directory):
    script = """
        loader = make_loader(T.Resize((300, 300)))
        retained_batch = next(iter(make_loader()))
        def consume():
            while True:
                for batch in loader:
                    pass
        threading.Thread(target=consume, daemon=True).start()
        time.sleep(0.05)
    """
    for _ in range(3):
        assert run_script(script, image_directory) == ""


def test_threads_exit_when_their_loader_is_released(image_directory):
    script = """
        import gc
        gc.disable()
        initial_thread_count = len(os.listdir("/proc/self/task"))
        for _ in range(10):
            next(iter(make_loader(threads=4)))
        time.sleep(0.1)
        print(len(os.listdir("/proc/self/task")) - initial_thread_count)
    """
    assert run_script(script, image_directory) == "0\n"


def test_the_stubs_are_up_to_date():
    root = Path(__file__).parents[2]
    result = subprocess.run(
        [sys.executable, "scripts/stubs.py"], cwd=root, capture_output=True, text=True, check=True
    )
    if result.stdout != (root / "python/headrace/transforms.pyi").read_text():
        pytest.fail("run `python scripts/stubs.py > python/headrace/transforms.pyi`")


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
@pytest.mark.parametrize(
    ("variables", "expected_thread_count"),
    [
        ({"SLURM_STEP_TASKS_PER_NODE": "4(x2)", "SLURM_CPUS_PER_TASK": "2"}, 2),
        ({"SLURM_STEP_TASKS_PER_NODE": "4", "SLURM_CPUS_ON_NODE": "8"}, 2),
        ({"SLURM_STEP_TASKS_PER_NODE": "2", "SLURM_CPUS_ON_NODE": "2"}, 1),
        ({"SLURM_STEP_TASKS_PER_NODE": "2", "SLURM_CPUS_ON_NODE": "2", "SLURM_PTY_PORT": "1"}, 2),
        ({"SLURM_STEP_TASKS_PER_NODE": "1", "SLURM_CPUS_PER_TASK": "2", "LOCAL_WORLD_SIZE": "2"}, 1),
    ],
)
def test_cores_that_slurm_has_bound_are_not_divided_again(variables, expected_thread_count):
    script = """
import os, numpy as np, headrace as hr
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
loader = hr.Loader(hr.ArrayDataset(np.zeros((4, 8, 8), np.uint8)), framework="numpy")
thread_count = len(os.listdir("/proc/self/task"))
list(loader)
print(len(os.listdir("/proc/self/task")) - thread_count)
"""
    output = subprocess.check_output([sys.executable, "-c", script], env=os.environ | variables, timeout=60)
    assert int(output) == expected_thread_count
