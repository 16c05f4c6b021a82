"""A worker of gpu_steps.py: one workload's training step under torch.compile, inside a CUDA graph.

Each line of standard input is a JSON list of a method name and its arguments. Each reply is one line of JSON.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from gpu_workloads import CLASS_COUNT, MASK_CLASS_COUNT, WORKLOADS, Workload
from headrace_cli import ROOT

sys.path.append(str(ROOT / "benchmarks/loader"))

WARMUP_STEP_COUNT = 5


class Baseline:
    """Trains in bf16 and channels-last, with cuDNN's autotuning and a fused optimizer."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.model = workload.build_baseline(workload).to("cuda", memory_format=torch.channels_last)
        self.compiled_model = torch.compile(self.model)
        parameters = self.model.parameters()
        self.optimizer = (
            torch.optim.AdamW(parameters, 1e-4, fused=True, capturable=True)
            if workload.uses_adamw
            else torch.optim.SGD(parameters, 1e-3, momentum=0.9, fused=True)
        )
        batch_size, image_size = workload.batch_size, workload.image_size
        self.views = [
            torch.randn(batch_size, image_size, image_size, 3, dtype=torch.bfloat16, device="cuda").permute(
                0, 3, 1, 2
            )
            for _ in range(workload.view_count)
        ]
        self.targets = (
            torch.randint(MASK_CLASS_COUNT, (batch_size, image_size, image_size), device="cuda")
            if workload.dataset == "masks"
            else torch.randint(CLASS_COUNT, (batch_size,), device="cuda")
        )

    def run_step(self, model: Callable[..., torch.Tensor]) -> None:
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            loss = model(self.views, self.targets)
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def measure_throughput(self, run_step: Callable[[], None], seconds: float) -> float:
        """Returns samples/s. The host stays at most two steps ahead of the GPU, as headrace's does."""
        for _ in range(WARMUP_STEP_COUNT):
            run_step()
        torch.cuda.synchronize()
        start_time, events = time.perf_counter(), []
        while time.perf_counter() < start_time + seconds:
            run_step()
            events.append(torch.cuda.current_stream().record_event(torch.cuda.Event(blocking=True)))
            if len(events) > 2:
                events[-3].synchronize()
        torch.cuda.synchronize()
        return self.workload.batch_size * len(events) / (time.perf_counter() - start_time)

    @contextmanager
    def capture_graph(self) -> Iterator[torch.cuda.CUDAGraph]:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
            self.run_step(self.compiled_model)
        yield graph
        graph.reset()

    def time_eager(self, seconds: float) -> float:
        return self.measure_throughput(lambda: self.run_step(self.model), seconds)

    def compile_step(self) -> float:
        """Returns the seconds that compilation took."""
        start_time = time.perf_counter()
        self.run_step(self.compiled_model)
        return time.perf_counter() - start_time

    def time_graph(self, seconds: float) -> float:
        with self.capture_graph() as graph:
            return self.measure_throughput(graph.replay, seconds)

    def time_graph_with_dali(self, seconds: float, file_list: str, core_count: int) -> float:
        """Returns the throughput at DALI's best setting. The process stays bound to `core_count` cores."""
        import with_dali
        from harness import pin_to_cores
        from loader_benchmark import Job

        pin_to_cores(core_count)
        job = Job(
            file_list, "simclr", self.workload.image_size, "files", self.workload.batch_size, core_count, ""
        )

        def measure_setting(graph: torch.cuda.CUDAGraph, setting: with_dali.GpuSetting) -> float:
            batches = with_dali.start_on_gpu(job, setting, layout="HWC")

            def run_step() -> None:
                for view, loaded_view in zip(self.views, next(batches), strict=True):
                    view.copy_(loaded_view.permute(0, 3, 1, 2))
                graph.replay()

            return self.measure_throughput(run_step, seconds)

        with self.capture_graph() as graph:
            return max(measure_setting(graph, setting) for setting in with_dali.GPU_SETTINGS)


def main() -> None:
    reply_stream = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high")
    torch.cuda.set_stream(torch.cuda.Stream())
    baseline = Baseline(WORKLOADS[sys.argv[1]])
    for line in sys.stdin:
        method_name, *arguments = json.loads(line)
        result = getattr(baseline, method_name)(*arguments)
        torch.cuda.empty_cache()
        print(json.dumps(result), file=reply_stream)


if __name__ == "__main__":
    main()
