"""`plasticity-sweep status`, `stop` and `down`."""

import argparse
import sys
from contextlib import closing

from plasticity_sweep import cli
from plasticity_sweep.cluster import ending, targets
from plasticity_sweep.cluster.errors import ClusterError, reported
from plasticity_sweep.cluster.follow import tail
from plasticity_sweep.cluster.handover import Ending, last_ticket
from plasticity_sweep.cluster.options import ClusterOptions
from plasticity_sweep.cluster.target import Target
from plasticity_sweep.errors import InputError
from plasticity_sweep.results import Storage
from plasticity_sweep.space_files import space_name

_STATUS_LINES = 12


@cli.command
@reported
def status(argv: list[str] | None = None) -> int:
    """Show a sweep's job and what its cluster bills. By default, all that were launched here."""
    parser = _parser("status", status.__doc__)
    parser.add_argument("--token", action="store_true", help="print only the dashboard's token")
    arguments = parser.parse_args(argv)
    if arguments.token or arguments.name or arguments.cluster or arguments.address:
        with closing(_chosen(arguments)) as target:
            if arguments.token:
                return _show_token(target)
            _show(target)
            _show_neighbours(target)
            return cli.COMPLETE
    names = targets.remembered()
    if not names:
        print("No sweep that was launched from this machine is on a cluster.")
    return max(map(_show_remembered, names), default=cli.COMPLETE)


@cli.command
@reported
def stop(argv: list[str] | None = None) -> int:
    """Stop a sweep's job. Finished runs and checkpoints are kept, and a launch resumes them."""
    with closing(_chosen(_parser("stop", stop.__doc__).parse_args(argv))) as target:
        jobs = target.connect()
        stopped = jobs and ending.stop_job(target, jobs)
        print("Stopped. Launch again to resume." if stopped else "No job is running.")
        if jobs and target.owns_cluster:
            print(f"{ending.kept_up(target)} Without --keep-up it ends itself within a minute.")
    return cli.COMPLETE


@cli.command
@reported
def down(argv: list[str] | None = None) -> int:
    """Stop a sweep's job, end its cluster and copy its results home."""
    with closing(_chosen(_parser("down", down.__doc__).parse_args(argv))) as target:
        with targets.exclusive(target):
            _bring_down(target)
        ending.fetch(target)
        _show_neighbours(target)
    return cli.COMPLETE


def _bring_down(target: Target) -> None:
    try:
        if jobs := target.connect():
            ending.stop_job(target, jobs)
    except (ClusterError, InputError) as error:
        # Rented machines are this sweep's alone, and can be ended without their help.
        if not target.billed():
            raise
        print(f"{error}\nEnding the cluster anyway. Packs will resume from their checkpoints.")
    if target.billed():
        ending.end(target)
    elif target.owns_cluster:
        ending.end_if_idle(target)
    else:
        print("The cluster was not started from here, so it is left running.")
    targets.forget(target.name)


def _show_remembered(name: str) -> int:
    """One cluster that cannot be reached must not hide another that bills."""
    try:
        with closing(targets.recalled(name)) as target:
            _show(target)
        return cli.COMPLETE
    except (ClusterError, InputError) as error:
        remedy = f"If it is gone for good, delete {targets.record_path(name)}."
        print(f"{name}: {error}\n  {remedy}", file=sys.stderr)
        return cli.INCOMPLETE


def _show(target: Target) -> None:
    print(f"{target.name}\n  Results: {target.transfer.out}")
    if billed := target.billed():
        print(f"  Instances: {billed}", flush=True)
    jobs = target.connect()
    print(f"  {ending.kept_up(target)}" if jobs or billed else "  The cluster is down.")
    if jobs and (job := jobs.latest(target.name)):
        state, log = job.status.value.lower(), jobs.log(job.id)
    else:
        state, log = _last_ending(target)
    print(f"  Job: {state}")
    for line in tail(log, _STATUS_LINES).splitlines():
        print(f"    {line}")


def _show_neighbours(target: Target) -> None:
    """A mistyped --out must not read as "nothing is running"."""
    for out in target.neighbours():
        print(f"Another sweep's cluster is billing in this region. Its --out is {out}.")


def _last_ending(target: Target) -> tuple[str, str]:
    if not target.has_storage():
        return "none", ""
    target.transfer.refresh()
    storage = Storage(target.transfer.readable)
    ticket = last_ticket(storage)
    if ticket is None:
        return "none", ""
    last = Ending.load(storage, ticket)
    if last is None:
        return "not running, and did not finish. Launch again to resume.", ""
    if last.status == cli.COMPLETE:
        return "succeeded. The same launch again, or `down`, copies the results home.", last.log
    return "ended incomplete. Launch again to resume.", last.log


def _show_token(target: Target) -> int:
    if not target.connect():
        raise ClusterError(f"The cluster {target.name} is not up.")
    print(target.token())
    return cli.COMPLETE


def _parser(name: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"plasticity-sweep {name}", description=description)
    add = parser.add_argument
    add("name", nargs="?", help="as the launch printed it; not needed if there is only one")
    add = parser.add_argument_group("instead of a name, the launch's own flags").add_argument
    add("--cluster", metavar="NAME|FILE")
    add("--address", metavar="URL")
    add("--space", default="paper", metavar="NAME|FILE")
    add("--out", metavar="DIR|s3://...")
    add("--copy-to", metavar="DIR")
    return parser


def _chosen(arguments: argparse.Namespace) -> Target:
    options = ClusterOptions.from_arguments(arguments)
    if options and arguments.name:
        raise InputError("Give a sweep's name or its launch's flags, not both.")
    if options:
        return targets.open_target(options, arguments.out, space_name(arguments.space))
    if arguments.out:
        raise InputError("--out needs --cluster FILE or --address URL.")
    names = [arguments.name] if arguments.name else targets.remembered()
    if not names:
        raise InputError(
            "No sweep that was launched from this machine is on a cluster. For another's, give "
            "its launch's --cluster or --address, and its --space or --out."
        )
    if len(names) > 1:
        raise InputError(f"Name one of these sweeps: {', '.join(names)}.")
    return targets.recalled(names[0])
