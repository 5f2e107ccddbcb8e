"""What happens round the training of a sweep's packs, under Ray or in this process."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from plasticity_sweep import cli
from plasticity_sweep.results import StorageError, Store, refresh
from plasticity_sweep.results.storage import without_options
from plasticity_sweep.sweep.event_files import TENSORBOARD
from plasticity_sweep.sweep.hardware import Hardware
from plasticity_sweep.sweep.outcome import show_outcome, write_tables
from plasticity_sweep.sweep.progress import Meter, ProgressView
from plasticity_sweep.sweep.scheduler import Scheduler
from plasticity_sweep.sweep.sharding import WHOLE
from plasticity_sweep.sweep.state import SweepState
from plasticity_sweep.sweep.stopping import RESUME_HINT, Stop
from plasticity_sweep.sweep.worker import PackWorker, process_restored
from plasticity_sweep.wording import duration, say

_TABLE_SECONDS = 60

#: Trains the scheduler's packs until it is done, or until a stop is requested.
TrainPacks = Callable[[Meter, ProgressView, Stop], None]


def run_packs(state: SweepState, hardware: Hardware, stop: Stop, train: TrainPacks) -> int:
    """Train what is missing, show the results, and return the exit status.

    SIGINT and SIGTERM checkpoint the packs, write the tables and raise `KeyboardInterrupt`.
    """
    if state.sweep.options.tensorboard:
        say(f"Live curves: tensorboard --logdir {without_options(state.sweep.out)}/{TENSORBOARD}")
    # Since the plan was made, another part may have claimed a cell's final runs.
    state.update(tracker for tracker in state.chosen if tracker.share is not WHOLE)
    meter = Meter(Scheduler(state, hardware, say))
    with stop.on_signals(), _fresh_tables(state), ProgressView(meter) as view, stop.on_faults():
        train(meter, view, stop)

    if stop.fault:
        # The fault is the news, even if it also keeps the tables from being written.
        with suppress(Exception):
            write_tables(state)
        if not isinstance(stop.fault, StorageError):
            raise stop.fault
        print(f"error: {stop.fault}", file=sys.stderr)
        return cli.INCOMPLETE
    if not meter.scheduler.done:
        write_tables(state)
        if stop.signalled:
            raise KeyboardInterrupt(RESUME_HINT)
        say(f"Stopped at the time limit of {stop.max_hours:g} h. {RESUME_HINT}")
        return cli.INCOMPLETE
    elapsed = duration(time.monotonic() - meter.started)
    say(f"{meter.runs_done:,}/{meter.scheduler.runs:,} runs done in {elapsed}")
    return show_outcome(state)


@process_restored()
def train_in_process(meter: Meter, view: ProgressView, stop: Stop) -> None:
    """A pack at a time, with the terminal left to a plug-in's `print` and `breakpoint()`."""
    scheduler = meter.scheduler
    while not stop.requested and (pack := scheduler.next_pack()):
        worker = PackWorker(scheduler.config(pack), scheduler.state.sweep.space.plugins)
        while True:
            report = worker.advance()
            meter.record(pack, report)
            view.update()
            if report.state != "training" or stop.requested:
                break
        worker.close()


@contextmanager
def _fresh_tables(state: SweepState) -> Iterator[None]:
    """Rewrite the Parquet files now and then, beside the loop that keeps the workers fed."""
    ended = threading.Event()

    def keep_fresh() -> None:
        store, pause = Store(state.sweep.out), float(_TABLE_SECONDS)
        while not ended.wait(pause):
            started = time.monotonic()
            with suppress(StorageError):  # If the fault lasts, the scheduler reports it.
                refresh(store, state.manifest())
            pause = max(_TABLE_SECONDS, 100 * (time.monotonic() - started))

    thread = threading.Thread(target=keep_fresh, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
