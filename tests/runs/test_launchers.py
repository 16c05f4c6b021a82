import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import yaml
from tiny_runs import (
    EXECUTABLE,
    UNLIMITED_EPOCHS,
    compute_run_distance,
    find_free_port,
    get_error_message,
    list_child_pids,
    read_log,
    run_expecting_error,
    start_process,
    start_training,
    train,
    wait_for_steps,
    wait_until,
)

TORCHRUN = str(Path(sys.executable).with_name("torchrun"))


def read_environment_info(run):
    return yaml.safe_load((run / "recipe.yaml").read_text())["about"]


@contextmanager
def start_slurm_job(recipe, run, *overrides_by_rank, world_size=None):
    """Starts one process per list of overrides, with the environment variables that srun sets."""
    world_size = world_size or len(overrides_by_rank)
    job_variables = {
        "SLURM_JOB_ID": os.getpid(),
        "SLURM_STEP_ID": 0,
        "SLURM_STEP_NUM_TASKS": world_size,
        "SLURM_STEP_TASKS_PER_NODE": world_size,
        "SLURM_STEP_NODELIST": "localhost",
        "SLURM_CPUS_PER_TASK": 1,
        "MASTER_PORT": find_free_port(),
    }
    with ExitStack() as stack:
        jobs = []
        for rank, overrides in enumerate(overrides_by_rank):
            variables = job_variables | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank}
            env = os.environ | {name: str(value) for name, value in variables.items()}
            jobs.append(stack.enter_context(start_training(recipe, run, *overrides, env=env)))
        yield jobs


def wait_for_exit(jobs, timeout_seconds=60):
    return {job.wait(timeout_seconds) for job in jobs}, "".join(job.stderr.read() for job in jobs)


def test_concurrent_jobs_listen_on_loopback_only(recipe, tmp_path):
    overrides = (UNLIMITED_EPOCHS, "threads=0", "--nproc=2")
    with (
        start_training(recipe, tmp_path / "a", *overrides) as first_job,
        start_training(recipe, tmp_path / "b", *overrides) as second_job,
    ):
        wait_for_steps(tmp_path / "a")
        wait_for_steps(tmp_path / "b")
        socket_listing = subprocess.run(["ss", "-Hltnp"], capture_output=True, text=True, check=True).stdout
        rank_pids = list_child_pids(first_job.pid) + list_child_pids(second_job.pid)
    addresses = [
        line.split()[3]
        for line in socket_listing.splitlines()
        if any(f"pid={pid}," in line for pid in rank_pids)
    ]
    assert len(addresses) >= 6
    assert all(address.startswith("127.0.0.1:") for address in addresses)
    environment_info = read_environment_info(tmp_path / "a")
    assert (
        environment_info["model_threads"]
        == environment_info["loader_threads"]
        == max(1, environment_info["cores"] // 2)
    )


def test_a_slurm_job_matches_a_single_process_run(recipe, float64_run, run):
    with start_slurm_job(recipe, run, *[["precision=float64"]] * 3) as jobs:
        assert wait_for_exit(jobs) == ({0}, "")
    assert read_environment_info(run)["processes"] == 3
    assert compute_run_distance(run, float64_run, "model.") < 1e-8


def test_a_slurm_batch_script_runs_as_one_process(recipe, run):
    train(recipe, run, "epochs=1", env=os.environ | {"SLURM_PROCID": "0", "SLURM_NTASKS": "8"})
    assert read_environment_info(run)["processes"] == 1


def test_missing_rendezvous_variables_are_reported(recipe, run):
    env = os.environ | {"RANK": "0", "WORLD_SIZE": "2"}
    assert "set MASTER_ADDR and MASTER_PORT" in run_expecting_error("train", recipe, "--out", run, env=env)


def test_ranks_with_different_recipes_or_data_are_rejected(recipe, run, train_data_copy):
    (train_data_copy / "blue" / "000.png").unlink()
    for overrides, expected in [
        (["epochs=4"], "rank 1: epochs is 4, but 3 on rank 0"),
        ([f"data.train={train_data_copy}"], "rank 1: data.train has 52 samples, but 53 on rank 0"),
        (["epoch=4"], "did you mean epochs?"),
    ]:
        with start_slurm_job(recipe, run, [], overrides, []) as jobs:
            exit_statuses, stderr = wait_for_exit(jobs)
        assert exit_statuses == {2}
        assert expected in get_error_message(stderr)


@pytest.mark.parametrize("rank", [0, 2])
def test_ranks_without_a_launcher_report_a_dead_rank(recipe, run, rank):
    with start_slurm_job(recipe, run, *[[UNLIMITED_EPOCHS]] * 3) as jobs:
        wait_for_steps(run)
        jobs.pop(rank).kill()
        exit_statuses, stderr = wait_for_exit(jobs, 10)
    assert exit_statuses == {1}
    assert f"rank {rank} has died" in get_error_message(stderr)


def test_a_rank_that_never_starts_is_reported(recipe, run):
    with start_slurm_job(recipe, run, *[["timeout=5"]] * 2, world_size=3) as jobs:
        exit_statuses, stderr = wait_for_exit(jobs)
    assert exit_statuses == {1}
    assert "rank 2 has not joined" in get_error_message(stderr)


def test_torchrun_restarts_from_the_last_checkpoint(recipe, run, tmp_path):
    overrides = ("epochs=12", "eval_every=0")
    train(recipe, tmp_path / "uninterrupted", *overrides, "--nproc=2")
    torchrun = [TORCHRUN, "--nproc-per-node=2", "--max-restarts=1", "--master-port=29500", "--no-python"]
    # torchrun's store listens on every interface, so it runs in a network namespace with only loopback.
    namespace_prefix = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    with start_process(
        [*namespace_prefix, *torchrun, EXECUTABLE, "train", recipe, *overrides, "--out", run, "--resume"]
    ) as agent:
        wait_until(lambda: (run / "metrics.jsonl").exists() and len(read_log(run)) >= 2, poll_seconds=0.002)
        os.kill(list_child_pids(agent.pid)[1], signal.SIGKILL)
        stderr = agent.communicate(timeout=120)[1]
    assert agent.returncode == 0, stderr
    assert re.search(r"resuming after step [1-9]", stderr)
    assert [line["epoch"] for line in read_log(run)] == list(range(1, 13))
    assert compute_run_distance(run, tmp_path / "uninterrupted") == 0


def test_two_hosts_train_one_model_without_a_shared_disk(recipe, float64_run, tmp_path):
    for host in ("first", "second"):
        shutil.copytree(recipe.parent / "train", tmp_path / host / "images")
    overrides = ("precision=float64", "data.train=images", "--out=run", "--resume")
    train(recipe, "run", *overrides[:2], "max_steps=5", cwd=tmp_path / "first")

    script = Path(__file__).with_name("two_hosts.sh")
    command = ["unshare", "-rmn", "bash", script, TORCHRUN, EXECUTABLE, "train", recipe, *overrides]
    with start_process(command, cwd=tmp_path) as job:
        stderr = job.communicate(timeout=120)[1]
    assert job.returncode == 0, stderr
    assert "resuming after step 5" in stderr
    assert read_environment_info(tmp_path / "first" / "run")["processes"] == 3
    assert compute_run_distance(tmp_path / "first" / "run", float64_run, "model.") < 1e-8
    assert not (tmp_path / "second" / "run").exists()
