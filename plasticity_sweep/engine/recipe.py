"""All that decides how a pack trains, but for its runs' own values, its data and its device."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from plasticity_sweep.engine.algorithm import NetworkAlgorithm
from plasticity_sweep.engine.batching import Batching, Schedule
from plasticity_sweep.engine.blueprint import Blueprint
from plasticity_sweep.engine.optimizer import NetworkOptimizer
from plasticity_sweep.engine.precision import Precision


@dataclass(frozen=True, eq=False)
class Recipe:
    blueprint: Blueprint
    algorithm: NetworkAlgorithm
    optimizer: NetworkOptimizer
    precision: Precision
    #: Of a task of full size, which is the unit of periods that are given in tasks.
    batching: Batching
    #: How many of the problem's tasks are cut in each way.
    batchings: Mapping[Batching, int]
    clip_norm: float | None
    schedule: Schedule
    diagnostics: str
    #: The names of all in its problem and model that goes beyond the paper's set-up. A back end
    #: that does not run the engine's own code must refuse any name that it does not know.
    features: frozenset[str]

    @property
    def batch_sizes(self) -> set[int]:
        return {size for batching in self.batchings for size in batching.batch_sizes}

    @property
    def batch_divisor(self) -> int:
        """Every batch's size is a multiple of this."""
        return math.gcd(*self.batch_sizes)

    @property
    def steps_per_task(self) -> int:
        """On average."""
        steps = sum(batching.steps * tasks for batching, tasks in self.batchings.items())
        return round(steps / sum(self.batchings.values()))
