"""Turns blocks into cells, after counting that they are not too many."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from plasticity_sweep.contract import Problem
from plasticity_sweep.errors import suggest
from plasticity_sweep.plugins.faults import blamed_on
from plasticity_sweep.registry import find_algorithm
from plasticity_sweep.settings import Spec, canonical_name
from plasticity_sweep.space.blocks import UNLISTED_OPTIMIZERS
from plasticity_sweep.space.cells import FIRST_FINAL_SEED, MEAN_LOSS, Cell
from plasticity_sweep.space.entries import Entry
from plasticity_sweep.space.grids import Grid, algorithm_settings, read_grid, read_value
from plasticity_sweep.space.hyperparameters import LEARNING_RATE, default_rate, prefixed
from plasticity_sweep.space.optimizers import known_optimizers, optimizer_grid, optimizers_for
from plasticity_sweep.space.problem_grid import ProblemGrid
from plasticity_sweep.space.tuning import Tuning

MOST_RUNS = 1_000_000

_EXAMPLES = {"problems": "{permuted_mnist: {}}", "algorithms": "{none: {}, snr: {}}"}


@dataclass(frozen=True)
class _Template:
    """A cell for each instance of `problems`."""

    problems: ProblemGrid
    optimizer: str | None
    algorithm: str
    entry: Entry
    grid: Grid
    tuning: Tuning
    block: Entry
    #: Where each hyperparameter was given.
    settings: Mapping[str, Entry]

    @property
    def run_count(self) -> int:
        """Lists beside a range count in full, since each of their combinations is checked."""
        budget = max(self.grid.size, self.tuning.trials if self.grid.ranges else 0)
        return self.problems.size * (budget * self.tuning.tune + self.tuning.final)

    @property
    def replaceable(self) -> bool:
        entry = self.block.mapping("").get("replaceable")
        return entry is not None and bool(read_value(entry, Spec(kind=bool)))


def expand(blocks: Sequence[Entry]) -> dict[Cell, Entry]:
    """Every cell, checked in full, with the entry that gave its problem."""
    templates = []
    runs = 0
    for template in itertools.chain.from_iterable(map(_templates, blocks)):
        runs += template.run_count
        if runs > MOST_RUNS:
            raise template.entry.error(
                f"with this, the space has over {MOST_RUNS:,} runs. "
                "Use fewer values or seeds, or a range with `trials`."
            )
        templates.append(template)
    _check_unlisted_optimizers(blocks, templates)

    instances = {grid: grid.instances() for grid in dict.fromkeys(t.problems for t in templates)}
    varied = _varied_settings([problem for group in instances.values() for problem in group])
    definitions = defaultdict(list)
    for grid, group in itertools.groupby(templates, key=lambda template: template.problems):
        for problem, template in itertools.product(instances[grid], group):
            definitions[problem, template.optimizer, template.algorithm].append(template)
    return dict(
        _agreed_cell(rivals, problem, varied[problem.name])
        for (problem, _, _), rivals in definitions.items()
    )


def _agreed_cell(
    templates: Sequence[_Template], problem: Problem, varied: set[str]
) -> tuple[Cell, Entry]:
    """The one cell that they define. Where all are replaceable, the first one counts."""
    replaceable = [template for template in templates if template.replaceable]
    firm = [template for template in templates if not template.replaceable]
    first, *others = firm or replaceable[:1]
    cell = _cell(first, problem, varied)
    for other in others:
        if _cell(other, problem, varied) != cell:
            raise other.entry.error(
                f"the cell {cell.label} is defined differently at "
                f"{first.entry.origin}. Blocks never merge: keep one definition."
            )
    # Compared as written, since one that gives way need not be valid.
    replaced = [t for t in replaceable if (t.grid, t.tuning) != (first.grid, first.tuning)]
    if replaced:
        cell = replace(cell, replaces=replaced[0].entry.origin)
    return cell, first.problems.entry


def _templates(block: Entry) -> Iterator[_Template]:
    keys = block.mapping("")
    tuning = Tuning.read(keys)
    problems = [ProblemGrid(*item) for item in _listing(block, "problems").items()]
    algorithms = _listing(block, "algorithms")
    grids = {name: _algorithm_grid(name, entry, tuning) for name, entry in algorithms.items()}
    for problem in problems:
        first = problem.first()
        for optimizer in optimizers_for(first, keys.get("optimizers")):
            place, given = _optimizer_entries(block, optimizer)
            rates = [given.pop("lr", None), problem.lr]
            shared = optimizer_grid(first, optimizer, place, given) if optimizer else Grid({}, {})
            for name, entry in algorithms.items():
                own, settings = grids[name]
                lr = _rates(first, optimizer, [*rates, entry.mapping("").get("lr")])
                grid = own.joined(shared).joined(lr)
                places = prefixed(given) | settings
                yield _Template(problem, optimizer, name, entry, grid, tuning, block, places)


def _optimizer_entries(block: Entry, name: str | None) -> tuple[Entry, dict[str, Entry]]:
    """The optimizer's place in the block, and the settings given there."""
    keys = block.mapping("")
    listing = keys.get("optimizers") or keys.get(UNLISTED_OPTIMIZERS) or block.child("optimizers")
    entries = listing.named() if name else {}
    place = entries.get(str(name)) or listing.child(str(name))
    shared = entries.get("*", listing.child("*"))
    return place, shared.mapping("{momentum: 0.9}") | place.mapping("{momentum: [0, 0.9]}")


