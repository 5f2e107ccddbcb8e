"""Which configurations a cell tries: its grid, or Optuna's proposals within its ranges.

A search stores nothing. Each launch replays it from the stored scores, with a fixed seed and in
batches of a fixed size, so an interrupted search goes on exactly as an unbroken one would.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from plasticity_sweep.results.manifest import same_proposal
from plasticity_sweep.space import Cell, Configuration

if TYPE_CHECKING:
    from optuna import Study, Trial
    from optuna.distributions import BaseDistribution

#: Proposals made at a time. It must not depend on the hardware, or the search would.
BATCH = 8

#: What the search lowers: `inf` if a tuning seed diverged, and None while one is missing.
Cost = Callable[[Configuration], float | None]
Values = Mapping[str, Any]


class Search:
    def __init__(
        self,
        cell: Cell,
        is_stored: Callable[[Configuration], bool] = lambda _: False,
        stored_values: Callable[[], Iterable[Values]] = tuple,
    ) -> None:
        self._cell, self._is_stored, self._stored_values = cell, is_stored, stored_values
        self._tried = list(cell.configurations)
        self._batch: list[Trial] = []
        if cell.ranges:
            self._study = _new_study()
            self._ask()

    @property
    def configurations(self) -> tuple[Configuration, ...]:
        """All that are known so far, without repeats, in the order proposed."""
        return tuple(dict.fromkeys(self._tried))

    @property
    def complete(self) -> bool:
        """Whether these are all. If not, more follow once each of them has a cost."""
        return len(self._tried) == self._cell.budget

    def advance(self, cost_of: Cost) -> None:
        """Go on as far as the costs that are known allow."""
        # Another launch may have stored some of the batch since it was proposed.
        self._configure_batch()
        while not self.complete:
            costs = [cost_of(configuration) for configuration in self._tried[-BATCH:]]
            known = [
                cost if math.isfinite(cost) else math.inf for cost in costs if cost is not None
            ]
            if len(known) < len(costs):
                return
            for trial, cost in zip(self._batch, known, strict=True):
                self._study.tell(trial, cost)
            self._ask()

    def _ask(self) -> None:
        # A whole batch is asked for even at the end, so that raising `trials` only adds to it.
        distributions = _distributions(self._cell)
        self._batch = [self._study.ask(distributions) for _ in range(BATCH)]
        self._configure_batch()

    def _configure_batch(self) -> None:
        if self._batch:
            start = self._batch[0].number
            wanted = self._batch[: self._cell.trials - start]
            self._tried[start:] = [self._as_stored(trial.params) for trial in wanted]

    def _as_stored(self, proposal: Values) -> Configuration:
        """With the last bits that it was trained with, which may be another processor's."""
        cell = self._cell
        if self._is_stored(proposed := cell.configure(proposal)):
            return proposed
        near = {
            tuple((key, values[key]) for key in cell.ranges)
            for values in self._stored_values()
            if all(same_proposal(values.get(key), proposal[key]) for key in cell.ranges)
        }
        # One that this cell has not stored may still have a longer run, to supply its start.
        variants = (cell.configure({**proposal, **dict(each)}) for each in sorted(near))
        return max(variants, key=self._is_stored, default=proposed)


def _new_study() -> "Study":
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    # The constant liar keeps a batch's proposals apart while none of them has a score.
    sampler = optuna.samplers.TPESampler(seed=0, n_startup_trials=BATCH, constant_liar=True)
    return optuna.create_study(sampler=sampler, direction="minimize")


def _distributions(cell: Cell) -> dict[str, "BaseDistribution"]:
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    distributions: dict[str, BaseDistribution] = {
        key: CategoricalDistribution(values) for key, values in cell.axes.items()
    }
    for key, interval in cell.ranges.items():
        if isinstance(interval.low, int):
            distributions[key] = IntDistribution(interval.low, int(interval.high), interval.log)
        else:
            distributions[key] = FloatDistribution(interval.low, interval.high, interval.log)
    return dict(sorted(distributions.items()))
