"""The flags that send a launch to a cluster."""

import argparse
import dataclasses
from typing import Any, Self

from plasticity_sweep.errors import InputError

LONGEST_HOURS = 24.0 * 90


@dataclasses.dataclass(frozen=True)
class ClusterOptions:
    """Where a sweep runs, and what becomes of the cluster. `add_arguments` explains the fields."""

    cluster: str | None = None
    address: str | None = None
    keep_up: bool = False
    detach: bool = False
    max_hours: float | None = None
    copy_to: str | None = None

    def __post_init__(self) -> None:
        if bool(self.cluster) == bool(self.address):
            raise InputError("Give either --cluster FILE or --address URL.")

    @classmethod
    def from_arguments(cls, arguments: argparse.Namespace) -> Self | None:
        """The options in parsed `arguments`, or None for a launch on this machine."""
        hours = getattr(arguments, "max_hours", None)
        if hours is not None and not 0 < hours <= LONGEST_HOURS:
            raise InputError(
                f"--max-hours: {hours:g} is not allowed. "
                f"Give a number above 0 and at most {LONGEST_HOURS:g}."
            )
        given: dict[str, Any] = {
            field.name: value
            for field in dataclasses.fields(cls)
            if (value := getattr(arguments, field.name, field.default)) is not field.default
        }
        if given.keys() & {"cluster", "address"}:
            return cls(**given)
        if needing_one := sorted(given.keys() - {"max_hours"}):
            flag = "--" + needing_one[0].replace("_", "-")
            raise InputError(f"{flag} needs --cluster FILE or --address URL.")
        return None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("running on a cluster")
    group.add_argument(
        "--cluster",
        metavar="NAME|FILE",
        help="start or reuse this cluster: aws, aws-cpu, or a Ray file",
    )
    group.add_argument(
        "--address", metavar="URL", help="submit to a running Ray cluster, by its dashboard's URL"
    )
    group.add_argument(
        "--keep-up", action="store_true", help="leave the cluster running after the sweep"
    )
    group.add_argument("--detach", action="store_true", help="return once the job is submitted")
    group.add_argument(
        "--max-hours",
        type=float,
        metavar="HOURS",
        help="stop after this long, here or on a cluster (on AWS: twice the plan's time, plus 2)",
    )
    group.add_argument(
        "--copy-to", metavar="DIR", help="where the results are copied (default: under results/)"
    )
