"""One configuration, trained in this process without Ray."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from plasticity_sweep.contract import Execution, HasModels, Problem, Run
from plasticity_sweep.data import Dataset, prepare
from plasticity_sweep.data.folders import chosen_data_folder
from plasticity_sweep.errors import InputError, SettingError
from plasticity_sweep.plugins.loading import load_plugins
from plasticity_sweep.results.schema import curves_schema
from plasticity_sweep.settings import Spec
from plasticity_sweep.space import Cell, Configuration, read_config
from plasticity_sweep.sweep.loop import TrainingLoop
from plasticity_sweep.sweep.options import Options
from plasticity_sweep.sweep.placement import Demand, execution_on

if TYPE_CHECKING:
    from torch import nn

    from plasticity_sweep.engine.tasks import Task

#: The keys that a trainable's config has beside those that describe its runs.
TRIAL_KEYS = ("tasks_per_iteration", "step", "compile")


@dataclass(frozen=True, eq=False)
class Trained:
    """What `train` returns."""

    #: The columns of `curves.parquet`, and `seed`. A diverged run's rows end where it diverged.
    curves: pd.DataFrame = field(repr=False)
    #: For each seed, a module on the CPU in evaluation mode. Empty if the problem has no network.
    models: list["nn.Module"] = field(repr=False)
    seeds: list[int]
    problem: Problem
    dataset: Dataset | None = field(repr=False)

    def task(self, seed: int, index: int) -> "Task":
        """The data of a network's task, counted from 0."""
        if not hasattr(self.problem, "stream"):
            raise InputError(f"{self.problem.name} trains no network, and keeps no tasks.")
        return self.problem.stream(seed, self.dataset)(index)


def train(
    problem: str,
    algorithm: str,
    config: Mapping[str, Any] | None = None,
    *,
    data: str | PathLike[str] | None = None,
    plugins: Sequence[str | PathLike[str]] = (),
    device: str = "cpu",
) -> Trained:
    """Train the config's seeds as one pack, with the numbers that a launch would get.

    `data` is the folder in which data is looked for. Bad input raises `InputError`.
    """
    load_plugins(plugins)
    cell, runs = read_config(problem, algorithm, config, other_keys=TRIAL_KEYS)
    dataset = dataset_of(cell, chosen_data_folder(data))
    execution = execution_of(cell, runs, config or {}, _checked(device))
    loop = TrainingLoop(cell, runs, dataset, execution)
    while not loop.curves.ended:
        loop.train_task()

    fingerprint = dataset.fingerprint if dataset else None
    frames = []
    for index, run in enumerate(runs):
        curve = loop.curves.curve(index)
        run_id = cell.run_id(Configuration.of(run), run.seed, cell.problem.tasks, fingerprint)
        tasks = np.arange(len(curve["loss"]), dtype=np.int32)
        frame = pd.DataFrame({"run_id": run_id, "task": tasks, **curve, "seed": run.seed})
        frames.append(frame.reindex(columns=[*curves_schema(curve).names, "seed"]))
    models = loop.trainer.models() if isinstance(loop.trainer, HasModels) else []
    curves = pd.concat(frames, ignore_index=True)
    return Trained(curves, models, [run.seed for run in runs], cell.problem, dataset)


def _checked(device: object) -> str:
    import torch

    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    known = ["cpu", *(["cuda", *gpus] if gpus else [])]
    if str(device) not in known:
        raise InputError(f"device: there is no '{device}' here. Choose from: {', '.join(known)}.")
    return str(device)


def dataset_of(cell: Cell, folder: Path) -> Dataset | None:
    request = cell.problem.data_request()
    if request is None:
        return None
    dataset = prepare(request, folder)
    try:
        cell.problem.check_data(dataset)
    except SettingError as error:
        raise InputError(f"config: problem.{error}") from None
    return dataset


def execution_of(
    cell: Cell, runs: Sequence[Run], config: Mapping[str, Any], device: str
) -> Execution:
    step, compiling = (read_key(config, key, Options.specs()[key]) for key in ("step", "compile"))
    if compiling is not None:
        return Execution(device, step, compiling)
    demand = Demand(cell.problem, cell.optimizer, runs[:1], len(runs), cell.problem.tasks)
    return execution_on(device, demand, step)


def read_key(config: Mapping[str, Any], key: str, spec: Spec) -> Any:
    try:
        return spec.read(key, config.get(key, spec.default))
    except SettingError as error:
        raise InputError(f"config: {error}") from None
