"""A results folder, opened for analysis."""

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from plasticity_sweep.analysis.cells import CellResult, read_cells
from plasticity_sweep.analysis.charts import looks
from plasticity_sweep.analysis.curves import FinalCurves, read_final_curves
from plasticity_sweep.analysis.groups import MARGIN, Group, group_cells
from plasticity_sweep.analysis.tuning import Tuning, read_tunings
from plasticity_sweep.errors import InputError
from plasticity_sweep.results import Results, load_results
from plasticity_sweep.wording import counted


class SweepResults:
    """What every table, figure and check reads. Curves are read when first needed."""

    def __init__(self, results: Results, margin: float = MARGIN) -> None:
        if not margin >= 0:
            raise InputError(f"The margin is {margin}, and must be at least 0.")
        #: The stored tables, as pandas frames.
        self.results = results
        self.groups = group_cells(read_cells(results), margin)
        self.cells = [cell for group in self.groups for cell in group.cells]
        #: Each algorithm's colour and marker.
        self.looks = looks(cell.algorithm for cell in self.cells)

    def __repr__(self) -> str:
        return f"<SweepResults at {self.results.location}: {self.progress}>"

    @property
    def progress(self) -> str:
        """How far the sweep has come, in a sentence."""
        planned = sum(cell.planned_runs for cell in self.cells)
        stored = planned - sum(cell.missing_runs for cell in self.cells)
        statuses = [cell.status for cell in self.cells]
        counts = [
            f"{statuses.count(status):,} {status}"
            for status in ("complete", "diverged", "incomplete")
            if status in statuses
        ]
        return (
            f"{counted(len(self.cells), 'cell')} ({', '.join(counts)}); "
            f"{stored:,} of {counted(planned, 'run')} stored."
        )

    @property
    def notices(self) -> list[str]:
        """What a reader should know before any table."""
        notices = list(self.results.warnings)
        if any(cell.status == "incomplete" for cell in self.cells):
            notices.append(
                "This sweep is incomplete. Its unfinished cells are shown as such, and enter no "
                "mean or comparison."
            )
        if selecting := sum(cell.selects_on_held_out for cell in self.cells):
            notices.append(
                f"Selection reads held-out data in {counted(selecting, 'cell')}. Their "
                "held-out scores come from fresh seeds, but not from data that tuning never saw."
            )
        return notices

    def grouped_cells(self) -> Iterator[tuple[Group, CellResult]]:
        return ((group, cell) for group in self.groups for cell in group.cells)

    def final_curves(self, cell: CellResult) -> FinalCurves | None:
        """None unless the cell is complete."""
        return self._final_curves.get(cell.cell_id)

    def tuning(self, cell: CellResult) -> Tuning:
        return self._tunings[cell.cell_id]

    @cached_property
    def _final_curves(self) -> dict[str, FinalCurves]:
        return read_final_curves(self.results, self.cells)

    @cached_property
    def _tunings(self) -> dict[str, Tuning]:
        return read_tunings(self.results, self.cells)


def open_sweep(
    location: str | os.PathLike[str] | None = None, margin: float = MARGIN
) -> SweepResults:
    """Open a results folder, local or under s3://, whether or not its sweep has finished.

    The default is `$PLASTICITY_RESULTS`. Without it, it is `results/quick`, or else the
    `results/reproduce` that comes with a clone, here or in the parent folder.

    A mean is bold only within `margin` of the best: absolute for accuracy, and else relative.
    """
    if location is None:
        location = os.environ.get("PLASTICITY_RESULTS") or _nearby_results()
    return SweepResults(load_results(location), margin)


def _nearby_results() -> Path:
    # Jupyter runs a notebook in its own folder, one below the checkout's root.
    folders = [
        Path(root, "results", space) for space in ("quick", "reproduce") for root in (".", "..")
    ]
    return next((folder for folder in folders if folder.is_dir()), folders[0])


#: Its name in release 0.1.
Sweep = SweepResults
