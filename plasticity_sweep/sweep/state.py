"""A sweep and its results folder: what is stored, and what each cell still needs."""

from collections.abc import Iterable
from pathlib import Path

from plasticity_sweep.results import Manifest, PlannedCell, Store
from plasticity_sweep.results.files import trusted_manifest
from plasticity_sweep.sweep.description import definition
from plasticity_sweep.sweep.request import Sweep
from plasticity_sweep.sweep.tracker import Tracker


class SweepState:
    """A launch makes one, for its plan, its scheduler and its tables. That writes nothing."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep = sweep
        self.store = Store(sweep.out)
        stored = self.store.stored_runs()
        #: For every cell of the space, by label.
        self.trackers = {
            cell.label: Tracker(sweep, cell, self.store, stored) for cell in sweep.space.cells
        }
        #: Those of the cells that run now.
        self.chosen = [self.trackers[cell.label] for cell in sweep.cells]
        absent = any(tracker.absence for tracker in self.trackers.values())
        earlier = trusted_manifest(self.store) if absent else None
        self._earlier = {definition(cell): cell for cell in earlier.cells} if earlier else {}

    def update(self, trackers: Iterable[Tracker] | None = None) -> None:
        """Read what has been stored since, for these trackers or for all."""
        stored = self.store.stored_runs()
        for tracker in self.trackers.values() if trackers is None else trackers:
            tracker.update(stored)

    def begin(self) -> None:
        """Make the folder, and make this the space that its tables describe."""
        self.store.create()
        self.store.write_manifest(self.manifest())

    def manifest(self) -> Manifest:
        sweep, cells = self.sweep, tuple(map(self._planned, self.trackers.values()))
        data_folder = Path(sweep.data_folder) if sweep.data_folder else None
        text = sweep.space.to_portable_yaml(sweep.out, data_folder)
        return Manifest(cells, sweep.space.name, text, sweep.space.files())

    def _planned(self, tracker: Tracker) -> PlannedCell:
        """A cell whose data is not here keeps an earlier launch's runs, if its code is the same."""
        now = tracker.planned
        earlier = self._earlier.get(definition(now)) if tracker.absence else None
        if earlier is None or earlier.data is None:
            return now
        # The first release recorded no identity, so only its built-ins can be vouched for.
        unchanged = earlier.identity == now.identity or (
            earlier.identity is None and not tracker.cell.plugins and earlier.trials == now.trials
        )
        return earlier if unchanged else now
