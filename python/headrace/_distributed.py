"""Detects the rank and the world size of this process."""

import os
import sys

from ._native import InputError
from ._validation import raise_input_error

# Each row names the rank variable, the world size variable and a marker variable, for torchrun, Open MPI and
# Hydra (MPICH, Intel MPI). Lightning sets no RANK, so it is detected only by its process group.
_LAUNCHER_VARIABLES = (
    ("RANK", "WORLD_SIZE", "RANK"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"),
)


def _read_int_variable(name: str) -> int:
    text = os.environ[name].strip()
    if not text.isdecimal():
        raise_input_error(f"the environment variable {name}", text, "use a non-negative integer")
    return int(text)


def _is_in_srun_terminal() -> bool:
    """Returns whether this process was started from the shell of `srun --pty`, which only task 0 runs."""
    if not os.environ.get("SLURM_PTY_PORT") or _read_int_variable("SLURM_PROCID") != 0:
        return False
    # Steps that such a shell launches inherit SLURM_PTY_PORT, but their tasks read from a pipe.
    task_pid = os.environ.get("SLURM_TASK_PID", "0")
    try:
        return task_pid != str(os.getpid()) and os.readlink(f"/proc/{task_pid}/fd/0").startswith("/dev/pts/")
    except OSError:
        return True


def _read_slurm_rank() -> tuple[int, int] | None:
    # A batch script has no SLURM_STEP_NUM_TASKS, and is one process however many tasks its job has.
    if not os.environ.get("SLURM_PROCID") or not os.environ.get("SLURM_STEP_NUM_TASKS"):
        return None
    rank, task_count = _read_int_variable("SLURM_PROCID"), _read_int_variable("SLURM_STEP_NUM_TASKS")
    if task_count == 1 or _is_in_srun_terminal():
        return None
    # The tasks of a step may be independent programs. Only a rendezvous address shows that they cooperate.
    if not os.environ.get("MASTER_ADDR"):
        raise InputError(
            f"SLURM_STEP_NUM_TASKS is {task_count}, but there is no process group and MASTER_ADDR is not "
            "set, so it is unknown whether the tasks share the data; initialize the process group first, "
            "or pass rank and world_size to Loader (world_size=1 reads every sample)"
        )
    return rank, task_count


def _detect_rank_and_world_size() -> tuple[int, int] | None:
    # A framework that has not been imported has no process group.
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    jax = sys.modules.get("jax")
    if jax is not None and hasattr(jax.distributed, "is_initialized") and jax.distributed.is_initialized():
        return jax.process_index(), jax.process_count()
    for rank_variable, size_variable, marker_variable in _LAUNCHER_VARIABLES:
        if all(map(os.environ.get, (rank_variable, size_variable, marker_variable))):
            return _read_int_variable(rank_variable), _read_int_variable(size_variable)
    return _read_slurm_rank()


def resolve_rank_and_world_size(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """Returns (rank, world_size). A None is detected from the process group, else from the environment."""
    if world_size == 1 and rank is None:
        return 0, 1
    if rank is not None and world_size is not None:
        return rank, world_size
    detected = _detect_rank_and_world_size()
    if detected is None and world_size is not None:
        raise_input_error(
            "world_size", world_size, "pass rank too, because no process group or launcher provides it"
        )
    detected = detected or (0, 1)
    return detected[0] if rank is None else rank, detected[1] if world_size is None else world_size
