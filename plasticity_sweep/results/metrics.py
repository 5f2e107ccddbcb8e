"""Which metrics the summary reports."""

from collections.abc import Collection

from plasticity_sweep.contract import Metric, tenth
from plasticity_sweep.results.manifest import PlannedCell
from plasticity_sweep.results.schema import CURVE_COLUMNS

#: Every network has these, and the report has figures of them.
_USUAL_COLUMNS = {*CURVE_COLUMNS, "dormant_fraction", "effective_rank"}


def summary_metrics(cell: PlannedCell, columns: Collection[str]) -> list[Metric]:
    """Those declared, and `final_<column>` for any further column of a final run's curve."""
    declared = [each for each in cell.metrics if not each.optional or each.column in columns]
    further = set(columns) - _USUAL_COLUMNS - {each.column for each in declared}
    start = cell.tasks - tenth(cell.tasks)
    # Only a held-out score's direction goes without saying.
    found = (
        Metric(
            f"final_{column}",
            column,
            start,
            cell.tasks,
            better=None if column.startswith("test_") else "neither",
        )
        for column in sorted(further)
    )
    taken = {each.name for each in declared}
    return declared + [each for each in found if each.name not in taken]
