"""What a launch would do, and how long it would take. Making a plan writes nothing."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from plasticity_sweep.errors import InputError
from plasticity_sweep.space import Cell, Stage
from plasticity_sweep.sweep.hardware import Hardware, NodeType, Placement, choose_hardware
from plasticity_sweep.sweep.placement import Demand, Forecast, Load, forecast, load_of, place
from plasticity_sweep.sweep.request import Sweep
from plasticity_sweep.sweep.state import SweepState
from plasticity_sweep.sweep.tracker import Tracker

#: Starting Ray and its workers, and stopping them.
_RAY_SECONDS = 20


@dataclass(frozen=True)
class StagePlan:
    #: The runs that are left.
    demand: Demand
    placement: Placement
    load: Load

    @property
    def task_seconds(self) -> float:
        """For how long one run's task holds a core or a whole GPU."""
        work = self.load.on_gpus + self.load.on_cores
        return work / max(self.demand.runs * self.demand.tasks, 1)


@dataclass(frozen=True)
class CellPlan:
    tracker: Tracker
    stages: Mapping[Stage, StagePlan]

    @property
    def cell(self) -> Cell:
        return self.tracker.cell

    @property
    def runs(self) -> int:
        return self.tracker.run_count

    @property
    def missing_runs(self) -> int:
        return sum(stage.demand.runs for stage in self.stages.values())

    @property
    def skipped(self) -> bool:
        """Whether its data is missing."""
        return _is_skipped(self.tracker)


@dataclass(frozen=True)
class Plan:
    state: SweepState
    hardware: Hardware
    cells: tuple[CellPlan, ...]

    @property
    def sweep(self) -> Sweep:
        return self.state.sweep

    @property
    def runs(self) -> int:
        return sum(entry.runs for entry in self.cells)

    @property
    def missing_runs(self) -> int:
        return sum(entry.missing_runs for entry in self.cells)

    @property
    def skipped(self) -> list[Cell]:
        return [entry.cell for entry in self.cells if entry.skipped]

    @property
    def finished(self) -> bool:
        """Whether nothing is left that could run."""
        return not any(entry.missing_runs for entry in self.cells if not entry.skipped)

    @property
    def stages(self) -> list[StagePlan]:
        """Those that can run."""
        return [each for entry in self.cells if not entry.skipped for each in entry.stages.values()]

    @cached_property
    def forecast(self) -> Forecast:
        return self.forecast_of(self.stages)

    @property
    def seconds(self) -> float:
        """From command to exit, without the skipped cells."""
        ray_seconds = 0 if self.sweep.options.in_process else _RAY_SECONDS
        return 0 if self.finished else ray_seconds + self.forecast.seconds

    def forecast_of(self, stages: Sequence[StagePlan]) -> Forecast:
        demands, loads = [each.demand for each in stages], [each.load for each in stages]
        expected = forecast(demands, loads, self.hardware)
        if self.sweep.options.in_process:
            return replace(expected, seconds=expected.gpu_seconds + expected.core_seconds)
        return expected

    def bfloat16_savings(self) -> dict[str, float]:
        """By problem, the seconds on GPUs that `precision: bfloat16` would save."""
        savings: dict[str, float] = defaultdict(float)
        for stage in self.stages:
            problem = stage.demand.problem
            if stage.load.on_gpus and problem.values().get("precision") == "float32":
                reduced = replace(stage.demand, problem=problem.replace(precision="bfloat16"))
                load = load_of(reduced, stage.placement, self.hardware, measured=True)
                savings[problem.name] += stage.load.on_gpus - load.on_gpus
        return savings

    def keep_placements(self) -> None:
        """A relaunch then places what is left as this launch would have."""
        if self.hardware.gpus:
            placements = _earlier_placements(self.state, self.hardware) | {
                _placement_key(entry.tracker, name): stage.placement
                for entry in self.cells
                for name, stage in entry.stages.items()
                if stage.demand.runs and not entry.skipped
            }
            record = json.dumps([_sizes(self.hardware), placements], default=Placement.to_json)
            self.state.store.storage.write(_placements_file(self.sweep), record.encode())


