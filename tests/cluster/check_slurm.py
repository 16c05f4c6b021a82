"""Tests jobs under a real Slurm. `make cluster-check` starts it, and runs this file."""

import os
import pty
import re
import subprocess
from pathlib import Path

import pytest
import yaml
from tiny_runs import (
    EXECUTABLE,
    assert_same_bits,
    compute_run_distance,
    get_status,
    read_log,
    read_trainer_state,
    start_process,
    train,
    wait_until,
    write_recipe,
)

DOCUMENT_PATH = Path(__file__).parents[2] / "docs" / "distributed.md"


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    return write_recipe(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="module")
def float64_run(recipe, tmp_path_factory):
    directory = tmp_path_factory.mktemp("exact") / "run"
    train(recipe, directory, "precision=float64")
    return directory


def make_command(recipe, run, *arguments):
    return f"{EXECUTABLE} train {recipe} precision=float64 threads=0 --out {run} {' '.join(arguments)}"


def run_shell(command, **options):
    result = subprocess.run(command, shell=True, capture_output=True, text=True, timeout=200, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def check_run(run, expected_run, process_count, thread_count):
    about = yaml.safe_load((run / "recipe.yaml").read_text())["about"]
    assert (about["processes"], about["model_threads"]) == (process_count, thread_count)
    assert compute_run_distance(run, expected_run, "model.") < 1e-8


@pytest.mark.parametrize(
    ("options", "process_count", "thread_count"),
    [
        ("--nodes=2 --ntasks=3", 3, 1),
        ("--nodes=2 --ntasks-per-node=2 --cpu-bind=cores", 4, 1),
        ("--nodes=2 --cpus-per-task=2 --cpu-bind=none", 2, 2),
    ],
)
def test_srun_matches_a_single_process(recipe, float64_run, tmp_path, options, process_count, thread_count):
    run_shell(f"srun {options} {make_command(recipe, tmp_path / 'run')}")
    check_run(tmp_path / "run", float64_run, process_count, thread_count)


@pytest.mark.parametrize(
    ("launcher", "option", "process_count"), [("srun", "", 2), ("", "", 1), ("", "--nproc=2", 2)]
)
def test_sbatch_matches_a_single_process(recipe, float64_run, tmp_path, launcher, option, process_count):
    command = f"{launcher} {make_command(recipe, tmp_path / 'run', option)}"
    run_shell(f"sbatch --wait --nodes=1 --ntasks=2 --wrap '{command}'", cwd=tmp_path)
    check_run(tmp_path / "run", float64_run, process_count, 2 // process_count)


@pytest.mark.parametrize(("launcher", "process_count"), [("", 1), ("srun --overlap", 2)])
def test_an_interactive_shell_is_one_process(recipe, float64_run, tmp_path, launcher, process_count):
    controller, terminal = pty.openpty()
    command = ["srun", "--nodes=2", "--ntasks=2", "--pty", "bash", "--norc"]
    with subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=terminal) as shell:
        wait_until(lambda: re.search(rb"[#$] $", os.read(controller, 4096)))
        os.write(controller, f"{launcher} {make_command(recipe, tmp_path / 'run', '-q')}; exit\n".encode())
        assert shell.wait(100) == 0
    check_run(tmp_path / "run", float64_run, process_count, 1)


def test_two_jobs_share_their_nodes(recipe, tmp_path):
    runs = [tmp_path / "a", tmp_path / "b"]
    commands = [
        f"srun --nodes=2 --ntasks=2 {make_command(recipe, run, 'epochs=100000', '-q')}" for run in runs
    ]
    with start_process(commands[0].split()) as first_job, start_process(commands[1].split()) as second_job:
        wait_until(lambda: all((run / "metrics.jsonl").exists() and read_log(run) for run in runs))
        assert run_shell("squeue --noheader --states=running --format=%N").split() == ["node[1-2]"] * 2
        run_shell("scancel --signal=USR1 --me")
        assert (first_job.wait(60), second_job.wait(60)) == (138, 138)
    assert [get_status(run)["state"] for run in runs] == ["stopped"] * 2


@pytest.mark.timeout(600)
def test_the_documented_script_requeues_at_the_time_limit(recipe, tmp_path):
    script = re.search(r"```sh\n(#!/bin/bash\n.*?)```", DOCUMENT_PATH.read_text(), re.DOTALL)[1]
    # The run is unlimited until the test lowers `max_steps` for the requeued job.
    job_recipe = tmp_path / "recipe.yaml"
    job_recipe.write_text(f"extends: {recipe}\nepochs: 100000\neval_every: 0\n")
    script = re.sub(r" --gpus-per-node=\d+", "", script).replace("simclr-imagenet100", str(job_recipe))
    options = "--ntasks-per-node=1 --cpus-per-task=1 --time=3"
    environment = os.environ | {"PATH": f"{Path(EXECUTABLE).parent}:{os.environ['PATH']}"}
    job_id = run_shell(f"sbatch --parsable {options}", input=script, cwd=tmp_path, env=environment).strip()
    run = tmp_path / "runs" / job_id

    wait_until(lambda: "Restarts=1" in run_shell(f"scontrol show job {job_id}"), 200, poll_seconds=0.5)
    assert get_status(run)["reason"] == "by SIGUSR1"
    stop_step = read_trainer_state(run)["step"]
    job_recipe.write_text(job_recipe.read_text() + f"max_steps: {stop_step + 10}\n")
    wait_until(
        lambda: "JobState=COMPLETED" in run_shell(f"scontrol show job {job_id}"), 200, poll_seconds=0.5
    )
    log = (tmp_path / f"slurm-{job_id}.out").read_text()
    assert re.search(
        f"stopped by SIGUSR1 at step {stop_step},.*resuming after step {stop_step}\n", log, re.DOTALL
    )

    run_shell(f"srun --nodes=2 --ntasks=2 {EXECUTABLE} train {job_recipe} -q --out {tmp_path / 'unbroken'}")
    assert_same_bits(run, tmp_path / "unbroken")
