"""Decides which pack trains next, and what becomes of one that ends. It knows nothing of Ray.

There is no barrier between the stages: a cell's final runs, or its search's next batch, are queued
as soon as that cell's own tuning runs are stored.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from plasticity_sweep.errors import InputError
from plasticity_sweep.results import RunResult, StorageError, pack_id
from plasticity_sweep.space import Stage
from plasticity_sweep.sweep import pruning
from plasticity_sweep.sweep.hardware import Hardware
from plasticity_sweep.sweep.packing import Packer, started_packs, steady_cores
from plasticity_sweep.sweep.packs import PackSpec, Report, pack_config
from plasticity_sweep.sweep.plan import StagePlan, plan_on
from plasticity_sweep.sweep.sharding import WHOLE
from plasticity_sweep.sweep.state import SweepState
from plasticity_sweep.sweep.tracker import Tracker

#: Failures in a row, with no new checkpoint between them, after which a pack is marked failed.
ATTEMPTS = 3
# A run is stored twice if it is pruned and taken up again. Five times means that shards are lost.
_MOST_TIMES_STORED = 5
# Final packs go first, so that results appear early, while each slot has this many times their
# work still to do. Nearer the end, that order could leave slots idle.
_FAR_FROM_THE_END = 20


@dataclass(eq=False)
class _CellQueue:
    """One cell's packs."""

    tracker: Tracker
    stages: Mapping[Stage, StagePlan]
    queued: list[PackSpec] = field(default_factory=list)
    running: list[PackSpec] = field(default_factory=list)
    runs_left: dict[Stage, int] = field(default_factory=dict)
    #: Whether another cell, which shares some of its runs, is training them.
    waiting: bool = False

    def seconds_left(self, on_gpus: bool) -> float:
        if not (self.queued or self.running):
            return 0
        return sum(
            stage.task_seconds * stage.demand.tasks * self.runs_left[name]
            for name, stage in self.stages.items()
            if bool(stage.placement.gpus) == on_gpus
        )


@dataclass
class _Attempts:
    failures: int = 0
    checkpointed_task: int = 0

    def note_checkpoint(self, task: int) -> None:
        # A long pack on spot machines may be cut off many times and still get there.
        if task > self.checkpointed_task:
            self.checkpointed_task, self.failures = task, 0


