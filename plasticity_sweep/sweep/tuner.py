"""Feeds the scheduler's packs to a Tuner, so that one Tune run covers every cell and stage."""

import logging
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ray import tune
from ray.exceptions import OutOfMemoryError, RayTaskError
from ray.tune.experiment import Trial
from ray.tune.search import SearchAlgorithm
from rich.text import Text

from plasticity_sweep.sweep.environment import environment
from plasticity_sweep.sweep.packs import LAUNCH_KEY, PackSpec, Report
from plasticity_sweep.sweep.progress import Meter
from plasticity_sweep.sweep.ray_private import TrialWithCause
from plasticity_sweep.sweep.stopping import Stop
from plasticity_sweep.sweep.trainable import pair_class, pair_name
from plasticity_sweep.wording import say

_TUNE_SETTINGS = {
    # The shards are the record, so Tune need keep none.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    # The newer reporter prints its banner at any verbosity.
    "RAY_AIR_NEW_OUTPUT": "0",
    # The scheduler limits the trials itself.
    "TUNE_MAX_PENDING_TRIALS_PG": "1000000",
}
# A fresh actor takes some five seconds. Beside packs this long that is nothing, and it lets the
# dashboard name each actor after its trial.
_LONG_PACK_SECONDS = 300
#: How long a stop waits for the packs to reach the end of a task.
_GRACE_SECONDS = 120
#: Times in a row that Tune's own loop may fail without any pack having got further.
_MOST_RESTARTS = 3


class _NotSaved:
    """A Tuner pickles its parts so that it can be restored. A launch resumes from its shards."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class PackSource(_NotSaved, SearchAlgorithm):
    """Makes a trial of the next pack whenever a slot is free, and passes on what trials report."""

    def __init__(self, meter: Meter, shared: dict[str, Any], stop: Stop) -> None:
        """`shared` is what each node must see."""
        self.meter, self.stop = meter, stop
        self.scheduler = scheduler = meter.scheduler
        self._shared = shared
        self.live: dict[Trial, PackSpec] = {}
        self.reports = 0
        packs = scheduler.queued()
        work = sum(scheduler.seconds_of(pack, pack.size * pack.tasks) for pack in packs)
        self.reuses_actors = work < _LONG_PACK_SECONDS * len(packs)

    @property
    def waiting(self) -> bool:
        return all(trial.status == Trial.PENDING for trial in self.live)

    def add_configurations(self, experiments: Any) -> None:
        self._storage = experiments[0].storage

    def is_finished(self) -> bool:
        return self.stop.requested or self.scheduler.done

    def next_trial(self) -> Trial | None:
        if self.stop.requested:
            return None
        with self.stop.on_faults():
            if pack := self.scheduler.next_pack():
                trial = self._trial(pack)
                self.live[trial] = pack
                return trial
        return None

    def take(self, trial: Trial, report: Report, output: str = "") -> None:
        if trial not in self.live:
            return
        pack = self.live[trial] if report.state == "training" else self.live.pop(trial)
        for line in output.splitlines():
            say(f"({pack.name}) {line}")
        self.reports += 1
        self.meter.record(pack, report)

    def take_back(self) -> None:
        """Tune has dropped the live trials."""
        while self.live:
            _, pack = self.live.popitem()
            self.meter.training.pop(pack, None)
            self.scheduler.requeue(pack)

    def _trial(self, pack: PackSpec) -> Trial:
        config = self.scheduler.config(pack)
        config[LAUNCH_KEY] |= {"shared": self._shared, "reuses_actors": self.reuses_actors}
        return TrialWithCause(
            pair_name(pack.cell),
            config=config,
            storage=self._storage,
            placement_group_factory=tune.PlacementGroupFactory([pack.placement.resources]),
            trial_name_creator=lambda _: pack.name,
            trial_dirname_creator=lambda trial: (
                f"{pack.name.replace('/', '_')[-150:]}_{trial.trial_id}"
            ),
        )


class _Listener(tune.Callback):
    def __init__(self, source: PackSource) -> None:
        self._source = source

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Trial, result: Any, **_: Any
    ) -> None:
        # Taken out, so that the loggers after this one see only metrics.
        self._source.take(trial, Report(**result.pop("report")), result.pop("output"))

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._source.take(trial, death_report(trial.cause))


class _Guarded(_NotSaved, tune.Callback):
    """A callback whose exception stops the sweep, and is not taken for a failure of Tune's."""

    def __init__(self, callback: tune.Callback, stop: Stop) -> None:
        for name in dir(tune.Callback):
            if name == "setup" or name.startswith("on_"):
                setattr(self, name, self._guard(getattr(callback, name), stop))

    @staticmethod
    def _guard(hook: Callable[..., None], stop: Stop) -> Callable[..., None]:
        def guarded(*arguments: Any, **keywords: Any) -> None:
            with stop.on_faults():
                hook(*arguments, **keywords)

        return guarded


class _Stopper(_NotSaved, tune.Stopper):
    """Each trial stops at its next result, and saves a checkpoint as it does."""

    def __init__(self, source: PackSource) -> None:
        self._source = source
        self._deadline: float | None = None

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return self._source.stop.requested

    def stop_all(self) -> bool:
        if not self._source.stop.requested:
            return False
        if self._deadline is None:
            self._deadline = time.monotonic() + _GRACE_SECONDS
            say("Stopping, once the packs in training have saved their checkpoints.")
        training = any(trial.status == Trial.RUNNING for trial in self._source.live)
        return not training or time.monotonic() > self._deadline


def run_trials(source: PackSource, callbacks: Sequence[tune.Callback], keep: bool = False) -> None:
    """Train until the source is finished or stopping.

    With `keep`, the trials' folders, in which loggers write, lie under `tune/` in the results.
    """
    sweep = source.scheduler.state.sweep
    pairs = {pair_name(cell): cell for cell in sweep.cells}
    for name, cell in pairs.items():
        tune.register_trainable(
            name, pair_class(cell, Path(sweep.data_folder), sweep.space.plugins)
        )
    guarded = [_Guarded(each, source.stop) for each in (_Listener(source), *callbacks)]
    restarts = 0
    with tempfile.TemporaryDirectory() as scratch:
        while not source.is_finished():
            reports = source.reports
            try:
                _fit(source, next(iter(pairs)), guarded, sweep.out if keep else scratch)
            except Exception:
                # Tune's own loop can fail, as when an actor dies just between two trials.
                restarts = restarts + 1 if source.reports == reports else 1
                if restarts >= _MOST_RESTARTS:
                    raise
            source.take_back()


def _fit(source: PackSource, name: str, callbacks: list[Any], storage_path: str) -> None:
    with environment(_TUNE_SETTINGS), _quiet():
        tune.Tuner(
            name,
            tune_config=tune.TuneConfig(search_alg=source, reuse_actors=source.reuses_actors),
            run_config=tune.RunConfig(
                name="tune",
                storage_path=storage_path,
                callbacks=callbacks,
                stop=_Stopper(source),
                verbose=0,
            ),
        ).fit()


@contextmanager
def _quiet() -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in ("ray", "ray.tune", "ray.train", "ray.air")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def death_report(cause: BaseException | None) -> Report:
    """From the exception that ended a trial. The progress log shows an error's last line."""
    text = Text.from_ansi(str(cause or "").strip()).plain
    if isinstance(cause, OutOfMemoryError):
        return Report("out_of_memory", error=f"{text}\nIts node ran out of memory.")
    raised = isinstance(cause, RayTaskError)
    return Report("error", error=text if raised else f"{text}\nIts worker or node died.")
