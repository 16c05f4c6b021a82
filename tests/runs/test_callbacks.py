import json

import pytest
from tiny_runs import (
    STEPS_PER_EPOCH,
    assert_same_bits,
    get_last_checkpoint,
    get_status,
    read_log,
    read_metadata,
    read_trainer_state,
)

import headrace


def test_events_match_the_logs_and_checkpoint_files(recipe, run):
    events, step_offsets = [], []

    def read_checkpoints(event):
        step_offsets.extend(
            json.loads(read_metadata(file)["state"])["step"] - event.step for file in event.files
        )

    result = headrace.train(recipe, callbacks=[events.append, read_checkpoints], out=run, nproc=2, quiet=True)
    step_events, epoch_events, checkpoint_events = (
        [event for event in events if event.kind == kind] for kind in ("step", "epoch", "checkpoint")
    )
    assert [event.metrics for event in step_events] == read_log(run, "steps.jsonl")
    assert [event.metrics for event in epoch_events] == read_log(run)
    assert all(
        (event.step, event.epoch) == (event.metrics["step"], event.metrics["epoch"])
        for event in step_events + epoch_events
    )
    assert [(event.step, event.files[0]) for event in checkpoint_events] == [
        (STEPS_PER_EPOCH * epoch, get_last_checkpoint(run)) for epoch in range(4)
    ]
    assert checkpoint_events[1].files[1].name.startswith("best-epoch0001")
    assert set(step_offsets) == {0}
    assert [(event.kind, event.state, event.run) for event in (events[0], events[-1])] == [
        ("start", "running", run),
        ("end", "finished", run),
    ]
    assert events[-1].metrics == result


@pytest.mark.parametrize(("kind", "step"), [("step", 6), ("epoch", STEPS_PER_EPOCH)])
def test_a_run_stopped_by_a_callback_resumes_bit_for_bit(recipe, finished_run, run, kind, step):
    def request_stop(event):
        if (event.kind, event.step) == (kind, step):
            event.stop()

    assert headrace.train(recipe, callbacks=[request_stop], out=run, quiet=True).state == "stopped"
    assert (read_trainer_state(run)["step"], get_status(run)["reason"]) == (step, "by a callback")
    headrace.train(recipe, out=run, resume=True, quiet=True)
    assert_same_bits(run, finished_run)


def test_a_callback_stops_all_ranks(recipe, run):
    headrace.train(recipe, callbacks=[lambda event: event.kind == "epoch" and event.stop()], out=run, nproc=3)
    assert read_trainer_state(run)["step"] == STEPS_PER_EPOCH


def test_a_callback_exception_saves_a_checkpoint_and_propagates(recipe, run):
    events = []
    with pytest.raises(ZeroDivisionError):
        callbacks = [events.append, lambda event: event.kind == "step" and 1 / 0]
        headrace.train(recipe, {"epochs": 100000}, callbacks=callbacks, out=run, nproc=2)
    assert (get_status(run)["state"], events[-1].kind, events[-1].state) == ("stopped", "end", "failed")
    assert read_trainer_state(run)["step"] >= 3

    with pytest.raises(TypeError, match="callbacks contains"):
        headrace.train(recipe, callbacks=[headrace.WandbCallback], out=run)


def test_the_wandb_callback_logs_and_resumes_offline(recipe, run, tmp_path, monkeypatch):
    directories = dict.fromkeys(["CACHE_DIR", "CONFIG_DIR", "DATA_DIR"], str(tmp_path))
    for name, value in ({"MODE": "offline", "ERROR_REPORTING": "false"} | directories).items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    import wandb

    callback = headrace.WandbCallback("first", "pets", "us", mode="offline")
    observed_runs = []

    def record_wandb_run(event):
        if event.kind == "epoch":
            wandb_run = callback.run
            observed_runs.append(
                (wandb_run.id, wandb_run.name, wandb_run.project, wandb_run.entity, wandb_run.offline)
            )
            assert wandb_run.config["optimizer"]["lr"] == 0.2

    try:
        for stop_epoch in (1, 2):
            headrace.train(
                recipe,
                {"stop_at_epoch": stop_epoch},
                callbacks=[callback, record_wandb_run],
                out=run,
                resume=True,
            )
    finally:
        wandb.teardown()
    assert observed_runs == [(observed_runs[0][0], "first", "pets", "us", True)] * 2
    wandb_log_bytes = b"".join(path.read_bytes() for path in run.glob("wandb/offline-run-*/*.wandb"))
    for value in [
        read_log(run)[0]["val/knn_top1"],
        read_log(run)[1]["train/loss"],
        read_log(run, "steps.jsonl")[0]["train/loss"],
    ]:
        assert repr(value).encode() in wandb_log_bytes
    assert b"step/loss" in wandb_log_bytes
