import os
import signal
import time

import pytest
from tiny_runs import (
    UNLIMITED_EPOCHS,
    get_error_message,
    get_status,
    is_alive,
    list_child_pids,
    read_log,
    start_training,
    wait_for_steps,
    wait_until,
)

TIMEOUT_SECONDS = 6
# The margin allows for a heavily loaded host.
MARGIN_SECONDS = 2


@pytest.mark.parametrize(
    ("signal_number", "rank", "deadline_seconds", "expected"),
    [
        (signal.SIGKILL, 0, 10, "rank 0 was killed by SIGKILL"),
        (signal.SIGKILL, 2, 10, "rank 2 was killed by SIGKILL"),
        (signal.SIGSTOP, 0, TIMEOUT_SECONDS, "rank 0 has died or frozen"),
        (signal.SIGSTOP, 1, TIMEOUT_SECONDS, f"rank 1 has died or frozen (timeout is {TIMEOUT_SECONDS} s)"),
    ],
    ids=["kill-0", "kill-2", "freeze-0", "freeze-1"],
)
def test_a_killed_or_frozen_rank_terminates_the_job(
    recipe, run, signal_number, rank, deadline_seconds, expected
):
    with start_training(recipe, run, UNLIMITED_EPOCHS, f"timeout={TIMEOUT_SECONDS}", "--nproc=3") as job:
        wait_for_steps(run)
        rank_pids = list_child_pids(job.pid)
        os.kill(rank_pids[rank], signal_number)
        start_time = time.monotonic()
        assert job.wait(deadline_seconds + MARGIN_SECONDS) == 1
        print(f"exited after {time.monotonic() - start_time:.2f} s; the deadline is {deadline_seconds} s")
        assert not any(map(is_alive, rank_pids))
        (message,) = job.stderr.read().splitlines()
    assert expected in message


def test_a_rank_blocked_on_io_is_reported(recipe, run):
    # Opening a FIFO without a reader blocks, as I/O on an unreachable network file system does.
    run.mkdir()
    os.mkfifo(run / ".report.html.partial")
    with start_training(recipe, run, UNLIMITED_EPOCHS, f"timeout={TIMEOUT_SECONDS}", "--nproc=2") as job:
        assert job.wait(60) == 1
        assert "rank 0 has made no progress" in get_error_message(job.stderr.read())


def test_a_job_continues_after_all_ranks_were_suspended(recipe, run):
    with start_training(recipe, run, UNLIMITED_EPOCHS, "timeout=5", "--nproc=2") as job:
        wait_for_steps(run)
        os.killpg(job.pid, signal.SIGSTOP)
        time.sleep(3)
        os.killpg(job.pid, signal.SIGCONT)
        epoch_count = len(read_log(run))
        wait_until(lambda: job.poll() is not None or len(read_log(run)) > epoch_count + 10)
        job.terminate()
        assert (job.wait(30), job.stderr.read()) == (128 + signal.SIGTERM, "")


def test_a_signal_to_one_rank_stops_all_ranks(recipe, run):
    with start_training(recipe, run, UNLIMITED_EPOCHS, "--nproc=2") as job:
        wait_for_steps(run)
        os.kill(list_child_pids(job.pid)[1], signal.SIGUSR1)
        assert job.wait(30) == 128 + signal.SIGUSR1
    assert get_status(run)["state"] == "stopped"


def test_a_second_interrupt_does_not_wait_for_a_frozen_rank(recipe, run):
    with start_training(recipe, run, UNLIMITED_EPOCHS, "--nproc=2") as job:
        wait_for_steps(run)
        os.kill(list_child_pids(job.pid)[1], signal.SIGSTOP)
        os.killpg(job.pid, signal.SIGINT)
        time.sleep(1.2)
        assert job.poll() is None
        os.killpg(job.pid, signal.SIGINT)
        assert job.wait(10) == 128 + signal.SIGINT
