"""Trains one pack of a launch from its checkpoint to its shard. A pack is safe to train twice."""

import logging
import os
import sys
import time
import traceback
from bdb import BdbQuit
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from plasticity_sweep.contract import Execution, HasModels, StateMismatch
from plasticity_sweep.data import Dataset, open_dataset
from plasticity_sweep.engine.memory import is_out_of_memory
from plasticity_sweep.plugins.loading import Plugin, ensure_active
from plasticity_sweep.results import RunResult, StorageError, Store
from plasticity_sweep.space import Configuration, read_config
from plasticity_sweep.sweep.curves import PackCurves
from plasticity_sweep.sweep.event_files import EventFiles
from plasticity_sweep.sweep.loop import TrainingLoop, resuming
from plasticity_sweep.sweep.packs import LAUNCH_KEY, Report
from plasticity_sweep.sweep.staging import local_folder

#: Names a file. Touching it, as a spot instance's notice does, makes a node's packs checkpoint.
CHECKPOINT_REQUEST = "PLASTICITY_CHECKPOINT_REQUEST"

_LIBRARIES = ("torch", "numpy", "numba", "ray")
_TRACEBACK_FRAMES = 6
#: The share of a GPU's memory that a pack may use, however little it reserves.
_LEAST_MEMORY = 0.25


