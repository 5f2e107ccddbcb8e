"""Tune every cell of a search space, relaunch each winner on fresh seeds, and store the results."""

import argparse
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

from plasticity_sweep import cli, cluster
from plasticity_sweep.errors import InputError, SettingError, suggest
from plasticity_sweep.shipped import default_results, shipped_results
from plasticity_sweep.sweep.debugging import LAUNCH_REMEDY, skipping_breakpoints
from plasticity_sweep.sweep.options import Options
from plasticity_sweep.sweep.stopping import Stop

if TYPE_CHECKING:
    from plasticity_sweep.sweep.request import Sweep

_FILTERS = ("problems", "algorithms", "optimizers")
_METAVARS = {"shard": "I/N"}


@cli.command
def main(argv: list[str] | None = None) -> int:
    return _launch(_parser().parse_intermixed_args(argv), callbacks=())


def run_sweep(
    space: str | PathLike[str] | Mapping[str, Any] = "paper",
    overrides: Iterable[str] | Mapping[str, object] = (),
    *,
    callbacks: Iterable[Any] | None = None,
    **flags: Any,
) -> int:
    """Do what `launch` does, and return its exit status: 0 if complete, 1 if not.

    `space` is a name, a file, a mapping or an OmegaConf object. `overrides` are `key=value`
    strings, or a mapping. `callbacks` are Tune's. Each other keyword is a flag, as in `out="here"`,
    `algorithms=["snr", "cbp"]`, `dry_run=True` or `yes=True`. Bad input raises `InputError`.
    If this process is connected to Ray already, the sweep runs on that cluster.
    """
    arguments = _parser().parse_args([])
    for name, value in flags.items():
        if name not in vars(arguments):
            raise InputError(f"run_sweep has no keyword '{name}'. {suggest(name, vars(arguments))}")
        setattr(arguments, name, fspath(value) if isinstance(value, PathLike) else value)
    arguments.space, arguments.overrides = space, overrides
    if not isinstance(callbacks, Iterable | None):
        raise InputError("callbacks: give a list of Tune callbacks.")
    return _launch(arguments, list(callbacks or ()))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "plasticity-sweep launch", description=__doc__, allow_abbrev=False
    )
    add = parser.add_argument
    add("overrides", nargs="*", metavar="key=value", help="as in problems.permuted_mnist.tasks=50")
    add("--space", default="paper", metavar="NAME|FILE", help="the search space (default: paper)")
    add("--out", metavar="DIR|s3://...", help="where results go (default: results/<space>)")
    add("--data", metavar="DIR", help="where data is (default: $PLASTICITY_DATA, or the cache)")
    add("--dry-run", action="store_true", help="print the plan and stop")
    add("--yes", "-y", action="store_true", help="agree to whatever would be asked")
    for name in _FILTERS:
        add(f"--{name}", action="append", metavar="A,B", help=f"run only these {name} now")

    group = parser.add_argument_group("how it runs")
    for name, spec in Options.specs().items():
        how: dict[str, Any] = {"metavar": "|".join(spec.choices) or _METAVARS.get(name, "N")}
        if spec.kind is bool:
            how = {
                "action": "store_true" if spec.default is False else argparse.BooleanOptionalAction
            }
        group.add_argument(_flag(name), default=spec.default, help=spec.help, **how)
    cluster.add_arguments(parser)
    return parser


def _launch(arguments: argparse.Namespace, callbacks: Sequence[Any]) -> int:
    remote = cluster.requested(arguments)
    _refuse_conflicts(arguments, remote, callbacks)
    stop = Stop(arguments.max_hours)
    # Plug-ins are rehearsed in this process even if they will train under Ray.
    with nullcontext() if arguments.in_process else skipping_breakpoints(LAUNCH_REMEDY):
        sweep = _read_sweep(arguments)
        if remote:
            return cluster.launch(sweep, arguments)
        return _launch_here(sweep, arguments, stop, callbacks)


