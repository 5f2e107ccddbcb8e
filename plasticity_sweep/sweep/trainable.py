"""Every (problem, algorithm) pair as a Tune trainable, for a user's Tuner and for a launch."""

import gc
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar

import ray
from ray import tune

from plasticity_sweep.contract import Component, StateMismatch
from plasticity_sweep.data.folders import chosen_data_folder
from plasticity_sweep.errors import InputError
from plasticity_sweep.plugins.loading import Plugin, all_components, load_plugins
from plasticity_sweep.registry import register_received, registered
from plasticity_sweep.results import Checkpoint, checkpoints
from plasticity_sweep.settings import Spec
from plasticity_sweep.space import Cell, read_config
from plasticity_sweep.sweep import ray_private
from plasticity_sweep.sweep.debugging import LAUNCH_REMEDY, captured_output, skipping_breakpoints
from plasticity_sweep.sweep.environment import restore_home
from plasticity_sweep.sweep.loop import TrainingLoop, resuming
from plasticity_sweep.sweep.packs import LAUNCH_KEY, Report
from plasticity_sweep.sweep.probes import unshared
from plasticity_sweep.sweep.train import (
    TRIAL_KEYS,
    dataset_of,
    execution_of,
    read_key,
)
from plasticity_sweep.sweep.worker import PackWorker

_CHECKPOINT = "pack.zip"
_TASKS_PER_ITERATION = Spec(kind=int, at_least=1, default=1)


def trainable(
    problem: str,
    algorithm: str,
    *,
    data: str | PathLike[str] | None = None,
    plugins: Sequence[str | PathLike[str]] = (),
    check: Mapping[str, Any] | None = None,
) -> type[tune.Trainable]:
    """The pair's class for a `Tuner`.

    Raises `InputError` unless the pair can train the config `check`, by default the empty one.
    """
    named = load_plugins(plugins)
    cell, _ = read_config(problem, algorithm, check, TRIAL_KEYS)
    return pair_class(cell, chosen_data_folder(data), named)


def register_trainables(
    *,
    data: str | PathLike[str] | None = None,
    plugins: Sequence[str | PathLike[str]] = (),
    resources: Mapping[str, float] | None = None,
) -> list[str]:
    """Register each pair that has a meaning as "problem/algorithm", and return those names.

    `resources`, such as `{"cpu": 1, "gpu": 0.5}`, are what each of their trials asks for.
    """
    named, folder, names = load_plugins(plugins), chosen_data_folder(data), []
    for problem in registered("problem"):
        for algorithm in registered("algorithm"):
            with suppress(InputError):
                cell, _ = read_config(problem, algorithm)
                kind = pair_class(cell, folder, named)
                names.append(pair_name(cell))
                sized = tune.with_resources(kind, dict(resources)) if resources else kind
                tune.register_trainable(names[-1], sized)
    return names


def pair_name(cell: Cell) -> str:
    return f"{cell.problem.name}/{cell.algorithm}"


def pair_class(cell: Cell, data: Path, plugins: Sequence[Plugin]) -> type["PackTrainable"]:
    """It carries the plug-ins' text, so a worker needs none of their files."""
    imported = [each for each in cell.components if not (each.is_built_in() or each.source_hash)]
    scripted = [each for each in all_components() if each.__module__ == "__main__"]
    attributes = {
        "problem": cell.problem.name,
        "algorithm": cell.algorithm,
        "data_folder": data,
        "plugins": tuple(dict.fromkeys([*plugins, *cell.plugins])),
        "scripted": tuple(dict.fromkeys([*imported, *scripted])),
        "working_folder": Path.cwd(),
    }
    return type(pair_name(cell).replace("/", "_"), (PackTrainable,), attributes)


