"""Every epoch is complete, ranks stay in sync, and a saved state resumes exactly."""

import copy
import itertools
import json
import os
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from images import make_images

import headrace as hr
from headrace import transforms as T

IMAGES = make_images(23, 6, 6)


def make_loader(sample_count=23, batch_size=4, **options):
    source = hr.ArrayDataset(IMAGES[:sample_count], np.arange(sample_count))
    return hr.Loader(
        source, [T.RandomCrop(3)], batch_size, **{"shuffle": True, "framework": "numpy"} | options
    )


def collect_samples(batches):
    return [
        (int(label), image.tobytes())
        for images, labels in batches
        for image, label in zip(images, labels, strict=True)
    ]


def load_epoch(epoch, **options):
    loader = make_loader(**options)
    loader.set_epoch(epoch)
    return collect_samples(loader)


def collect_global_samples(loaders, step_count=None):
    """Returns the samples of all ranks, in the order of the global batches."""
    return [
        sample
        for step in itertools.islice(zip(*loaders, strict=True), step_count)
        for sample in collect_samples(step)
    ]


def consume_len_batches(loader):
    iterator = iter(loader)
    for _ in range(len(loader)):
        next(iterator)


def call_iter_repeatedly(loader):
    iter(loader)
    list(iter(iter(loader)))


def iterate_past_the_end(loader):
    iterator = iter(loader)
    list(iterator)
    assert next(iterator, None) is None


@pytest.mark.parametrize(
    "consume_epoch",
    [
        list,
        consume_len_batches,
        call_iter_repeatedly,
        iterate_past_the_end,
        lambda loader: list(itertools.islice(loader, 2)),
    ],
)
@pytest.mark.parametrize("options", [{}, {"drop_last": True}, {"rank": 1, "world_size": 2}])
def test_the_next_epoch_is_complete_for_any_iteration_pattern(consume_epoch, options):
    loader = make_loader(**options)
    for epoch in (1, 3, 5):
        consume_epoch(loader)
        batches = list(loader)
        assert len(batches) == len(loader)
        assert collect_samples(batches) == load_epoch(epoch, **options) != load_epoch(epoch - 1, **options)


@pytest.mark.parametrize("batch_size", [4, 12])
def test_a_peek_on_one_rank_keeps_the_ranks_in_sync(batch_size):
    loaders = [make_loader(batch_size=batch_size, rank=rank, world_size=2) for rank in range(2)]
    for epoch in range(3):
        next(iter(loaders[0]))
        next(iter(loaders[0]))
        assert loaders[0].state_dict() == loaders[1].state_dict()
        assert collect_global_samples(loaders) == load_epoch(epoch)


def test_a_peek_in_mid_epoch_changes_neither_the_epoch_nor_the_state():
    loader, seen_samples = make_loader(), []
    for batch in loader:
        seen_samples += collect_samples([batch])
        next(iter(loader))
        assert loader.state_dict()["position"] == len(seen_samples) % 23
    assert seen_samples == load_epoch(0) and collect_samples(loader) == load_epoch(1)


def test_an_epoch_of_one_batch_advances():
    loader = make_loader(batch_size=32)
    assert [collect_samples([next(iter(loader))]) for _ in range(3)] == [
        load_epoch(epoch) for epoch in range(3)
    ]


def test_repeated_peeks_warn_that_the_batch_repeats():
    loader = make_loader()
    with pytest.warns(UserWarning, match="same first batch"):
        for _ in range(5):
            next(iter(loader))


def test_set_epoch_applies_to_an_iterator_that_has_not_started():
    loader = make_loader()
    iterator = iter(loader)
    loader.sampler.set_epoch(7)
    assert collect_samples(iterator) == load_epoch(7) and loader.epoch == 8
    loader.set_epoch(7)
    assert collect_samples(loader) == load_epoch(7)


def test_set_epoch_during_iteration_applies_to_the_next_iterator():
    loader = make_loader()
    iterator = iter(loader)
    first_batch = next(iterator)
    loader.set_epoch(9)
    assert collect_samples([first_batch, *iterator]) == load_epoch(0) and collect_samples(
        loader
    ) == load_epoch(9)


@pytest.mark.parametrize("seed", range(60))
def test_ranks_have_equal_lengths_and_partition_the_samples(seed):
    rng = random.Random(seed)
    sample_count, batch_size, world_size = rng.randint(1, 23), rng.randint(1, 6), rng.randint(1, 5)
    loaders = [
        make_loader(sample_count, batch_size, rank=rank, world_size=world_size) for rank in range(world_size)
    ]
    steps = list(zip(*loaders, strict=True))
    assert {len(loader) for loader in loaders} == {len(steps)}
    assert [sample for step in steps for sample in collect_samples(step)] == load_epoch(
        0, sample_count=sample_count
    )
    batch_sizes = [len(labels) for step in steps for _, labels in step]
    assert max(batch_sizes) <= batch_size and (min(batch_sizes) > 0 or sample_count < len(batch_sizes))
    assert {images.shape[1:] for step in steps for images, _ in step} == {(3, 3, 3)}


