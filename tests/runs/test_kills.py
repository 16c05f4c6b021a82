"""Tests resuming after a SIGKILL at seeded random times. HEADRACE_KILLS=50 runs 50 cases."""

import os
import random
import signal
import time
from contextlib import suppress

import pytest
from tiny_runs import (
    assert_same_bits,
    get_last_checkpoint,
    is_alive,
    list_checkpoints,
    list_child_pids,
    read_results,
    read_trainer_state,
    start_training,
    train,
    wait_until,
)

OVERRIDES = (
    "epochs=12",
    "ema=0.9",
    "log_every=1",
    "checkpoint={every_steps: 3, keep_periodic: 0}",
    "--nproc=3",
)


@pytest.fixture(scope="module")
def uninterrupted_run(recipe, tmp_path_factory):
    run = tmp_path_factory.mktemp("uninterrupted") / "run"
    train(recipe, run, *OVERRIDES)
    return run


def count_logged_steps(run):
    return (run / "steps.jsonl").read_text().count("\n") if (run / "steps.jsonl").exists() else 0


def is_writing_checkpoint(run):
    return any((run / "checkpoints").glob(".*.partial"))


def try_freeze_during_write(run, writer_pid):
    if not is_writing_checkpoint(run):
        return False
    os.kill(writer_pid, signal.SIGSTOP)
    time.sleep(0.02)
    return is_writing_checkpoint(run) or os.kill(writer_pid, signal.SIGCONT)


@pytest.mark.parametrize("seed", range(int(os.environ.get("HEADRACE_KILLS", 4))))
def test_a_killed_run_resumes_bit_for_bit(recipe, uninterrupted_run, run, seed):
    rng = random.Random(seed)
    step, delay_seconds, rank = rng.randrange(30), rng.uniform(0, 0.03), rng.randrange(3)
    with start_training(recipe, run, *OVERRIDES) as job:
        rank_pids = wait_until(lambda: len(pids := list_child_pids(job.pid)) == 3 and pids)
        wait_until(lambda: count_logged_steps(run) >= step, poll_seconds=0.001)
        if seed % 2:
            wait_until(
                lambda: try_freeze_during_write(run, rank_pids[0]) or count_logged_steps(run) > 38,
                poll_seconds=0,
            )
        else:
            time.sleep(delay_seconds)
        # The signal goes to the process group, to the launcher only, or to one rank.
        with suppress(ProcessLookupError):
            os.kill([-job.pid, job.pid, rank_pids[rank]][seed % 3], signal.SIGKILL)
        assert job.wait(30) != 0
        wait_until(lambda: not any(map(is_alive, rank_pids)))

    saved_step = read_trainer_state(run)["step"] if get_last_checkpoint(run).exists() else 0
    print(
        f"killed after step {count_logged_steps(run)}, saved at {saved_step}, "
        f"writing: {is_writing_checkpoint(run)}"
    )
    assert count_logged_steps(run) - saved_step <= 6
    stderr = train(recipe, run, *OVERRIDES, "--resume").stderr
    assert (f"resuming after step {saved_step}\n" in stderr) == (saved_step > 0)
    assert_same_bits(run, uninterrupted_run)
    assert read_results(run) == read_results(uninterrupted_run)
    assert set(list_checkpoints(uninterrupted_run)) <= set(list_checkpoints(run))
    assert not is_writing_checkpoint(run)
