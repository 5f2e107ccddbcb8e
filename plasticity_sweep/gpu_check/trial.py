"""All the checks of one model. As a program, it appends each result to a file when it has it."""

import json
import logging
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from logging.handlers import BufferingHandler
from pathlib import Path

import torch

from plasticity_sweep import costs
from plasticity_sweep.contract import Execution, Trainer
from plasticity_sweep.gpu_check.agreement import Finding, eager_findings, exact_resume, largest_gap
from plasticity_sweep.gpu_check.cases import CASES, generated, runs_of
from plasticity_sweep.gpu_costs import pack_bytes

#: Of the first task's mean loss. The step's own check is far stricter, but spans two steps.
_DRIFT = 0.02
_ALGORITHM, _OPTIMIZER = "snr", "adam"
_RUNS_ON_A_CPU = 2


def results(model: str, device: str, modes: Sequence[str]) -> Iterator[dict[str, object]]:
    for finding in eager_findings(model, device):
        yield {"finding": asdict(finding)}

    case = CASES[model]
    problem = generated(case.problem, case.timed)
    runs = runs_of(_ALGORITHM, _RUNS_ON_A_CPU if device == "cpu" else case.runs)
    first_losses = []
    for mode in modes:
        execution = Execution(device, "torch", mode == "compiled")
        trainer = problem.trainer(runs, _OPTIMIZER, None, execution)
        notices = BufferingHandler(sys.maxsize)
        logging.getLogger("plasticity_sweep").addHandler(notices)
        started = time.perf_counter()
        first_losses.append(trainer.train_task()["loss"])
        first_seconds = time.perf_counter() - started
        if mode == "compiled":
            detail = " ".join(record.getMessage() for record in notices.buffer)
            passed = trainer.mode == mode
            yield {"finding": asdict(Finding("the compiled step's own check", passed, detail))}
            if not passed:
                return
            gap = largest_gap([(first_losses[0], first_losses[1])])
            detail = f"a task's loss differs by {gap:.1e}; at most {_DRIFT:g} is allowed"
            yield {"finding": asdict(Finding("compiled against eager", gap <= _DRIFT, detail))}

        seconds = min(_task_seconds(trainer) for _ in range(2))
        algorithm = problem.adapt(runs[0].algorithm)
        name = "" if device == "cpu" else torch.cuda.get_device_name(device)
        timing = costs.gpu_timing(
            problem, algorithm, _OPTIMIZER, execution, len(runs), name, seconds
        )
        workload = problem.workload(algorithm, _OPTIMIZER, execution)
        if "model" not in case.timed:
            # A plan looks timings up by problem, and means its usual model.
            yield {"timing": asdict(timing)}
        yield {
            "speed": {
                "mode": mode,
                "runs": len(runs),
                "run_steps_per_second": len(runs) * workload.steps_per_task / seconds,
                "of_calculated_time": timing.seconds_per_task / timing.calculated_seconds,
                "start_seconds": max(first_seconds - seconds, 0),
                "peak_bytes": None if device == "cpu" else torch.cuda.max_memory_allocated(device),
                "estimated_bytes": pack_bytes(workload, len(runs), len({run.seed for run in runs})),
            },
        }
        resumed = problem.trainer(runs, _OPTIMIZER, None, execution)
        yield {"finding": asdict(exact_resume(f"{mode} resume", trainer, resumed))}
        del trainer, resumed
        if device != "cpu":
            torch.cuda.reset_peak_memory_stats(device)


def _task_seconds(trainer: Trainer) -> float:
    """A task ends with its results on the host, so the device has finished too."""
    started = time.perf_counter()
    trainer.train_task()
    return time.perf_counter() - started


if __name__ == "__main__":
    torch.set_num_threads(1)
    for result in results(sys.argv[1], sys.argv[2], sys.argv[4:]):
        with Path(sys.argv[3]).open("a") as file:
            print(json.dumps(result), file=file)
