"""Chooses the small set-ups in which a component is checked."""

import contextlib
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from plasticity_sweep.algorithms.redo import Redo
from plasticity_sweep.contract import (
    Algorithm,
    Component,
    Execution,
    Optimizer,
    Problem,
    Run,
    Trainer,
    optimizer_name,
)
from plasticity_sweep.data import Dataset, prepare
from plasticity_sweep.engine.algorithm import NetworkAlgorithm
from plasticity_sweep.engine.model import Model
from plasticity_sweep.errors import InputError
from plasticity_sweep.plugins.probe import SHAPES, Probe
from plasticity_sweep.problems.network import NetworkProblem
from plasticity_sweep.registry import find_algorithm, find_optimizer, registered
from plasticity_sweep.settings import Value

TASKS = 4

_SMALL_MODELS: Sequence[dict[str, Value]] = (
    {"model": "mlp", "width": 7, "probe_inputs": "vectors"},
    {"model": "cnn", "width": 7, "depth": 1, "channels": 3},
    {"model": "decoder", "width": 4, "feed_forward": 7, "probe_inputs": "tokens"},
)


@dataclass(frozen=True)
class Subject:
    """`run`, and two pack-mates that differ from it in all that pack-mates may."""

    label: str
    problem: Problem
    optimizer: str | None
    dataset: Dataset | None
    run: Run
    mates: tuple[Run, Run]

    def trainer(self, runs: Sequence[Run]) -> Trainer:
        execution = Execution(step="torch" if isinstance(self.problem, NetworkProblem) else "auto")
        return self.problem.trainer(runs, self.optimizer, self.dataset, execution)


def check_row(row: Mapping[str, np.ndarray], runs: int) -> None:
    """Raise `ValueError` unless this is what `train_task` owes a pack of `runs`."""
    if not isinstance(row, Mapping) or "loss" not in row:
        raise ValueError("train_task must return a dictionary of arrays with `loss` among them.")
    for column, values in row.items():
        if np.shape(values) != (runs,):
            raise ValueError(
                f"The column `{column}` must have the shape (runs,) = ({runs},), "
                f"not {np.shape(values)}."
            )
    if (np.asarray(row["loss"]) < 0).any():
        raise ValueError("A loss must not be negative, since pruning relies on that.")


def subjects_for(
    component: type[Component], settings: Mapping[str, object], data_folder: Path
) -> list[Subject]:
    """`settings` are the component's own, in place of its defaults."""
    if issubclass(component, Problem):
        pairs = _problem_pairs(_shortened(component, settings))
    elif issubclass(component, Model):
        pairs = _model_pairs(component.from_values(settings))
    elif issubclass(component, Optimizer):
        optimizer, resets = component.from_values(settings), Redo(tau=0.5)
        pairs = _fitting((_shortened(Probe, small), resets) for small in _SMALL_MODELS)
        return [_subject(*pair, optimizer, settings, data_folder) for pair in pairs]
    else:
        assert issubclass(component, Algorithm)
        pairs = _algorithm_pairs(component.from_values(settings))
    return [
        _subject(*pair, _optimizer_in_turn(*pair, turn), settings, data_folder)
        for turn, pair in enumerate(pairs)
    ]


_Pair = tuple[Problem, Algorithm]


def _algorithm_pairs(algorithm: Algorithm) -> list[_Pair]:
    if isinstance(algorithm, NetworkAlgorithm):
        return _fitting((_shortened(Probe, small), algorithm) for small in _SMALL_MODELS)
    problems = (_shortened(problem, {}) for problem in _own_first("problem"))
    return _fitting((problem, algorithm) for problem in problems)[:1]


def _problem_pairs(problem: Problem) -> list[_Pair]:
    if isinstance(problem, NetworkProblem):
        return _fitting([(problem, find_algorithm("none")())])
    return _fitting((problem, algorithm()) for algorithm in _own_first("algorithm"))[:1]


