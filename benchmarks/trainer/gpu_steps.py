"""Times training steps on a GPU against torch.compile and DALI. Exit status 1 means a missed target."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import timm
import torch
from gpu_workloads import WORKLOADS, Workload
from headrace_cli import EXECUTABLE, ROOT

import headrace as hr

sys.path.append(str(ROOT / "benchmarks/loader"))

from inputs import write_file_list

END_TO_END_TARGET = 0.9
DALI_SPEEDUP_TARGET = 2.0


class BaselineProcess:
    """Runs gpu_baseline.py for one workload."""

    def __init__(self, name: str) -> None:
        self.name = name
        command = [sys.executable, str(Path(__file__).with_name("gpu_baseline.py")), name]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def send_request(self, *request: object) -> None:
        print(json.dumps(request), file=self.process.stdin, flush=True)

    def read_reply(self) -> float:
        if not (line := self.process.stdout.readline()):
            raise SystemExit(f"the baseline of {self.name} exited with status {self.process.wait()}")
        return json.loads(line)

    def call_method(self, *request: object) -> float:
        self.send_request(*request)
        return self.read_reply()

    def close(self) -> None:
        self.process.communicate()


def build_bench_command(workload: Workload, arguments: argparse.Namespace, directory: Path) -> list[str]:
    command = [EXECUTABLE, "bench", workload.recipe, *workload.overrides]
    if workload.is_python_module:
        hr.save_module(timm.create_model(workload.timm_name, num_classes=0), directory / "module.pt")
        command.append(f"backbone.name={directory / 'module.pt'}")
    command += [f"data.train={getattr(arguments, workload.dataset)}", "data.cache=false", "device=cuda"]
    command += [f"global_batch_size={workload.batch_size}", "--nproc", "1"]
    return [*command, "--seconds", str(arguments.seconds), "--json"]


def run_bench(command: list[str], core_count: int) -> dict[str, float]:
    """Returns the samples/s of each stage, in a process that is bound to `core_count` cores."""
    cpu_list = ",".join(map(str, sorted(os.sched_getaffinity(0))[:core_count]))
    return json.loads(subprocess.check_output(["taskset", "-c", cpu_list, *command]))["samples_per_second"]


def report_ratio(title: str, throughput: float, reference_throughput: float, target_ratio: float) -> bool:
    """Prints one comparison, and returns whether it meets `target_ratio`."""
    is_met = throughput >= target_ratio * reference_throughput
    ratio = throughput / reference_throughput
    verdict = f"{'meets' if is_met else 'MISSES'} {target_ratio}"
    print(
        f"  {title:52}{throughput:8,.0f} /{reference_throughput:7,.0f} = {ratio:.2f} ({verdict})", flush=True
    )
    return is_met


def compare_workload(baseline: BaselineProcess, arguments: argparse.Namespace, directory: Path) -> list[bool]:
    workload = WORKLOADS[baseline.name]
    command = build_bench_command(workload, arguments, directory)
    if workload.times_end_to_end:
        throughputs = {core_count: run_bench(command, core_count) for core_count in arguments.cores}
    else:
        throughputs = {max(arguments.cores): run_bench([*command, "--only", "model"], max(arguments.cores))}
    graph_throughput = baseline.call_method("time_graph", arguments.seconds)
    model_throughput = throughputs[max(throughputs)]["model"]
    title = "resident batch / torch.compile in a CUDA graph"
    results = [report_ratio(title, model_throughput, graph_throughput, workload.speedup_target)]
    for core_count, stage_throughputs in throughputs.items():
        if workload.times_end_to_end:
            title = f"{core_count} cores (loader {stage_throughputs['loader']:,.0f}): end to end / resident"
            results.append(
                report_ratio(title, stage_throughputs["step"], stage_throughputs["model"], END_TO_END_TARGET)
            )
    if baseline.name == "simclr" and not find_spec("nvidia.dali"):
        print("  DALI is not installed, and is skipped")
    elif baseline.name == "simclr":
        file_list, core_count = write_file_list("photos", arguments.photos, directory), min(throughputs)
        dali_throughput = baseline.call_method(
            "time_graph_with_dali", arguments.seconds, str(file_list), core_count
        )
        title = f"{core_count} cores: end to end / torch.compile with DALI"
        results.append(
            report_ratio(title, throughputs[core_count]["step"], dali_throughput, DALI_SPEEDUP_TARGET)
        )
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, help="a directory of class directories of JPEG photos")
    parser.add_argument("--masks", type=Path, help="a segmentation dataset with labels below 12")
    parser.add_argument("--boxes", type=Path, help="a detection dataset with 3 classes")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, help="by default all that have data")
    parser.add_argument("--cores", type=int, nargs="+", default=[16, 4], help="the core counts to time")
    parser.add_argument("--seconds", type=float, default=3, help="the duration of each timing")
    arguments = parser.parse_args()
    names = arguments.workloads or list(WORKLOADS)
    missing_datasets = sorted(
        {WORKLOADS[name].dataset for name in names if not getattr(arguments, WORKLOADS[name].dataset)}
    )
    if missing_datasets and (arguments.workloads or len(missing_datasets) == 3):
        parser.error(f"the workloads need --{' and --'.join(missing_datasets)}")
    baselines = [BaselineProcess(name) for name in names if WORKLOADS[name].dataset not in missing_datasets]
    print(
        f"{torch.cuda.get_device_name()}, torch {torch.__version__}; throughput is in samples/s", flush=True
    )

    # The eager steps run one workload at a time, so cuDNN autotunes on an idle GPU. Compilation is parallel.
    eager_throughputs = [baseline.call_method("time_eager", arguments.seconds / 4) for baseline in baselines]
    for baseline in baselines:
        baseline.send_request("compile_step")
    compile_times = [baseline.read_reply() for baseline in baselines]
    results = []
    with tempfile.TemporaryDirectory() as directory:
        for baseline, eager_throughput, seconds in zip(
            baselines, eager_throughputs, compile_times, strict=True
        ):
            print(
                f"{baseline.name}: eager PyTorch {eager_throughput:,.0f}; compiled in {seconds:.0f} s",
                flush=True,
            )
            results += compare_workload(baseline, arguments, Path(directory))
            baseline.close()
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
