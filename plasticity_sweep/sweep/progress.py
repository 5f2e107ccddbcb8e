"""Runs done and time left: a bar on a terminal, and plain lines with the leaders in a log."""

import sys
import time
from collections import deque
from typing import Self

from rich.progress import BarColumn, Progress, TextColumn

from plasticity_sweep.sweep.display import console, swept_values
from plasticity_sweep.sweep.packs import PackSpec, Report
from plasticity_sweep.sweep.scheduler import Scheduler
from plasticity_sweep.wording import counted, dollars, duration, say

# Log lines come a tenth of the elapsed time apart, within these limits.
_SHORTEST_GAP, _LONGEST_GAP = 10, 120
_RATE_WINDOW = 30
# The plan's estimate weighs as much as watching for this long, or for this share of the work.
_PRIOR_SECONDS, _PRIOR_SHARE = 20, 0.02
_MOST_NAMED = 8


class _Pace:
    """Of the GPUs or of the cores: the seconds that pass for each second of estimated work."""

    def __init__(self, slots: int, seconds_left: float) -> None:
        most = _PRIOR_SECONDS * slots
        self._slots, self._prior = slots, min(most, seconds_left * _PRIOR_SHARE) or most
        self._started: set[PackSpec] = set()
        self._since = self._watched = self._done = 0.0

    def record(self, pack: PackSpec, estimated_seconds: float) -> None:
        if not self._done and pack not in self._started and len(self._started) < self._slots:
            # The first packs' first reports include start-up, which would skew the pace.
            self._started.add(pack)
            self._since = time.monotonic()
        else:
            self._watched = time.monotonic() - self._since
            self._done += estimated_seconds

    def seconds_for(self, estimated_seconds: float) -> float:
        pace = (self._watched + self._prior / self._slots) / (self._done + self._prior)
        return max(estimated_seconds, 0) * pace


class _PackProgress:
    """The task that a pack has reached, and its time left at its own pace."""

    def __init__(self, tasks: int, task: int) -> None:
        self._tasks, self._first_task, self._since = tasks, task, time.monotonic()
        self.task = task
        self.seconds_left = 0.0

    def reach(self, task: int) -> None:
        self.task = task
        if task > self._first_task:
            task_seconds = (time.monotonic() - self._since) / (task - self._first_task)
            self.seconds_left = task_seconds * (self._tasks - task)


class Meter:
    """Counts what the workers report."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.started = time.monotonic()
        self.training: dict[PackSpec, _PackProgress] = {}
        self._paces = {
            on_gpus: _Pace(scheduler.slots(on_gpus), scheduler.seconds_left(on_gpus))
            for on_gpus in (False, True)
        }
        self._recent: deque[tuple[float, int]] = deque()

    def record(self, pack: PackSpec, report: Report) -> None:
        """Count the report, show its notices, and pass it on to the scheduler."""
        for notice in report.notices:
            say(f"{pack.name} {notice}")
        work = self.scheduler.seconds_of(pack, report.run_tasks)
        self._paces[bool(pack.placement.gpus)].record(pack, work)
        self.training.setdefault(pack, _PackProgress(pack.tasks, report.task)).reach(report.task)
        if report.state != "training":
            del self.training[pack]
        self._count_steps(report.steps)
        self.scheduler.report(pack, report)

    @property
    def runs_done(self) -> int:
        return self.scheduler.runs - self.scheduler.runs_left

    @property
    def _fewest_reports(self) -> int:
        """For a rate: one to start the clock, and one for each pack, however long a task takes."""
        return 1 + max(len(self.training), 1)

    def _count_steps(self, steps: int) -> None:
        now, recent = time.monotonic(), self._recent
        recent.append((now, steps))
        while len(recent) > self._fewest_reports and recent[1][0] < now - _RATE_WINDOW:
            recent.popleft()

    def steps_per_second(self) -> float:
        """Zero until the packs have reported twice. It falls when reports stop coming."""
        if len(self._recent) < self._fewest_reports:
            return 0
        (first, _), *timed = self._recent
        last = timed[-1][0]
        return sum(steps for _, steps in timed) / max(last - first, time.monotonic() - last, 1)

    def seconds_left(self) -> float:
        """Idle slots cannot help a pack, so the slowest one may outlast the shared work."""
        packs_left = [progress.seconds_left for progress in self.training.values()]
        return max([self._busy_seconds_left(), *packs_left])

    def _busy_seconds_left(self) -> float:
        """If every slot had work until the end."""
        scheduler = self.scheduler
        left = {on_gpus: scheduler.seconds_left(on_gpus) for on_gpus in self._paces}
        for pack, progress in self.training.items():
            left[bool(pack.placement.gpus)] -= scheduler.seconds_of(pack, progress.task * pack.size)
        return max(pace.seconds_for(left[on_gpus]) for on_gpus, pace in self._paces.items())

    def summary(self) -> str:
        scheduler = self.scheduler
        failed = f", {scheduler.runs_failed:,} failed" if scheduler.runs_failed else ""
        busy, planned = self._busy_seconds_left(), scheduler.plan.forecast
        cost = f" ({dollars(planned.dollars * busy / planned.seconds)})" if planned.dollars else ""
        speed = f", {rate:,.0f} steps/s" if (rate := self.steps_per_second()) else ""
        return (
            f"{self.runs_done:,}/{counted(scheduler.runs, 'run')} done{failed}{speed}, "
            f"about {duration(self.seconds_left())} left{cost}"
        )


class ProgressView:
    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._next_line = meter.started
        self._leaders: dict[str, str] = {}
        self._bar = None
        # A bar would draw over a debugger's prompt.
        if sys.stdout.isatty() and not meter.scheduler.state.sweep.options.in_process:
            columns = BarColumn(bar_width=24), TextColumn("{task.description}", markup=False)
            self._bar = Progress(*columns, console=console(), transient=True, refresh_per_second=2)
            self._task = self._bar.add_task("", total=meter.scheduler.runs)

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def update(self) -> None:
        meter, now = self._meter, time.monotonic()
        if self._bar:
            self._bar.update(self._task, completed=meter.runs_done, description=meter.summary())
        elif now >= self._next_line:
            elapsed = now - meter.started
            self._next_line = now + min(max(elapsed / 10, _SHORTEST_GAP), _LONGEST_GAP)
            lines = [f"[{duration(elapsed)}] {meter.summary()}", *self._details()]
            print("\n".join(lines), flush=True)

    def _details(self) -> list[str]:
        training = [
            f"  training {pack.name}: task {progress.task:,} of {pack.tasks:,}"
            for pack, progress in self._meter.training.items()
        ]
        return [*_shortened(training), *_shortened(self._new_leaders())]

    def _new_leaders(self) -> list[str]:
        self._meter.scheduler.refresh_trackers()
        lines = []
        for label, tracker in self._meter.scheduler.state.trackers.items():
            if tracker.cell.swept and (leader := tracker.selection.leader):
                values = swept_values(tracker.cell, leader.hyperparameters)
                verb = "selected" if tracker.selection.winner else "leader so far"
                score = f"{tracker.cell.select_by} {tracker.selection.score:.4g}"
                line = f"  {verb} in {label}: {values} ({score})"
                if self._leaders.get(label) != line:
                    self._leaders[label] = line
                    lines.append(line)
        return lines


def _shortened(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_NAMED
    return lines[:_MOST_NAMED] + ([f"  and {more} more"] if more > 0 else [])