class Scheduler:
    def __init__(
        self, state: SweepState, hardware: Hardware, notify: Callable[[str], None]
    ) -> None:
        self.state = state
        self.plan = plan = plan_on(hardware, state)
        plan.keep_placements()
        self.hardware = plan.hardware
        #: What packs may fill. It grows if more nodes join than the plan foresaw.
        self.cores, self.gpus = self.hardware.slots, self.hardware.gpus
        self._notify = notify
        self._store = state.store
        self._queues = {
            entry.cell.label: _CellQueue(entry.tracker, entry.stages)
            for entry in plan.cells
            if not entry.tracker.absence
        }
        cores = steady_cores(self._store, self.cores)
        self._packer = Packer(plan, cores, started_packs(self._store))
        self._attempts: dict[PackSpec, _Attempts] = {}
        self._in_packs: set[str] = set()
        self._given_up: set[str] = set()
        self._times_stored: Counter[str] = Counter()
        for queue in self._queues.values():
            self._fill(queue)

    @property
    def done(self) -> bool:
        return not any(queue.queued or queue.running for queue in self._queues.values())

    @property
    def runs(self) -> int:
        return sum(queue.tracker.run_count for queue in self._queues.values())

    @property
    def runs_left(self) -> int:
        return sum(sum(queue.runs_left.values()) for queue in self._queues.values())

    @property
    def runs_failed(self) -> int:
        return len(self._given_up)

    def slots(self, on_gpus: bool) -> int:
        return max(self.gpus if on_gpus else self.cores - self.gpus, 1)

    def seconds_left(self, on_gpus: bool) -> float:
        """The estimated work for one GPU or one core, with each running pack counted whole."""
        return sum(queue.seconds_left(on_gpus) for queue in self._queues.values())

    def seconds_of(self, pack: PackSpec, run_tasks: int) -> float:
        return self._queue(pack).stages[pack.stage].task_seconds * run_tasks

    def queued(self) -> list[PackSpec]:
        return [pack for queue in self._queues.values() for pack in queue.queued]

    def next_pack(self) -> PackSpec | None:
        """Take the most urgent pack that has room, and store it. None if all must wait."""
        running = [pack for queue in self._queues.values() for pack in queue.running]
        if len(running) >= self.cores:
            return None
        # A GPU is filled first. One pack too many may wait there, so that small ones cannot keep
        # a large one out for ever.
        gpus_full = sum(pack.placement.gpus for pack in running) > self.gpus - 1e-6
        for on_gpus in (False,) if gpus_full else (True, False):
            if pack := self._most_urgent(on_gpus):
                break
        else:
            return None
        queue = self._queue(pack)
        if pack not in self._attempts:
            self._store.save_packs([pack.run_ids], pack.placement.to_json())
            self._attempts[pack] = _Attempts()
        queue.queued.remove(pack)
        queue.running.append(pack)
        return pack

    def config(self, pack: PackSpec) -> dict[str, Any]:
        """What its worker is sent."""
        limits = pruning.loss_limits(self._queue(pack).tracker, pack)
        return pack_config(self.state.sweep, pack, limits)

    def report(self, pack: PackSpec, report: Report) -> None:
        """Take a worker's word, or the news of its death as an "error"."""
        attempts = self._attempts[pack]
        attempts.note_checkpoint(report.checkpointed_task)
        if report.state == "training":
            return
        self._queue(pack).running.remove(pack)
        if report.state == "stored":
            self._queue(pack).runs_left[pack.stage] -= pack.size
            self._settle(pack)
        elif report.state == "unshared":
            raise InputError(report.error)
        elif report.state == "out_of_memory" and self._may_take_a_whole_gpu(pack):
            self._give_a_whole_gpu(pack)
        elif report.state == "out_of_memory" and self._is_too_large(pack):
            self._split(pack)
        else:
            self._retry(pack, report)

    def requeue(self, pack: PackSpec) -> None:
        """Take back a pack that was cut off through no fault of its own."""
        self._queue(pack).running.remove(pack)
        self._queue(pack).queued.insert(0, pack)

    def refresh_trackers(self) -> None:
        """Read what has been stored, for those who show the leaders."""
        busy = [queue for queue in self._queues.values() if queue.queued or queue.running]
        self.state.update(queue.tracker for queue in busy)

    def _most_urgent(self, on_gpus: bool) -> PackSpec | None:
        ready = {
            queue: packs
            for queue in self._queues.values()
            if (packs := [pack for pack in queue.queued if bool(pack.placement.gpus) == on_gpus])
        }
        if not ready:
            return None
        slot_seconds = self.seconds_left(on_gpus) / self.slots(on_gpus)
        queue = max(ready, key=lambda queue: self._urgency(ready[queue][0], slot_seconds))
        if _is_pruning(queue):
            return pruning.likeliest_winner(queue.tracker, ready[queue])
        return ready[queue][0]

    def _urgency(self, pack: PackSpec, slot_seconds: float) -> tuple[int, float]:
        """Long work goes first, so that short packs are left to fill the slots at the end."""
        queue, cell = self._queue(pack), pack.cell
        seconds = self.seconds_of(pack, pack.size * pack.tasks)
        if pack.stage == "final":
            return int(seconds * _FAR_FROM_THE_END < slot_seconds), seconds
        final_runs = min(pack.size, len(cell.final_seeds))
        seconds += self.seconds_of(pack, final_runs * cell.tasks("final"))
        # Nothing can be pruned before a rival has finished, so other cells go meanwhile.
        too_soon = _is_pruning(queue) and queue.running and not queue.tracker.selection.leader
        return -1 if too_soon else 0, seconds

    def _settle(self, pack: PackSpec) -> None:
        """Once a cell has no pack left, or one that it waits for has ended, queue what follows."""
        queue = self._queue(pack)
        del self._attempts[pack]
        self._in_packs.difference_update(pack.run_ids)
        self._times_stored.update(pack.run_ids)
        idle = [
            other
            for other in self._queues.values()
            if (other is queue or other.waiting) and not (other.queued or other.running)
        ]
        if idle or pack.cell.prune:
            self.state.update(each.tracker for each in {queue, *idle})
        if any(other.tracker.cell.ranges for other in idle):
            self._store.update_manifest(self.state.manifest())
        self._store.save_starts()
        for other in idle:
            self._fill(other)

    def _fill(self, queue: _CellQueue) -> None:
        tracker = queue.tracker
        needed = {key: run for key, run in tracker.needed.items() if key not in self._given_up}
        if any(self._times_stored[run_id] >= _MOST_TIMES_STORED for run_id in needed):
            raise StorageError(
                f"Workers stored runs of {tracker.cell.label} that do not appear in "
                f"{self._store.location}. Check that nothing else changes that folder."
            )
        if needed and tracker.share is not WHOLE and tracker.selection.winner:
            tracker.share.claim(self._store, tracker.selection.winner)
        free = {run_id: run for run_id, run in needed.items() if run_id not in self._in_packs}
        queue.waiting = len(free) < len(needed)
        queue.queued = self._packer.pack(tracker, free)
        queue.runs_left = tracker.runs_left()
        self._in_packs.update(free)

    def _may_take_a_whole_gpu(self, pack: PackSpec) -> bool:
        return 0 < pack.placement.gpus < 1 and not self.hardware.options.gpus_per_pack

    def _give_a_whole_gpu(self, pack: PackSpec) -> None:
        """It keeps its members, and so its checkpoint."""
        self._notify(f"{pack.cell.label}: a pack ran out of memory, and gets a whole GPU.")
        self._queue(pack).queued.insert(0, replace(pack, placement=replace(pack.placement, gpus=1)))

    def _is_too_large(self, pack: PackSpec) -> bool:
        """A pack with a checkpoint has fitted before, and splitting it would lose that work."""
        has_fitted = pack_id(pack.run_ids) in self._store.checkpointed()
        last_attempt = self._attempts[pack].failures + 1 >= ATTEMPTS
        return pack.size > 1 and (last_attempt or not has_fitted)

    def _split(self, pack: PackSpec) -> None:
        """Halve it, and its cell's others of that size that have no checkpoint to lose."""
        queue, size = self._queue(pack), pack.size
        self._notify(f"{pack.cell.label}: a pack of {size} ran out of memory, and is split in two.")
        packs = [pack, *queue.queued]
        fitted = self._store.checkpointed() - {pack_id(pack.run_ids)}
        halves = {
            each: each.halves()
            for each in packs
            if each.size >= size and pack_id(each.run_ids) not in fitted
        }
        queue.queued = [part for each in packs for part in halves.get(each, [each])]
        for whole, parts in halves.items():
            self._store.save_packs([part.run_ids for part in parts], whole.placement.to_json())
        self._store.drop_checkpoint(pack.run_ids)

    def _retry(self, pack: PackSpec, report: Report) -> None:
        attempts = self._attempts[pack]
        if attempts.failures + 1 >= ATTEMPTS:
            # A worker can die between writing a checkpoint and reporting it.
            attempts.note_checkpoint(self._checkpointed_task(pack))
        attempts.failures += 1
        cause = report.error.strip().splitlines()[-1]
        if attempts.failures < ATTEMPTS:
            self._notify(f"{pack.cell.label}: a pack will be tried again after: {cause}")
            self._queue(pack).queued.insert(0, pack)
            return
        if report.state == "storage_fault":
            raise StorageError(report.error)
        if pack.placement.execution.compile:
            self._stop_compiling(pack, cause)
            return
        self._notify(f"{pack.cell.label}: a pack failed {ATTEMPTS} times: {cause}")
        device = pack.placement.execution.device
        self._store.write_shard(
            [RunResult(run, "failed", device=device, error=report.error) for run in pack.run_ids]
        )
        self._given_up.update(pack.run_ids)
        self._settle(pack)

    def _stop_compiling(self, pack: PackSpec, cause: str) -> None:
        """A node's own verdict is of no help if each attempt lands on another node."""
        self._notify(
            f"{pack.cell.label}: a compiled pack failed {ATTEMPTS} times, so the packs that are "
            f"left of this stage will train eagerly. The last cause was: {cause}"
        )
        queue = self._queue(pack)
        queue.queued = [
            replace(each, placement=each.placement.eager())
            if each.placement.execution.compile
            else each
            for each in (pack, *queue.queued)
        ]

    def _checkpointed_task(self, pack: PackSpec) -> int:
        checkpoint = self._store.load_checkpoint(pack.run_ids)
        return len(checkpoint.rows.get("loss", ())) if checkpoint else 0

    def _queue(self, pack: PackSpec) -> _CellQueue:
        return self._queues[pack.cell.label]


def _is_pruning(queue: _CellQueue) -> bool:
    return queue.tracker.cell.prune and queue.queued[0].stage == "tune"
