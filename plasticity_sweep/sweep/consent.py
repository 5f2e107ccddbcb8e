"""What a launch asks before it starts."""

import sys

from plasticity_sweep.errors import InputError
from plasticity_sweep.sweep.plan import Plan
from plasticity_sweep.sweep.request import Sweep
from plasticity_sweep.wording import counted, duration, say

_LONG_SECONDS = 3600


def agree(sweep: Sweep, plan: Plan, yes: bool, question: str | None = None) -> Sweep | None:
    """Ask what the plan calls for, then download the data. None if the user declines.

    A `question`, such as whether to rent machines, takes the place of the one about time.
    """
    if not _agrees_to_skip(sweep, yes):
        return None
    if question is None and plan.seconds > _LONG_SECONDS:
        question = f"This will take about {duration(plan.seconds)}. Go ahead?"
    if question and not confirm(question, yes):
        return None
    fetched = sweep.fetched()
    failures = fetched.absences("missing").keys() - sweep.absences("missing").keys()
    if failures and any(not fetched.absence_of(cell) for cell in fetched.cells):
        say("\n".join(sorted(failures)))
    return fetched if not failures or _agrees_to_skip(fetched, yes) else None


def confirm(question: str, yes: bool) -> bool:
    if yes:
        return True
    if not (sys.stdin and sys.stdin.isatty()):
        raise InputError(f"{question} There is no terminal to ask on: give --yes to agree.")
    try:
        return input(f"{question} [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False


def _agrees_to_skip(sweep: Sweep, yes: bool) -> bool:
    missing = sweep.absences("missing")
    skipped = sum(map(len, missing.values()))
    if skipped and skipped == len(sweep.cells):
        raise InputError("\n".join(missing))
    problems = dict.fromkeys(cell.problem.name for cells in missing.values() for cell in cells)
    others = counted(len(sweep.cells) - skipped, "other cell")
    offer = f"The data of {', '.join(problems)} is missing. Run the {others} meanwhile?"
    return not skipped or confirm(offer, yes)
