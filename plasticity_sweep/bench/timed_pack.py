"""A pack that keeps account of its time and its work."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch

from plasticity_sweep import costs
from plasticity_sweep.bench.measure import clock_for
from plasticity_sweep.bench.options import Options
from plasticity_sweep.contract import Execution, Problem, Run
from plasticity_sweep.data import Dataset


class TimedPack:
    def __init__(
        self,
        problem: Problem,
        runs: Sequence[Run],
        optimizer: str | None,
        dataset: Dataset | None,
        execution: Execution,
    ) -> None:
        self.cell = problem.name, optimizer, runs[0].algorithm.name
        self.device = execution.device
        self.runs = len(runs)
        self._setup, self._execution = (problem, runs[0].algorithm, optimizer), execution
        self.workload = problem.workload(runs[0].algorithm, optimizer, execution)
        self.trainer = problem.trainer(runs, optimizer, dataset, execution)
        self.seconds = 0.0
        self.run_tasks = 0
        self.resets = 0

    def time_task(self) -> None:
        columns: dict[str, np.ndarray] = {}
        self.seconds += clock_for(self.device)(lambda: columns.update(self.trainer.train_task()))
        # A diverged run's steps may have been skipped, so they earn nothing.
        self.run_tasks += int(np.isfinite(columns["loss"]).sum())
        self.resets += int(np.sum(columns.get("resets", 0)))

    @property
    def mode(self) -> str | None:
        """How the torch step ran: "eager" or "compiled"."""
        return getattr(self.trainer, "mode", None)

    @property
    def seconds_per_task(self) -> float:
        """Of one run. Infinite if every run diverged."""
        return self.seconds / self.run_tasks if self.run_tasks else math.inf

    @property
    def steps_per_second(self) -> float:
        return self.workload.steps_per_task / self.seconds_per_task

    def timing(self) -> costs.Timing:
        work = self.workload
        if self.device != "cpu":
            gpu, seconds = torch.cuda.get_device_name(), self.seconds_per_task * self.runs
            # A step that failed its check was timed eagerly.
            ran = replace(self._execution, compile=self.mode == "compiled")
            return costs.gpu_timing(*self._setup, ran, self.runs, gpu, seconds)
        sizes = work.steps_per_task, work.flops_per_step
        return costs.Timing(*self.cell, self.device, work.step, *sizes, self.seconds_per_task)


def keep_timings(packs: Iterable[TimedPack], options: Options) -> None:
    """Later plans use them. A shortened benchmark is too rough for that."""
    if options.length >= 1:
        costs.record(pack.timing() for pack in packs if pack.run_tasks)
