"""Run-steps a second on one core, beside the plain loop of the same algorithm."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from plasticity_sweep.bench import samples
from plasticity_sweep.bench.machine import peak_flops
from plasticity_sweep.bench.mix import mix_table
from plasticity_sweep.bench.options import Options
from plasticity_sweep.bench.race import Result, race
from plasticity_sweep.bench.tables import Column, Table, verdict
from plasticity_sweep.bench.timed_pack import keep_timings
from plasticity_sweep.contract import Execution, Workload
from plasticity_sweep.data import Dataset
from plasticity_sweep.problems.network import NetworkProblem
from plasticity_sweep.space import Cell

_FUSED_MLP_TARGET = 8
_TORCH_MLP_TARGET = 2
_ALSO_ON_TORCH_STEP = ("none", "snr")
_DEVICE_PACK = 256
_COLUMNS = [
    Column("optimizer", "Optimizer"),
    Column("algorithm", "Algorithm"),
    Column("step", "Step"),
    Column("runs", "Pack"),
    Column("resets", "Resets", "{:,}"),
    Column("plain_steps_per_second", "Plain, steps/s", "{:,g}", digits=3),
    Column("steps_per_second", "Engine, steps/s", "{:,g}", digits=3),
    Column("share_of_peak", "Of peak", "{:.0%}"),
    Column("speed_up", "Speed-up", "{:.2f}x"),
    Column("target", "Target", "{}x"),
    Column("verdict", "Verdict"),
]


def run(options: Options, device: str = "cpu") -> Iterator[Table]:
    usual_results = {}
    for name in samples.chosen_problems(options):
        table = Table(f"{name} on one {'core' if device == 'cpu' else 'GPU'}", _COLUMNS)
        try:
            problem, dataset = samples.shortened(name, options)
        except samples.NoData as reason:
            table.notes.append(str(reason))
            yield table
            continue
        for cell in samples.chosen_cells(name, options):
            results = _race_cell(cell, problem, dataset, device)
            usual_results[cell] = results[0]
            table.rows += [_row(problem, result) for result in results]
            keep_timings((result.pack for result in results), options)
        steps = usual_results[cell].pack.workload.steps_per_task
        table.notes += [
            samples.data_note(dataset),
            f"Tasks timed: {problem.tasks - 1}, of {steps:,} steps each.",
        ]
        yield table
    if device == "cpu" and (mix := mix_table(usual_results)).rows:
        yield mix


def _race_cell(
    cell: Cell, problem: NetworkProblem, dataset: Dataset, device: str
) -> Sequence[Result]:
    """On a CPU, the first result is of the step that a launch would choose."""
    algorithm, usual = cell.configurations[0].algorithm, Execution(device)
    workload = problem.workload(algorithm, cell.optimizer, usual)
    most = samples.SAMPLES[problem.name].runs if device == "cpu" else _fitting(workload)
    runs = samples.spread_runs(cell, min(most, workload.best_pack_size))
    entries = [(usual, runs)]
    if device != "cpu":
        entries.append((Execution(device, compile=True), runs))
    if (problem.model, workload.step) == ("mlp", "fused") and cell.algorithm in _ALSO_ON_TORCH_STEP:
        # The torch step's rate depends on the pack's size, so it gets the size that a launch uses.
        on_torch = Execution(device, "torch")
        size = problem.workload(algorithm, cell.optimizer, on_torch).best_pack_size
        entries.append((on_torch, samples.spread_runs(cell, size)))
    return race(problem, entries, str(cell.optimizer), dataset)


def _fitting(workload: Workload) -> int:
    """The eager and the compiled pack get half of the free memory between them."""
    free, _ = torch.cuda.mem_get_info()
    return max(1, min(_DEVICE_PACK, free // 4 // workload.bytes_per_run))


def _row(problem: NetworkProblem, result: Result) -> dict[str, Any]:
    pack, work = result.pack, result.pack.workload
    _, optimizer, algorithm = pack.cell
    rate = pack.steps_per_second
    target = _target(problem.model, algorithm, work.step) if pack.device == "cpu" else None
    return {
        "problem": problem.name,
        "optimizer": optimizer,
        "algorithm": algorithm,
        "step": work.step if pack.device == "cpu" else pack.mode,
        "runs": pack.runs,
        "resets": pack.resets,
        "plain_steps_per_second": work.steps_per_task / result.plain_seconds_per_task,
        "steps_per_second": rate,
        "share_of_peak": rate * work.flops_per_step / peak_flops(pack.device),
        "speed_up": result.speed_up,
        "target": target,
        "verdict": target and verdict(result.speed_up >= target),
    }


def _target(model: str, algorithm: str, step: str) -> int:
    """Where nothing more is promised, the engine should be no slower than the plain loop."""
    if model != "mlp" or algorithm == "layer_norm":
        return 1
    also_timed = step == "torch" and algorithm in _ALSO_ON_TORCH_STEP
    return _TORCH_MLP_TARGET if also_timed else _FUSED_MLP_TARGET
