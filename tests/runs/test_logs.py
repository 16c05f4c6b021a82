import os
import shutil
from html.parser import HTMLParser

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tiny_runs import (
    STEPS_PER_EPOCH,
    UNLIMITED_EPOCHS,
    get_last_checkpoint,
    read_log,
    read_results,
    read_trainer_state,
    start_training,
    train,
    wait_for_steps,
    wait_until,
    write_images,
)


class ReportParser(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


def assert_events_match_the_logs(run):
    events = EventAccumulator(str(run / "tensorboard"), purge_orphaned_data=False).Reload()
    initial_metrics = {"step": 0, **dict(read_trainer_state(run)["untrained"])}
    for tag, lines, key in [
        ("train/loss", read_log(run), "train/loss"),
        ("val/knn_top1", [initial_metrics, *read_log(run)], "val/knn_top1"),
        ("step/loss", read_log(run, "steps.jsonl"), "train/loss"),
        ("step/lr", read_log(run, "steps.jsonl"), "lr"),
    ]:
        assert [event.step for event in events.Scalars(tag)] == [line["step"] for line in lines]
        assert [event.value for event in events.Scalars(tag)] == pytest.approx([line[key] for line in lines])


def test_tensorboard_reads_the_events(finished_run):
    assert_events_match_the_logs(finished_run)


def test_each_epoch_logs_its_memory_and_phase_times(finished_run):
    for line in read_log(finished_run):
        phase_seconds = [
            line[f"time/{name}"] for name in ("data", "compute", "communication", "evaluation", "saving")
        ]
        assert sum(phase_seconds) == pytest.approx(line["seconds"], abs=1e-3)
        assert min(line["rss_mb"], line["cpu_seconds"], line["time/compute"], line["time/evaluation"]) > 0


def test_resume_does_not_duplicate_log_lines_after_the_checkpoint(recipe, finished_run, run):
    train(recipe, run, "checkpoint.every_steps=5")
    shutil.copy(run / "checkpoints" / "epoch0002-step00000005.safetensors", get_last_checkpoint(run))
    with (run / "steps.jsonl").open("a") as file:
        file.write('{"step": 15, "ep')
    train(recipe, run, "--resume")
    assert read_results(run) == [pytest.approx(line) for line in read_results(finished_run)]
    assert_events_match_the_logs(run)


def test_the_bytes_written_per_epoch_do_not_grow(recipe, run):
    with start_training(recipe, run, UNLIMITED_EPOCHS, "eval_every=0"):
        wait_for_steps(run)
        wait_until(lambda: read_trainer_state(run)["step"] >= 2 * STEPS_PER_EPOCH)
        log_paths = [run / "metrics.jsonl", run / "steps.jsonl", *(run / "tensorboard").iterdir()]
        with open(log_paths[0]) as epoch_log, open(log_paths[1]) as step_log, open(log_paths[2]) as events:
            checkpoint_bytes = get_last_checkpoint(run).stat().st_size
            wait_until(lambda: read_trainer_state(run)["step"] >= 20 * STEPS_PER_EPOCH)
            # The open files are still linked, so the logs were appended to and not replaced.
            assert [os.fstat(file.fileno()).st_nlink for file in (epoch_log, step_log, events)] == [1, 1, 1]
        assert get_last_checkpoint(run).stat().st_size <= checkpoint_bytes + 200


def test_the_report_is_self_contained_and_escapes_names(recipe, tmp_path):
    class_names = ["<script>alert(1)<", "a & \"b\" 'c'", "<img src=x>", "żółw {0}"]
    dataset_directory = write_images(tmp_path / "<i>data", 16, class_names)
    run = tmp_path / "<u>run"
    train(recipe, run, f"data.train={dataset_directory}", f"data.val={dataset_directory}")
    page = ReportParser(run / "report.html")

    assert {*class_names, "<u>run", "Waiting for data", "Compute", "Communication", "Evaluation"} <= {
        *page.texts
    }
    assert any(str(dataset_directory) in text for text in page.texts)
    assert not {"script", "link", "i", "u"} & {tag for tag, _ in page.tags}
    links = [
        value for _, attributes in page.tags for key, value in attributes.items() if key in ("src", "href")
    ]
    assert {link.partition(",")[0] for link in links} == {"data:image/jpeg;base64"}
    charts = {attributes["aria-label"] for tag, attributes in page.tags if tag == "svg"}
    assert {"loss", "knn_top1", "learning rate", "memory"} <= charts
    assert f"val/knn_top1 {read_log(run)[-1]['val/knn_top1']:.2%}" in page.texts
