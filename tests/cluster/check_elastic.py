"""Tests torchrun's elastic mode on the nodes that `make cluster-check` creates."""

import os
import re
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

import yaml
from tiny_runs import (
    EXECUTABLE,
    compute_run_distance,
    list_child_pids,
    read_log,
    start_process,
    train,
    wait_until,
    write_recipe,
)

TORCHRUN = Path(sys.executable).with_name("torchrun")
EPOCH_COUNT = 40


def test_a_run_that_loses_a_node_continues_on_the_other(tmp_path):
    recipe, run = write_recipe(tmp_path), tmp_path / "run"
    overrides = (f"epochs={EPOCH_COUNT}", "eval_every=0", "precision=float64", "optimizer.lr=1e-4")
    train(recipe, tmp_path / "unbroken", *overrides)
    elastic_options = ["--nnodes=1:2", "--nproc-per-node=2", "--max-restarts=3", "--no-python"]
    elastic_options += [
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=node1:29400",
        "--rdzv-conf=last_call_timeout=15",
    ]
    with ExitStack() as stack:
        first_agent, second_agent = (
            stack.enter_context(
                start_process(
                    [
                        *("nsenter", f"--net=/run/netns/{node}", "unshare", "--uts"),
                        *("sh", "-c", 'hostname "$0" && exec "$@"', node, TORCHRUN, *elastic_options),
                        *(EXECUTABLE, "train", recipe, *overrides, "--out", run, "--resume"),
                    ]
                )
            )
            for node in ("node1", "node2")
        )
        wait_until(lambda: (run / "metrics.jsonl").exists() and len(read_log(run)) >= 2, 120)
        for pid in [second_agent.pid, *list_child_pids(second_agent.pid)]:
            os.kill(pid, signal.SIGKILL)
        stderr = first_agent.communicate(timeout=200)[1]
    assert first_agent.returncode == 0, stderr
    assert re.search(r"on 4 processes.*on 2 processes.*resuming after step [1-9]", stderr, re.DOTALL)
    assert yaml.safe_load((run / "recipe.yaml").read_text())["about"]["processes"] == 2
    assert [line["epoch"] for line in read_log(run)] == list(range(1, EPOCH_COUNT + 1))
    assert compute_run_distance(run, tmp_path / "unbroken", "model.") < 1e-8
