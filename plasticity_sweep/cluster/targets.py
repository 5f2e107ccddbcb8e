"""Opens the cluster that flags name, and remembers launches so that later commands need none."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from plasticity_sweep.cluster.aws.cluster import AwsCluster
from plasticity_sweep.cluster.files import ClusterFile
from plasticity_sweep.cluster.lab import LabCluster
from plasticity_sweep.cluster.options import ClusterOptions
from plasticity_sweep.cluster.running import RunningCluster
from plasticity_sweep.cluster.ssh import require_tools
from plasticity_sweep.cluster.target import Target, state_folder
from plasticity_sweep.errors import InputError, suggest
from plasticity_sweep.results import Storage
from plasticity_sweep.shipped import default_results


def open_target(
    options: ClusterOptions, out: str | None, space: str, dry_run: bool = False
) -> Target:
    """`out` is as the user typed it, if at all."""
    home = Path(options.copy_to).expanduser().resolve() if options.copy_to else None
    folder = out or str(default_results(space))
    if options.address:
        return RunningCluster(options.address, folder, home)
    file = ClusterFile.load(str(options.cluster))
    if not dry_run:
        require_tools()
    if file.provider == "aws":
        return AwsCluster(file, out, space, home, dry_run)
    return LabCluster(file, folder, home)


def record_path(name: str) -> Path:
    return state_folder() / f"{name}.json"


def remember(target: Target) -> None:
    record = target.record() | {"home": str(target.transfer.home)}
    Storage(state_folder()).write(f"{target.name}.json", json.dumps(record, default=str).encode())


def forget(name: str) -> None:
    record_path(name).unlink(missing_ok=True)


def remembered() -> list[str]:
    return sorted(path.stem for path in state_folder().glob("*.json"))


def recalled(name: str) -> Target:
    """The target as it was launched, whatever has become of its cluster file."""
    if name not in (names := remembered()):
        remedy = suggest(name, names) if names else "Give the launch's --cluster and --out."
        raise InputError(f"No sweep named {name} is known on this machine. {remedy}")
    record = json.loads(record_path(name).read_text())
    out, home = record["out"], Path(record["home"])
    if "address" in record:
        return RunningCluster(record["address"], out, home)
    file = ClusterFile(Path(record["path"]), record["config"])
    if file.provider != "aws":
        return LabCluster(file, out, home)
    target = AwsCluster(file, out, "", home, dry_run=False)
    if target.account.number != record["account"]:
        raise InputError(
            f"{name} was launched in the AWS account {record['account']}, but these credentials "
            f"are for {target.account.number}. Set AWS_PROFILE as it was for the launch."
        )
    return target


@contextmanager
def exclusive(target: Target) -> Iterator[None]:
    """Keeps this machine's launches from starting or ending the same machines at once."""
    lock = FileLock(state_folder() / f"{target.machines}.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        print("Waiting for another command that is using this cluster.", flush=True)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
