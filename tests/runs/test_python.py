import itertools
import os
import signal
import sys

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient
from tiny_runs import (
    get_status,
    is_alive,
    list_child_pids,
    read_log,
    start_process,
    wait_for_steps,
    wait_until,
)

import headrace
from headrace import _train


def test_the_error_message_does_not_depend_on_where_reads_end(monkeypatch, capsys):
    output = b"epoch 1\rno error: here\nerror: first line\nsecond line\n"
    read_fd, write_fd = os.pipe()
    with open(read_fd, "rb") as stream, open(write_fd, "wb"), monkeypatch.context() as patch:
        for first_offset, second_offset in itertools.combinations(range(1, len(output)), 2):
            chunks = [output[:first_offset], output[first_offset:second_offset], output[second_offset:], b""]
            patch.setattr(_train.os, "read", lambda *_, chunks=chunks: chunks.pop(0))
            assert _train._relay_output(stream) == "first line\nsecond line"
            assert capsys.readouterr().err == "epoch 1\rno error: here\n"


def test_train_returns_the_metrics(recipe, run, capsys):
    overrides = {"epochs": np.int64(2), "optimizer": {"lr": 1e-5}, "data.val": recipe.parent / "val"}
    result = headrace.train(recipe, overrides, out=run)
    assert (result, result.history) == (read_log(run)[-1], read_log(run))
    assert (result["epoch"], result.run, result.state) == (2, run, "finished")
    assert "epoch 2/2" in capsys.readouterr().err


def test_invalid_overrides_raise_value_error(recipe, run, capsys):
    with pytest.raises(ValueError, match=r"^command line: epoch is an unknown key; did you mean epochs\?$"):
        headrace.train(recipe, {"epoch": 2}, out=run, nproc=2)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGKILL], ids=str)
def test_a_script_runs_once_and_its_termination_saves_a_checkpoint(recipe, run, tmp_path, stop_signal):
    (tmp_path / "script.py").write_text(
        "import headrace, signal\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "print('started', flush=True)\n"
        f"headrace.train({str(recipe)!r}, {{'epochs': 100000}}, nproc=2, out={str(run)!r})\n"
    )
    with start_process([sys.executable, tmp_path / "script.py"]) as script_process:
        wait_for_steps(run)
        (launcher_pid,) = list_child_pids(script_process.pid)
        pids = [launcher_pid, *list_child_pids(launcher_pid)]
        script_process.send_signal(stop_signal)
        assert script_process.communicate(timeout=30)[0] == "started\n"
        wait_until(lambda: not any(map(is_alive, pids)))
    assert (script_process.returncode, get_status(run)["state"]) == (-stop_signal, "stopped")


def test_a_notebook_trains_on_two_processes(recipe, run, tmp_path):
    cells = [
        "import headrace\nwith open('visits', 'a') as file: file.write('x')",
        f"metrics = headrace.train({str(recipe)!r}, overrides={{'epochs': 2}}, nproc=2, out={str(run)!r})",
        "print(metrics['val/knn_top1'])",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    NotebookClient(notebook, timeout=120, resources={"metadata": {"path": tmp_path}}).execute()

    progress_output, metric_output = (
        "".join(output.text for output in cell.outputs) for cell in notebook.cells[1:]
    )
    assert "on 2 processes" in progress_output
    assert "epoch 2/2" in progress_output
    assert float(metric_output) == read_log(run)[-1]["val/knn_top1"]
    assert (tmp_path / "visits").read_text() == "x"
