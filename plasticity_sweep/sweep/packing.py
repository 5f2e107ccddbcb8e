"""Divides runs into packs.

The last bits of batched arithmetic depend on a pack's size. So sizes follow from the space and the
hardware, never from a timing, and a relaunch forms the same packs as an unbroken launch.
"""

import itertools
import json
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

from plasticity_sweep.contract import Run, Workload
from plasticity_sweep.gpu_costs import runs_fitting
from plasticity_sweep.results import Store
from plasticity_sweep.space import Configuration
from plasticity_sweep.sweep.hardware import Placement
from plasticity_sweep.sweep.packs import PackSpec
from plasticity_sweep.sweep.plan import CellPlan, Plan
from plasticity_sweep.sweep.tracker import Tracker

Item = TypeVar("Item")
RunIds = tuple[str, ...]

_SIZING = "store/sizing.json"
# How many packs each core should get at least. More shorten the idle end of a sweep, and fewer
# make batched steps cheaper.
_FUSED_PACKS, _TORCH_PACKS = 24, 4
#: The memory that a pack on a core may fill.
_PACK_BYTES = 2**30
_ON_CORES = ["cpu", 0]


class Packer:
    def __init__(self, plan: Plan, cores: int, started: Mapping[RunIds, Placement | None]) -> None:
        """`started` holds the packs of earlier launches, the latest first."""
        self._hardware, self._cores, self._placed = plan.hardware, cores, started
        self._cells = {entry.cell.label: entry for entry in plan.cells if not entry.tracker.absence}
        self._started: dict[str, RunIds] = {}
        for pack in reversed(list(started)):
            self._started.update(dict.fromkeys(pack, pack))
        self._flops = sum(map(_flops_on_cores, self._cells.values()))

    def pack(self, tracker: Tracker, runs: Mapping[str, Run]) -> list[PackSpec]:
        """`runs` are of the tracker's current stage, by id."""
        cell, stage = tracker.cell, tracker.stage
        placement = self._cells[cell.label].stages[stage].placement
        divide = _by_configuration if cell.prune else _by_seed
        packs: dict[RunIds, Placement] = {}
        for group in _grouped(runs, lambda run_id: runs[run_id].shared_values()):
            size = largest = placement.pack_size
            if size is None or largest is None:
                workload = cell.workload(Configuration.of(runs[group[0]]), placement.execution)
                fitting = runs_fitting(workload, _PACK_BYTES, len(cell.seeds(stage)))
                largest = max(1, min(workload.best_pack_size, fitting))
                size = min(largest, self._fair_size(workload, cell.tasks(stage)))
            kept = self._started_packs(group, placement, largest)
            taken = set().union(*kept)
            rest = divide({key: runs[key] for key in group if key not in taken}, size)
            packs |= kept | dict.fromkeys(rest, placement)
        return [
            PackSpec(cell, stage, run_ids, tuple(runs[key] for key in run_ids), at)
            for run_ids, at in packs.items()
        ]

    def _started_packs(
        self, run_ids: Sequence[str], placement: Placement, largest: int
    ) -> dict[RunIds, Placement]:
        """The earlier packs that can go on from their checkpoints: where they were, if possible."""
        wanted, kept, hardware = set(run_ids), {}, self._hardware
        for pack in dict.fromkeys(self._started[key] for key in run_ids if key in self._started):
            if not all(run_id in wanted and self._started[run_id] == pack for run_id in pack):
                continue
            earlier = self._placed[pack]
            if earlier and hardware.allows(earlier):
                kept[pack] = earlier
            elif hardware.gpus and len(pack) > (placement.pack_size or max(4 * largest, 16)):
                # The first release gave each pack a whole GPU, and stored no placement.
                share = hardware.options.gpus_per_pack or 1
                kept[pack] = Placement(hardware.execution(hardware.gpu_device), share)
            # A pack that was sized for a GPU would hold up a core for days.
            elif len(pack) <= max(4 * largest, 16):
                kept[pack] = placement
        return kept

    def _fair_size(self, workload: Workload, tasks: int) -> int:
        """The size that leaves every core several packs of the cells that run now."""
        per_core = _FUSED_PACKS if workload.step == "fused" else _TORCH_PACKS
        fair_flops = self._flops / (self._cores * per_core)
        return max(1, math.ceil(fair_flops / (_task_flops(workload) * tasks)))


def started_packs(store: Store) -> dict[RunIds, Placement | None]:
    """The first release stored no placements."""
    placed = store.placements()
    return {pack: placed.get(pack) and Placement.from_json(placed[pack]) for pack in store.packs()}


def steady_cores(store: Store, cores: int) -> int:
    """The number that sized this folder's earlier packs, unless there are now far more.

    A lost node then leaves a relaunch's results unchanged.
    """
    with suppress(FileNotFoundError, ValueError, TypeError):
        # Format 1 also kept the sizing of GPU packs in this file.
        kind, earlier, _ = json.loads(store.storage.read(_SIZING))
        if kind == _ON_CORES and cores <= 2 * earlier:
            return int(earlier)
    store.storage.write(_SIZING, json.dumps([_ON_CORES, cores, _PACK_BYTES]).encode())
    return cores


def _flops_on_cores(entry: CellPlan) -> float:
    """Of all the cell's runs, stored or not."""
    cell, flops = entry.cell, 0.0
    for name, stage in entry.stages.items():
        if stage.placement.pack_size is None:
            workload = cell.workload(next(iter(entry.tracker.configs)), stage.placement.execution)
            runs = len(cell.seeds(name)) * (cell.budget if name == "tune" else 1)
            flops += _task_flops(workload) * runs * cell.tasks(name)
    return flops * entry.tracker.share.fraction


def _task_flops(workload: Workload) -> float:
    return max(workload.steps_per_task * workload.flops_per_step, 1)


def _by_seed(runs: Mapping[str, Run], size: int) -> list[RunIds]:
    """Runs of one seed share their tasks, which a pack then builds once."""
    return _split(sorted(runs, key=lambda run_id: runs[run_id].seed), math.ceil(len(runs) / size))


def _by_configuration(runs: Mapping[str, Run], size: int) -> list[RunIds]:
    """Pruning judges a configuration by all its seeds, so they stay together where they fit."""
    groups = _grouped(runs, lambda run_id: Configuration.of(runs[run_id]))
    per_pack = size // max(map(len, groups), default=1)
    if not per_pack:
        return [pack for group in groups for pack in _by_seed({k: runs[k] for k in group}, size)]
    parts = _split(groups, math.ceil(len(groups) / per_pack))
    return [tuple(run_id for group in part for run_id in group) for part in parts]


def _split(items: Sequence[Item], parts: int) -> list[tuple[Item, ...]]:
    """Even parts, the longer first, so that those left after a kill are split the same way."""
    if not parts:
        return []
    length, longer = divmod(len(items), parts)
    ends = [part * length + min(part, longer) for part in range(parts + 1)]
    return [tuple(items[start:stop]) for start, stop in itertools.pairwise(ends)]


def _grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())
