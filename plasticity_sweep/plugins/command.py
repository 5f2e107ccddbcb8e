"""`plasticity-sweep check FILE`: tries a plug-in on small runs before a sweep is paid for."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import torch

from plasticity_sweep import cli
from plasticity_sweep.contract import Algorithm, Component
from plasticity_sweep.data.folders import chosen_data_folder
from plasticity_sweep.errors import InputError, suggest
from plasticity_sweep.plugins.checks import Checks
from plasticity_sweep.plugins.faults import blamed_on, place_of
from plasticity_sweep.plugins.loading import load_plugins
from plasticity_sweep.plugins.subjects import subjects_for


@cli.command
def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="plasticity-sweep check",
        description="Try a plug-in's classes on a few small runs.",
    )
    parser.add_argument("file", type=Path, help="the plug-in")
    parser.add_argument(
        "settings", nargs="*", metavar="key=value", help="a setting to use in place of its default"
    )
    parser.add_argument(
        "--plugin",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help="another plug-in that this one needs",
    )
    parser.add_argument("--data", type=Path, help="the data folder, if a problem reads data")
    options = parser.parse_intermixed_args(argv)

    components = load_plugins([*options.plugin, options.file])[-1].components()
    settings = _read_settings(options.settings, components)
    torch.set_num_threads(1)
    data_folder = chosen_data_folder(options.data)
    failures = sum(_check(one, settings, data_folder) for one in components)
    print(f"\n{failures} failed." if failures else "\nAll checks passed.")
    return cli.BAD_INPUT if failures else cli.COMPLETE


def _read_settings(given: Sequence[str], components: Sequence[type[Component]]) -> dict[str, str]:
    settings = dict(text.partition("=")[::2] for text in given)
    known = {key for component in components for key in component.accepted(settings)}
    for key in sorted(settings.keys() - known):
        raise InputError(f"'{key}' is not a setting of this plug-in. {suggest(key, known)}")
    return settings


def _check(component: type[Component], settings: Mapping[str, str], data_folder: Path) -> int:
    """Print a line for each check, and return how many failed."""
    own = {key: settings[key] for key in settings if key in component.accepted(settings)}
    with blamed_on([component]):
        subjects = subjects_for(component, own, data_folder)

    failures, acted = 0, not issubclass(component, Algorithm)
    for subject in subjects:
        print(f"{component.kind} {component.name}, as {subject.label}")
        checks = Checks(subject)
        for number, (title, check) in enumerate(checks.by_title().items()):
            fault = _fault(check, component)
            print(f"  FAILED  {title}\n          {fault}" if fault else f"  ok      {title}")
            failures += fault is not None
            if fault and number == 0:
                return failures
        acted = acted or checks.has_an_effect()
    if not acted:
        print(
            f"note: {component.name} changed nothing in these short runs, so the checks show "
            "little. Add key=value settings under which it acts within 20 steps."
        )
    return failures


def _fault(check: Callable[[], str | None], component: type[Component]) -> str | None:
    try:
        with blamed_on([component]):
            reason = check()
    except InputError as error:
        return str(error)
    return reason and f"{place_of(component)}: {reason}"
