"""The end of a launch: the Parquet files, the results table and the exit status."""

from plasticity_sweep import cli
from plasticity_sweep.results import Results, refresh
from plasticity_sweep.space.cells import labels
from plasticity_sweep.sweep.display import show_results
from plasticity_sweep.sweep.request import Sweep
from plasticity_sweep.sweep.sharding import WHOLE
from plasticity_sweep.sweep.state import SweepState
from plasticity_sweep.sweep.tracker import Tracker
from plasticity_sweep.wording import counted, say

_MOST_ERRORS = 3


def write_tables(state: SweepState) -> Results:
    state.update()
    # Tidying drops the checkpoints of finished runs.
    if not any(tracker.retrains for tracker in state.trackers.values()):
        state.store.tidy()
    return refresh(state.store, state.manifest())


def conclude(sweep: Sweep) -> int:
    """The whole of a launch that has nothing to train."""
    state = SweepState(sweep)
    state.begin()
    return show_outcome(state)


def show_outcome(state: SweepState) -> int:
    """Derive and show what is stored. Only the cells chosen for this launch decide the status."""
    sweep, results = state.sweep, write_tables(state)
    show_results(sweep, results)
    say(f"\nResults: {sweep.out}")
    if (later := state.store.superseded_by(state.manifest())) is not None:
        say(
            f"Another space, {later}, was launched on this folder meanwhile, and its tables are "
            "the ones there. This launch's runs are kept: launch it again to get its tables back."
        )

    for detail, cells in sweep.absences("missing").items():
        say(f"Skipped {counted(len(cells), 'cell')}: {labels(cells)}\n  {detail}")
    statuses = dict(zip(state.trackers.values(), results.cells["status"], strict=True))
    incomplete = [each for each in state.chosen if _is_unfinished(state, each, statuses[each])]
    if unfinished := [tracker.cell for tracker in incomplete if not tracker.absence]:
        errors = results.runs.loc[results.runs["status"] == "failed", "error"].value_counts()
        for error, count in errors.head(_MOST_ERRORS).items():
            say(f"{counted(count, 'run')} failed with:\n{error}")
        say(f"Incomplete: {labels(unfinished)}\nLaunch again to do what is missing.")
    unended = {tracker.cell for tracker, status in statuses.items() if status == "incomplete"}
    if sweep.options.shard and not incomplete and unended & {*sweep.cells, *sweep.other_parts}:
        say(f"Part {sweep.options.shard} is done. The tables will fill as the other parts end.")
    return cli.INCOMPLETE if incomplete else cli.COMPLETE


def _is_unfinished(state: SweepState, tracker: Tracker, status: str) -> bool:
    share, winner = tracker.share, tracker.selection.winner
    if share is WHOLE or tracker.absence:
        return status == "incomplete" or bool(tracker.needed)
    # Final runs that nobody has claimed yet are for the part that has just completed the grid.
    unclaimed = winner and tracker.cell.tune_seeds and share.claimant(state.store, winner) is None
    return bool(tracker.needed) and not unclaimed