@pytest.mark.parametrize("consumed_step_count", range(7))
@pytest.mark.parametrize(("world_size", "batch_size"), [(1, 4), (2, 2), (3, 5)])
def test_a_state_resumes_on_any_number_of_ranks(consumed_step_count, world_size, batch_size):
    original_loaders = [make_loader(batch_size=2, rank=rank, world_size=2, seed=5) for rank in range(2)]
    collect_global_samples(original_loaders)
    iterators = [iter(loader) for loader in original_loaders]
    seen_samples = collect_global_samples(iterators, consumed_step_count)
    state = json.loads(json.dumps(original_loaders[0].state_dict()))
    assert state == original_loaders[1].state_dict()

    resumed_loaders = [
        make_loader(batch_size=batch_size, rank=rank, world_size=world_size) for rank in range(world_size)
    ]
    batch_count = len(resumed_loaders[0])
    for loader in resumed_loaders:
        loader.load_state_dict(state)
        assert loader.state_dict() == state and len(loader) == batch_count
    if len(seen_samples) < 23:
        if world_size > 1:
            next(iter(resumed_loaders[0]))
        for loader in resumed_loaders:
            loader.set_epoch(1)
        seen_samples += collect_global_samples(resumed_loaders)
    assert seen_samples == load_epoch(1, seed=5) and collect_global_samples(resumed_loaders) == load_epoch(
        2, seed=5
    )


def test_a_remainder_smaller_than_a_batch_yields_no_empty_epoch():
    original_loader = make_loader(drop_last=True)
    list(itertools.islice(original_loader, 4))
    resumed_loader = make_loader(batch_size=8, drop_last=True)
    resumed_loader.load_state_dict(original_loader.state_dict())
    for epoch in (1, 2):
        assert collect_samples(resumed_loader) == load_epoch(epoch, batch_size=8, drop_last=True)


def test_a_state_of_version_1_still_resumes():
    loader = make_loader()
    loader.load_state_dict(
        {"version": 1, "epoch": 2, "position": 20, "seed": 3, "order": loader.state_dict()["order"]}
    )
    assert collect_samples(loader) == load_epoch(2, seed=3)[20:]


@pytest.mark.parametrize(
    "changed_options", [{"sample_count": 22}, {"shuffle": False}, {"weights": "balanced"}]
)
def test_a_mid_epoch_state_of_a_different_order_is_rejected(changed_options):
    original_loader, resumed_loader = make_loader(), make_loader(**changed_options)
    list(itertools.islice(original_loader, 2))
    with pytest.raises(hr.InputError, match="other data"):
        resumed_loader.load_state_dict(original_loader.state_dict())
    assert collect_samples(resumed_loader) == load_epoch(0, **changed_options)
    list(original_loader)
    resumed_loader.load_state_dict(original_loader.state_dict())
    assert collect_samples(resumed_loader) == load_epoch(2, **changed_options)


@pytest.mark.parametrize(
    ("state", "message"),
    [({}, "state_dict"), ({"version": 2}, "upgrade"), ({"version": 1, "epoch": -1}, "epoch is -1")],
)
def test_an_invalid_state_is_rejected(state, message):
    with pytest.raises(hr.InputError, match=message):
        make_loader().load_state_dict(state)


def test_a_copied_loader_continues_from_the_same_epoch():
    loader = make_loader()
    iterator = iter(loader)
    next(iterator), next(iterator)
    assert collect_samples(copy.deepcopy(loader)) == collect_samples(loader) == load_epoch(1)


@pytest.mark.parametrize(
    "variable_names",
    [
        ("RANK", "WORLD_SIZE"),
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        ("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"),
        ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "MASTER_ADDR"),
    ],
)
def test_the_rank_is_read_lazily_from_the_environment(monkeypatch, variable_names):
    loader = make_loader()
    assert len(loader) == 6
    monkeypatch.setenv(variable_names[0], "2")
    for name in variable_names[1:]:
        monkeypatch.setenv(name, "3")
    assert len(loader) == 2 and collect_samples(loader) == load_epoch(0, rank=2, world_size=3)
    assert len(make_loader(world_size=1)) == 6


@pytest.mark.parametrize("variable_names", [("SLURM_PROCID", "SLURM_NTASKS"), ("LOCAL_RANK", "WORLD_SIZE")])
def test_a_slurm_batch_script_or_a_script_after_lightning_is_one_process(monkeypatch, variable_names):
    monkeypatch.setenv(variable_names[0], "0")
    monkeypatch.setenv(variable_names[1], "4")
    assert len(make_loader()) == 6


def test_slurm_tasks_without_a_process_group_must_specify_the_world_size(monkeypatch):
    monkeypatch.setenv("SLURM_PROCID", "0")
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "3")
    with pytest.raises(hr.InputError, match="SLURM_STEP_NUM_TASKS is 3"):
        collect_samples(make_loader())
    assert len(make_loader(world_size=1)) == 6 and len(make_loader(rank=0, world_size=3)) == 2


def test_a_program_in_an_srun_terminal_reads_every_sample(monkeypatch):
    expected = load_epoch(0)
    variables = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "3", "SLURM_PTY_PORT": "1", "MASTER_ADDR": "a"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert collect_samples(make_loader()) == expected
    # A task of a step that the terminal launched inherits SLURM_PTY_PORT.
    monkeypatch.setenv("SLURM_TASK_PID", str(os.getpid()))
    assert len(make_loader()) == 2


def test_threads_that_share_an_iterator_receive_each_batch_once():
    source = hr.ArrayDataset(np.zeros((40, 64, 64, 3), np.uint8), np.arange(40))
    iterator = iter(hr.Loader(source, [hr.transforms.Resize(512)], framework="numpy"))
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda _: [int(labels[0]) for _, labels in iterator], range(4))
    assert sorted(label for labels in results for label in labels) == list(range(40))