def _listing(block: Entry, section: str) -> dict[str, Entry]:
    entry = block.mapping("").get(section, block.child(section))
    if not entry.named():
        raise entry.error(f"none is listed. Write, say, `{section}: {_EXAMPLES[section]}`.")
    return entry.named()


def _algorithm_grid(name: str, entry: Entry, tuning: Tuning) -> tuple[Grid, dict[str, Entry]]:
    with entry.blamed():
        kind = find_algorithm(name)
    if any("lr" in member.specs() for member in kind.registered_classes()):
        raise entry.error("it has a setting `lr`, which is the optimizer's rate here. Rename it.")
    given = entry.mapping("{eta: [0.04, 0.02]}")
    given.pop("lr", None)
    settings = algorithm_settings(given, kind)
    grid = read_grid(settings, kind.specs())
    return grid.with_default_axes(kind.specs()) if tuning.default_grids else grid, settings


def _rates(problem: Problem, optimizer: str | None, entries: Sequence[Entry | None]) -> Grid:
    """The last `lr` that is given for this optimizer, or else the problem's default."""
    given = [entry for entry in entries if entry is not None]
    if optimizer is None:
        if given:
            raise given[0].error(f"{problem.name} takes no optimizer. Remove `lr`.")
        return Grid({}, {})
    rates = Grid({"lr": (default_rate(problem, optimizer),)}, {})
    for entry in given:
        if isinstance(entry.value, dict) and entry.value.keys().isdisjoint(("low", "high", "log")):
            by_optimizer = entry.mapping("", known_optimizers())
            if optimizer not in by_optimizer:
                continue
            entry = by_optimizer[optimizer]
        rates = read_grid({"lr": entry}, {"lr": LEARNING_RATE})
    return rates


def _check_unlisted_optimizers(blocks: Sequence[Entry], templates: Sequence[_Template]) -> None:
    used = {template.optimizer for template in templates if template.optimizer}
    for block in blocks:
        for name, entry in (
            block.mapping("").get(UNLISTED_OPTIMIZERS, block.child("")).named().items()
        ):
            if name not in {*used, "*"}:
                raise entry.error(
                    f"the space has no '{name}' under optimizers. {suggest(name, used)}"
                )


def _check_tuning(template: _Template) -> None:
    if template.grid.ranges and not template.tuning.trials:
        raise template.entry.error("a range needs a budget. Add, say, `trials: 32` to the block.")
    if not template.tuning.tune and (template.grid.ranges or template.grid.size > 1):
        raise template.entry.error(
            "with `seeds.tune: 0` nothing can be selected. "
            "Give each setting and `lr` one value, or raise `seeds.tune`."
        )


def _varied_settings(problems: Sequence[Problem]) -> dict[str, set[str]]:
    """By a problem's name, the settings in which its instances differ."""
    first: dict[tuple[str, str], object] = {}
    varied = defaultdict(set)
    for problem in problems:
        for key, value in problem.values().items():
            if first.setdefault((problem.name, key), value) != value:
                varied[problem.name].add(key)
    return varied


def _cell(template: _Template, problem: Problem, varied: set[str]) -> Cell:
    _check_tuning(template)
    tuning, grid = template.tuning, template.grid
    select_by = canonical_name(tuning.select_by)
    cell = Cell(
        problem,
        template.optimizer,
        template.algorithm,
        axes=grid.axes,
        ranges=grid.ranges,
        trials=tuning.trials if grid.ranges else 0,
        tune_seeds=range(tuning.tune),
        final_seeds=range(FIRST_FINAL_SEED, FIRST_FINAL_SEED + tuning.final),
        tune_fraction=tuning.tune_fraction,
        # Only a loss is bounded by its start, and a search needs its losers' whole scores.
        prune=tuning.prune and select_by == MEAN_LOSS and not grid.ranges,
        prune_asked=tuning.prune,
        select_by=select_by,
        varied=tuple(sorted(varied & problem.values().keys())),
    )
    _check_cell(cell, template)
    return cell


def _check_cell(cell: Cell, template: _Template) -> None:
    """Do all that planning will ask of the cell's components, while errors can be located."""
    problems = template.problems
    defaults = {key: problems.entry.child(key) for key in cell.problem.values()}
    settings = defaults | problems.settings | template.entry.mapping("") | {**template.settings}
    with template.entry.blamed(settings), blamed_on(cell.components):
        _ = cell.intervals, cell.problem.metrics()
    with template.block.blamed(template.block.mapping("")), blamed_on(cell.components):
        _ = cell.selection_metric
