"""Trains one pack in two ways, and says how far apart they end."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from plasticity_sweep.contract import Execution, Trainer
from plasticity_sweep.gpu_check.cases import CASES, generated, runs_of

#: Rounding alone stays far below these in a few steps.
_TOLERANCES = {"float64": 1e-8, "float32": 1e-3}
_TASKS = 2


@dataclass(frozen=True)
class Finding:
    check: str
    passed: bool
    detail: str


def against_cpu(model: str, device: str, precision: str) -> Finding:
    """The eager step of a tiny pack, over a task change.

    In float32 a unit on the edge of firing may go either way, so only float64 has resets and Adam.
    """
    case, exact = CASES[model], precision == "float64"
    problem = generated(case.problem, {**case.tiny, "precision": precision})
    # The transformers have no default rate for SGD.
    runs = runs_of("snr", 2) if exact else [replace(run, lr=0.01) for run in runs_of("none", 2)]
    optimizer = "adam" if exact else "sgd"
    here = problem.trainer(runs, optimizer, None, Execution("cpu", "torch"))
    # A rehearsal on a CPU then takes the GPU's way through the step too.
    there = problem.trainer(runs, optimizer, None, Execution(device, "torch"), static=True)
    columns = ("loss", "weight_norm", "resets")
    rows = [(here.train_task(), there.train_task()) for _ in range(_TASKS)]
    gap = largest_gap([(ours[name], theirs[name]) for ours, theirs in rows for name in columns])
    if exact:
        pairs = zip(here.state_dict().values(), there.state_dict().values(), strict=True)
        gap = max(gap, largest_gap(list(pairs)))
    tolerance = _TOLERANCES[precision]
    detail = f"differs by {gap:.1e}; at most {tolerance:g} is allowed"
    return Finding(f"{precision} against the CPU", gap <= tolerance, detail)


def isolation(model: str, device: str) -> Finding:
    """In the eager step, a run of NaNs must leave the bits of its neighbours alone."""
    problem = generated(CASES[model].problem, CASES[model].tiny)
    healthy, poisoned = (
        problem.trainer(runs_of("snr", 3), "adam", None, Execution(device, "torch"))
        for _ in range(2)
    )
    for values in poisoned.pack.parameters.values():
        values[0] = np.nan
    expected, found = healthy.train_task(), poisoned.train_task()
    same = all(
        expected[key][1:].tobytes() == found[key][1:].tobytes() for key in ("loss", "weight_norm")
    )
    return Finding("a NaN in one run", same, "stays there" if same else "reaches the others")


def eager_findings(model: str, device: str) -> Iterator[Finding]:
    for precision in _TOLERANCES:
        yield against_cpu(model, device, precision)
    yield isolation(model, device)


def first_contact(device: str) -> str | None:
    """What is wrong with training on this device, if anything. It takes a few seconds."""
    for model in ("mlp", "cnn"):
        try:
            for finding in eager_findings(model, device):
                if not finding.passed:
                    return f"a tiny {model}: {finding.check} {finding.detail}"
        except RuntimeError as error:
            return f"a tiny {model} ended with {error!r}"
    return None


def exact_resume(check: str, unbroken: Trainer, resumed: Trainer) -> Finding:
    """`resumed` is fresh, and takes over from `unbroken` for one task."""
    resumed.load_state_dict(unbroken.state_dict())
    expected, found = ({**each.train_task(), **each.state_dict()} for each in (unbroken, resumed))
    other = [key for key in expected if expected[key].tobytes() != found[key].tobytes()]
    return Finding(check, not other, f"{other[0]} has other bits" if other else "the same bits")


def largest_gap(pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> float:
    """Relative for values above 1. A NaN on either side is infinitely far off."""
    gaps = [np.abs(found * 1.0 - wanted) / np.maximum(np.abs(wanted), 1) for wanted, found in pairs]
    return max(float(np.nan_to_num(gap, nan=np.inf).max(initial=0)) for gap in gaps)