def _refuse_conflicts(
    arguments: argparse.Namespace, remote: bool, callbacks: Sequence[Any]
) -> None:
    local = {
        "--in-process": arguments.in_process,
        "--shard": arguments.shard,
        "callbacks": callbacks,
    }
    for name, given in local.items():
        if given and remote:
            raise InputError(
                f"{name} is for a launch on this machine. Leave out --cluster and --address."
            )
    if callbacks and arguments.in_process:
        raise InputError("callbacks are Tune's, and --in-process runs without it. Leave one out.")
    if callbacks:
        from ray.tune import Callback

        for callback in callbacks:
            if not isinstance(callback, Callback):
                raise InputError(f"callbacks: {callback!r} is not an instance of a Tune Callback.")


# The imports below take seconds, which `--help` and a mistyped flag should not wait for.


def _read_sweep(arguments: argparse.Namespace) -> "Sweep":
    from plasticity_sweep.data.folders import chosen_data_folder
    from plasticity_sweep.results import Storage
    from plasticity_sweep.space import load_space
    from plasticity_sweep.sweep.request import prepare_sweep

    try:
        options = Options.from_values({name: getattr(arguments, name) for name in Options.specs()})
    except SettingError as error:
        raise InputError(f"{_flag(error.key)}: {error.reason}") from None
    for name in ("out", "data"):
        if getattr(arguments, name) == "":
            raise InputError(f"--{name} is empty. Name a folder, or leave it out.")
    space = load_space(arguments.space, arguments.overrides)
    cells = space.choose(*(_names(getattr(arguments, name)) for name in _FILTERS))
    out = Storage(arguments.out or _default_out(space.name, arguments.dry_run)).location
    return prepare_sweep(space, cells, out, options, chosen_data_folder(arguments.data))


def _default_out(space: str, dry_run: bool) -> Path:
    """A space with shipped results goes on in a folder beside them, which gets their runs."""
    from plasticity_sweep.results import Store
    from plasticity_sweep.results.merging import copy_runs
    from plasticity_sweep.wording import say

    out, shipped = default_results(space), shipped_results(space)
    if not shipped:
        return out
    say(f"{shipped} is shipped, and stays as it is. Its runs are reused, and results go to {out}.")
    if dry_run:
        return out if out.exists() else shipped
    own = Store(out)
    own.create()
    copy_runs(Store(shipped), own)
    return out


def _launch_here(
    sweep: "Sweep", arguments: argparse.Namespace, stop: Stop, callbacks: Sequence[Any]
) -> int:
    from plasticity_sweep.sweep.consent import agree
    from plasticity_sweep.sweep.display import show_plan
    from plasticity_sweep.sweep.first_gpu import as_found, inspect_gpu
    from plasticity_sweep.sweep.hardware import this_machine
    from plasticity_sweep.sweep.local_ray import RayDidNotStart, private_ray
    from plasticity_sweep.sweep.outcome import show_outcome
    from plasticity_sweep.sweep.plan import make_plan
    from plasticity_sweep.sweep.running import run_packs, train_in_process
    from plasticity_sweep.wording import say

    options = sweep.options
    connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    if connected and not options.in_process:
        from plasticity_sweep.sweep.probes import live_nodes

        nodes = list(live_nodes().values())
    else:
        nodes = [this_machine(options)]
    plan = make_plan(sweep, nodes)
    show_plan(plan)
    if arguments.dry_run:
        return cli.COMPLETE
    agreed = agree(sweep, plan, arguments.yes)
    if agreed is None:
        return cli.INCOMPLETE
    if agreed is not sweep:
        plan = make_plan(agreed, nodes)
    plan.state.begin()
    if plan.finished:
        return show_outcome(plan.state)
    if options.in_process:
        hardware = as_found(plan.hardware, inspect_gpu()) if plan.hardware.gpus else plan.hardware
        return run_packs(plan.state, hardware, stop, train_in_process)

    with ExitStack() as stack:
        try:
            if not connected and (
                line := stack.enter_context(private_ray(nodes[0], options.dashboard))
            ):
                say(line)
        except RayDidNotStart as error:
            print(f"error: {error}", file=sys.stderr)
            return cli.INCOMPLETE
        # Ray reads its switches on import, so only now may it be imported.
        from plasticity_sweep.sweep.driver import run_plan

        return run_plan(plan, stop, callbacks)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _names(given: str | Iterable[str] | None) -> list[str]:
    lists = [given] if isinstance(given, str) else given or []
    return [name for names in lists for name in names.split(",")]


if __name__ == "__main__":
    sys.exit(main())