def _model_pairs(model: Model) -> list[_Pair]:
    """On a plug-in problem that uses the model, or else on the first inputs that it takes."""
    algorithm = Redo(tau=0.5) if model.units() else find_algorithm("none")()
    values = {"model": model.name, **model.values()}
    users = [
        _shortened(problem, values)
        for problem in _own_first("problem")
        if problem.source_hash and getattr(problem, "model", None) == model.name
    ]
    probes = [_shortened(Probe, {**values, "probe_inputs": inputs}) for inputs in SHAPES]
    return _fitting(((problem, algorithm) for problem in users or probes), Exception)[:1]


def _optimizer_in_turn(problem: Problem, algorithm: Algorithm, turn: int) -> Optimizer | str | None:
    names = list(algorithm.optimizers or problem.learning_rates)
    return names[turn % len(names)] if names else None


def _own_first(kind: str) -> list[Any]:
    return sorted(registered(kind).values(), key=lambda component: not component.source_hash)


def _fitting(pairs: Iterable[_Pair], refusal: type[Exception] = InputError) -> list[_Pair]:
    """The pairs that have a meaning, adapted. If none has, the first refusal is raised again."""
    pairs, fitting = list(pairs), []
    for problem, algorithm in pairs:
        with contextlib.suppress(refusal):
            fitting.append((problem, problem.adapt(algorithm)))
    return fitting or [(pairs[0][0], pairs[0][0].adapt(pairs[0][1]))]


def _shortened(kind: type[Problem], settings: Mapping[str, object]) -> Problem:
    problem = kind.from_values({**settings, "tasks": TASKS})
    if not isinstance(problem, NetworkProblem):
        return problem
    # In float64, rounding stays far below any real difference between a pack and a lone run.
    shorter: dict[str, object] = {"epochs": min(problem.epochs, 2), "precision": "float64"}
    examples = problem.values().get("examples")
    if isinstance(examples, int):
        shorter["examples"] = min(examples, 4 * problem.batch_size)
    return problem.replace(**{**shorter, **settings, "tasks": TASKS})


def _subject(
    problem: Problem,
    algorithm: Algorithm,
    optimizer: Optimizer | str | None,
    given: Mapping[str, object],
    data_folder: Path,
) -> Subject:
    # Periodic settings are made to act once a task, unless the user has chosen them.
    for key, tasks in problem.intervals(algorithm).items():
        value = algorithm.values().get(key)
        if tasks > 1 and key not in given and isinstance(value, int | float):
            algorithm = _first_valid(algorithm, key, [value / tasks, max(1, round(value / tasks))])
    own = optimizer if isinstance(optimizer, Optimizer) else None
    name = optimizer_name(optimizer)
    lr = name and (problem.learning_rates.get(name) or problem.default_rate(find_optimizer(name)))
    request = problem.data_request()
    dataset = prepare(request, data_folder) if request else None
    if dataset is not None:
        problem.check_data(dataset)
    run = Run(algorithm, 0, lr or None, own)
    other = Run(_varied(algorithm), 0, run.lr, own and _varied(own))
    mates = (dataclasses.replace(other, seed=1, lr=run.lr and run.lr / 2), other)
    words = [problem.name, getattr(problem, "model", None), name, algorithm.name]
    return Subject("/".join(filter(None, words)), problem, name, dataset, run, mates)


def _varied(component: Any) -> Any:
    """With another value for each setting that may differ within a pack."""
    for key, spec in component.specs().items():
        value = getattr(component, key)
        if key in component.shared_values() or value is None:
            continue
        if isinstance(value, bool):
            others: list[object] = [not value]
        elif isinstance(value, str):
            others = list(spec.choices)
        else:
            others = [value * 3, value / 3, value + 0.1, value + 1, value - 1]
        component = _first_valid(component, key, [other for other in others if other != value])
    return component


def _first_valid(settings: Any, key: str, candidates: Sequence[object]) -> Any:
    for candidate in candidates:
        with contextlib.suppress(InputError):
            return settings.replace(**{key: candidate})
    return settings