class PackTrainable(tune.Trainable):
    """A trial trains the runs of its config as one pack.

    A launch adds a `launch` section to the config. The pack then keeps its checkpoints and
    results in the launch's folder, where they outlive the Tuner.
    """

    problem: ClassVar[str]
    algorithm: ClassVar[str]
    data_folder: ClassVar[Path]
    plugins: ClassVar[tuple[Plugin, ...]]
    #: The classes that the user registered without a plug-in, as in a script or notebook.
    scripted: ClassVar[tuple[type[Component], ...]]
    #: Where the class was made, from which a config's relative paths count.
    working_folder: ClassVar[Path]

    _loop: TrainingLoop | None = None
    _worker: PackWorker | None = None
    _storage_checked = False

    def setup(self, config: dict[str, Any]) -> None:
        # The pack is built on first use: Tune reports an error raised here as a dead actor.
        restore_home()
        reused = config.get(LAUNCH_KEY, {}).get("reuses_actors")
        self._made_for = self._asked_for()
        self._title = self.trial_name + (" and later packs" if reused else "")

    def __repr__(self) -> str:
        """The dashboard's list of actors shows this, as it was when the actor was made."""
        return getattr(self, "_title", type(self).__name__)

    def step(self) -> dict[str, Any]:
        ray_private.set_process_title(f"ray::{self.trial_name}")
        if LAUNCH_KEY in self.config:
            return self._launch_step()
        # Only a name that Tune made from this pair tells what later names mean.
        by_default = self._made_for == f"{self.problem}_{self.algorithm}"
        if by_default and self._asked_for() not in (None, self._made_for):
            raise InputError(
                f"Tune gave a trial of {self._asked_for()} the actor of {self._made_for}. "
                "Leave out reuse_actors where one experiment mixes pairs."
            )
        with skipping_breakpoints("Give this config to `train` to stop there."):
            loop = self._started()
            first = loop.curves.task
            for _ in range(read_key(self.config, "tasks_per_iteration", _TASKS_PER_ITERATION)):
                if not loop.curves.ended:
                    loop.train_task()
        result = loop.curves.metrics(since=first)
        # As in a sweep, a configuration with a diverged seed cannot win.
        return result | {"done": loop.curves.ended or result["diverged"] > 0}

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        with Path(checkpoint_dir, _CHECKPOINT).open("wb") as file:
            checkpoints.write(self._started().checkpoint(), file)

    def load_checkpoint(self, checkpoint_dir: Any) -> None:
        with Path(checkpoint_dir, _CHECKPOINT).open("rb") as file:
            checkpoint = checkpoints.read(file)
        if checkpoint is None:
            raise InputError(f"The checkpoint in {checkpoint_dir} is damaged.")
        self._loop = None
        try:
            self._started(checkpoint).restore(checkpoint)
        except StateMismatch as error:
            self._loop = None
            raise InputError(
                f"The checkpoint does not fit this config: {error}. A restored trial may change "
                "its hyperparameters, but not its seeds, its network or its optimizer."
            ) from None

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.config = new_config
        return True

    def cleanup(self) -> None:
        if self._worker:
            self._worker.close()
        self._loop = self._worker = None
        _release_gpu_memory()

    def _asked_for(self) -> str | None:
        """The trainable's name, with which a trial's name starts unless the user names trials."""
        name = self.trial_name.removesuffix(f"_{self.trial_id}")
        return name if name != self.trial_name else None

    def _started(self, checkpoint: Checkpoint | None = None) -> TrainingLoop:
        if self._loop is None:
            load_plugins(self.plugins)
            for component in self.scripted:
                register_received(component)
            cell, runs = read_config(
                self.problem, self.algorithm, self.config, TRIAL_KEYS, self.working_folder
            )
            dataset = dataset_of(cell, self.data_folder)
            execution = execution_of(cell, runs, self.config, claim(_assigned_resources()))
            execution = resuming(checkpoint, execution) if checkpoint else execution
            self._loop = TrainingLoop(cell, runs, dataset, execution)
        return self._loop

    def _launch_step(self) -> dict[str, Any]:
        # Tune reuses an actor for any trial with the same resources, whichever pair it names.
        # So the worker takes the pair from the config, and not from this class.
        worker = self._worker = self._worker or PackWorker(self.config, self.plugins)
        with captured_output() as output, skipping_breakpoints(LAUNCH_REMEDY):
            report = self._refusal() or worker.advance()
        result = worker.metrics() | {"report": asdict(report), "output": output.getvalue()}
        if report.state == "error" and self.config[LAUNCH_KEY]["execution"]["device"] == "cuda":
            # A CUDA fault lasts as long as its process, and Tune ends an actor that raises.
            raise RuntimeError(output.getvalue() + report.error)
        if report.state != "training":
            self.cleanup()
        return result | {"done": report.state != "training"}

    def _refusal(self) -> Report | None:
        if self._storage_checked:
            return None
        try:
            reason = unshared(**self.config[LAUNCH_KEY]["shared"])
        except InputError as error:
            return Report("storage_fault", error=str(error))
        self._storage_checked = reason is None
        return Report("unshared", error=reason) if reason else None


def _assigned_resources() -> Mapping[str, float]:
    in_actor = ray.is_initialized() and ray.get_runtime_context().get_actor_id() is not None
    return ray.get_runtime_context().get_assigned_resources() if in_actor else {}


def claim(given: Mapping[str, float]) -> str:
    """Keep torch to the cores that Tune gave this trial, and name the device that it gave."""
    import torch

    torch.set_num_threads(max(1, int(given.get("CPU", 1))))
    # Without a GPU of its own, a trial may still see those of the others.
    if not given.get("GPU"):
        return "cpu"
    if not torch.cuda.is_available():
        print("Warning: this trial has a GPU, but torch finds no CUDA device. It trains on a CPU.")
        return "cpu"
    return "cuda"


def _release_gpu_memory() -> None:
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()
