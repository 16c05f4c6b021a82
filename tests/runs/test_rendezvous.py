"""Tests externally launched ranks: their listening addresses, and failures around the rendezvous."""

import os
import signal
import subprocess
from contextlib import ExitStack

import pytest
from tiny_runs import (
    EXECUTABLE,
    UNLIMITED_EPOCHS,
    find_free_port,
    get_error_message,
    start_process,
    start_training,
    wait_for_steps,
    wait_until,
)


def make_environment(rank, world_size, port, address="127.0.0.1", local_world_size=None):
    variables = {
        "RANK": rank,
        "LOCAL_RANK": rank,
        "WORLD_SIZE": world_size,
        "LOCAL_WORLD_SIZE": local_world_size or world_size,
        "MASTER_ADDR": address,
        "MASTER_PORT": port,
    }
    return os.environ | {name: str(value) for name, value in variables.items()}


def list_listening_addresses(pid):
    """Returns the hexadecimal IPv4 and IPv6 addresses that listen in the network namespace of `pid`."""
    rows = []
    for table in ("tcp", "tcp6"):
        with open(f"/proc/{pid}/net/{table}") as file:
            rows += [line.split() for line in file]
    return [row[1] for row in rows if row[3] == "0A"]


def test_sigterm_terminates_a_rank_during_the_rendezvous(recipe, run):
    port = find_free_port()
    with start_training(recipe, run, env=make_environment(0, 2, port)) as job:
        # A second listening socket, Gloo's, shows that the rank is waiting in the rendezvous.
        wait_until(lambda: subprocess.check_output(["ss", "-Hltnp"], text=True).count(f"pid={job.pid},") >= 2)
        job.terminate()
        assert job.wait(30) == 128 + signal.SIGTERM
        assert "before all ranks had joined" in get_error_message(job.stderr.read())


@pytest.mark.parametrize("frozen_rank", [0, 1])
def test_a_missing_heartbeat_terminates_the_job_before_the_timeout(recipe, run, frozen_rank):
    port = find_free_port()
    with ExitStack() as stack:
        jobs = [
            stack.enter_context(
                start_training(recipe, run, UNLIMITED_EPOCHS, env=make_environment(rank, 2, port))
            )
            for rank in range(2)
        ]
        wait_for_steps(run)
        jobs.pop(frozen_rank).send_signal(signal.SIGSTOP)
        assert jobs[0].wait(30) == 1
        assert f"rank {frozen_rank} has died" in get_error_message(jobs[0].stderr.read())


def test_a_low_descriptor_limit_is_an_error(recipe, run):
    command = [
        "sh",
        "-c",
        'ulimit -n 16; exec "$@"',
        "-",
        EXECUTABLE,
        "train",
        recipe,
        "--out",
        run,
        "--nproc=2",
    ]
    with start_process(command) as job:
        assert job.wait(30) == 1
        assert "the limit on open files is 16" in get_error_message(job.stderr.read())


# The commands run in a dedicated network namespace, where the name `head` resolves to loopback.
NETWORK_SETUP_SCRIPT = """set -e
ip link add eth0 type veth peer name eth1
for name in lo eth0 eth1; do ip link set $name up; done
ip address add 10.9.0.1/24 dev eth0
ip address add 10.8.0.1/24 dev eth1
mount --bind "$0" /etc/hosts
exec "$@"
"""


def start_in_namespace(tmp_path, recipe, address, **variables):
    (tmp_path / "hosts").write_text("127.0.1.1 head\n")
    command = [
        "unshare",
        "-rmn",
        "sh",
        "-c",
        NETWORK_SETUP_SCRIPT,
        tmp_path / "hosts",
        EXECUTABLE,
        "train",
        recipe,
    ]
    environment = make_environment(0, 2, 0x7000, address, local_world_size=1) | variables
    return start_process([*command, "--out", tmp_path / "run"], env=environment)


@pytest.mark.parametrize(
    ("address", "variables"), [("10.9.0.1", {}), ("head", {"GLOO_SOCKET_IFNAME": "eth0"})]
)
def test_the_store_listens_only_on_the_address_that_peers_use(tmp_path, recipe, address, variables):
    with start_in_namespace(tmp_path, recipe, address, **variables) as job:
        addresses = wait_until(
            lambda: [entry for entry in list_listening_addresses(job.pid) if entry.endswith(":7000")]
        )
    assert addresses == ["0100090A:7000"]


def test_a_host_name_with_an_ambiguous_interface_is_rejected(tmp_path, recipe):
    with start_in_namespace(tmp_path, recipe, "head") as job:
        assert job.wait(30) == 2
        assert "set MASTER_ADDR to the one that" in get_error_message(job.stderr.read())