class PackWorker:
    def __init__(self, config: Mapping[str, Any], plugins: Sequence[Plugin]) -> None:
        """`config` is from `pack_config`."""
        self._config, self._launch, self._plugins = config, config[LAUNCH_KEY], plugins
        self._store = Store(self._launch["out"])
        self._run_ids = self._launch["run_ids"]
        folders = self._launch["event_folders"]
        self._events = EventFiles(self._store.storage, folders) if folders else None
        self._loop: TrainingLoop | None = None
        self._curves: PackCurves | None = None
        self._reported_task = self._checkpointed_task = 0
        self._last_request: int | None = None
        self._notices: list[str] = []

    def advance(self, seconds: float = 1.0) -> Report:
        """Train for about this long, and at least one task. A fault is reported, not raised."""
        try:
            with _Notices(self._notices):
                return self._advance(seconds)
        except BdbQuit:
            raise KeyboardInterrupt from None
        except Exception as error:
            too_large = is_out_of_memory(error)
            self._loop = None
            task, notices = self._checkpointed_task, tuple(self._notices)
            if isinstance(error, StorageError):
                return Report("storage_fault", task, task, error=str(error), notices=notices)
            text = "".join(traceback.format_exception(error, limit=-_TRACEBACK_FRAMES)).strip()
            return Report(
                "out_of_memory" if too_large else "error", task, task, error=text, notices=notices
            )

    def metrics(self) -> dict[str, Any]:
        """Of the tasks that the latest `advance` trained."""
        curves = self._curves
        return curves.metrics(since=self._reported_task) if curves and curves.task else {}

    def close(self) -> None:
        """Keep what an unfinished pack has trained, and free its memory."""
        if self._loop and self._loop.curves.task > self._checkpointed_task:
            self._checkpoint(self._loop)
        self._loop = None

    def _advance(self, seconds: float) -> Report:
        curves = self._loop.curves if self._loop else self._start()
        loop = self._loop
        self._reported_task, before = curves.task, curves.lengths.sum()
        deadline = time.monotonic() + seconds
        while loop and not curves.ended:
            loop.train_task()
            if not curves.ended and self._is_checkpoint_due():
                self._checkpoint(loop)
            if self._events:
                self._events.update(curves)
            if time.monotonic() >= deadline:
                break
        if curves.ended:
            if self._events:
                self._events.update(curves, force=True)
            self._store.write_shard(self._results(curves))
            self._loop = None
        run_tasks = int(curves.lengths.sum() - before)
        notices = tuple(self._notices)
        self._notices.clear()
        return Report(
            "stored" if curves.ended else "training",
            curves.task,
            self._checkpointed_task,
            run_tasks,
            run_tasks * self._workload.steps_per_task,
            notices=notices,
        )

    def _start(self) -> PackCurves:
        """There is no loop if every run is pruned before its first task."""
        launch = self._launch
        ensure_active(self._plugins)
        cell, runs = read_config(
            launch["problem"], launch["algorithm"], self._config, other_keys=(LAUNCH_KEY,)
        )
        self._cell, self._runs = cell, runs
        self._execution = Execution(**launch["execution"])
        self._workload = cell.workload(Configuration.of(runs[0]), self._execution)
        self._curves = self._new_curves()
        if not self._curves.ended:
            if torch := sys.modules.get("torch"):
                torch.set_num_threads(1)
            if self._execution.device == "cuda":
                # A pack that outgrows its share must fail itself, and not its neighbour.
                import torch.cuda as cuda

                cuda.set_per_process_memory_fraction(float(max(launch["gpus"], _LEAST_MEMORY)))
            self._loop = self._resumed_loop() or self._new_loop(self._execution)
            self._curves = self._loop.curves
            self._next_checkpoint = time.monotonic() + launch["checkpoint_seconds"]
        return self._curves

    def _new_curves(self) -> PackCurves:
        order: dict[Configuration, int] = {}
        indices = [order.setdefault(Configuration.of(run), len(order)) for run in self._runs]
        return PackCurves(self._launch["tasks"], indices, self._launch["loss_limits"])

    def _new_loop(self, execution: Execution) -> TrainingLoop:
        dataset = _dataset(self._launch["data"]) if self._launch["data"] else None
        return TrainingLoop(self._cell, self._runs, dataset, execution, self._new_curves())

    def _resumed_loop(self) -> TrainingLoop | None:
        checkpoint = self._store.load_checkpoint(self._run_ids)
        if checkpoint is None:
            return None
        # Each run says which one step trained it, so a pack ends on the step that began it.
        step, execution = checkpoint.notes.get("step"), resuming(checkpoint, self._execution)
        if (step, self._workload.step, execution.step) == ("torch", "fused", "auto"):
            execution = replace(execution, step="torch")
        loop = self._new_loop(execution)
        try:
            if step != loop.trainer.step:
                raise StateMismatch(f"it is of the {step} step, not the {loop.trainer.step} step")
            loop.restore(checkpoint)
        except StateMismatch as error:
            self._notices.append(f"starts over, since its checkpoint does not fit: {error}")
            return None
        self._checkpointed_task = loop.curves.task
        eagerly = ", eagerly as before" if execution.compile != self._execution.compile else ""
        self._notices.append(f"resumes at task {loop.curves.task}{eagerly}")
        return loop

    def _is_checkpoint_due(self) -> bool:
        request: int | None
        try:
            request = Path(os.environ[CHECKPOINT_REQUEST]).stat().st_mtime_ns
        except (KeyError, OSError):
            request = self._last_request
        requested, self._last_request = request != self._last_request, request
        return requested or time.monotonic() >= self._next_checkpoint

    def _checkpoint(self, loop: TrainingLoop) -> None:
        try:
            self._store.save_checkpoint(self._run_ids, loop.checkpoint())
            self._checkpointed_task = loop.curves.task
        except StorageError as error:
            # The pack's shard is far smaller, and storage may be back by then.
            self._notices.append(f"goes on without its checkpoint. {error}")
        self._next_checkpoint = time.monotonic() + self._launch["checkpoint_seconds"]

    def _results(self, curves: PackCurves) -> list[RunResult]:
        cell, trainer = self._cell, self._loop.trainer if self._loop else None
        step = trainer.step if trainer else self._workload.step
        saves = self._launch["save_weights"]
        weights = trainer.weights() if saves and isinstance(trainer, HasModels) else None
        loaded = [name for name in _LIBRARIES if name in sys.modules]
        versions = {name: str(sys.modules[name].__version__) for name in loaded}
        setting = {
            "problem": cell.problem.identity(),
            "optimizer": cell.optimizer,
            "algorithm": cell.algorithm,
            "tasks": curves.tasks,
        }
        return [
            RunResult(
                run_id,
                curves.status(index),
                curves.curve(index),
                float(curves.seconds[index]),
                self._execution.device if step == "torch" else "cpu",
                step,
                mode=self._loop.mode if self._loop else None,
                placement=self._launch["placement"],
                versions=versions,
                description=setting
                | {"hyperparameters": Configuration.of(run).hyperparameters, "seed": run.seed},
                weights=weights[index] if weights and curves.status(index) == "completed" else None,
            )
            for index, (run_id, run) in enumerate(zip(self._run_ids, self._runs, strict=True))
        ]


@contextmanager
def process_restored() -> Iterator[None]:
    """Undo what workers do to their process, which in a notebook outlasts the launch."""
    import torch

    threads, cuda = torch.get_num_threads(), torch.cuda
    memory = cuda.get_per_process_memory_fraction() if cuda.is_initialized() else 1.0
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        if cuda.is_initialized():
            cuda.set_per_process_memory_fraction(memory)
        # The next launch verifies the files, and may replace those that are mapped now.
        _dataset.cache_clear()


class _Notices(logging.Handler):
    """Collects the package's warnings, such as that of a fall-back from the compiled step."""

    def __init__(self, notices: list[str]) -> None:
        super().__init__(logging.WARNING)
        self._notices = notices

    def emit(self, record: logging.LogRecord) -> None:
        self._notices.append(record.getMessage())

    def __enter__(self) -> None:
        logging.getLogger("plasticity_sweep").addHandler(self)

    def __exit__(self, *_: object) -> None:
        logging.getLogger("plasticity_sweep").removeHandler(self)


@cache
def _dataset(location: str) -> Dataset:
    return open_dataset(local_folder(location))