def make_plan(sweep: Sweep, node_types: Sequence[NodeType]) -> Plan:
    return plan_on(choose_hardware(node_types, sweep.options), SweepState(sweep))


def plan_on(hardware: Hardware, state: SweepState) -> Plan:
    """The plan's hardware has no GPUs if no cell has a use for them."""
    demands = {
        (tracker, stage): _demand(tracker, stage, runs, hardware)
        for tracker in state.chosen
        for stage, runs in tracker.runs_left().items()
    }
    earlier = _earlier_placements(state, hardware)
    placements: dict[tuple[Tracker, Stage], Placement] = {}
    # The cells that lack data are only shown, so they must not crowd out the others.
    for skipped in (False, True):
        keys = [key for key in demands if _is_skipped(key[0]) == skipped]
        kept = [earlier.get(_placement_key(*key)) for key in keys]
        placements |= dict(
            zip(keys, place([demands[key] for key in keys], hardware, kept), strict=True)
        )

    stages: dict[Tracker, dict[Stage, StagePlan]] = defaultdict(dict)
    for (tracker, stage), demand in demands.items():
        placement = placements[tracker, stage]
        load = load_of(demand, placement, hardware, measured=True)
        stages[tracker][stage] = StagePlan(demand, placement, load)
    used = any(placements[key].gpus and demand.runs for key, demand in demands.items())
    # A pack with a checkpoint may have to go back to a GPU.
    if not (used or (hardware.gpus and state.store.checkpointed())):
        hardware = hardware.without_gpus()
    return Plan(state, hardware, tuple(CellPlan(*each) for each in stages.items()))


def _is_skipped(tracker: Tracker) -> bool:
    return tracker.absence is not None and tracker.absence.state == "missing"


def _demand(tracker: Tracker, stage: Stage, runs: int, hardware: Hardware) -> Demand:
    """Refuses a forced step that cannot run the cell."""
    cell = tracker.cell
    every = (configuration.run(0) for configuration in tracker.configs)
    kinds = list({run.shared_values(): run for run in every}.values())
    seeds = len(cell.seeds(stage))
    demand = Demand(cell.problem, cell.optimizer, kinds, runs, cell.tasks(stage), seeds, cell.label)
    try:
        demand.workloads(hardware.execution("cpu"))
    except InputError as error:
        raise InputError(f"{cell.label}: {error}") from None
    # The final runs are all of the winner's kind.
    return demand if stage == "tune" else replace(demand, kinds=kinds[:1])


def _earlier_placements(state: SweepState, hardware: Hardware) -> dict[str, Placement]:
    """Unless the flags have changed, or the hardware by more than a factor of 2."""
    with suppress(FileNotFoundError, ValueError, TypeError, KeyError):
        sizes, placements = json.loads(state.store.storage.read(_placements_file(state.sweep)))
        flags, amounts = _sizes(hardware)
        pairs = zip(sizes[1], amounts, strict=True)
        if sizes[0] == flags and all(now / 2 <= then <= 2 * now for then, now in pairs):
            return {key: Placement.from_json(values) for key, values in placements.items()}
    return {}


def _sizes(hardware: Hardware) -> tuple[list[object], list[int]]:
    options = hardware.options
    flags: list[object] = [
        options.step,
        options.compile,
        options.gpus_per_pack,
        hardware.gpu_device,
    ]
    return flags, [hardware.gpus, hardware.slots, hardware.gpu_bytes]


def _placements_file(sweep: Sweep) -> str:
    part = "-{}-of-{}".format(*sweep.options.part) if sweep.options.part else ""
    return f"store/placements{part}.json"


def _placement_key(tracker: Tracker, stage: Stage) -> str:
    first, cell = next(iter(tracker.configs.values())), tracker.cell
    return f"{first.config_id}-{stage}-{cell.budget}x{len(cell.seeds(stage))}x{cell.tasks(stage)}"
