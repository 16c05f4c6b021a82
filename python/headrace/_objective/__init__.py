"""Runs a user's task, loss and metrics in a worker. python/trainer/python_objective.cpp is the caller."""

from .context import ProbeContext, TrainerContext
from .criterion_runner import CriterionRunner
from .task_runner import TaskRunner

__all__ = ["CriterionRunner", "ProbeContext", "TaskRunner", "TrainerContext"]
